//! The gradients. A first pass keeps the state at the start of each window. Then, from the last window to the
//! first, one walk finds the states of its tiles again, another takes the gradient back through them, and
//! the [sums over the columns](super::tiles) follow.

use burn_cubecl::tensor::CubeTensor;

use super::gather::{ScratchRows, gather};
use super::job::AttentionJob;
use super::tiles::{self, SUMS};
use super::walk::{self, Carry, Pass};
use super::window::{ERROR, GRAD_V, ROWS, Windows};
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{AttentionSizes, Spec};
use crate::gpu::device::tensor::{output, scratch};

pub(super) fn run(job: &AttentionJob, specs: &[Spec]) -> Result<Vec<CubeTensor>> {
    let (windows, beside) = (Windows::of_backward_pass(job)?, job.inputs.v);
    let AttentionSizes { keys, values, value_heads, entries, .. } = job.sizes;
    let work = scratch(beside, windows.scratch_len, job.wide);
    let sums = scratch(beside, job.sequences() * windows.len * value_heads * SUMS * keys, job.wide);
    let of_keys = |kind: usize| ScratchRows {
        buffer: &sums,
        first: kind * keys,
        pitch: SUMS * keys,
        width: keys,
    };
    let of_values = |kind: usize| ScratchRows {
        buffer: &work,
        first: windows.first_row + kind * values,
        pitch: ROWS * values,
        width: values,
    };
    let named = job.call.inputs.name(specs);
    let parts = [
        (Some(named.q), of_keys(0)),
        (Some(named.k), of_keys(1)),
        (Some(named.v), of_values(GRAD_V)),
        (named.log_decay, of_keys(2)),
        (named.beta, of_values(ERROR)),
    ];
    let new = |spec: &Spec| output(beside, spec, &DimOrder::rows(spec.sizes()));
    let gradients =
        Vec::from_iter(parts.into_iter().filter_map(|(spec, rows)| Some((new(spec?), rows))));

    let states = Carry::new(job, job.state(), Pass::Replay);
    let of_last = job.inputs.of_last.filter(|_| entries > 0);
    let grad_states = Carry::new(job, of_last, Pass::Reverse);
    for number in 0..windows.count - 1 {
        walk::launch(job, Pass::Replay, (&windows, number), &states, &work);
    }
    for window in (0..windows.count).rev().map(|number| (&windows, number)) {
        walk::launch(job, Pass::Replay, window, &states, &work);
        walk::launch(job, Pass::Reverse, window, &grad_states, &work);
        tiles::launch(job, window, &work, &sums);
        gradients.iter().for_each(|(gradient, rows)| gather(job, window, rows, gradient));
    }
    let of_state = named.state.map(|spec| grad_states.into_states(spec));
    Ok(of_state.into_iter().chain(gradients.into_iter().map(|(gradient, _)| gradient)).collect())
}
