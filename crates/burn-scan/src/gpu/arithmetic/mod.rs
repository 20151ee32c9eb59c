//! Arithmetic whose result no driver or compiler can change.

pub(super) mod float_bits;
pub(super) mod math;
pub(super) mod opaque;
pub(super) mod poison;
pub(super) mod rounding;
