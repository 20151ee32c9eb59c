//! The loops that add a slab's items to one thread's rows.

use std::ops::Range;

use fearless_simd::Level;

use super::blocks::{Addend, BlockSums, add_row};
use super::checked::{Index, row};
use super::counts::HeavyRows;
use crate::algebra::tree::INDEX_BLOCK;
use crate::cpu::memory::scratch;
use crate::cpu::simd::number::Number;
use crate::cpu::vectorized;

pub(super) const PAGE_BYTES: usize = 4096;

/// Pairs of a row and an item.
pub(super) type RowItems = Vec<(usize, usize)>;

/// One thread's rows of a slab, and all the slab's items.
pub(super) struct OwnRows<'a, T, I> {
    pub table: &'a mut [T],
    pub own: Range<usize>,
    pub indices: &'a [I],
    pub values: &'a [T],
    pub width: usize,
    pub simd_level: Level,
}

impl<T: Addend, I: Index> OwnRows<'_, T, I> {
    /// Gives `add` each item that falls in these rows, in order, with its row counted from the first.
    #[inline(always)]
    fn for_each_item(
        &mut self,
        row_items: &mut RowItems,
        mut add: impl FnMut(&mut [T], usize, &[T]),
    ) {
        let (table, values, width) = (&mut *self.table, self.values, self.width);
        // Rows of one are never shared out.
        if width == 1 {
            for (&index, &value) in self.indices.iter().zip(values) {
                if row(index) < table.len() {
                    add(table, row(index), &[value]);
                }
            }
            return;
        }
        for_each_batch(self.indices, &self.own, row_items, |batch| {
            vectorized(
                self.simd_level,
                #[inline(always)]
                || {
                    for &(row, item) in batch {
                        add(table, row, &values[item * width..][..width]);
                    }
                },
            )
        });
    }

    /// Writes to each page that gets an item: one that is read first faults twice.
    pub fn touch_zeros(&mut self, row_items: &mut RowItems) {
        self.for_each_item(row_items, |table, row, value| {
            let width = value.len();
            for column in (0..width).step_by(PAGE_BYTES / size_of::<T>()).chain([width - 1]) {
                table[row * width + column] = T::zeroed();
            }
        });
    }

    pub fn add_directly(mut self, row_items: &mut RowItems) {
        if self.width == 1 {
            return add_rows(self.table, self.indices, self.values, 1);
        }
        self.for_each_item(
            row_items,
            #[inline(always)]
            |table, row, value| add_row(&mut table[row * value.len()..][..value.len()], value),
        );
    }

    pub fn add_with_heavy_rows(mut self, heavy: &HeavyRows, row_items: &mut RowItems) {
        let (width, first_row) = (self.width, self.own.start);
        let places = within(&heavy.list, &self.own);
        let columns = |row: usize| (row - first_row) * width..(row - first_row + 1) * width;
        let mut sums = BlockSums::new(places.len(), width, self.indices.len());
        for (place, &(row, count)) in heavy.list[places.clone()].iter().enumerate() {
            sums.start(place, count, &self.table[columns(row)]);
        }
        self.for_each_item(
            row_items,
            #[inline(always)]
            |table, row, value| match heavy.place(first_row + row) {
                Some(place) => sums.add(place - places.start, value),
                None => add_row(&mut table[row * value.len()..][..value.len()], value),
            },
        );
        for (place, &(row, _)) in heavy.list[places].iter().enumerate() {
            sums.finish(place, &mut self.table[columns(row)]);
        }
    }

    /// For rows of one. Touches only those of the `sums` that get an item.
    pub fn add_widened(self, sums: &mut Vec<T::Sum>) {
        let Self { table, indices, values, .. } = self;
        if sums.len() < table.len() {
            *sums = scratch::zeroed(table.len());
        }
        let items = elements(indices, values, table.len());
        items.clone().for_each(|(row, _)| sums[row] = table[row].cast());
        items.clone().for_each(|(row, value)| sums[row] = T::plus(sums[row], value.cast()));
        items.for_each(|(row, _)| table[row] = sums[row].cast());
    }

    pub fn add_sorted(self, sorted: &[(usize, usize)]) {
        let Self { table, own, values, width, .. } = self;
        // Most slabs never need these, and a small one would spend its time allocating them.
        let mut sums = None;
        vectorized(
            self.simd_level,
            #[inline(always)]
            || {
                for group in sorted[within(sorted, &own)].chunk_by(|left, right| left.0 == right.0)
                {
                    let row = &mut table[(group[0].0 - own.start) * width..][..width];
                    if width == 1 && group.len() < INDEX_BLOCK {
                        let add =
                            |sum, &(_, item): &(usize, usize)| T::plus(sum, values[item].cast());
                        row[0] = group.iter().fold(row[0].cast(), add).cast();
                        continue;
                    }
                    if let [(_, item)] = *group {
                        add_row(row, &values[item * width..][..width]);
                        continue;
                    }
                    let sums = sums.get_or_insert_with(|| BlockSums::new(1, width, sorted.len()));
                    sums.start(0, group.len(), row);
                    for &(_, item) in group {
                        sums.add(0, &values[item * width..][..width]);
                    }
                    sums.finish(0, row);
                }
            },
        );
    }
}

/// Adds each item to its row of a whole slab, in order.
#[inline(always)]
pub(super) fn add_rows<T: Addend, I: Index>(
    table: &mut [T],
    indices: &[I],
    values: &[T],
    width: usize,
) {
    for (&index, value) in indices.iter().zip(values.chunks_exact(width)) {
        // The bounds check also leaves out the ignored items.
        let sums = match width {
            1 => table.get_mut(row(index)).map(std::slice::from_mut),
            _ => table.get_mut(row(index) * width..(row(index) + 1) * width),
        };
        if let Some(sums) = sums {
            add_row(sums, value);
        }
    }
}

/// For rows of one: the row and the value of each item that is not ignored.
#[inline(always)]
pub(super) fn elements<'a, T, I: Index>(
    indices: &'a [I],
    values: &'a [T],
    rows: usize,
) -> impl Iterator<Item = (usize, &'a T)> + Clone {
    indices.iter().map(|&index| row(index)).zip(values).filter(move |pair| pair.0 < rows)
}

/// The part of a list, sorted by row, that names these rows.
pub(super) fn within(sorted: &[(usize, usize)], rows: &Range<usize>) -> Range<usize> {
    let edge = |row: usize| sorted.partition_point(|entry| entry.0 < row);
    edge(rows.start)..edge(rows.end)
}

/// Gives `work` the items that fall in `own`, in order, with rows counted from its start.
pub(super) fn for_each_batch<I: Index>(
    indices: &[I],
    own: &Range<usize>,
    row_items: &mut RowItems,
    mut work: impl FnMut(&[(usize, usize)]),
) {
    const BATCH: usize = 512;
    row_items.resize(BATCH, (0, 0));
    for (batch, indices) in indices.chunks(BATCH).enumerate() {
        let mut count = 0;
        for (item, &index) in indices.iter().enumerate() {
            // Without a branch, which would be mispredicted half of the time.
            let row = row(index).wrapping_sub(own.start);
            row_items[count] = (row, batch * BATCH + item);
            count += usize::from(row < own.len());
        }
        work(&row_items[..count]);
    }
}
