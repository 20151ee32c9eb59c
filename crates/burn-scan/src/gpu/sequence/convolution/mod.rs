//! The causal convolution. Neighbouring units take neighbouring vectors of channels.

mod backward;
mod forward;
mod job;

use burn_cubecl::tensor::CubeTensor;

use crate::algebra::dtype::accumulator;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{ConvolutionCall, Spec};
use crate::gpu::device::limits::{Limits, require_short_loop};
use crate::gpu::device::tensor::output;
use crate::gpu::scan::check_offsets::poison_if_bad;
use job::ConvolutionJob;

pub(crate) fn admit(call: &ConvolutionCall, inputs: &[Spec], limits: Limits) -> Result<()> {
    let inputs = call.inputs.name(inputs);
    require_short_loop("a `weight` has a width of", inputs.weight.shape[1])?;
    // The backward pass keeps the gradient of what SiLU was given.
    let of_sums = inputs
        .of_output
        .filter(|_| call.silu)
        .map(|of_y| Spec { dtype: accumulator(of_y.dtype, of_y.dtype), ..of_y.clone() });
    limits.admit(&[], of_sums.as_slice())
}

pub(crate) fn run(
    call: &ConvolutionCall,
    inputs: &[CubeTensor],
    specs: &[Spec],
    limits: Limits,
) -> Result<Vec<CubeTensor>> {
    let job = ConvolutionJob::new(call, inputs, limits)?;
    let outputs = Vec::from_iter(
        specs.iter().map(|spec| output(&inputs[0], spec, &DimOrder::rows(spec.sizes()))),
    );
    match call.inputs.is_gradient() {
        true => backward::run(&job, &call.inputs.name(&outputs)),
        false => forward::launch(&job, &outputs[0], Some(&outputs[1])),
    }
    if let Some(offsets) = job.inputs.offsets {
        poison_if_bad(offsets, job.sizes.len, &outputs, limits);
    }
    Ok(outputs)
}
