//! The sequence models.

mod associative;
mod attention;
mod carried_states;
mod closed_gates;
pub mod convolution;
mod selective;
mod slow_gates;
