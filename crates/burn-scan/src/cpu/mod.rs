//! Kernels on host memory, shared by every CPU backend. They may use `call` and `algebra`.

mod attention;
mod block;
mod convert;
mod convolution;
mod cross_entropy;
mod float_bits;
pub mod force;
mod grid;
mod index;
mod interleave;
mod math;
mod nonzero;
mod number;
mod offsets;
mod output;
mod parallel;
mod prefetch;
mod recurrence_step;
mod scan;
mod scratch;
mod search;
mod selective;
mod sort;
#[cfg(all(test, feature = "flex"))]
mod tests;
mod transpose;
mod vector;
mod view;
mod writer;

use fearless_simd::Level;

pub(crate) use number::{with_bits, with_number, with_type};
pub(crate) use output::Filled;
pub(crate) use view::View;

use crate::call::refusal::Result;
use crate::call::{Call, Spec};
use output::Finished;

/// A CPU backend's tensor.
pub(crate) trait HostTensor: Sized {
    /// A view that is writable if `write` is set and nothing else holds the data.
    fn view(&mut self, write: bool) -> View<'_>;

    fn from_memory(memory: Filled, spec: &Spec, strides: Vec<usize>) -> Self;
}

/// `simd_level` chooses the vector instructions, and changes a result only through [`block::Block::mul_add`].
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
        Call::Search(call) => vec![search::run(call, &views, &outputs[0], simd_level)?],
        Call::Offsets(call) => vec![offsets::mark(call, &views[0], &outputs[0], simd_level)?],
        Call::RecurrenceStep(call) => recurrence_step::run(call, &views, outputs, simd_level)?,
        Call::Interleave(call) => interleave::run(call, &views, outputs, simd_level)?,
        Call::Selective(call) => selective::run(call, &views, outputs, simd_level)?,
        Call::CrossEntropy(call) => cross_entropy::run(call, &views, outputs, simd_level)?,
        Call::Attention(call) => attention::run(call, &views, outputs, simd_level)?,
        Call::Convolution(call) => convolution::run(call, &views, outputs, simd_level)?,
        Call::Sort(call) => sort::run(call, &views[0], outputs, simd_level)?,
        Call::Nonzero(call) => nonzero::run(call, &views[0], outputs, simd_level)?,
        Call::CheckOffsets(call) => {
            offsets::segments(&views[1], call.len, simd_level)?;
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
/// carries states uses [explicit vectors](vector::Vector).
#[inline(always)]
fn vectorized<R>(simd_level: Level, work: impl FnOnce() -> R) -> R {
    vector::with_vectors!(simd_level, |simd| fearless_simd::Simd::vectorize(simd, work))
}
