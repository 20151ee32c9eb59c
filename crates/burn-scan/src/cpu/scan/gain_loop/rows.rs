//! Loops along lanes of one column: eight of f32 transposed into a vector, or else four side by side.

use fearless_simd::{Level, Simd, SimdBase, f32x8};

use super::running::{Inputs, Running};
use crate::algebra::{MAX_INPUTS, Operator};
use crate::cpu::number::Arithmetic;
use crate::cpu::prefetch;
use crate::cpu::scan::direct::{DirectTile, Strided};
use crate::cpu::scan::registers::{LEAVES, STEPS, Shuffles, with_shuffles};
use crate::cpu::vector::{Vector, with_vectors};

/// So many transposes take a cache line from each lane. Lanes that are a multiple of 4 KiB apart evict
/// each other, so a line is used up at once.
const TRANSPOSES: usize = 4;

/// A processor does not foresee the reads of lanes up to this long, so later lanes are prefetched.
const SHORT_LANE: usize = 512;

/// Some steps of eight lanes.
type Steps = [[[f32; LEAVES]; STEPS]; TRANSPOSES];

/// # Safety
///
/// No other thread may be using the tile's elements.
pub(super) unsafe fn scan<O: Operator, T: Arithmetic>(
    tile: &DirectTile<T>,
    exclusive: bool,
    simd_level: Level,
) {
    let mut done = 0;
    // SAFETY: passed on from the caller.
    unsafe {
        if const { size_of::<T>() == 4 } && tile.is_rows() && tile.steps >= STEPS {
            done = tile.lanes - tile.lanes % LEAVES;
            with_vectors!(simd_level, |simd| with_shuffles!(simd.level(), |shuffles| {
                for first in (0..done).step_by(LEAVES) {
                    scan_transposed::<O, _>(simd, shuffles, tile.retyped(), first, exclusive);
                }
            }));
        }
        done = scan_side_by_side::<O, T, 4>(*tile, done, exclusive);
        done = scan_side_by_side::<O, T, 2>(*tile, done, exclusive);
        scan_side_by_side::<O, T, 1>(*tile, done, exclusive);
    }
}

/// Scans the lanes after those that are `done`, `N` at a time, and returns where that ends.
///
/// # Safety
///
/// As for [`scan`].
unsafe fn scan_side_by_side<O: Operator, T: Arithmetic, const N: usize>(
    tile: DirectTile<T>,
    mut done: usize,
    exclusive: bool,
) -> usize {
    while done + N <= tile.lanes {
        let read = |step: usize| {
            let mut lanes = [[T::zeroed(); MAX_INPUTS]; N];
            for (lane, inputs) in (done..).zip(&mut lanes) {
                for (value, input) in
                    inputs.iter_mut().zip(&tile.inputs).take(O::SIGNATURE.inputs.len())
                {
                    // SAFETY: this is a step of the tile.
                    *value = unsafe { *input.at(lane, step, 0) };
                }
            }
            lanes
        };
        let mut running = Running::<O, T, T, N>::start(&read(0), exclusive);
        for step in 0..tile.steps {
            for (lane, output) in (done..).zip(running.advance(&read(step))) {
                // SAFETY: as above.
                unsafe { *tile.output.at(lane, step, 0) = output };
            }
        }
        done += N;
    }
    done
}

/// # Safety
///
/// As for [`scan`]. The tile must be rows, and have eight lanes from the `first` on.
#[inline(always)]
unsafe fn scan_transposed<O: Operator, S: Simd>(
    simd: S,
    shuffles: impl Shuffles,
    tile: DirectTile<f32>,
    first: usize,
    exclusive: bool,
) {
    let (output, reverse) = (tile.output, tile.output.step < 0);
    let lowest = if reverse { STEPS - 1 } else { 0 };
    let ahead = first + LEAVES.max(2 * SHORT_LANE / tile.steps);
    let whole = tile.steps - tile.steps % STEPS;
    // SAFETY: every step is below the tile's count, and a transpose begins at its lowest address.
    unsafe {
        let first_step = gather::<O, S>(simd, &tile, first, 0);
        let mut running = Running::<O, f32, _, 1>::start(&[first_step], exclusive);
        // An input that is broadcast along the lanes keeps its first step here.
        let mut inputs: [Steps; 2] =
            [0, 1].map(|input| [[first_step[input].floats.to_array(); STEPS]; TRANSPOSES]);
        for start in (0..whole).step_by(STEPS * TRANSPOSES) {
            let transposes = TRANSPOSES.min((whole - start) / STEPS);
            let at = |side: &Strided<f32>, transpose: usize| {
                side.at(first, start + transpose * STEPS + lowest, 0)
            };
            for (steps, input) in
                inputs.iter_mut().zip(&tile.inputs).take(O::SIGNATURE.required_inputs)
            {
                if tile.steps <= SHORT_LANE {
                    for lane in ahead..ahead + LEAVES {
                        prefetch::lines::<f32, { STEPS * TRANSPOSES }>(input.at(lane, start, 0));
                    }
                }
                for (transpose, steps) in steps.iter_mut().enumerate().take(transposes) {
                    if input.step != 0 {
                        *steps = shuffles.load(at(input, transpose), input.lane);
                    }
                }
            }
            for transpose in 0..transposes {
                let mut outputs = [[0.; LEAVES]; STEPS];
                for place in 0..STEPS {
                    let (place, mut step) = (place ^ lowest, first_step);
                    for (value, steps) in step.iter_mut().zip(&inputs) {
                        *value = Vector::load(simd, steps[transpose][place].as_ptr());
                    }
                    outputs[place] = running.advance(&[step])[0].floats.to_array();
                }
                shuffles.store(outputs, at(&output, transpose), output.lane);
            }
        }
        for step in whole..tile.steps {
            let [outputs] = running.advance(&[gather::<O, S>(simd, &tile, first, step)]);
            for (lane, value) in (first..).zip(outputs.floats.to_array()) {
                *output.at(lane, step, 0) = value;
            }
        }
    }
}

/// One step of eight lanes from the `first` on.
///
/// # Safety
///
/// They must be in the tile.
#[inline(always)]
unsafe fn gather<O: Operator, S: Simd>(
    simd: S,
    tile: &DirectTile<f32>,
    first: usize,
    step: usize,
) -> Inputs<Vector<S, f32x8<S>>> {
    let mut inputs = [Vector::splat(simd, 0.); MAX_INPUTS];
    for (vector, input) in inputs.iter_mut().zip(&tile.inputs).take(O::SIGNATURE.inputs.len()) {
        let mut values = [0.; LEAVES];
        // SAFETY: passed on from the caller, and `values` is a vector long.
        unsafe {
            for (lane, value) in (first..).zip(&mut values) {
                *value = *input.at(lane, step, 0);
            }
            *vector = Vector::load(simd, values.as_ptr());
        }
    }
    inputs
}
