//! What the families of calls share: descriptions of tensors, refusals, and the tools of a backward rule.

pub(super) mod backward;
pub(super) mod convert;
pub(super) mod dims;
pub(crate) mod layout;
pub(super) mod memory;
pub(crate) mod refusal;
pub(super) mod spec;
