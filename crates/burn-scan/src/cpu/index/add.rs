//! Adds each item to the row that its index names.
//!
//! One thread owns each row and adds to it in the items' order, so the bits never depend on threads.

use std::ops::Range;
use std::sync::OnceLock;

use burn_core::tensor::DType;
use fearless_simd::Level;
use half::{bf16, f16};

use super::targets::{Index, Targets, row};
use crate::call::Spec;
use crate::cpu::number::Number;
use crate::cpu::output::{Finished, Output};
use crate::cpu::parallel::{for_each_range, for_each_task, threads_for};
use crate::cpu::view::Source;
use crate::cpu::{View, vectorized, with_type};
use crate::layout::Order;
use crate::refusal::Result;

const PAGE_BYTES: usize = 4096;
/// Narrower rows cost less to add than to share out among threads.
const SHARED_WIDTH: usize = 4;

pub(super) fn run<I: Index>(
    table: Option<&View>,
    values: &View,
    targets: &Targets<I>,
    spec: &Spec,
    order: &Order,
    level: Level,
) -> Result<Finished> {
    // Signed integers add as the unsigned ones with the same bits do.
    with_type!(
        (spec.dtype, spec.dtype.size()),
        |T| {
            let reused = table.and_then(|table| Output::over(table, spec, order));
            let (output, start) = match (reused, table) {
                (Some(output), _) => (output, Start::Ready),
                (None, Some(table)) => (Output::new(spec, order)?, Start::Copy(table.bits(order, level))),
                (None, None) if is_sparse::<T, I>(targets) => (Output::zeroed(spec, order)?, Start::Untouched),
                (None, None) => (Output::new(spec, order)?, Start::Zeros),
            };
            if output.elements > 0 {
                let values = &values.bits::<T>(order, level).to_dense();
                Job { targets, values, output: &output, start, sorted: OnceLock::new(), level }.run();
            }
            // SAFETY: the job starts every row that did not begin initialised.
            Ok(unsafe { output.finish() })
        },
        (DType::F64, _) => f64, (DType::F32, _) => f32, (DType::F16, _) => f16, (DType::BF16, _) => bf16,
        (_, 1) => u8, (_, 2) => u16, (_, 4) => u32, (_, 8) => u64
    )
}

/// Whether most pages of the table get no item, so that their zeros are best never written.
fn is_sparse<T, I: Index>(targets: &Targets<I>) -> bool {
    let rows_per_page = (PAGE_BYTES / (targets.width * size_of::<T>()).max(1)).max(1);
    targets.items * rows_per_page * 4 < targets.rows
}

/// How the output comes by its values before any item is added.
enum Start<'a, T> {
    Ready,
    /// Zeros that the system has yet to map.
    Untouched,
    Zeros,
    Copy(Source<'a, T>),
}

trait Addend: Number {
    /// `None` for a half, which must not be rounded after each addition.
    const ADD: Option<fn(Self, Self) -> Self>;
}

macro_rules! addends {
    ($($type:ty: $add:expr),+) => {
        $(impl Addend for $type { const ADD: Option<fn(Self, Self) -> Self> = $add; })+
    };
}
addends!(
    f64: Some(|sum, value| sum + value), f32: Some(|sum, value| sum + value), f16: None, bf16: None,
    u8: Some(u8::wrapping_add), u16: Some(u16::wrapping_add),
    u32: Some(u32::wrapping_add), u64: Some(u64::wrapping_add)
);

struct Job<'a, T, I: Clone> {
    targets: &'a Targets<'a, I>,
    values: &'a [T],
    output: &'a Output<'a>,
    start: Start<'a, T>,
    /// Indices that all slabs share, sorted once.
    sorted: OnceLock<Picks>,
    level: Level,
}

/// Pairs of a row and an item.
type Picks = Vec<(usize, usize)>;

