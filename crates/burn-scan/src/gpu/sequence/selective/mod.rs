//! The selective scan.
//!
//! Sequences are cut into *spans* of steps, and a unit walks one channel of one span with its states
//! in registers. Two spans of a sequence meet at a *seam*. So that spans can run side by side, each
//! one before a seam is first walked alone, and a linear recurrence over those totals gives the state
//! at every seam. The number of seams does not grow with that of packed sequences, so short and empty
//! ones add nothing to this work. The backward pass does the same for the gradient of the states,
//! from the other end.
//!
//! A *round* of launches takes a few of the states, so no kernel's size depends on their number.

mod backward;
pub(crate) mod job;
mod pack;
mod spans;
mod walk;

use burn_cubecl::kernel::cast;
use burn_cubecl::tensor::CubeTensor;

use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{SelectiveCall, Spec};
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tensor;
use crate::gpu::scan::check_offsets::poison_if_bad;
use job::SelectiveJob;

pub(crate) fn run(
    call: &SelectiveCall,
    inputs: &[CubeTensor],
    specs: &[Spec],
    limits: Limits,
) -> Result<Vec<CubeTensor>> {
    let job = SelectiveJob::new(call, inputs, limits)?;
    // Each round adds to `y`, or to the gradients of `u` and `delta`, which are rounded only once.
    let places = call.inputs.is_gradient().then(|| call.inputs.name(0..));
    let summed = places.map_or([0; 2], |places| [places.u, places.delta]);
    let output = |(place, spec): (usize, &Spec)| {
        let dtype =
            if job.rounds() > 1 && summed.contains(&place) { job.accumulator } else { spec.dtype };
        tensor::output(&inputs[0], &Spec { dtype, ..spec.clone() }, &DimOrder::rows(spec.sizes()))
    };
    let outputs = Vec::from_iter(specs.iter().enumerate().map(output));
    for round in 0..job.rounds() {
        let first_state = round * job.layout.states;
        pack::parameters(&job, first_state);
        pack::edges(&job, first_state);
        let seams = walk::seams(&job, first_state, false);
        if call.inputs.is_gradient() {
            let gradients = call.inputs.name(&outputs);
            walk::save_checkpoints(&job, &seams, &walk::seams(&job, first_state, true));
            backward::run(&job, first_state, &gradients);
            pack::gradients(&job, first_state, &gradients);
        } else {
            walk::scan(&job, first_state, &seams, &outputs);
        }
    }
    let finish =
        |(output, spec): (CubeTensor, &Spec)| match output.dtype.size() == spec.dtype.size() {
            true => CubeTensor { dtype: spec.dtype, ..output },
            false => cast(output, spec.dtype),
        };
    let outputs = Vec::from_iter(outputs.into_iter().zip(specs).map(finish));
    if let Some(offsets) = job.inputs.sequences.offsets {
        poison_if_bad(offsets, job.sizes.len, &outputs, limits);
    }
    Ok(outputs)
}
