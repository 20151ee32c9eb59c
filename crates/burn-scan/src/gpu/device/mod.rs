//! A device's limits and tensors, and the choice of a plan for it.

#[cfg(feature = "fusion")]
pub(crate) mod flat_rows;
pub(super) mod limits;
pub(super) mod team;
pub(super) mod tensor;
#[cfg(feature = "autotune")]
pub(super) mod tune;
pub(super) mod tuning;
pub(super) mod view;
