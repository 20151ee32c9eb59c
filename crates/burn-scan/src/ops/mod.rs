//! The public functions. Each builds a call and hands it to `backends`.

pub(crate) mod cross_entropy;
pub(crate) mod index;
pub(crate) mod install;
pub(crate) mod nonzero;
pub(crate) mod scan;
pub(crate) mod search;
pub(crate) mod sort;
