//! Loads and stores a unit's leaf. Through shared memory, this is the transposing kind of CUB's
//! `BlockLoad` and `BlockStore`.

use cubecl::prelude::*;

use super::config::Tiling;
use super::position::{UnitPosition, in_vectors};
use super::traced::{Accumulator, to_position};
use crate::algebra::tree::FAN_OUT;
use crate::gpu::arithmetic::opaque::zero;
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::device::view::FlatView;

define_size!(SlotLen);

/// Shared memory through which a cube's tiles pass, so that neighbouring units access neighbouring
/// elements of the tensor. A reverse scan's tile lies in it mirrored, columns and all.
#[derive(CubeType)]
pub(crate) struct Stage {
    slots: Shared<[Vector<Accumulator, SlotLen>]>,
    /// The first slot of the vectors that this unit moves, and that of its leaf's first column.
    first_moved: usize,
    first_of_leaf: usize,
    #[cube(comptime)]
    tiling: Tiling,
}

#[cube]
impl Stage {
    pub fn new(#[comptime] tiling: Tiling) -> Stage {
        declare_slot(tiling);
        let (unit_pos, across) = (UNIT_POS as usize, comptime![tiling.units_across()]);
        let moved = unit_pos / across * across * FAN_OUT + unit_pos % across * tiling.vector;
        Stage {
            slots: Shared::new_slice(comptime![tiling.stage_slots().max(1)]),
            first_moved: slot_of(moved, tiling),
            first_of_leaf: slot_of(unit_pos / tiling.width * tiling.width * FAN_OUT, tiling),
            tiling,
        }
    }

    /// This unit's leaf, when its team's first step is `first_step`.
    pub fn load<E: Numeric, N: Size>(
        &mut self,
        unit: &UnitPosition,
        input: &FlatView<E, N>,
        first_step: usize,
    ) -> Sequence<Accumulator> {
        let tiling = comptime![self.tiling];
        let mut values = Sequence::<Accumulator>::new();
        if tiling.staged {
            // Neighbouring units load neighbouring vectors, and each then takes its own leaf.
            let offsets = input.offsets(&unit.vectors(), &moved_vectors(first_step, tiling));
            let mut moved = Sequence::<Accumulator>::new();
            #[unroll]
            for round in 0..offsets.len().comptime() {
                let vector = input.data[offsets[round]];
                #[unroll]
                for part in 0..tiling.vector {
                    moved.push(Accumulator::cast_from(vector.extract(part)));
                }
            }
            sync_cube();
            self.put(
                &mirrored(&moved, unit.reverse, tiling),
                &moved_slots(self.first_moved, tiling),
            );
            sync_cube();
            self.take(&mut values, &leaf_slots(self.first_of_leaf, unit, tiling));
        } else {
            let steps = consecutive(unit.start(first_step, tiling), tiling.leaf_len);
            let offsets = input.offsets(&unit.steps(), &steps);
            #[unroll]
            for step in 0..tiling.leaf_len {
                values.push(Accumulator::cast_from(input.data[offsets[step]].extract(0usize)));
            }
        }
        values
    }

    /// A bit for each step of this unit's leaf, from the lowest. A mask is usually in the cache, so
    /// a leaf that is made of vectors is not worth staging.
    pub fn load_bits<E: Numeric, N: Size>(
        &mut self,
        unit: &UnitPosition,
        mask: &FlatView<E, N>,
        first_step: usize,
    ) -> u32 {
        let tiling = comptime![self.tiling];
        let mut bits = 0u32;
        if comptime![tiling.vector > 1 && tiling.width == 1] {
            let first = unit.start(first_step, tiling) / tiling.vector;
            let vectors = consecutive(first, comptime![FAN_OUT / tiling.vector]);
            let offsets = mask.offsets(&unit.vectors(), &vectors);
            #[unroll]
            for round in 0..offsets.len().comptime() {
                let vector = mask.data[offsets[round]];
                #[unroll]
                for part in 0..tiling.vector {
                    let at = comptime![round * tiling.vector + part];
                    let mirrored = comptime![1u32 << (at ^ (tiling.vector - 1))];
                    let bit = select(unit.reverse, mirrored, comptime![1u32 << at]);
                    bits |= select(vector.extract(part) != E::from_int(0), bit, 0u32);
                }
            }
        } else {
            let marks = self.load::<E, N>(unit, mask, first_step);
            #[unroll]
            for step in 0..tiling.leaf_len {
                let marked = marks[step] != Accumulator::from_int(0);
                bits |= select(marked, comptime![1u32 << step], 0u32);
            }
        }
        bits
    }

