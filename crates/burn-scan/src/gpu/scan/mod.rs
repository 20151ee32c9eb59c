//! Scans on a GPU. `launch` uses `routines`, and both use `components`.
//!
//! A unit holds one *leaf* of the summation tree. A *team* of units holds one *tile* of one column
//! of a lane, and scans a *span* of tiles one after another.

pub(super) mod check_offsets;
pub(crate) mod components;
pub(crate) mod launch;
#[cfg(feature = "fusion")]
pub(crate) mod loop_product;
pub(super) mod offsets;
pub(super) mod routines;

pub(crate) use launch::{admit, run};
