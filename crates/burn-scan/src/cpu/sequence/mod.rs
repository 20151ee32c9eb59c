//! The sequence models on the CPU.

pub(super) mod attention;
pub(super) mod convolution;
pub(super) mod interleave;
pub(super) mod recurrence_step;
pub(super) mod selective;
