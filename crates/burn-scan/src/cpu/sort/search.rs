//! Binary search, of several values at a time so that their loads overlap.

use std::hint::select_unpredictable;

use burn_core::tensor::DType;
use fearless_simd::Level;

use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{SearchCall, Spec};
use crate::cpu::memory::output::{Finished, Output};
use crate::cpu::parallel::for_each_range;
use crate::cpu::simd::number::{Number, is_nan};
use crate::cpu::{View, with_number};

const BATCH: usize = 16;

pub(crate) fn run(
    call: &SearchCall,
    inputs: &[View],
    spec: &Spec,
    simd_level: Level,
) -> Result<Finished> {
    let order = DimOrder::rows(spec.sizes());
    let output = Output::zeroed(spec, &order)?;
    if output.elements > 0 && !inputs[0].spec.sizes().contains(&0) {
        with_number!(inputs[0].spec.dtype, |T| fill::<T>(
            call, inputs, &output, &order, simd_level
        ));
    }
    Ok(output.finish())
}

fn fill<T: Number>(
    call: &SearchCall,
    inputs: &[View],
    output: &Output,
    order: &DimOrder,
    simd_level: Level,
) {
    let lanes = inputs[0].lanes::<T>(inputs[1].spec.sizes(), simd_level);
    let (values, len) = (inputs[1].bits::<T>(order, simd_level), lanes.len);
    let work_per_value = 4 * (len.ilog2() as usize + 1);
    for_each_range(
        output.elements,
        work_per_value,
        || (),
        |(), range| {
            let (mut lane, mut place) = (range.start / order.len, range.start % order.len);
            let mut reader = lanes.reader(lane);
            for first in range.clone().step_by(BATCH) {
                let count = BATCH.min(range.end - first);
                let (mut batch, mut readers) = ([T::zeroed(); BATCH], [reader; BATCH]);
                values.read(first, &mut batch[..count]);
                for own in &mut readers[..count] {
                    if place == order.len {
                        (lane, place) = (lane + 1, 0);
                        reader = lanes.reader(lane);
                    }
                    (*own, place) = (reader, place + 1);
                }
                let positions = match call.counts_equal {
                    true => {
                        search(&readers, &batch, len, |element, value| !is_below(value, element))
                    }
                    false => search(&readers, &batch, len, is_below),
                };
                for (flat, &position) in (first..).zip(&positions[..count]) {
                    // SAFETY: `part` checks the element, and the ranges do not overlap.
                    unsafe {
                        match call.dtype {
                            DType::I64 => output.part::<i64>(flat, 1).write(position as i64),
                            _ => output.part::<i32>(flat, 1).write(position as i32),
                        }
                    }
                }
            }
        },
    );
}

/// NaN sorts last.
#[inline(always)]
fn is_below<T: Number>(left: T, right: T) -> bool {
    (left < right) | (is_nan(right) & !is_nan(left))
}

/// For each value, how many elements of its lane count. Every search takes the same steps, with no
/// branch on the data.
fn search<T: Number>(
    lanes: &[impl Fn(usize) -> T; BATCH],
    values: &[T; BATCH],
    len: usize,
    counts: impl Fn(T, T) -> bool,
) -> [usize; BATCH] {
    // Each result is one of the `candidates` from its position on.
    let (mut positions, mut candidates) = ([0; BATCH], len + 1);
    while candidates > 1 {
        let half = candidates / 2;
        for ((position, lane), &value) in positions.iter_mut().zip(lanes).zip(values) {
            *position += select_unpredictable(counts(lane(*position + half - 1), value), half, 0);
        }
        candidates -= half;
    }
    positions
}
