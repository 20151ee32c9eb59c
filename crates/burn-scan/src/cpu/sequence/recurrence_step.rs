//! A recurrence with its states, a step at a time across a run of columns.

use std::ops::Range;

use burn_core::tensor::DType;
use fearless_simd::Level;

use crate::call::shared::refusal::Result;
use crate::call::{RecurrenceInputs, RecurrenceStepCall, Spec};
use crate::cpu::memory::output::{Finished, Output};
use crate::cpu::memory::writer::{Region, RowWriter, Writer};
use crate::cpu::parallel::for_each_range;
use crate::cpu::scan::offsets;
use crate::cpu::simd::number::Accumulator;
use crate::cpu::{View, vectorized};

const COLUMNS: usize = 512;

pub(crate) fn run(
    call: &RecurrenceStepCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    match call.dtype {
        DType::F64 => recur::<f64>(call, inputs, specs, simd_level),
        _ => recur::<f32>(call, inputs, specs, simd_level),
    }
}

fn recur<V: Accumulator>(
    call: &RecurrenceStepCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let (order, entries) = (call.order(&specs[0], &specs[1]), specs[1].shape[call.dim]);
    let RecurrenceInputs { b, a, sequences } = call.inputs.name(inputs);
    let segments = match sequences.offsets {
        Some(offsets) => offsets::segments(offsets, order.len, simd_level)?,
        None => vec![Range { start: 0, end: order.len }],
    };
    let [b, a] = [b, a].map(|input| input.source::<V>(&order, specs[0].sizes(), simd_level));
    let restarts =
        sequences.restarts.map(|mask| mask.source::<V>(&order, specs[0].sizes(), simd_level));
    let initial =
        sequences.state.map(|view| view.source::<V>(&order, specs[1].sizes(), simd_level));
    let outputs = [Output::new(&specs[0], &order)?, Output::new(&specs[1], &order)?];
    let [h, last] =
        [0, 1].map(|place| Writer::new(&outputs[place], specs[place].dtype, simd_level));

    let runs = order.inner.div_ceil(COLUMNS);
    let run = |scratch: &mut [[V; COLUMNS]; 4], task: usize| {
        let (lane, column) = (task / runs, task % runs * COLUMNS);
        let (outer, segment) = (lane / segments.len(), lane % segments.len());
        let width = COLUMNS.min(order.inner - column);
        let [state, gates, added, cuts] = scratch.each_mut().map(|row| &mut row[..width]);
        let (steps, entry) =
            (&segments[segment], (segment < entries).then_some(outer * entries + segment));
        let region = |rows: Range<usize>| Region {
            rows,
            columns: column..column + width,
            pitch: order.inner,
        };
        let parts = [
            (&h, region(outer * order.len + steps.start..outer * order.len + steps.end)),
            (&last, region(entry.map_or(0..0, |entry| entry..entry + 1))),
        ];
        // SAFETY: the segments do not overlap, and each run of a segment's columns is one task's.
        let [h, last] = parts.map(|part| unsafe { RowWriter::new(part) });
        match initial.as_ref().zip(entry) {
            Some((initial, entry)) => initial.read(entry * order.inner + column, state),
            None => state.fill(V::zeroed()),
        }

        for done in 0..steps.len() {
            let step = if call.reverse { steps.end - 1 - done } else { steps.start + done };
            let flat = (outer * order.len + step) * order.inner + column;
            let mut restart_if = |is_time: bool, state: &mut [V]| {
                if let Some(restarts) = restarts.as_ref().filter(|_| is_time) {
                    restarts.read(flat, cuts);
                    for (state, cut) in state.iter_mut().zip(&*cuts) {
                        *state = V::choose(cut.is_zero(), *state, V::zeroed());
                    }
                }
            };
            let (gates, added) = (a.borrow_or_read(flat, gates), b.borrow_or_read(flat, added));
            restart_if(!call.reverse, state);
            vectorized(
                simd_level,
                #[inline(always)]
                || {
                    for ((state, gate), added) in state.iter_mut().zip(gates).zip(added) {
                        *state = gate.times_or_zero(*state).plus(*added);
                    }
                },
            );
            h.write(outer * order.len + step, state);
            restart_if(call.reverse, state);
        }
        entry.inspect(|&entry| last.write(entry, state));
    };
    for_each_range(
        order.outer * segments.len() * runs,
        order.inner.min(COLUMNS),
        || [[V::zeroed(); COLUMNS]; 4],
        |scratch, tasks| tasks.for_each(|task| run(scratch, task)),
    );
    // SAFETY: the segments cover every step and every entry, and the tasks every column.
    Ok(outputs.map(|output| unsafe { output.assume_written() }).into())
}
