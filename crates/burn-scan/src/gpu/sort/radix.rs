//! A stable radix sort of items by their keys: count each tile's digits, scan the
//! counts, and move (Satish, Harris and Garland, "Designing Efficient Sorting Algorithms for Manycore
//! GPUs", 2009).

use std::ops::RangeInclusive;

use burn_core::tensor::{DType, Shape};
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::keys::{KeyList, Keys, Sorted};
use crate::algebra::OperatorId;
use crate::call::shared::layout::DimOrder;
use crate::call::{Dims, ScanCall, Spec};
use crate::gpu::bounds::index_types;
use crate::gpu::device::limits::{Limits, UNITS, cube_dim};
use crate::gpu::device::tensor::{buffer, output, sequence, types};
use crate::gpu::scan;

/// A cube ranks this many keys for each unit.
const ROUNDS: usize = 16;
const TILE: usize = UNITS * ROUNDS;
/// A bit for each unit.
const MASK_WORDS: usize = UNITS / 32;

/// No key exceeds `greatest`. The items are numbered in order.
pub(in crate::gpu) fn sort(
    keys: &KeyList,
    greatest: u32,
    digit_bits: u32,
    limits: Limits,
) -> Sorted {
    let mut sorted = Sorted::new(keys);
    sort_by_digit(keys, None, &sorted, || DigitLaunch::new(0, (1 << digit_bits) - 1), limits);
    if greatest.ilog2() >= digit_bits {
        sort_further(
            [&mut sorted, &mut Sorted::new(keys)],
            digit_bits..=greatest.ilog2(),
            digit_bits,
            limits,
        );
    }
    sorted
}

/// Sorts a list by these `bits` of its keys, with a `spare` one to move them to and from.
pub(super) fn sort_further(
    [list, spare]: [&mut Sorted; 2],
    bits: RangeInclusive<u32>,
    digit_bits: u32,
    limits: Limits,
) {
    for shift in bits.step_by(digit_bits as usize) {
        let digit = || DigitLaunch::new(shift, (1 << digit_bits) - 1);
        sort_by_digit(&KeyList::of(&list.keys), Some(&list.items), spare, digit, limits);
        std::mem::swap(list, spare);
    }
}

fn sort_by_digit(
    keys: &KeyList,
    items: Option<&CubeTensor>,
    to: &Sorted,
    digit: impl Fn() -> DigitLaunch,
    limits: Limits,
) {
    let (client, tiles) = (&to.keys.client, keys.tensor.elements().div_ceil(TILE));
    let key_types = types(index_types(keys.tensor.tensor.dtype));
    let spec = Spec { shape: Shape::new([UNITS, tiles]), dtype: DType::U32 };
    let order = DimOrder::new(spec.sizes(), &[tiles as isize, 1], Dims::only(1));
    let mut counts = output(&to.keys, &spec, &order);
    // SAFETY: keys are read below `count`, and each tile has a count for each digit.
    unsafe {
        count_digits::launch_unchecked(
            client,
            limits.grid(tiles),
            cube_dim(),
            keys.bind(),
            buffer(&counts),
            tiles,
            digit(),
            key_types,
        );
    }
    let scanned = tiles > limits.tuning.few_sort_tiles;
    if scanned {
        counts = running_counts(counts, spec, limits);
    }
    // SAFETY: the counts are those of these same keys, so the places that the keys are moved to
    // are exactly those below `count`.
    unsafe {
        move_by_digit::launch_unchecked(
            client,
            limits.grid(tiles),
            cube_dim(),
            keys.bind(),
            sequence(items.map(buffer)),
            buffer(&counts),
            buffer(&to.keys),
            buffer(&to.items),
            tiles,
            digit(),
            scanned,
            key_types,
        );
    }
}

fn running_counts(counts: CubeTensor, spec: Spec, limits: Limits) -> CubeTensor {
    let call = ScanCall::new(OperatorId::Sum, Dims::only(1), DType::U32);
    // This may itself be part of a trial.
    scan::run(&call, vec![counts], &[spec], limits.untuned()).swap_remove(0)
}

#[derive(CubeType, CubeLaunch)]
struct Digit {
    shift: u32,
    mask: u32,
}

#[cube]
impl Digit {
    fn of(&self, key: u32) -> usize {
        (key >> self.shift & self.mask) as usize
    }
}