impl<T: Addend, I: Index> Job<'_, T, I> {
    fn run(&self) {
        let Targets { slabs, rows, items, width, .. } = *self.targets;
        let slab_size = (items
            + if let Start::Ready | Start::Untouched = self.start { 0 } else { rows })
            * width;
        let threads = threads_for(slabs * slab_size);
        if slabs >= threads || width < SHARED_WIDTH {
            return for_each_range(slabs, slab_size, Picks::new, |picks, slabs| {
                // SAFETY: each slab is in one range.
                slabs.for_each(|slab| unsafe { self.add_to(slab, 0..rows, picks) });
            });
        }
        let parts = threads.div_ceil(slabs);
        for_each_task(slabs * parts, threads, Picks::new, |picks, task| {
            let edge = |part: usize| (rows as u128 * part as u128 / parts as u128) as usize;
            // SAFETY: each part of each slab is one task.
            unsafe { self.add_to(task / parts, edge(task % parts)..edge(task % parts + 1), picks) }
        });
    }

    /// # Safety
    ///
    /// No other thread may be using these rows.
    unsafe fn add_to(&self, slab: usize, own: Range<usize>, picks: &mut Picks) {
        let Targets { rows, items, width, .. } = *self.targets;
        let (flat, count) = ((slab * rows + own.start) * width, own.len() * width);
        let table = self.output.part::<T>(flat, count);
        // SAFETY: `part` checked the rows, they are the caller's, and they are initialised before
        // the slice is made.
        let table = unsafe {
            match &self.start {
                Start::Ready | Start::Untouched => {}
                Start::Zeros => table.write_bytes(0, count),
                Start::Copy(source) => source.read_raw(flat, table, count),
            }
            std::slice::from_raw_parts_mut(table, count)
        };
        let indices = self.targets.of_slab(slab);
        let values = &self.values[slab * items * width..][..items * width];
        if let Start::Untouched = self.start {
            for_each_batch(indices, &own, picks, |batch| touch(table, batch, width));
        }
        match T::ADD {
            Some(add) if width == 1 && own.len() == rows => {
                for (&index, &value) in indices.iter().zip(values) {
                    table[row(index)] = add(table[row(index)], value);
                }
            }
            Some(_) => for_each_batch(indices, &own, picks, |batch| {
                add_rows(table, values, batch, width, self.level)
            }),
            None if self.targets.is_shared() => {
                let sorted = self.sorted.get_or_init(|| sort_by_row(indices));
                let edge = |row: usize| sorted.partition_point(|pick| pick.0 < row);
                add_groups(
                    table,
                    own.start,
                    values,
                    &sorted[edge(own.start)..edge(own.end)],
                    width,
                );
            }
            // An index for each element makes rows of one, which are never shared out.
            None => add_groups(table, 0, values, &sort_by_row(indices), width),
        }
    }
}

/// Gives `work` the items that fall in `own`, in order, with rows counted from its start.
fn for_each_batch<I: Index>(
    indices: &[I],
    own: &Range<usize>,
    picks: &mut Picks,
    mut work: impl FnMut(&[(usize, usize)]),
) {
    const BATCH: usize = 512;
    picks.resize(BATCH, (0, 0));
    for (batch, indices) in indices.chunks(BATCH).enumerate() {
        let mut count = 0;
        for (item, &index) in indices.iter().enumerate() {
            // Without a branch, which would be mispredicted half of the time.
            let row = row(index).wrapping_sub(own.start);
            picks[count] = (row, batch * BATCH + item);
            count += usize::from(row < own.len());
        }
        work(&picks[..count]);
    }
}

/// Writes to each page first: one that is read first faults twice.
fn touch<T: Number>(table: &mut [T], picks: &[(usize, usize)], width: usize) {
    for &(row, _) in picks {
        for column in (0..width).step_by(PAGE_BYTES / size_of::<T>()).chain([width - 1]) {
            table[row * width + column] = T::zeroed();
        }
    }
}

fn add_rows<T: Addend>(
    table: &mut [T],
    values: &[T],
    picks: &[(usize, usize)],
    width: usize,
    level: Level,
) {
    vectorized(
        level,
        #[inline(always)]
        || {
            let Some(add) = T::ADD else { return };
            for &(row, item) in picks {
                for (sum, &value) in
                    table[row * width..][..width].iter_mut().zip(&values[item * width..][..width])
                {
                    *sum = add(*sum, value);
                }
            }
        },
    );
}

fn sort_by_row<I: Index>(indices: &[I]) -> Picks {
    let mut picks: Picks = indices.iter().map(|&index| row(index)).zip(0..).collect();
    picks.sort_unstable();
    picks
}

/// Sums all the items of each row in f32, and rounds once.
fn add_groups<T: Number>(
    table: &mut [T],
    first_row: usize,
    values: &[T],
    sorted: &[(usize, usize)],
    width: usize,
) {
    let mut sums = vec![0f32; width];
    for group in sorted.chunk_by(|left, right| left.0 == right.0) {
        let row = &mut table[(group[0].0 - first_row) * width..][..width];
        sums.iter_mut().zip(&*row).for_each(|(sum, start)| *sum = start.cast());
        for &(_, item) in group {
            let value = &values[item * width..][..width];
            sums.iter_mut().zip(value).for_each(|(sum, value)| *sum += value.cast::<f32>());
        }
        row.iter_mut().zip(&sums).for_each(|(total, sum)| *total = sum.cast());
    }
}
