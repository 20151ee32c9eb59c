//! Indices, checked and brought to one form for both kinds of indexing.

use std::borrow::Cow;
use std::hint::select_unpredictable;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};

use fearless_simd::Level;

use crate::call::IndexRule;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::cpu::memory::output::{Output, Start};
use crate::cpu::memory::scratch;
use crate::cpu::parallel::{for_each_range, for_each_task, threads_for};
use crate::cpu::simd::number::Number;
use crate::cpu::{View, vectorized};

/// Narrower rows cost less to change than to share out among threads.
const SHARED_WIDTH: usize = 4;

pub(super) trait Index: Number + Ord + Into<i64> {}
impl Index for i32 {}
impl Index for i64 {}

/// The table is `slabs` slabs of `rows` rows, each `width` wide. Each slab has `items` items of that
/// width, and each item names a row.
pub(super) struct CheckedIndices<'a, I: Clone> {
    pub slabs: usize,
    pub rows: usize,
    pub items: usize,
    pub width: usize,
    /// How many consecutive items have one position along the dim.
    pub columns: usize,
    /// Whether any item is ignored.
    pub has_ignored: bool,
    /// One list for all slabs, or one after another. Each index is in `0..rows`, but that of an
    /// ignored item is `rows`.
    indices: Cow<'a, [I]>,
    shared: bool,
}

impl<'a, I: Index> CheckedIndices<'a, I> {
    pub fn new(
        view: &'a View,
        dim: usize,
        rule: IndexRule,
        len: usize,
        order: &DimOrder,
        simd_level: Level,
    ) -> Result<Self> {
        let sizes = view.spec.sizes();
        let shared = sizes.len() == 1;
        let (mut indices, items) = match shared {
            true => (view.list::<I>(simd_level).to_dense(), sizes[0]),
            false => (view.source::<I>(order, sizes, simd_level).to_dense(), sizes[dim]),
        };
        let [lowest, highest] = bounds(&indices, simd_level);
        let names_rows = lowest >= 0 && (highest as u64) < len as u64;
        let may_ignore = rule.ignored.iter().any(|ignored| (lowest..=highest).contains(&ignored));

        let mut has_ignored = false;
        if (!names_rows || may_ignore) && !indices.is_empty() {
            let mut rows = into_owned(indices);
            has_ignored = resolve(&mut rows, view, rule, len, simd_level)?;
            indices = Cow::Owned(rows);
        }

        // With an index for each element, a row of the table is as good as `inner` rows of one.
        let columns = if shared { 1 } else { order.inner };
        if columns > 1 && !indices.is_empty() {
            let (mut rows, no_row) = (into_owned(indices), (len * columns) as i64);
            for (index, column) in rows.iter_mut().zip((0..columns as i64).cycle()) {
                let row: i64 = (*index).into();
                *index = I::of_i64((row * columns as i64 + column).min(no_row));
            }
            indices = Cow::Owned(rows);
        }
        Ok(Self {
            slabs: order.outer,
            rows: len * columns,
            items: items * columns,
            width: if shared { order.inner } else { 1 },
            columns,
            has_ignored,
            indices,
            shared,
        })
    }

    pub fn of_slab(&self, slab: usize) -> &[I] {
        let start = if self.shared { 0 } else { slab * self.items };
        &self.indices[start..start + self.items]
    }

    pub fn is_shared(&self) -> bool {
        self.shared
    }

