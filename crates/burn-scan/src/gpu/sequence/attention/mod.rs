//! Linear attention. The columns of a state do not depend on each other, so a cube takes some of them through
//! the tokens in order, and keeps them in registers.
//!
//! A launch takes one [window] of the tokens, so that no unit loops for long and the scratch stays small.

mod backward;
mod carry;
mod copy;
mod gates;
mod gather;
mod job;
pub(in crate::gpu) mod shape;
mod tiles;
mod walk;
mod window;

use burn_cubecl::tensor::CubeTensor;

use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{AttentionCall, AttentionSizes, SequenceModel, Spec};
use crate::gpu::device::limits::{Limits, require_short_loop};
use crate::gpu::device::tensor;
use crate::gpu::device::tensor::FlatTensor;
use crate::gpu::scan::check_offsets::poison_if_bad;
use carry::Carry;
use job::AttentionJob;
use shape::Shape;
use walk::Pass;
use window::Windows;

pub(crate) fn admit(call: &AttentionCall, inputs: &[Spec], limits: Limits) -> Result<()> {
    let (sizes, [_, last]) = call.describe_forward(inputs)?;
    if call.inputs.is_gradient() {
        require_short_loop("the gradient is of a head whose values number", sizes.values)?;
        require_short_loop("the gradient is of a head whose value heads number", sizes.group())?;
        Windows::of_backward_pass(&sizes, last.dtype, limits)?;
    } else {
        let carried = carried_states(call, &sizes, &Windows::of_forward_pass(&sizes, limits));
        limits.admit(&[], &[last.resized(0, carried)])?;
    }
    Shape::choose(call, &sizes, last.dtype, 1, limits).map(drop)
}

pub(crate) fn run(
    call: &AttentionCall,
    inputs: &[CubeTensor],
    specs: &[Spec],
    limits: Limits,
) -> Result<Vec<CubeTensor>> {
    let job = AttentionJob::new(call, inputs, limits)?;
    let outputs =
        if call.inputs.is_gradient() { backward::run(&job, specs)? } else { forward(&job, specs) };
    if let Some(offsets) = job.inputs.offsets {
        poison_if_bad(offsets, job.sizes.len, &outputs, limits);
    }
    Ok(outputs)
}

/// The tokens after the last offset need a place for their state between windows.
fn carried_states(call: &AttentionCall, sizes: &AttentionSizes, windows: &Windows) -> usize {
    sizes.entries + usize::from(call.inputs.offsets.is_some() && windows.count > 1)
}

fn forward(job: &AttentionJob, specs: &[Spec]) -> Vec<CubeTensor> {
    let windows = Windows::of_forward_pass(&job.sizes, job.limits);
    let order = DimOrder::rows(specs[1].sizes());
    let carried = carried_states(job.call, &job.sizes, &windows);
    let is_free = |state: &&CubeTensor| {
        let flat = FlatTensor::new(state, &order);
        carried == job.sizes.entries && flat.is_dense() && flat.is_overwritable(&specs[1])
    };
    let carry = match job.state().filter(is_free) {
        Some(state) => Carry::in_place(job, state),
        None => Carry::new(job, &windows, job.state(), carried),
    };
    let o = tensor::output(job.inputs.v, &specs[0], &DimOrder::rows(specs[0].sizes()));
    for window in 0..windows.count {
        walk::launch(job, Pass::Forward, (&windows, window), true, &carry, &o);
    }
    vec![o, carry.into_states(job.inputs.v, &specs[1])]
}
