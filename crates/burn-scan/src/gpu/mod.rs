//! CubeCL kernels. They use shared memory and no plane operations, so every adapter runs the same
//! code, and no unit turns its loops more than 65,535 times in all: some drivers end them there.
//! They may use `call` and `algebra`.

mod attention;
mod bounds;
mod check_offsets;
mod convolution;
mod cross_entropy;
#[cfg(feature = "fusion")]
pub(crate) mod flat_rows;
mod float_bits;
mod index;
mod interleave;
mod limits;
#[cfg(feature = "fusion")]
pub(crate) mod loop_product;
mod math;
mod nonzero;
mod offsets;
mod opaque;
mod poison;
#[cfg(any(feature = "_record", all(test, feature = "_gpu-tests")))]
mod record;
mod recurrence_step;
mod rounding;
mod scan;
mod search;
mod selective;
mod sort;
mod tensor;
#[cfg(all(test, feature = "_gpu-tests"))]
mod tests;
#[cfg(feature = "autotune")]
mod tune;
mod tuning;
mod view;

use burn_cubecl::kernel::untile;
use burn_cubecl::tensor::CubeTensor;

pub(crate) use limits::{Limits, require_runtime};

use crate::call::refusal::Result;
use crate::call::{Call, Spec};
use limits::require_short_loop;

/// Refuses a checked call that is over a limit of its own kernels.
pub(crate) fn admit(call: &Call, inputs: &[Spec], limits: Limits) -> Result<()> {
    match call {
        Call::Attention(call) => attention::admit(call, inputs, limits),
        Call::Convolution(call) => require_short_loop(
            "a `weight` has a width of",
            call.inputs.name(inputs).weight.shape[1],
        ),
        Call::Sort(call) => sort::admit(call, &inputs[0], limits),
        Call::Nonzero(_) => limits.admit(&[], &[nonzero::scratch_for(&inputs[0])]),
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
                check_offsets::poison_if_bad(&offsets, len, &results, limits);
            }
            results
        }
        Call::Index(call) => vec![index::run(call, inputs, &outputs[0], limits)],
        Call::Reduce(call) => index::reduce(call, &inputs, outputs, limits),
        Call::Search(call) => vec![search::run(call, &inputs, &outputs[0], limits)],
        Call::Offsets(call) => vec![offsets::mark(call, &inputs[0], &outputs[0], limits)],
        Call::RecurrenceStep(call) => recurrence_step::run(call, &inputs, outputs, limits),
        Call::Interleave(call) => interleave::run(call, &inputs, outputs, limits),
        Call::Selective(call) => selective::run(call, &inputs, outputs, limits)?,
        Call::CrossEntropy(call) => cross_entropy::run(call, &inputs, outputs, limits),
        Call::Attention(call) => attention::run(call, &inputs, outputs, limits)?,
        Call::Convolution(call) => convolution::run(call, &inputs, outputs, limits)?,
        Call::Sort(call) => sort::run(call, &inputs[0], outputs, limits),
        Call::Nonzero(call) => nonzero::run(call, inputs.swap_remove(0), outputs, limits),
        Call::CheckOffsets(call) => vec![check_offsets::run(call, &inputs, limits)],
    })
}

/// The tensor with plain strides, if the kernels can reach all of it.
pub(crate) fn addressable(tensor: CubeTensor, limits: Limits) -> Result<CubeTensor> {
    let tensor = untile(tensor);
    tensor::require_in_buffer(&tensor, limits).map(|()| tensor)
}
