//! The cross-entropy. Each pass takes a row a block at a time, so that it reads memory only once.

mod backward;
mod forward;

use burn_core::tensor::DType;
use fearless_simd::Level;
use half::{bf16, f16};

use super::output::Finished;
use super::vector::{F32x8, F64x4, with_vectors};
use super::{View, scratch};
use crate::call::refusal::{Refusal, Result};
use crate::call::{CrossEntropyCall, IndexError, Spec};

/// The logits in a block, which stays in the nearest cache.
const BLOCK: usize = 4096;

pub(super) fn run(
    call: &CrossEntropyCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let logits = &inputs[0];
    let labels = labels(call, &inputs[1], logits.spec.shape[1], simd_level)?;
    let loss = Loss { call, inputs, specs, labels: &labels, simd_level };
    with_vectors!(simd_level, |simd| match (call.gradient, logits.spec.dtype) {
        (false, DType::F64) => loss.forward(F64x4::zeros(simd)),
        (false, _) => loss.forward(F32x8::zeros(simd)),
        (true, DType::F64) => loss.backward::<f64, _>(F64x4::zeros(simd)),
        (true, DType::F16) => loss.backward::<f16, _>(F32x8::zeros(simd)),
        (true, DType::BF16) => loss.backward::<bf16, _>(F32x8::zeros(simd)),
        (true, _) => loss.backward::<f32, _>(F32x8::zeros(simd)),
    })
}

/// A call whose labels have been checked.
#[derive(Clone, Copy)]
struct Loss<'a> {
    call: &'a CrossEntropyCall,
    inputs: &'a [View<'a>],
    specs: &'a [Spec],
    /// Each row's class, or `None` if the row is ignored.
    labels: &'a [Option<usize>],
    simd_level: Level,
}

fn labels(
    call: &CrossEntropyCall,
    targets: &View,
    classes: usize,
    simd_level: Level,
) -> Result<Vec<Option<usize>>> {
    let (given, is_signed) =
        (targets.list::<i64>(simd_level).to_dense(), targets.spec.dtype.is_int());
    let mut labels = scratch::with_capacity(given.len());
    for (position, &label) in given.iter().enumerate() {
        let label = if is_signed { label.into() } else { (label as u64).into() };
        labels.push(call.rule().resolve(label, position, classes).map_err(refuse)?);
    }
    Ok(labels)
}

fn refuse(error: IndexError) -> Refusal {
    let (fault, label) = (error.without_advice(), error.index);
    Refusal(format!("{fault}. To skip its rows, pass `CrossEntropy::new().ignore({label})`"))
}
