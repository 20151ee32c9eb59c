//! The cross-entropy. The forward pass reads the logits once, and the backward pass reads and writes them
//! once.
//!
//! Both take the logits as one list of vectors, so a vector may hold the end of one row and the start of
//! the next. Rows of an odd length, such as 50,257, are then still moved 16 bytes at a time.

mod backward;
mod forward;
mod mean;
mod summary;

use burn_cubecl::tensor::CubeTensor;

use super::device::limits::Limits;
use super::device::tensor::{FlatTensor, vector_dividing};
use crate::call::{CrossEntropyCall, Spec};

pub(super) fn run(
    call: &CrossEntropyCall,
    inputs: &[CubeTensor],
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    match call.gradient {
        true => vec![backward::run(call, inputs, &specs[0], limits)],
        false => forward::run(call, inputs, specs, limits),
    }
}

fn vector_size(logits: &FlatTensor) -> usize {
    vector_dividing(logits.vector(), &[logits.elements()])
}
