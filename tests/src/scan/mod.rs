//! The scans.

mod bad_offsets;
mod gpu_scale;
mod gradient_precision;
mod gradients;
mod operators;
mod products;
mod promises;
mod semantics;
mod special_values;
mod summation_order;
