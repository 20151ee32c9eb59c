//! Reading, adding and reducing at indices.

mod edges;
mod empty_tensors;
mod index_order;
mod index_rule;
mod indexing;
mod parts;
mod reductions;
