//! Linear attention. The columns of a state do not depend on each other, so a cube takes some of them through
//! the tokens in order, and keeps them in registers.
//!
//! A launch takes one *window* of each sequence, so that no unit loops for long.

mod backward;
mod copy;
mod gates;
mod gather;
mod job;
mod tiles;
mod walk;
mod window;

use burn_cubecl::tensor::CubeTensor;

use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{AttentionCall, SequenceModel, Spec};
use crate::gpu::device::limits::{Limits, require_short_loop};
use crate::gpu::device::tensor;
use crate::gpu::device::tensor::FlatTensor;
use crate::gpu::scan::check_offsets::poison_if_bad;
use job::{AttentionJob, Shape};
use walk::{Carry, Pass};
use window::Windows;

pub(crate) fn admit(call: &AttentionCall, inputs: &[Spec], limits: Limits) -> Result<()> {
    let (sizes, [_, last]) = call.describe_forward(inputs)?;
    if call.inputs.is_gradient() {
        require_short_loop("the gradient is of a head whose values number", sizes.values)?;
        require_short_loop("the gradient is of a head whose value heads number", sizes.group())?;
    }
    Shape::new(call, sizes.keys, last.dtype, 1, limits).map(drop)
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

fn forward(job: &AttentionJob, specs: &[Spec]) -> Vec<CubeTensor> {
    let windows = Windows::of_forward_pass(job);
    let order = DimOrder::rows(specs[1].sizes());
    // The tokens after the last offset need a place for their state between windows.
    let has_room = job.inputs.offsets.is_none() || windows.count == 1;
    let is_free = |state: &&CubeTensor| {
        let flat = FlatTensor::new(state, &order);
        has_room && flat.is_dense() && flat.is_overwritable(&specs[1])
    };
    let carry = match job.state().filter(is_free) {
        Some(state) => Carry::in_place(job, state),
        None => Carry::new(job, job.state(), Pass::Forward),
    };
    let o = tensor::output(job.inputs.v, &specs[0], &DimOrder::rows(specs[0].sizes()));
    for window in 0..windows.count {
        walk::launch(job, Pass::Forward, (&windows, window), &carry, &o);
    }
    vec![o, carry.into_states(&specs[1])]
}
