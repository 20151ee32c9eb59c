//! Tests of the public API, in one binary because each one links all of Burn.
#![cfg(test)]

#[macro_use]
mod support;

mod family;
mod field_cases;
mod gpu_scale;
mod gradients;
mod indexing;
mod load;
mod peers;
mod properties;
mod refusals;
mod remote;
mod semantics;
mod summation_order;
mod training;