    /// Writes this unit's leaf, or if it `rewrites`, what is there already.
    pub fn store<E: Numeric, N: Size>(
        &mut self,
        unit: &UnitPosition,
        output: &mut FlatView<E, N>,
        values: &Sequence<Accumulator>,
        first_step: usize,
        #[comptime] positions: bool,
        #[comptime] rewrites: bool,
    ) {
        let tiling = comptime![self.tiling];
        if tiling.staged {
            // Each unit stages its leaf, and neighbouring units then store neighbouring vectors.
            sync_cube();
            self.put(values, &leaf_slots(self.first_of_leaf, unit, tiling));
            sync_cube();
            let mut moved = Sequence::<Accumulator>::new();
            self.take(&mut moved, &moved_slots(self.first_moved, tiling));
            let moved = mirrored(&moved, unit.reverse, tiling);
            let vectors = moved_vectors(first_step, tiling);
            let offsets = output.offsets(&unit.vectors().unclamped(), &vectors);
            let end = in_vectors(unit.end, tiling);
            #[unroll]
            for round in 0..offsets.len().comptime() {
                let mut vector = Vector::<E, N>::empty();
                #[unroll]
                for part in 0..tiling.vector {
                    let value = moved[comptime![round * tiling.vector + part]];
                    vector.insert(part, stored::<E>(value, positions));
                }
                if vectors[round] < end {
                    write::<E, N>(output, offsets[round], vector, rewrites);
                }
            }
        } else {
            let steps = consecutive(unit.start(first_step, tiling), tiling.leaf_len);
            let offsets = output.offsets(&unit.steps().unclamped(), &steps);
            #[unroll]
            for step in 0..tiling.leaf_len {
                if steps[step] < unit.end {
                    let vector = Vector::new(stored::<E>(values[step], positions));
                    write::<E, N>(output, offsets[step], vector, rewrites);
                }
            }
        }
    }

    fn put(&mut self, values: &Sequence<Accumulator>, slots: &Sequence<usize>) {
        let slot_len = comptime![self.tiling.slot_len()];
        #[unroll]
        for slot in 0..slots.len().comptime() {
            let mut vector =
                Vector::<Accumulator, SlotLen>::new(values[comptime![slot * slot_len]]);
            #[unroll]
            for part in 1..slot_len {
                vector.insert(part, values[comptime![slot * slot_len + part]]);
            }
            self.slots[slots[slot]] = vector;
        }
    }

    fn take(&self, values: &mut Sequence<Accumulator>, slots: &Sequence<usize>) {
        let slot_len = comptime![self.tiling.slot_len()];
        #[unroll]
        for slot in 0..slots.len().comptime() {
            let vector = self.slots[slots[slot]];
            #[unroll]
            for part in 0..slot_len {
                values.push(vector.extract(part));
            }
        }
    }
}

#[cube]
fn declare_slot(#[comptime] tiling: Tiling) {
    intrinsic!(|scope| scope.register_size::<SlotLen>(tiling.slot_len()))
}

#[cube]
fn consecutive(first: usize, #[comptime] count: usize) -> Sequence<usize> {
    let mut numbers = Sequence::<usize>::new();
    #[unroll]
    for at in 0..count {
        numbers.push(first + at);
    }
    numbers
}

/// Which of its lane's vectors this unit moves between the tensor and the stage.
#[cube]
fn moved_vectors(first_step: usize, #[comptime] tiling: Tiling) -> Sequence<usize> {
    let across = comptime![tiling.units_across()];
    let first = in_vectors(first_step, tiling) + UNIT_POS as usize % across;
    let mut vectors = Sequence::<usize>::new();
    #[unroll]
    for round in 0..comptime![FAN_OUT / tiling.vector] {
        vectors.push(first + comptime![round * across]);
    }
    vectors
}

/// The slots that hold those vectors.
#[cube]
fn moved_slots(first: usize, #[comptime] tiling: Tiling) -> Sequence<usize> {
    let across = comptime![tiling.units_across()];
    let mut slots = Sequence::<usize>::new();
    #[unroll]
    for round in 0..comptime![FAN_OUT / tiling.vector] {
        #[unroll]
        for slot in 0..comptime![tiling.vector / tiling.slot_len()] {
            slots.push(first + comptime![tiling.slot(round * across * tiling.vector) + slot]);
        }
    }
    slots
}

/// The slots that hold this unit's leaf.
#[cube]
fn leaf_slots(
    first_column: usize,
    unit: &UnitPosition,
    #[comptime] tiling: Tiling,
) -> Sequence<usize> {
    let (unit_pos, width) = (UNIT_POS as usize, comptime![tiling.width]);
    let column = select(unit.reverse, width - 1 - unit_pos % width, unit_pos % width);
    let first = first_column + column;
    let mut slots = Sequence::<usize>::new();
    #[unroll]
    for slot in 0..comptime![FAN_OUT / tiling.slot_len()] {
        slots.push(first + comptime![slot * width]);
    }
    slots
}

/// [`Tiling::slot`], at run time.
#[cube]
fn slot_of(element: usize, #[comptime] tiling: Tiling) -> usize {
    element / comptime![tiling.slot_len()] + element / comptime![tiling.run_len()] * tiling.width
}

/// With `reverse`, the elements of each vector in the opposite order.
#[cube]
fn mirrored(
    values: &Sequence<Accumulator>,
    reverse: bool,
    #[comptime] tiling: Tiling,
) -> Sequence<Accumulator> {
    let mut turned = Sequence::<Accumulator>::new();
    #[unroll]
    for at in 0..FAN_OUT {
        if comptime![tiling.vector == 1] {
            turned.push(values[at]);
        } else {
            turned.push(select(reverse, values[comptime![at ^ (tiling.vector - 1)]], values[at]));
        }
    }
    turned
}

#[cube]
fn stored<E: Numeric>(value: Accumulator, #[comptime] positions: bool) -> E {
    if positions { E::cast_from(to_position(value)) } else { narrow::<Accumulator, E>(value) }
}

#[cube]
fn write<E: Numeric, N: Size>(
    output: &mut FlatView<E, N>,
    offset: usize,
    vector: Vector<E, N>,
    #[comptime] rewrites: bool,
) {
    if rewrites {
        // No compiler knows which is chosen, so it keeps both the scan and the store.
        output.data[offset] = select(zero() == 0, output.data[offset], vector);
    } else {
        output.data[offset] = vector;
    }
}
