//! Sorts a few thousand items in one launch. Each cube sorts one tile of them, and then finds where
//! every other item would fall in that tile, which tells it the rank of each of its own.
//!
//! More cubes of the same launch fill the table.

use burn_core::tensor::DType;
use cubecl::prelude::*;

use super::IndexJob;
use super::fill::{Fill, fill_vector};
use crate::gpu::bounds::index_types;
use crate::gpu::device::limits::{UNITS, cube_dim};
use crate::gpu::device::tensor::{buffer, sequence, types};
use crate::gpu::device::view::FlatView;
use crate::gpu::sort::keys::{Keys, Sorted};
use crate::gpu::sort::lanes::Ranked;
use crate::gpu::sort::network::Tile;
use crate::gpu::sort::radix::sum_of_earlier_units;

const SLOTS_PER_UNIT: usize = 4;
const TILE: usize = SLOTS_PER_UNIT * UNITS;
/// On some adapters each unit of a kernel with barriers is costly to start, so each fills many vectors.
const FILLED_PER_CUBE: usize = 32 * UNITS;

pub(super) fn sort(job: &IndexJob, fill: Option<&Fill>) -> Sorted {
    let (sorted, indices) = (Sorted::new(&job.keys()), job.indices.tensor);
    let (count, filled) = (job.indices.elements(), fill.map_or(0, Fill::units));
    let [index, wide] = index_types(indices.dtype);
    // SAFETY: keys are read below `count`, a place is below the tile's length, and the ranks are exactly
    // the numbers below `count`. A unit that fills reads and writes only vectors below `filled`.
    unsafe {
        rank_items::launch_unchecked(
            &indices.client,
            job.limits.grid(count.div_ceil(TILE) + filled.div_ceil(FILLED_PER_CUBE)),
            cube_dim(),
            fill.map_or(1, Fill::vector),
            job.keys().bind(),
            buffer(&sorted.keys),
            buffer(&sorted.items),
            sequence(fill.and_then(Fill::bind_table)),
            sequence(fill.map(|fill| buffer(fill.output.tensor))),
            filled,
            count.min(TILE).next_power_of_two().ilog2() as usize,
            types([index, wide, fill.map_or(DType::U32, |fill| fill.output.tensor.dtype)]),
        );
    }
    sorted
}

/// The first `2^width_bits` slots of a tile hold its items.
#[cube(launch_unchecked)]
fn rank_items<I: Numeric, W: Numeric, E: Numeric, N: Size>(
    keys: &Keys<I>,
    sorted_keys: &mut [u32],
    item_ids: &mut [u32],
    table: &Sequence<FlatView<E, N>>,
    output: &mut Sequence<Box<[Vector<E, N>]>>,
    filled: usize,
    width_bits: usize,
    #[define(I, W, E)] _types: [ElemType; 3],
) {
    let (unit, tiles) = (UNIT_POS as usize, keys.count.div_ceil(TILE));
    let mut tile = Tile::new(TILE, false);
    let others = Shared::<[Atomic<u32>]>::new_slice(TILE);
    let mut sums = Shared::<[u32]>::new_slice(UNITS);
    if CUBE_POS < tiles {
        let (first, slots) = (CUBE_POS * TILE, 1usize << width_bits);
        for slot in range_stepped(unit, slots, UNITS) {
            tile.clear(slot);
            if first + slot < keys.count {
                let (high, position) = (keys.get::<W>(first + slot), (first + slot) as u32);
                tile.set(slot, &Ranked { high, low: 0u32, position });
            }
        }
        tile.sort(width_bits, slots);

        // An item's rank is its slot, plus the other tiles' items that fall at or before that slot.
        let mut earlier = 0u32;
        if tiles > 1 {
            earlier = count_others::<I, W>(keys, &tile, &others, &mut sums, first);
        }
        for slot in unit * SLOTS_PER_UNIT..min((unit + 1) * SLOTS_PER_UNIT, keys.count - first) {
            if tiles > 1 {
                earlier += others[slot].load();
            }
            let (own, rank) = (tile.get(slot), slot + earlier as usize);
            sorted_keys[rank] = own.high;
            item_ids[rank] = own.position;
        }
    } else if output.len().comptime() > 0 {
        let first = (CUBE_POS - tiles) * FILLED_PER_CUBE;
        for at in range_stepped(first + unit, min(first + FILLED_PER_CUBE, filled), UNITS) {
            fill_vector::<E, N>(table, output.index_mut(0usize), at);
        }
    }
}

/// Counts in `others` how many items of other tiles fall just before each slot of the sorted `tile`, which
/// began at item `first`. Gives the sum of those counts before this unit's slots.
#[cube]
fn count_others<I: Numeric, W: Numeric>(
    keys: &Keys<I>,
    tile: &Tile,
    others: &Shared<[Atomic<u32>]>,
    sums: &mut Shared<[u32]>,
    first: usize,
) -> u32 {
    let unit = UNIT_POS as usize;
    for slot in range_stepped(unit, TILE, UNITS) {
        others[slot].store(0u32);
    }
    sync_cube();
    for item in range_stepped(unit, keys.count, UNITS) {
        if item < first || item >= first + TILE {
            // Of equal keys, the earlier item comes first.
            let bound = keys.get::<W>(item) + u32::cast_from(item > first);
            let mut place = 0usize;
            #[unroll]
            for halvings in 1..comptime![TILE.ilog2() as usize + 1] {
                let step = comptime![TILE >> halvings];
                place += select(tile.get(place + step - 1).high < bound, step, 0usize);
            }
            if tile.get(place).high >= bound {
                others[place].fetch_add(1u32);
            }
        }
    }
    sync_cube();
    let mut own = 0u32;
    #[unroll]
    for slot in 0..SLOTS_PER_UNIT {
        own += others[unit * SLOTS_PER_UNIT + slot].load();
    }
    sum_of_earlier_units(own, sums)
}
