//! Reading, adding and reducing at indices.

mod add;
mod blocks;
mod checked;
mod counts;
pub(super) mod edges;
mod ends;
mod exact_mean;
mod mean;
mod messages;
mod read;
mod rows;
mod winners;

use burn_core::tensor::DType;
use fearless_simd::Level;

pub use add::AddPath;

use super::View;
use super::memory::output::Finished;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{Dims, IndexAction, IndexCall, ReduceCall, Reduction, Spec};
use checked::CheckedIndices;

/// Evaluates `$body` with the checked `$targets` of the last input, and the first input's `$order`.
/// Indices stay I32 if that can count the elements of the first input and the output.
macro_rules! with_targets {
    ($inputs:expr, $output:expr, $call:expr, $len:expr, $level:expr, |$targets:ident, $order:ident| $body:expr) => {{
        let (first, indices) = (&$inputs[0], &$inputs[$inputs.len() - 1]);
        let $order = &DimOrder::new(first.spec.sizes(), &first.strides, Dims::only($call.dim));
        let is_small =
            $output.bytes().max(first.spec.bytes()).max($len as u128) <= i32::MAX as u128;
        if indices.spec.dtype == DType::I32 && is_small {
            let $targets =
                &CheckedIndices::<i32>::new(indices, $call.dim, $call.rule, $len, $order, $level)?;
            $body
        } else {
            let $targets =
                &CheckedIndices::<i64>::new(indices, $call.dim, $call.rule, $len, $order, $level)?;
            $body
        }
    }};
}

pub(super) fn run(
    call: &IndexCall,
    inputs: &[View],
    output: &Spec,
    simd_level: Level,
) -> Result<Finished> {
    let first = &inputs[0];
    let len = match call.action {
        IndexAction::AddToZeros { len } => len,
        _ => first.spec.shape[call.dim],
    };
    with_targets!(inputs, output, call, len, simd_level, |targets, order| match call.action {
        IndexAction::Read => read::run(first, targets, output, order, simd_level),
        IndexAction::ReadWon => winners::read_won(inputs, targets, output, order, simd_level),
        IndexAction::AddToZeros { .. } => add::run(None, first, targets, output, order, simd_level),
    })
}

pub(super) fn reduce(
    call: &ReduceCall,
    inputs: &[View],
    outputs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let (&ReduceCall { reduction, dim, .. }, output) = (call, &outputs[0]);
    with_targets!(inputs, output, call, output.shape[dim], simd_level, |targets, order| {
        if reduction.reduce.selects() {
            return winners::run(reduction, inputs, targets, outputs, order, simd_level);
        }
        Ok(vec![match reduction {
            Reduction::ADD => {
                add::run(Some(&inputs[0]), &inputs[1], targets, output, order, simd_level)
            }
            _ => mean::run(reduction, inputs, targets, order, simd_level),
        }?])
    })
}
