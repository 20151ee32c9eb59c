//! Sums each *group* of sorted items that name one row, in a fixed order and without atomics.
//!
//! A heavy group is summed as a tree: from its start, every whole run of 64 items makes a block of
//! level 1, every whole run of 64 of those a block of level 2, and so on. A block of `size` items
//! covers exactly one multiple of `size` in the sorted order, which gives it a slot of its own.

use cubecl::prelude::*;

use super::Job;
use super::fill::Fill;
use super::keys::Sorted;
use super::{radix_sort, rank_sort};
use crate::algebra::dtype::accumulator;
use crate::algebra::tree::INDEX_BLOCK as BLOCK;
use crate::gpu::limits::cube_dim;
use crate::gpu::opaque::opaque_vector;
use crate::gpu::tensor::{FlatTensor, buffer, scratch, types};
use crate::gpu::view::FlatView;

/// `fill` is what `output` needs first, unless it is the table itself.
pub(super) fn run(job: &Job, fill: Option<Fill>, values: &FlatTensor, output: &FlatTensor) {
    if (1..=job.limits.tuning.few_indices).contains(&job.indices.elements()) {
        log::debug!(target: "burn_scan::plan", "rank sort");
        let sorted = rank_sort::sort(job, fill.as_ref());
        return sum(job, &sorted, values, output, false);
    }
    if let Some(fill) = fill {
        fill.run(job.limits);
    }
    match job.items {
        0 => {}
        1 => sum(job, &Sorted::as_they_are(job), values, output, true),
        _ => {
            #[cfg(feature = "autotune")]
            let digit_bits = super::tune::fastest_digit(job);
            #[cfg(not(feature = "autotune"))]
            let digit_bits = job.limits.tuning.digit_bits;
            log::debug!(target: "burn_scan::plan", "radix sort, {digit_bits}-bit digit");
            sum(job, &radix_sort::sort(job, digit_bits), values, output, true);
        }
    }
}

/// Unless it `stores_blocks`, with a launch for each level, the unit of a group sums them all.
fn sum(job: &Job, sorted: &Sorted, values: &FlatTensor, output: &FlatTensor, stores_blocks: bool) {
    let (count, dtype) = (job.indices.elements(), output.tensor.dtype);
    let vector = job.vector_size([values, output]);
    let vectors_per_index = values.elements() / vector / count;
    let levels = job.items.ilog(BLOCK) as usize;
    let slots = |level: usize| count.div_ceil(BLOCK.pow(level as u32));
    let wide = accumulator(dtype, dtype);
    let stored_levels = if stores_blocks { levels } else { 0 };
    let block_vectors = (1..=stored_levels).map(slots).sum::<usize>() * vectors_per_index;
    let blocks = scratch(output.tensor, block_vectors.max(1) * vector, wide);

    // The last launch, for the groups themselves, has a slot for each item as level 0 would.
    for level in (1..=stored_levels).chain([0]) {
        let groups = GroupsLaunch::new(
            buffer(&sorted.rows),
            buffer(&sorted.items),
            count,
            job.rows,
            job.items,
            job.inner / vector,
            vectors_per_index,
            job.shared,
            stored_levels,
        );
        // SAFETY: sorted entries are read below `count`, each names an item that exists, only rows
        // below `rows` are written, and `blocks` has room for each slot of each level.
        unsafe {
            sum_groups::launch_unchecked(
                &output.tensor.client,
                job.limits.grid_of_units(slots(level) * vectors_per_index),
                cube_dim(),
                vector,
                groups,
                values.view(vector),
                buffer(&blocks),
                output.view(vector),
                level,
                levels,
                types([dtype, wide]),
            );
        }
    }
}

#[derive(CubeType, CubeLaunch)]
struct Groups {
    keys: Box<[u32]>,
    item_ids: Box<[u32]>,
    count: usize,
    rows: usize,
    items: usize,
    /// In vectors.
    inner: usize,
    vectors_per_index: usize,
    #[cube(comptime)]
    shared: bool,
    #[cube(comptime)]
    stored_levels: usize,
}

#[cube]
impl Groups {
    /// Whether there is a sorted entry `other`, in the group of entry `at`.
    fn in_same_group(&self, at: usize, other: usize) -> bool {
        let inside = min(other, self.count - 1);
        let mut same = other == inside && self.keys[at] == self.keys[inside];
        if !self.shared {
            same = same && self.lane(at, 0usize) == self.lane(inside, 0usize);
        }
        same
    }

    /// The outer and inner place, as one number, of one of an entry's vectors.
    fn lane(&self, at: usize, vector_id: usize) -> usize {
        if self.shared { vector_id } else { self.item_ids[at] as usize / self.items }
    }

    fn flat(&self, lane: usize, row: usize, rows: usize) -> usize {
        (lane / self.inner * rows + row) * self.inner + lane % self.inner
    }

