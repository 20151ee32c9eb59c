//! `y` and the last states.

use std::ops::Range;

use super::operands::{Operands, TILE, Tile, Walk};
use crate::cpu::block::Block;
use crate::cpu::writer::Writer;

pub(super) fn run<B: Block>(
    zero: B,
    operands: &Operands<B::Element>,
    outputs: &[Writer<B::Element>],
) {
    let scratch = || [(); 2].map(|()| operands.zeros(zero, 1));
    operands.for_each_task(scratch, |[a, h], task| {
        for walk in operands.task(task).blocks(zero, operands) {
            walk.load_states(Some((&operands.a, 0)), a);
            walk.load_initial(h);
            for places in walk.tiles() {
                walk.store(&outputs[0], places.clone(), &scan_tile(&walk, places, a, h));
            }
            walk.store_states(&outputs[1], h);
        }
    });
}

/// Takes the states `h` through one tile, and gives its `y`.
pub(super) fn scan_tile<B: Block>(
    walk: &Walk<B>,
    places: Range<usize>,
    a: &[B],
    h: &mut [B],
) -> Tile<B> {
    let Walk { zero, operands, .. } = *walk;
    let [u, delta] = [&operands.u, &operands.delta].map(|source| walk.load(source, places.clone()));
    let mut y = [zero; TILE];
    zero.vectorize(
        #[inline(always)]
        || {
            for (row, place) in places.enumerate() {
                let (step, delta) = (walk.step(place), delta[row]);
                let (input, mut sum) = (delta.times(u[row]), zero);
                if step.cut_before {
                    h.fill(zero);
                }
                for (((h, &a), &b), &c) in h.iter_mut().zip(a).zip(step.b).zip(step.c) {
                    *h = delta.times(a).exponential().times(*h).plus(input.times(zero.splat(b)));
                    sum = sum.plus(h.times(zero.splat(c)));
                }
                y[row] = sum;
                if step.cut_after {
                    h.fill(zero);
                }
            }
        },
    );
    y
}
