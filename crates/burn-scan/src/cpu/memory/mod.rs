//! How the kernels read their inputs, and get and write their outputs and scratch.

pub(super) mod convert;
pub(super) mod grid;
pub(super) mod output;
pub(super) mod scratch;
pub(super) mod view;
pub(super) mod writer;
