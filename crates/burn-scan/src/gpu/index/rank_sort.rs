//! Sorts a few items in one launch, by counting for each how many come before it. The same launch
//! fills the table.

use burn_core::tensor::DType;
use cubecl::prelude::*;

use super::IndexJob;
use super::fill::{Fill, Filler};
use crate::gpu::bounds::index_types;
use crate::gpu::limits::{UNITS, cube_dim};
use crate::gpu::sort::keys::{Keys, Sorted};
use crate::gpu::tensor::{buffer, sequence, types};

/// A cube ranks this many items, and its units share out the keys that each is compared with.
const ITEMS: usize = 32;
const SHARES: usize = UNITS / ITEMS;
/// Keys in shared memory at a time.
const TILE: usize = 1024;

pub(super) fn sort(job: &IndexJob, fill: Option<&Fill>) -> Sorted {
    let (sorted, indices) = (Sorted::new(&job.keys()), job.indices.tensor);
    let ranking = job.indices.elements().div_ceil(ITEMS);
    let [index, wide] = index_types(indices.dtype);
    // SAFETY: keys are read below `count`, and their ranks are exactly the numbers below `count`.
    // A unit that fills reads and writes its own vector, if it has one.
    unsafe {
        rank_items::launch_unchecked(
            &indices.client,
            job.limits.grid(ranking + fill.map_or(0, Fill::units).div_ceil(UNITS)),
            cube_dim(),
            fill.map_or(1, Fill::vector),
            job.keys().bind(),
            buffer(&sorted.keys),
            buffer(&sorted.items),
            sequence(fill.map(Fill::bind)),
            ranking,
            types([index, wide, fill.map_or(DType::U32, |fill| fill.output.tensor.dtype)]),
        );
    }
    sorted
}

#[cube(launch_unchecked)]
fn rank_items<I: Numeric, W: Numeric, E: Numeric, N: Size>(
    keys: &Keys<I>,
    sorted_keys: &mut [u32],
    item_ids: &mut [u32],
    filler: &mut Sequence<Filler<E, N>>,
    ranking_cubes: usize,
    #[define(I, W, E)] _types: [ElemType; 3],
) {
    let unit = UNIT_POS as usize;
    let mut tile = Shared::<[u32]>::new_slice(TILE);
    if CUBE_POS < ranking_cubes {
        let item = CUBE_POS * ITEMS + unit % ITEMS;
        let key = keys.get::<W>(min(item, keys.count - 1));
        let mut rank = 0u32;
        for first in range_stepped(0usize, keys.count, TILE) {
            let len = min(keys.count - first, TILE);
            for at in range_stepped(unit, len, UNITS) {
                tile[at] = keys.get::<W>(first + at);
            }
            sync_cube();
            for at in range_stepped(unit / ITEMS, len, SHARES) {
                // Of equal keys, the earlier item comes first.
                rank += u32::cast_from(tile[at] < key + u32::cast_from(first + at < item));
            }
            sync_cube();
        }
        tile[unit] = rank;
        sync_cube();
        if unit < ITEMS && item < keys.count {
            #[unroll]
            for share in 1..SHARES {
                rank += tile[share * ITEMS + unit];
            }
            sorted_keys[rank as usize] = key;
            item_ids[rank as usize] = item as u32;
        }
    } else if filler.len().comptime() > 0 {
        filler.index_mut(0usize).fill((CUBE_POS - ranking_cubes) * UNITS + unit);
    }
}
