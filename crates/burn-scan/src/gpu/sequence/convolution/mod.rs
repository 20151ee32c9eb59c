//! The causal convolution. Neighbouring units take neighbouring vectors of channels.

mod backward;
mod forward;
mod job;

use burn_cubecl::tensor::CubeTensor;

use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{ConvolutionCall, Spec};
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tensor::output;
use crate::gpu::scan::check_offsets::poison_if_bad;
use job::ConvolutionJob;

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
        true => backward::run(&job, &call.inputs.name(&outputs))?,
        false => forward::launch(&job, &outputs[0], Some(&outputs[1])),
    }
    if let Some(offsets) = job.inputs.offsets {
        poison_if_bad(offsets, job.sizes.len, &outputs, limits);
    }
    Ok(outputs)
}
