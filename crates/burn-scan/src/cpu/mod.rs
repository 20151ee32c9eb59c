//! Kernels on host memory, shared by every CPU backend. They may use `call` and `algebra`.

pub mod force;
mod index;
mod loss;
mod memory;
mod parallel;
mod scan;
mod sequence;
mod simd;
mod sort;
#[cfg(all(test, feature = "flex"))]
mod tests;

use fearless_simd::Level;

pub(crate) use memory::output::Filled;
pub(crate) use memory::view::View;
pub(crate) use simd::number::{with_bits, with_number, with_type};

use crate::call::shared::refusal::Result;
use crate::call::{Call, Spec};
use memory::output::Finished;

/// A CPU backend's tensor.
pub(crate) trait HostTensor: Sized {
    /// A view that is writable if `write` is set and nothing else holds the data.
    fn view(&mut self, write: bool) -> View<'_>;

    fn from_memory(memory: Filled, spec: &Spec, strides: Vec<usize>) -> Self;
}

/// `simd_level` chooses the vector instructions, and changes a result only through [`simd::block::Block::mul_add`].
pub(crate) fn run<T: HostTensor>(
    call: &Call,
    mut inputs: Vec<T>,
    outputs: &[Spec],
    simd_level: Level,
) -> Result<Vec<T>> {
    let views = inputs.iter_mut().enumerate();
    let views: Vec<View> =
        views.map(|(place, input)| input.view(call.may_reuse_input() && place == 0)).collect();
    let results = match call {
        Call::Scan(call) => scan::run(call, call.split_offsets(&views).0, outputs, simd_level)?,
        Call::Index(call) => vec![index::run(call, &views, &outputs[0], simd_level)?],
        Call::Reduce(call) => index::reduce(call, &views, outputs, simd_level)?,
        Call::Edges(call) => index::edges::run(call, &views, outputs, simd_level)?,
        Call::Search(call) => vec![sort::search::run(call, &views, &outputs[0], simd_level)?],
        Call::Offsets(call) => vec![scan::offsets::mark(call, &views[0], &outputs[0], simd_level)?],
        Call::RecurrenceStep(call) => {
            sequence::recurrence_step::run(call, &views, outputs, simd_level)?
        }
        Call::Interleave(call) => sequence::interleave::run(call, &views, outputs, simd_level)?,
        Call::Selective(call) => sequence::selective::run(call, &views, outputs, simd_level)?,
        Call::CrossEntropy(call) => loss::cross_entropy::run(call, &views, outputs, simd_level)?,
        Call::LogProbs(call) => loss::log_probs::run(call, &views, outputs, simd_level)?,
        Call::Attention(call) => sequence::attention::run(call, &views, outputs, simd_level)?,
        Call::Convolution(call) => sequence::convolution::run(call, &views, outputs, simd_level)?,
        Call::Sort(call) => sort::run(call, &views[0], outputs, simd_level)?,
        Call::Nonzero(call) => sort::nonzero::run(call, &views[0], outputs, simd_level)?,
        Call::CheckOffsets(call) => {
            scan::offsets::segments(&views[1], call.len, simd_level)?;
            vec![Finished::FirstInput]
        }
    };
    let tensor = |(result, spec): (Finished, &Spec)| match result {
        Finished::FirstInput => inputs.swap_remove(0),
        Finished::New(memory, strides) => T::from_memory(memory, spec, strides),
    };
    Ok(results.into_iter().zip(outputs).map(tensor).collect())
}

/// Runs `work` compiled for the vectors that `simd_level` allows. It and all that it calls must be inlined.
///
/// This is for a plain loop over slices, which the compiler vectorises at `opt-level = 2` too. A loop that
/// carries states uses [explicit vectors](simd::vector::Vector).
#[inline(always)]
fn vectorized<R>(simd_level: Level, work: impl FnOnce() -> R) -> R {
    simd::vector::with_vectors!(simd_level, |simd| fearless_simd::Simd::vectorize(simd, work))
}