    /// Shares a table out among threads. `work` gets a slab, some of its rows, and the elements of those
    /// rows as `start` leaves them. It gets each row once.
    pub fn for_each_part<T: Number, S>(
        &self,
        (table, start): (&mut Output, &Start<T>),
        slab_size: usize,
        scratch: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, usize, Range<usize>, &mut [T]) + Sync,
    ) {
        let Self { slabs, rows, width, .. } = *self;
        if slabs * rows * width == 0 {
            return;
        }
        table.claim();
        let work = |scratch: &mut S, slab: usize, own: Range<usize>| {
            // SAFETY: the table is borrowed exclusively, and these rows are in no other part.
            let part = unsafe {
                table.started((slab * rows + own.start) * width, own.len() * width, start)
            };
            work(scratch, slab, own, part);
        };
        // Both ways of sharing call one copy of the work.
        let work: &(dyn Fn(&mut S, usize, Range<usize>) + Sync) = &work;
        let threads = threads_for(slabs * slab_size);
        if slabs >= threads || width < SHARED_WIDTH {
            return for_each_range(slabs, slab_size, scratch, |scratch, slabs| {
                slabs.for_each(|slab| work(scratch, slab, 0..rows));
            });
        }
        let parts = threads.div_ceil(slabs);
        for_each_task(slabs * parts, threads, scratch, |scratch, task| {
            let edge = |part: usize| (rows as u128 * part as u128 / parts as u128) as usize;
            work(scratch, task / parts, edge(task % parts)..edge(task % parts + 1));
        });
    }

    /// Shares out a new output that has a row for each item of each slab. `work` gets a slab, some of its
    /// items and their rows. It gets each item once.
    pub fn for_each_run<T>(
        &self,
        output: &mut Output,
        work: impl Fn(usize, Range<usize>, &mut [MaybeUninit<T>]) + Sync,
    ) {
        let items = self.items;
        output.claim();
        for_each_range(
            self.slabs * items,
            self.width,
            || (),
            |(), range| {
                let (mut slab, mut first) = (range.start / items, range.start % items);
                let mut left = range.len();
                while left > 0 {
                    let count = left.min(items - first);
                    // SAFETY: the output is borrowed exclusively, and these items are in no other run.
                    let to = unsafe {
                        output.slice((slab * items + first) * self.width, count * self.width)
                    };
                    work(slab, first..first + count, to);
                    (slab, first, left) = (slab + 1, 0, left - count);
                }
            },
        );
    }
}

fn into_owned<I: Index>(indices: Cow<[I]>) -> Vec<I> {
    match indices {
        Cow::Owned(owned) => owned,
        Cow::Borrowed(borrowed) => scratch::collected(borrowed.iter().copied()),
    }
}

/// Turns each of the `indices` of `view` into its row, or into `len` if it is ignored. Returns whether
/// any is ignored.
fn resolve<I: Index>(
    indices: &mut [I],
    view: &View,
    rule: IndexRule,
    len: usize,
    simd_level: Level,
) -> Result<bool> {
    // An unsigned index past `i64::MAX` has wrapped, and must not pass for a negative one.
    let (signed, end) = (view.spec.dtype.is_int(), len as i64);
    let lowest = if signed && rule.wraps_negative { -end } else { 0 };
    let ignored = Vec::from_iter(rule.ignored.iter().filter(|&ignored| signed || ignored >= 0));
    let (first, others) = (ignored.first().copied(), ignored.get(1..).unwrap_or_default());
    let (mut has_ignored, mut has_bad) = (false, false);
    for index in indices {
        let given: i64 = (*index).into();
        // Most calls ignore one index, which then costs no loop.
        let is_ignored = (first == Some(given))
            | others.iter().fold(false, |any, &other| any | (other == given));
        let is_bad = (given < lowest) | (given >= end);
        let row = if given < 0 { given + end } else { given };
        *index = I::of_i64(select_unpredictable(is_ignored | is_bad, end, row));
        has_ignored |= is_ignored | is_bad;
        has_bad |= is_bad & !is_ignored;
    }
    if has_bad {
        // The indices are read again in the caller's order, so that the error has the first one's position.
        rule.check(view.integers(simd_level), len)?;
    }
    Ok(has_ignored)
}

#[inline(always)]
pub(super) fn row<I: Index>(index: I) -> usize {
    index.into() as usize
}

/// The least and the greatest index, or zeros if there is none.
fn bounds<I: Index>(indices: &[I], simd_level: Level) -> [i64; 2] {
    let first = indices.first().copied().unwrap_or(I::zeroed());
    let [least, greatest] = [first; 2].map(|first| AtomicI64::new(first.into()));
    for_each_range(
        indices.len(),
        1,
        || (),
        |(), part| {
            let (lowest, highest) = vectorized(
                simd_level,
                #[inline(always)]
                || {
                    let (mut lowest, mut highest) = (first, first);
                    for &index in &indices[part] {
                        (lowest, highest) = (lowest.min(index), highest.max(index));
                    }
                    (lowest, highest)
                },
            );
            least.fetch_min(lowest.into(), Ordering::Relaxed);
            greatest.fetch_max(highest.into(), Ordering::Relaxed);
        },
    );
    [least, greatest].map(AtomicI64::into_inner)
}
