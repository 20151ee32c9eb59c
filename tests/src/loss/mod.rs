//! The loss.

pub mod cross_entropy;
mod linear;
pub mod log_probs;
mod modules;
