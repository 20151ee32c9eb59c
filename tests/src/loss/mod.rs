//! The loss.

pub mod cross_entropy;
