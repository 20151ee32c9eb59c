//! CubeCL kernels. They use shared memory and no plane operations, so every adapter runs the same
//! code, and no unit turns its loops more than 65,535 times in all: some drivers end them there.
//! They may use `call` and `algebra`.

mod arithmetic;
mod bounds;
pub(crate) mod device;
mod index;
mod loss;
#[cfg(any(feature = "_record", all(test, feature = "_gpu-tests")))]
mod record;
pub(crate) mod scan;
mod sequence;
mod sort;
#[cfg(all(test, feature = "_gpu-tests"))]
mod tests;

use burn_cubecl::kernel::untile;
use burn_cubecl::tensor::CubeTensor;

pub(crate) use device::limits::{Limits, require_runtime};

use crate::call::shared::refusal::Result;
use crate::call::{Call, Spec};
use device::limits::require_short_loop;

/// Refuses a checked call that is over a limit of its own kernels.
pub(crate) fn admit(call: &Call, inputs: &[Spec], limits: Limits) -> Result<()> {
    match call {
        Call::Attention(call) => sequence::attention::admit(call, inputs, limits),
        Call::Convolution(call) => sequence::convolution::admit(call, inputs, limits),
        Call::Selective(call) => {
            sequence::selective::job::Layout::new(call, inputs, limits).map(drop)
        }
        Call::Sort(call) => sort::admit(call, &inputs[0], limits),
        Call::Edges(_) => index::edges::admit(inputs, limits),
        Call::LogProbs(_) => require_short_loop(
            "the indices in a lane are",
            inputs[1].shape[inputs[1].shape.rank() - 1],
        ),
        Call::Nonzero(_) => limits.admit(&[], &[sort::nonzero::scratch_for(&inputs[0])]),
        _ => Ok(()),
    }
}

/// Runs a call that was admitted.
pub(crate) fn run(
    call: &Call,
    inputs: Vec<CubeTensor>,
    outputs: &[Spec],
    limits: Limits,
) -> Result<Vec<CubeTensor>> {
    let inputs = inputs.into_iter().map(|input| addressable(input, limits));
    let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
    #[cfg(feature = "_record")]
    record::append(call, &inputs, limits);
    Ok(match call {
        Call::Scan(call) => {
            let offsets = inputs.pop_if(|_| call.has_offsets);
            scan::admit(call, &inputs, limits)?;
            let results = scan::run(call, inputs, outputs, limits);
            if let Some(offsets) = offsets {
                let len = call.dims.size(outputs[0].sizes());
                scan::check_offsets::poison_if_bad(&offsets, len, &results, limits);
            }
            results
        }
        Call::Index(call) => vec![index::run(call, inputs, &outputs[0], limits)],
        Call::Reduce(call) => index::reduce(call, &inputs, outputs, limits),
        Call::Edges(call) => index::edges::run(call, &inputs, outputs, limits),
        Call::Search(call) => vec![sort::search::run(call, &inputs, &outputs[0], limits)],
        Call::Offsets(call) => vec![scan::offsets::mark(call, &inputs[0], &outputs[0], limits)],
        Call::RecurrenceStep(call) => {
            sequence::recurrence_step::run(call, &inputs, outputs, limits)
        }
        Call::Interleave(call) => sequence::interleave::run(call, &inputs, outputs, limits),
        Call::Selective(call) => sequence::selective::run(call, &inputs, outputs, limits)?,
        Call::CrossEntropy(call) => loss::run(call, &inputs, outputs, limits),
        Call::LogProbs(call) => loss::log_probs::run(call, &inputs, outputs, limits),
        Call::Attention(call) => sequence::attention::run(call, &inputs, outputs, limits)?,
        Call::Convolution(call) => sequence::convolution::run(call, &inputs, outputs, limits)?,
        Call::Sort(call) => sort::run(call, &inputs[0], outputs, limits),
        Call::Nonzero(call) => sort::nonzero::run(call, inputs.swap_remove(0), outputs, limits),
        Call::CheckOffsets(call) => vec![scan::check_offsets::run(call, &inputs, limits)],
    })
}

/// The tensor with plain strides, if the kernels can reach all of it.
pub(crate) fn addressable(tensor: CubeTensor, limits: Limits) -> Result<CubeTensor> {
    let tensor = untile(tensor);
    device::tensor::require_in_buffer(&tensor, limits).map(|()| tensor)
}
