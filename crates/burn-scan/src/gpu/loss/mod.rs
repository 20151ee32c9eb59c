//! The cross-entropy and the log-probabilities. The forward pass reads the logits once, and the backward pass reads
//! and writes them once.
//!
//! Both take the logits as one list of vectors, so a vector may hold the end of one row and the start of
//! the next. Rows of an odd length, such as 50,257, are then still moved 16 bytes at a time.

mod backward;
mod forward;
pub(super) mod log_probs;
mod mean;
mod summary;

use burn_cubecl::tensor::CubeTensor;

use super::device::limits::Limits;
use super::device::tensor::{
    FlatTensor, require_in_buffer, scratch, sizes, strides, vector_dividing, with_last_size,
};
use crate::call::{CrossEntropyCall, IndexRule, Spec, Sums};

/// What both passes need to know of a call. Its first input is the logits, and its second the labels or the indices.
#[derive(Clone, Copy)]
struct Pass<'a> {
    inputs: &'a [CubeTensor],
    sums: Sums,
    smoothing: f64,
    rule: IndexRule,
    per_row: bool,
    limits: Limits,
}

pub(super) fn run(
    call: &CrossEntropyCall,
    inputs: &[CubeTensor],
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let CrossEntropyCall { smoothing, per_row, .. } = *call;
    let pass = Pass { inputs, sums: call.sums(), smoothing, rule: call.rule(), per_row, limits };
    if call.gradient {
        return vec![pass.differentiate([&inputs[2], &inputs[3]])];
    }
    let (rows, wide) = (sizes(&inputs[0])[0], specs[0].dtype);
    let [loss, statistics] = [0, 1].map(|place| scratch(&inputs[1], specs[place].shape[0], wide));
    // An empty buffer cannot be bound.
    let terms = (!per_row).then(|| scratch(&loss, mean::TERM * rows.max(1), wide));
    if rows > 0 {
        pass.summarise(&[terms.as_ref().unwrap_or(&loss), &statistics]);
    }
    if let Some(terms) = terms {
        mean::run(terms, rows, &loss, &statistics, limits);
    }
    vec![loss, statistics]
}

impl Pass<'_> {
    /// The logits, with any padding that follows each row as more columns. CUDA and HIP pad the rows of a product.
    fn padded_logits(&self) -> CubeTensor {
        let logits = &self.inputs[0];
        let (&[.., classes], &[.., pitch, 1]) = (sizes(logits), &strides(logits)[..]) else {
            return logits.clone();
        };
        let padded = with_last_size(logits.clone(), pitch as usize);
        let is_padding = (classes..2 * classes).contains(&(pitch as usize))
            && FlatTensor::rows(&padded, sizes(&padded)).is_dense()
            && require_in_buffer(&padded, self.limits).is_ok();
        if is_padding { padded } else { logits.clone() }
    }

    /// The rows and the classes.
    fn sizes(&self) -> [usize; 2] {
        let (&classes, rows) = sizes(&self.inputs[0]).split_last().expect("a dim of classes");
        [rows.iter().product(), classes]
    }
}

fn vector_size(logits: &FlatTensor) -> usize {
    vector_dividing(logits.vector(), &[logits.elements()])
}
