//! Loops down adjacent columns, a band of steps at a time.

use std::ops::Range;

use bytemuck::Zeroable;
use fearless_simd::Simd;

use super::running::{Inputs, Running, Slots};
use crate::algebra::{MAX_INPUTS, Operator, fields};
use crate::cpu::number::Arithmetic;
use crate::cpu::scan::direct::DirectTile;
use crate::cpu::scan::serial::BAND_BYTES;
use crate::cpu::vector::{Floats, Vector};

/// `states` is scratch for two fields of each column.
///
/// # Safety
///
/// No other thread may be using the tile's elements.
#[inline(always)]
pub(super) unsafe fn scan<O: Operator, S: Simd, F: Floats<S>>(
    simd: S,
    tile: DirectTile<F::Element>,
    exclusive: bool,
    states: &mut [F::Element],
) {
    let states = &mut states[..2 * tile.columns];
    let depth = (2 * BAND_BYTES / size_of_val(states)).max(4);
    let float = F::Element::zeroed();
    let vector = Vector::<S, F>::splat(simd, float);
    for lane in 0..tile.lanes {
        for first in (0..tile.steps).step_by(depth) {
            let steps = first..tile.steps.min(first + depth);
            let mut band = Band { tile: &tile, lane, steps, exclusive, states, done: 0 };
            // SAFETY: these are steps of the caller's tile.
            unsafe {
                band.scan_blocks::<O, _, 4>(vector);
                band.scan_blocks::<O, _, 2>(vector);
                band.scan_blocks::<O, _, 1>(vector);
                band.scan_blocks::<O, _, 4>(float);
                band.scan_blocks::<O, _, 3>(float);
                band.scan_blocks::<O, _, 2>(float);
                band.scan_blocks::<O, _, 1>(float);
            }
        }
    }
}

/// Some steps of one lane.
struct Band<'a, T> {
    tile: &'a DirectTile<T>,
    lane: usize,
    steps: Range<usize>,
    exclusive: bool,
    /// The first field of each column's state, and then the second. They wait here for the next band.
    states: &'a mut [T],
    /// The columns that have been scanned.
    done: usize,
}

impl<T: Arithmetic> Band<'_, T> {
    /// Scans as many more columns as fill blocks of `N` values `like` this one.
    ///
    /// # Safety
    ///
    /// The band must be in the tile, which no other thread may be using.
    #[inline(always)]
    unsafe fn scan_blocks<O: Operator, V: Slots<T>, const N: usize>(&mut self, like: V) {
        let (columns, output) = (self.tile.columns, self.tile.output);
        while self.done + N * V::LEN <= columns {
            let kept = self.states[self.done..].as_mut_ptr();
            // SAFETY: the block's columns are in the tile, and each has two fields in `states`.
            unsafe {
                let mut running = if self.steps.start == 0 {
                    Running::<O, T, V, N>::start(&self.read::<O, V, N>(like, 0), self.exclusive)
                } else {
                    let mut states = [fields([like]); N];
                    for (slot, state) in states.iter_mut().enumerate() {
                        let first = kept.add(slot * V::LEN);
                        *state = fields([like.read(first), like.read(first.add(columns))]);
                    }
                    Running::resume(states, self.exclusive)
                };
                for step in self.steps.clone() {
                    let outputs = running.advance(&self.read::<O, V, N>(like, step));
                    for (slot, value) in outputs.into_iter().enumerate() {
                        value.write(output.at(self.lane, step, self.done).add(slot * V::LEN));
                    }
                }
                for (slot, state) in running.states.iter().enumerate() {
                    state[0].write(kept.add(slot * V::LEN));
                    state[1].write(kept.add(slot * V::LEN + columns));
                }
            }
            self.done += N * V::LEN;
        }
    }

    /// One step of the next block.
    ///
    /// # Safety
    ///
    /// That must be in the tile.
    #[inline(always)]
    unsafe fn read<O: Operator, V: Slots<T>, const N: usize>(
        &self,
        like: V,
        step: usize,
    ) -> [Inputs<V>; N] {
        let mut block = [[like; MAX_INPUTS]; N];
        for (slot, inputs) in block.iter_mut().enumerate() {
            for (value, input) in
                inputs.iter_mut().zip(&self.tile.inputs).take(O::SIGNATURE.inputs.len())
            {
                // SAFETY: the caller vouches for the block. An input that is left out has a block of zeros.
                *value =
                    unsafe { like.read(input.at(self.lane, step, self.done).add(slot * V::LEN)) };
            }
        }
        block
    }
}