    fn item(&self, at: usize) -> usize {
        if self.shared {
            self.item_ids[at] as usize
        } else {
            self.item_ids[at] as usize % self.items
        }
    }

    fn start_of_group(&self, at: usize) -> usize {
        let mut low = 0usize;
        let mut high = at;
        while low < high {
            let middle = (low + high) / 2;
            if self.in_same_group(at, middle) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        low
    }

    fn slots(&self, #[comptime] level: usize) -> usize {
        self.count.div_ceil(comptime![BLOCK.pow(level as u32)])
    }

    /// Where the block of `level` that starts at entry `at` is kept.
    fn block(&self, at: usize, vector_id: usize, #[comptime] level: usize) -> usize {
        let size = comptime![BLOCK.pow(level as u32)];
        let mut slot = at.div_ceil(size);
        #[unroll]
        for below in 1..level {
            slot += self.slots(below);
        }
        slot * self.vectors_per_index + vector_id
    }
}

/// At a `level` above 0, sums the blocks of that level. At level 0, adds each group to its row.
#[cube(launch_unchecked)]
fn sum_groups<E: Numeric, A: Numeric, N: Size>(
    groups: &Groups,
    values: &FlatView<E, N>,
    blocks: &mut [Vector<A, N>],
    output: &mut FlatView<E, N>,
    #[comptime] level: usize,
    #[comptime] levels: usize,
    #[define(E, A)] _types: [ElemType; 2],
) {
    // Neighbouring units take neighbouring columns, and then neighbouring slots.
    let width = if groups.shared { groups.inner } else { 1usize.runtime() };
    let slots = groups.slots(level);
    let slot = ABSOLUTE_POS / width % slots;
    let vector_id = ABSOLUTE_POS / width / slots * width + ABSOLUTE_POS % width;
    let size = comptime![BLOCK.pow(level as u32)];
    let anchor = slot * size;
    let row = groups.keys[anchor] as usize;
    if vector_id >= groups.vectors_per_index || row == groups.rows {
        terminate!();
    }
    let lane = groups.lane(anchor, vector_id);

    if level > 0 {
        // Sums the block that covers this slot's entry, if the group holds all of it. Such a block
        // reaches half its size to one side, which spares most units the search.
        let half = comptime![size / 2];
        let is_heavy = groups.in_same_group(anchor, anchor + half)
            || groups.in_same_group(anchor, anchor - half);
        if is_heavy {
            let start = anchor - (anchor - groups.start_of_group(anchor)) % size;
            if groups.in_same_group(anchor, start + size - 1) {
                let sum =
                    sum_block::<E, A, N>(groups, values, &*blocks, start, lane, vector_id, level);
                blocks[groups.block(start, vector_id, level)] = sum;
            }
        }
    } else if anchor == 0 || !groups.in_same_group(anchor, max(anchor, 1usize) - 1) {
        // The unit at a group's start adds its largest blocks first, and its last items one by one.
        let target = output.offset(groups.flat(lane, row, groups.rows));
        let mut sum = Vector::<A, N>::cast_from(output.data[target]);
        let mut at = anchor;
        #[unroll]
        for from_top in 0..comptime![levels + 1] {
            let part_level = comptime![levels - from_top];
            let part_size = comptime![BLOCK.pow(part_level as u32)];
            while groups.in_same_group(anchor, at + part_size - 1) {
                sum = opaque_vector(
                    sum + part::<E, A, N>(
                        groups, values, &*blocks, at, lane, vector_id, part_level,
                    ),
                );
                at += part_size;
            }
        }
        output.data[target] = Vector::cast_from(sum);
    }
}

/// The block of `level` that starts at entry `at`, which at level 0 is the item's own value.
#[cube]
fn part<E: Numeric, A: Numeric, N: Size>(
    groups: &Groups,
    values: &FlatView<E, N>,
    blocks: &[Vector<A, N>],
    at: usize,
    lane: usize,
    vector_id: usize,
    #[comptime] level: usize,
) -> Vector<A, N> {
    if level == 0 {
        Vector::cast_from(values.vector(groups.flat(lane, groups.item(at), groups.items)))
    } else if comptime![level <= groups.stored_levels] {
        blocks[groups.block(at, vector_id, level)]
    } else {
        sum_block::<E, A, N>(groups, values, blocks, at, lane, vector_id, level)
    }
}

#[cube]
fn sum_block<E: Numeric, A: Numeric, N: Size>(
    groups: &Groups,
    values: &FlatView<E, N>,
    blocks: &[Vector<A, N>],
    start: usize,
    lane: usize,
    vector_id: usize,
    #[comptime] level: usize,
) -> Vector<A, N> {
    let below = comptime![level - 1];
    let mut sum = Vector::<A, N>::new(A::from_int(0));
    for child in 0..BLOCK {
        let at = start + child * comptime![BLOCK.pow(below as u32)];
        sum = opaque_vector(
            sum + part::<E, A, N>(groups, values, blocks, at, lane, vector_id, below),
        );
    }
    sum
}