/// How many rounds of this cube's tile have any of the `count` keys.
#[cube]
fn rounds(count: usize) -> usize {
    min((count - min(CUBE_POS * TILE, count)).div_ceil(UNITS), ROUNDS)
}

/// Counts are laid out by digit and then by tile, so that their running sum is where each goes.
#[cube(launch_unchecked)]
fn count_digits<I: Numeric, W: Numeric>(
    keys: &Keys<I>,
    counts: &mut [u32],
    tiles: usize,
    digit: &Digit,
    #[define(I, W)] _types: [ElemType; 2],
) {
    let unit = UNIT_POS as usize;
    let histogram = Shared::<[Atomic<u32>]>::new_slice(UNITS);
    histogram[unit].store(0u32);
    sync_cube();
    for round in 0..rounds(keys.count) {
        let at = CUBE_POS * TILE + round * UNITS + unit;
        if at < keys.count {
            histogram[digit.of(keys.get::<W>(at))].fetch_add(1u32);
        }
    }
    sync_cube();
    if CUBE_POS < tiles {
        counts[unit * tiles + CUBE_POS] = histogram[unit].load();
    }
}

/// Where this tile's first key with the unit's digit goes. Each digit's counts may be `scanned`.
#[cube]
fn first_place(
    counts: &[u32],
    sums: &mut Shared<[u32]>,
    tiles: usize,
    #[comptime] scanned: bool,
) -> u32 {
    let (unit, tile) = (UNIT_POS as usize, min(CUBE_POS, tiles - 1));
    let mut before = 0u32;
    let mut total = 0u32;
    if scanned {
        before = select(tile > 0, counts[unit * tiles + max(tile, 1usize) - 1], 0u32);
        total = counts[unit * tiles + tiles - 1];
    } else {
        for other in 0..tiles {
            before = select(other == tile, total, before);
            total += counts[unit * tiles + other];
        }
    }
    sum_of_earlier_units(total, sums) + before
}

/// The sum of the `own` values of the units before this one, found by doubling. It ends with a barrier.
#[cube]
pub(in crate::gpu) fn sum_of_earlier_units(own: u32, sums: &mut Shared<[u32]>) -> u32 {
    let unit = UNIT_POS as usize;
    let mut running = own;
    for level in 0..comptime![UNITS.ilog2() as usize] {
        sums[unit] = running;
        sync_cube();
        if unit >= 1 << level {
            running += sums[unit - (1 << level)];
        }
        sync_cube();
    }
    running - own
}

/// In each round a unit sets its bit in its digit's mask. The bits below its own are its rank.
#[cube(launch_unchecked)]
fn move_by_digit<I: Numeric, W: Numeric>(
    keys: &Keys<I>,
    item_ids: &Sequence<Box<[u32]>>,
    counts: &[u32],
    moved_keys: &mut [u32],
    moved_item_ids: &mut [u32],
    tiles: usize,
    digit: &Digit,
    #[comptime] scanned: bool,
    #[define(I, W)] _types: [ElemType; 2],
) {
    let (unit, count) = (UNIT_POS as usize, keys.count);
    let own_bit = 1u32 << (UNIT_POS % 32);
    let masks = Shared::<[Atomic<u32>]>::new_slice(comptime![MASK_WORDS * UNITS]);
    let mut places = Shared::<[u32]>::new_slice(UNITS);
    let mut next_place = first_place(counts, &mut places, tiles, scanned);
    for round in 0..rounds(keys.count) {
        let at = CUBE_POS * TILE + round * UNITS + unit;
        let key = keys.get::<W>(min(at, count - 1));
        let own_digit = digit.of(key);
        places[unit] = next_place;
        #[unroll]
        for word in 0..MASK_WORDS {
            masks[word * UNITS + unit].store(0u32);
        }
        sync_cube();
        if at < count {
            masks[unit / 32 * UNITS + own_digit].fetch_add(own_bit);
        }
        sync_cube();
        let mut place = places[own_digit];
        #[unroll]
        for word in 0..MASK_WORDS {
            let below =
                select(word < unit / 32, u32::MAX, select(word == unit / 32, own_bit - 1, 0u32));
            place += (masks[word * UNITS + own_digit].load() & below).count_ones();
            next_place += masks[word * UNITS + unit].load().count_ones();
        }
        if at < count {
            moved_keys[place as usize] = key;
            moved_item_ids[place as usize] =
                if item_ids.len().comptime() > 0 { item_ids[0usize][at] } else { at as u32 };
        }
        sync_cube();
    }
}
