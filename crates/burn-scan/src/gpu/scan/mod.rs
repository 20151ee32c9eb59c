//! Scans on a GPU. `launch` uses `routines`, and both use `components`.
//!
//! A unit holds one *leaf* of the summation tree. A *team* of units holds one *tile* of one column
//! of a lane, and scans a *span* of tiles one after another.

pub(crate) mod components;
pub(crate) mod launch;
pub(super) mod routines;

pub(crate) use launch::{admit, run};
