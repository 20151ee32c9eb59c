//! `y` and the last states.

use std::ops::Range;

use bytemuck::Zeroable;

use super::block::Block;
use super::operands::{Operands, Tile, Walk};
use crate::cpu::number::Accumulator;
use crate::cpu::vectorized;
use crate::cpu::writer::Writer;

pub(super) fn run<V: Accumulator>(operands: &Operands<V>, outputs: &[Writer<V>]) {
    let scratch = || [(); 2].map(|()| operands.zeros(1));
    operands.for_each_task(scratch, |[a, h], task| {
        for walk in operands.task(task).blocks(operands) {
            walk.load_states(Some((&operands.a, 0)), a);
            walk.load_initial(h);
            for places in walk.tiles() {
                let y = scan_tile(&walk, places.clone(), a, h);
                // SAFETY: each block of each sequence is one task's.
                unsafe { walk.store(&outputs[0], places, &y) };
            }
            // SAFETY: as above.
            unsafe { walk.store_states(&outputs[1], h) };
        }
    });
}

/// Takes the states `h` through one tile, and gives its `y`.
pub(super) fn scan_tile<V: Accumulator>(
    walk: &Walk<V>,
    places: Range<usize>,
    a: &[Block<V>],
    h: &mut [Block<V>],
) -> Tile<V> {
    let operands = walk.operands;
    let [u, delta] = [&operands.u, &operands.delta].map(|source| walk.load(source, places.clone()));
    let mut y = Tile::zeroed();
    vectorized(
        operands.simd_level,
        #[inline(always)]
        || {
            for (row, place) in places.enumerate() {
                let (step, delta) = (walk.step(place), delta[row]);
                let (input, mut sum) = (delta * u[row], Block::zeroed());
                if step.cut_before {
                    h.fill(Block::zeroed());
                }
                for (((h, &a), &b), &c) in h.iter_mut().zip(a).zip(step.b).zip(step.c) {
                    *h = (delta * a).exp() * *h + input * b;
                    sum += *h * c;
                }
                y[row] = sum;
                if step.cut_after {
                    h.fill(Block::zeroed());
                }
            }
        },
    );
    y
}
