//! The sequence models.

mod associative;
mod attention;
mod convolution;
mod selective;
mod sequences;
mod state;

pub use associative::associative_scan;
pub use attention::{LinearAttention, linear_attention};
pub use convolution::{CausalConv, causal_conv1d};
pub use selective::selective_scan;
pub use state::linear_recurrence_with_state;
