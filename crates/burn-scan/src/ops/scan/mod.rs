//! The scans and their options.

mod extreme;
mod log_sum_exp;
pub(super) mod lower;
pub(super) mod masks;
pub(super) mod options;
mod product;
mod recurrence;
mod sum;

pub use extreme::{cummax, cummax_with_indices, cummin, cummin_with_indices};
pub use log_sum_exp::logcumsumexp;
pub use options::Scan;
pub use product::cumprod;
pub use recurrence::linear_recurrence;
pub use sum::cumsum;
