//! The gradients. A first pass keeps the state before each piece. Then, from the last window to the first, one walk
//! finds the states of its tiles again, another takes the gradient back through them, and the
//! [sums over the columns](super::tiles) follow.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::carry::Carry;
use super::gather::{ScratchRows, gather};
use super::job::AttentionJob;
use super::tiles::{self, SUMS};
use super::walk::{self, Pass};
use super::window::{ERROR, GRAD_V, ROWS, Schedule, TILE, Windows};
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{AttentionSizes, Spec};
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{buffer, output, scratch, types};

pub(super) fn run(job: &AttentionJob, specs: &[Spec]) -> Result<Vec<CubeTensor>> {
    let (windows, beside) =
        (Windows::of_backward_pass(&job.sizes, job.wide, job.limits)?, job.inputs.v);
    let AttentionSizes { keys, values, value_heads, entries, .. } = job.sizes;
    let work = scratch(beside, windows.scratch_len, job.wide);
    let sums = scratch(beside, windows.slots * TILE * value_heads * SUMS * keys, job.wide);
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

    let states = Carry::new(job, &windows, job.state(), 0);
    let of_last = job.inputs.of_last.filter(|_| entries > 0);
    let grad_states = Carry::new(job, &windows, of_last, named.state.map_or(0, |_| entries));
    let slots = scratch(beside, 2 * windows.count * windows.slots, DType::U32);
    let (schedule, offset_types) = windows.bind(job);
    let grid = job.limits.grid_of_units(windows.count * windows.slots);
    list_slots::launch(
        &slots.client,
        grid,
        cube_dim(),
        schedule,
        buffer(&slots),
        types(offset_types),
    );
    for number in 0..windows.count - 1 {
        walk::launch(job, Pass::Replay, (&windows, number), true, &states, &work);
    }
    for window in (0..windows.count).rev().map(|number| (&windows, number)) {
        walk::launch(job, Pass::Replay, window, false, &states, &work);
        walk::launch(job, Pass::Reverse, window, true, &grad_states, &work);
        tiles::launch(job, window, &slots, &work, &sums);
        gradients.iter().for_each(|(gradient, rows)| gather(job, window, &slots, rows, gradient));
    }
    let of_state = named.state.map(|spec| grad_states.into_states(beside, spec));
    Ok(of_state.into_iter().chain(gradients.into_iter().map(|(gradient, _)| gradient)).collect())
}

/// Writes the first token of each slot of each window, and how many it has.
#[cube(launch)]
fn list_slots<I: Numeric, W: Numeric>(
    schedule: &Schedule<I>,
    slots: &mut [u32],
    #[define(I, W)] _types: [ElemType; 2],
) {
    let (window, slot) = (ABSOLUTE_POS / schedule.slots, ABSOLUTE_POS % schedule.slots);
    if window < schedule.windows {
        let piece = schedule.piece::<W>(window, schedule.sequence_in::<W>(window, slot));
        let skipped = min((slot - piece.first_slot) * TILE, piece.tokens);
        slots[2 * ABSOLUTE_POS] = (piece.first_token + skipped) as u32;
        slots[2 * ABSOLUTE_POS + 1] = min(piece.tokens - skipped, TILE) as u32;
    }
}
