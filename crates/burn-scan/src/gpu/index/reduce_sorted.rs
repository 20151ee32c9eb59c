//! Reduces each group of sorted items into its row, in a fixed order and without atomics. If
//! any index is bad, the units poison the whole table instead.

use cubecl::prelude::*;

use super::IndexJob;
use super::groups::{Column, Groups, GroupsLaunch};
use super::total::{Table, Target, Total};
use super::values::Values;
use crate::algebra::POSITION_BIAS;
use crate::algebra::tree::INDEX_BLOCK as BLOCK;
use crate::call::Reduce;
use crate::gpu::arithmetic::poison::POISONED_BY_UNIT;
use crate::gpu::device::limits::{UNITS, cube_dim};
use crate::gpu::device::tensor::{FlatTensor, buffer, scratch, sequence, types};

use crate::gpu::sort::keys::Sorted;

/// The blocks of a level are stored, by a launch of their own, if a unit could otherwise have to walk through
/// more than this many of the parts below them.
const LONGEST_WALK: usize = 4 * BLOCK;

pub(super) fn run(job: &IndexJob, sorted: &Sorted, values: &FlatTensor, target: &Target) {
    let (count, dtype, edges) = (job.indices.elements(), values.tensor.dtype, job.edges.as_ref());
    let vector =
        edges.map_or_else(|| job.vector_size([values, target.table]), |edges| edges.vector);
    let table_vectors = target.table.elements() / vector;
    let vectors_per_index = if job.shared { table_vectors / job.rows } else { 1 };
    let needs_blocks = target.reduction.reduce != Reduce::Last;
    let levels = if needs_blocks { job.items.ilog(BLOCK) as usize } else { 0 };
    let slots = |level: usize| count.div_ceil(BLOCK.pow(level as u32));
    let wide = target.accumulator();
    let stored_levels =
        (0..levels).filter(|&level| job.items / BLOCK.pow(level as u32) > LONGEST_WALK).count();
    let block_vectors = (1..=stored_levels).map(slots).sum::<usize>() * vectors_per_index;
    let (has_spills, has_winners) =
        (target.reduction.reduce == Reduce::Mean, target.winners.is_some());
    let totals = scratch(
        values.tensor,
        block_vectors.max(1) * fields(has_spills, has_winners) * vector,
        wide,
    );
    let keys = edges.is_none_or(|edges| !edges.has_no_keys).then_some(&sorted.keys);

    // The last launch, for the groups themselves, has a slot for each item as level 0 would.
    for level in (1..=stored_levels).chain([0]) {
        let groups = GroupsLaunch::new(
            sequence(keys.map(buffer)),
            buffer(&sorted.items),
            sequence(edges.map(|edges| buffer(edges.ends))),
            count,
            job.rows,
            job.items,
            job.inner / vector,
            vectors_per_index,
            job.shared,
            stored_levels,
        );
        let blocks = BlocksLaunch::new(buffer(&totals), has_spills, has_winners);
        // Edges may be so many that there could not be a unit for each of their vectors.
        let by_row = level == 0 && edges.is_some() && job.rows < count;
        let units = if by_row { table_vectors } else { slots(level) * vectors_per_index };
        let poisoners = if level == 0 { table_vectors.div_ceil(POISONED_BY_UNIT) } else { 0 };
        // SAFETY: sorted entries are read below `count`, each names an item that exists, only rows
        // below `rows` are written, and the blocks have room for each slot of each level.
        unsafe {
            reduce_groups::launch_unchecked(
                &values.tensor.client,
                job.limits.grid_of_units(poisoners.max(units)),
                cube_dim(),
                vector,
                groups,
                job.bind_values(values, vector),
                blocks,
                target.bind(vector),
                table_vectors,
                level,
                levels,
                by_row,
                types([dtype, wide]),
            );
        }
    }
}

