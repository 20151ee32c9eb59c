//! `y` and the last states.

use std::ops::Range;

use super::gates::{close, fastest, mend_slow_states};
use super::operands::{Operands, TILE, Tile, Walk};
use crate::cpu::memory::writer::{RowWriter, Writer};
use crate::cpu::parallel::for_each_task;
use crate::cpu::simd::block::Block;

pub(super) fn run<B: Block>(
    zero: B,
    operands: &Operands<B::Element>,
    outputs: &[Writer<B::Element>],
) {
    let scratch = || [(); 3].map(|()| operands.zeros(zero, 1));
    for_each_task(operands.tasks(), operands.threads(), scratch, |[a, h, before], task| {
        let task = operands.task(task);
        let [of_steps, of_states] = operands.regions(&task);
        // SAFETY: no two tasks have the same channel of the same sequence.
        let [y, last] = [(&outputs[0], of_steps), (&outputs[1], of_states)]
            .map(|part| unsafe { RowWriter::new(part) });
        for walk in task.blocks(zero, operands) {
            walk.load_rates(a);
            walk.load_initial(h);
            for places in walk.tiles() {
                before.copy_from_slice(h);
                walk.store(&y, places.clone(), &scan_tile(&walk, places, a, before, h));
            }
            walk.store_states(&last, h);
        }
    });
}

/// Takes the states `h` through one tile, and gives its `y`. `before` is a copy of them.
pub(super) fn scan_tile<B: Block>(
    walk: &Walk<B>,
    places: Range<usize>,
    a: &[B],
    before: &[B],
    h: &mut [B],
) -> Tile<B> {
    let Walk { zero, operands, .. } = *walk;
    let [u, delta] = [&operands.u, &operands.delta].map(|source| walk.load(source, places.clone()));
    let mut y = [zero; TILE];
    zero.vectorize(
        #[inline(always)]
        || {
            let (rates, mut terms) = ((a, fastest(a)), [(zero, &[][..]); TILE]);
            for (row, place) in places.clone().enumerate() {
                let (step, delta) = (walk.step(place), delta[row]);
                let (input, mut sum) = (delta.times(u[row]), zero);
                if step.cut_before {
                    h.fill(zero);
                }
                close(h, rates, delta);
                for (((h, &a), &b), &c) in h.iter_mut().zip(a).zip(step.b).zip(step.c) {
                    *h = delta.times(a).exponential().times(*h).plus(input.times(zero.splat(b)));
                    sum = sum.plus(h.times(zero.splat(c)));
                }
                (y[row], terms[row]) = (sum, (input, step.b));
                if step.cut_after {
                    h.fill(zero);
                }
            }
            if walk.is_unbroken(places.clone()) {
                mend_slow_states(
                    (a, &delta),
                    0..places.len(),
                    (before, h),
                    #[inline(always)]
                    |h, state, row, gate| {
                        gate.times(h).plus(terms[row].0.times(zero.splat(terms[row].1[state])))
                    },
                );
            }
        },
    );
    y
}
