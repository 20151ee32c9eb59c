//! The scans and their options.

mod associative;
mod attention;
mod convolution;
mod extreme;
mod log_sum_exp;
mod lower;
mod masks;
mod options;
mod product;
mod recurrence;
mod selective;
mod sequences;
mod state;
mod sum;

pub use associative::associative_scan;
pub use attention::{LinearAttention, linear_attention};
pub use convolution::{CausalConv, causal_conv1d};
pub use extreme::{cummax, cummax_with_indices, cummin, cummin_with_indices};
pub use log_sum_exp::logcumsumexp;
pub use options::Scan;
pub use product::cumprod;
pub use recurrence::linear_recurrence;
pub use selective::selective_scan;
pub use state::linear_recurrence_with_state;
pub use sum::cumsum;