/// At a `level` above 0, reduces the blocks of that level. At level 0, reduces each group, with a slot for
/// each sorted entry or else `by_row`.
#[cube(launch_unchecked)]
fn reduce_groups<E: Numeric, A: Numeric, N: Size>(
    groups: &Groups,
    values: &Values<E, N>,
    blocks: &mut Blocks<A, N>,
    table: &mut Table<E, N>,
    table_vectors: usize,
    #[comptime] level: usize,
    #[comptime] levels: usize,
    #[comptime] by_row: bool,
    #[define(E, A)] _types: [ElemType; 2],
) {
    if groups.has_bad_index() {
        if level == 0 {
            for flat in range_stepped(ABSOLUTE_POS, table_vectors, CUBE_COUNT * UNITS) {
                table.poison(flat);
            }
        }
        terminate!();
    }
    // Neighbouring units take neighbouring columns, and then neighbouring slots.
    let width = if groups.shared { groups.inner } else { 1usize.runtime() };
    let slots = if by_row { groups.rows } else { groups.slots(level) };
    let entry = ABSOLUTE_POS / width;
    let mut slab = entry / slots;
    let size = comptime![BLOCK.pow(level as u32)];
    let (slot, reduce) = (entry - slab * slots, comptime![table.reduce]);
    let mut anchor = slot * size;
    if by_row {
        // This is the group's first entry, or its last if that is all that counts.
        let past = comptime![(reduce == Reduce::Last) as usize];
        anchor = min(max(groups.count_below(slot + past), past) - past, groups.count - 1);
    }
    let row = groups.key(anchor);
    if slab * width >= groups.vectors_per_index || row == groups.rows || (by_row && row != slot) {
        terminate!();
    }
    let mut place = ABSOLUTE_POS - entry * width;
    if !groups.shared {
        slab = groups.lane(anchor) / groups.inner;
        place = groups.lane(anchor) - slab * groups.inner;
    }
    let column = Column { slab, place };
    let flat = groups.flat(&column, row, groups.rows);

    if level > 0 {
        // Reduces the block that covers this slot's entry, if the group holds all of it. Such a
        // block reaches half its size to one side, which spares most units the search.
        let half = comptime![size / 2];
        let is_heavy = groups.in_same_group(anchor, anchor + half)
            || groups.in_same_group(anchor, anchor - half);
        if is_heavy {
            let start = anchor - (anchor - groups.start_of_group(anchor)) % size;
            if groups.in_same_group(anchor, start + size - 1) {
                let total = blocks.reduce::<E>(groups, values, start, &column, level, reduce);
                blocks.store(groups.block(start, &column, level), &total);
            }
        }
    } else if comptime![reduce == Reduce::Last] {
        if !groups.in_same_group(anchor, anchor + 1) {
            let last = blocks.get::<E>(groups, values, anchor, &column, 0usize, reduce);
            table.finish::<A>(flat, &last, 1usize);
        }
    } else if anchor == 0 || !groups.in_same_group(anchor, max(anchor, 1usize) - 1) {
        // The unit at a group's start takes its largest blocks first, and its last items one by one.
        let mut total = table.start::<A>(flat);
        let (group, mut at) = (groups.group_from(anchor, by_row), anchor);
        #[unroll]
        for from_top in 0..comptime![levels + 1] {
            let part_level = comptime![levels - from_top];
            let part_size = comptime![BLOCK.pow(part_level as u32)];
            while groups.reaches(&group, at + part_size - 1) {
                total.absorb(
                    &blocks.get::<E>(groups, values, at, &column, part_level, reduce),
                    reduce,
                );
                at += part_size;
            }
        }
        table.finish::<A>(flat, &total, at - anchor);
    }
}

/// The blocks that are stored. Each total may be followed by its spills or its winners, since a kernel that gathers
/// its values could bind no more buffers.
#[derive(CubeType, CubeLaunch)]
struct Blocks<A: Numeric, N: Size> {
    totals: Box<[Vector<A, N>]>,
    #[cube(comptime)]
    has_spills: bool,
    #[cube(comptime)]
    has_winners: bool,
}

#[cube]
impl<A: Numeric, N: Size> Blocks<A, N> {
    /// The block of `level` that starts at entry `at`, which at level 0 is the item itself.
    fn get<E: Numeric>(
        &self,
        groups: &Groups,
        values: &Values<E, N>,
        at: usize,
        column: &Column,
        #[comptime] level: usize,
        #[comptime] reduce: Reduce,
    ) -> Total<A, N> {
        if level == 0 {
            values.get::<A>(groups, at, column, reduce)
        } else if comptime![level <= groups.stored_levels] {
            self.load(groups.block(at, column, level))
        } else {
            self.reduce::<E>(groups, values, at, column, level, reduce)
        }
    }

    fn reduce<E: Numeric>(
        &self,
        groups: &Groups,
        values: &Values<E, N>,
        start: usize,
        column: &Column,
        #[comptime] level: usize,
        #[comptime] reduce: Reduce,
    ) -> Total<A, N> {
        let below = comptime![level - 1];
        let mut total = Total::<A, N>::empty();
        for child in 0..BLOCK {
            let at = start + child * comptime![BLOCK.pow(below as u32)];
            total.absorb(&self.get::<E>(groups, values, at, column, below, reduce), reduce);
        }
        total
    }

    fn load(&self, block: usize) -> Total<A, N> {
        let at = block * comptime![fields(self.has_spills, self.has_winners)];
        let mut total = Total::<A, N>::empty();
        total.values = self.totals[at];
        if self.has_spills {
            total.spills = self.totals[at + 1];
        } else if self.has_winners {
            let stored = self.totals[at + 1];
            total.winners = if keeps_winners_as_bits::<A>() {
                Vector::<i32, N>::reinterpret(stored) - Vector::new(POSITION_BIAS)
            } else {
                Vector::cast_from(stored)
            };
        }
        total
    }

    fn store(&mut self, block: usize, total: &Total<A, N>) {
        let at = block * comptime![fields(self.has_spills, self.has_winners)];
        self.totals[at] = total.values;
        if self.has_spills {
            self.totals[at + 1] = total.spills;
        } else if self.has_winners {
            self.totals[at + 1] = if keeps_winners_as_bits::<A>() {
                Vector::<A, N>::reinterpret(total.winners + Vector::new(POSITION_BIAS))
            } else {
                Vector::cast_from(total.winners)
            };
        }
    }
}

/// The vectors that a stored block takes.
fn fields(has_spills: bool, has_winners: bool) -> usize {
    1 + usize::from(has_spills || has_winners)
}

/// An f32 cannot hold every winner's number, so it holds the bits.
#[cube]
fn keeps_winners_as_bits<A: Numeric>() -> comptime_type!(bool) {
    let element = elem_type_of::<A>();
    comptime![element.is_float() && element.size() == 4]
}
