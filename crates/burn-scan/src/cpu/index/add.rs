//! Adds each item to the row that its index names.
//!
//! One thread owns each row and takes its items in order, so the bits never depend on threads.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use burn_core::tensor::DType;
use fearless_simd::Level;
use half::{bf16, f16};

use super::blocks::{Addend, add_row};
use super::counts::{Buckets, HeavyRows};
use super::rows::{PAGE_BYTES, Part, RowItems, add_rows};
use super::targets::{Index, Targets, row};
use crate::algebra::tree::INDEX_BLOCK;
use crate::call::Spec;
use crate::call::layout::DimOrder;
use crate::call::refusal::Result;
use crate::cpu::output::{Finished, Output};
use crate::cpu::parallel::{for_each_range, for_each_task, threads_for};
use crate::cpu::view::Source;
use crate::cpu::{View, scratch, with_type};

/// A small slab that gets no more values than this would spend much of its time on being set up.
const FEW_VALUES: usize = 512;
/// The elements of such slabs that are started at once, and are still in cache when added to.
const SLABS_TOGETHER: usize = 4096;
/// The most rows of halves that each thread keeps in f32: 32 KiB.
const WIDENED_ROWS: usize = 8192;

pub(super) fn run<I: Index>(
    table: Option<&View>,
    values: &View,
    targets: &Targets<I>,
    spec: &Spec,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    // Signed integers add as the unsigned ones with the same bits do.
    with_type!(
        (spec.dtype, spec.dtype.size()),
        |T| {
            let reused = table.and_then(|table| Output::over(table, spec, order));
            let (output, start) = match (reused, table) {
                (Some(output), _) => (output, Start::Ready),
                (None, Some(table)) => (Output::new(spec, order)?, Start::Copy(table.bits(order, simd_level))),
                (None, None) if is_sparse::<T, I>(targets) => (Output::zeroed(spec, order)?, Start::Untouched),
                (None, None) => (Output::new(spec, order)?, Start::Zeros),
            };
            if output.elements > 0 {
                let values = &values.bits::<T>(order, simd_level).to_dense();
                Job { targets, values, output: &output, start, simd_level }.run();
            }
            // SAFETY: the job starts every row that did not begin initialised.
            Ok(unsafe { output.finish() })
        },
        (DType::F64, _) => f64, (DType::F32, _) => f32, (DType::F16, _) => f16, (DType::BF16, _) => bf16,
        (_, 1) => u8, (_, 2) => u16, (_, 4) => u32, (_, 8) => u64
    )
}

/// Adds to a table that has elements, all of them initialised.
pub(super) fn to_ready<T: Addend, I: Index>(
    output: &Output,
    values: &[T],
    targets: &Targets<I>,
    simd_level: Level,
) {
    Job { targets, values, output, start: Start::Ready, simd_level }.run();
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

struct Job<'a, T, I: Clone> {
    targets: &'a Targets<'a, I>,
    values: &'a [T],
    output: &'a Output<'a>,
    start: Start<'a, T>,
    simd_level: Level,
}

/// How the items of one list of indices reach their rows.
enum Strategy {
    /// Each is added straight to the table.
    Direct,
    /// These rows are summed in blocks, and the others' items are added straight to the table.
    Heavy(HeavyRows),
    /// Halves are summed in f32 a row at a time, and rounded once.
    Sorted(RowItems),
    /// Single halves, none of whose rows is heavy, are summed in a scratch table of f32.
    Widened,
}

impl<T: Addend, I: Index> Job<'_, T, I> {
    const HALF: bool = size_of::<T>() < size_of::<T::Sum>();

    fn run(&self) {
        let Targets { slabs, rows, items, width, .. } = *self.targets;
        let slab_size = (items
            + if let Start::Ready | Start::Untouched = self.start { 0 } else { rows })
            * width;
        if !Self::HALF
            && !self.may_form_blocks()
            && items * width <= FEW_VALUES
            && slab_size <= SLABS_TOGETHER
            && !matches!(self.start, Start::Untouched)
        {
            // SAFETY: these slabs are in no other range.
            return for_each_range(
                slabs,
                slab_size,
                || (),
                |(), slabs| unsafe { self.add_to_each(slabs) },
            );
        }
        let reused = self.targets.is_shared() && slabs * width > 1;
        let strategy =
            reused.then(|| self.strategy(self.targets.of_slab(0), &mut Buckets::default()));
        let strategy = strategy.as_ref();
        self.targets.for_each_part(slab_size, Default::default, |scratch, slab, own| {
            // SAFETY: these rows are in no other part.
            unsafe { self.add_to(slab, own, strategy, scratch) }
        });
    }

    /// Adds directly to small slabs, which are started many at a time.
    ///
    /// # Safety
    ///
    /// No other thread may be using these slabs.
    unsafe fn add_to_each(&self, slabs: Range<usize>) {
        let Targets { rows, items, width, .. } = *self.targets;
        let together = SLABS_TOGETHER / (rows * width).min(SLABS_TOGETHER);
        for first in slabs.clone().step_by(together) {
            let slabs = first..slabs.end.min(first + together);
            // SAFETY: passed on from the caller, and the slabs follow one another.
            let tables = unsafe { self.start_rows(first, &(0..slabs.len() * rows)) };
            for (table, slab) in tables.chunks_exact_mut(rows * width).zip(slabs) {
                let (indices, values) =
                    (self.targets.of_slab(slab), &self.values[slab * items * width..]);
                match width {
                    1 => add_rows(table, indices, values, 1),
                    _ => add_rows(table, indices, values, width),
                }
            }
        }
    }

    /// Whether the order can differ from a plain loop's. Integers wrap, so any order will do.
    fn may_form_blocks(&self) -> bool {
        T::FLOAT && self.targets.items >= INDEX_BLOCK
    }

    fn strategy(&self, indices: &[I], buckets: &mut Buckets) -> Strategy {
        let rows = self.targets.rows;
        let mut is_light =
            || !self.may_form_blocks() || buckets.are_light(indices, rows, indices, |_, _| ());
        if Self::HALF {
            // A list that several slabs share is sorted only once.
            let widens = !self.targets.is_shared() && rows <= WIDENED_ROWS && is_light();
            if widens { Strategy::Widened } else { Strategy::Sorted(sort_by_row(indices, rows)) }
        } else if is_light() {
            Strategy::Direct
        } else {
            Strategy::Heavy(HeavyRows::new(indices, rows))
        }
    }

    /// Gives some rows of a slab the values that they start from.
    ///
    /// # Safety
    ///
    /// Nothing else may be using these rows while the result lives.
    #[expect(clippy::mut_from_ref, reason = "threads share the job, and each owns its rows")]
    unsafe fn start_rows(&self, slab: usize, own: &Range<usize>) -> &mut [T] {
        let Targets { rows, width, .. } = *self.targets;
        let (flat, count) = ((slab * rows + own.start) * width, own.len() * width);
        let table = self.output.part::<T>(flat, count);
        // SAFETY: `part` checked the rows, they are the caller's, and they are initialised before
        // the slice is made.
        unsafe {
            match &self.start {
                Start::Ready | Start::Untouched => {}
                Start::Zeros => table.write_bytes(0, count),
                Start::Copy(source) => source.read_raw(flat, table, count),
            }
            std::slice::from_raw_parts_mut(table, count)
        }
    }

    /// Adds rows of one directly while it counts them, since counting first would take as long
    /// again. Returns false if a row may be heavy: the slab must then start again.
    ///
    /// # Safety
    ///
    /// No other thread may be using the slab.
    unsafe fn add_if_light(
        &self,
        slab: usize,
        indices: &[I],
        values: &[T],
        buckets: &mut Buckets,
    ) -> bool {
        let Targets { slabs, rows, items, .. } = *self.targets;
        if items / rows >= INDEX_BLOCK {
            return false;
        }
        let start = || {
            // SAFETY: the slab is the caller's, and this is called once.
            let table = unsafe { self.start_rows(slab, &(0..rows)) };
            move |row: usize, value: T| {
                if let Some(sum) = table.get_mut(row) {
                    add_row(std::slice::from_mut(sum), &[value]);
                }
            }
        };
        if slabs > 1 || threads_for(items) == 1 {
            return buckets.are_light(indices, rows, values, start());
        }
        // A lone slab leaves a thread free to count.
        let light = AtomicBool::new(false);
        for_each_task(2, 2, Buckets::default, |buckets, task| {
            if task == 0 {
                let mut add = start();
                indices.iter().zip(values).for_each(|(&index, &value)| add(row(index), value));
            } else {
                light.store(buckets.are_light(indices, rows, values, |_, _| ()), Ordering::Relaxed);
            }
        });
        light.into_inner()
    }

    /// Without a `strategy`, the slab has indices of its own and rows of one, and all are `own`.
    ///
    /// # Safety
    ///
    /// No other thread may be using these rows.
    unsafe fn add_to(
        &self,
        slab: usize,
        own: Range<usize>,
        strategy: Option<&Strategy>,
        (row_items, buckets, sums): &mut (RowItems, Buckets, Vec<T::Sum>),
    ) {
        let Targets { rows, items, width, .. } = *self.targets;
        let indices = self.targets.of_slab(slab);
        let values = &self.values[slab * items * width..][..items * width];
        let can_restart = matches!(self.start, Start::Zeros | Start::Copy(_));
        let own_strategy;
        let strategy = match strategy {
            Some(strategy) => strategy,
            None if can_restart && !Self::HALF && self.may_form_blocks() => {
                // SAFETY: passed on from the caller.
                if unsafe { self.add_if_light(slab, indices, values, buckets) } {
                    return;
                }
                own_strategy = Strategy::Heavy(HeavyRows::new(indices, rows));
                &own_strategy
            }
            None => {
                own_strategy = self.strategy(indices, buckets);
                &own_strategy
            }
        };
        // SAFETY: passed on from the caller.
        let table = unsafe { self.start_rows(slab, &own) };
        let mut part = Part { table, own, indices, values, width, simd_level: self.simd_level };
        if let Start::Untouched = self.start {
            part.touch_zeros(row_items);
        }
        match strategy {
            Strategy::Sorted(sorted) if Self::HALF => part.add_sorted(sorted),
            Strategy::Widened if Self::HALF => part.add_widened(sums),
            Strategy::Heavy(heavy) if T::FLOAT && !Self::HALF => {
                part.add_with_heavy_rows(heavy, row_items)
            }
            _ => part.add_directly(row_items),
        }
    }
}

/// The items that are not ignored, in the order of their rows and then in their own.
pub(super) fn sort_by_row<I: Index>(indices: &[I], rows: usize) -> RowItems {
    let pairs = indices.iter().map(|&index| row(index)).zip(0..).filter(|pair| pair.0 < rows);
    let mut row_items = scratch::with_capacity(indices.len());
    row_items.extend(pairs.clone());
    if rows > indices.len() {
        // One number compares without a branch, where a pair would not.
        row_items.sort_unstable_by_key(|&(row, item)| (row as u128) << 64 | item as u128);
        return row_items;
    }
    // A counting sort.
    let mut ends = scratch::zeroed::<usize>(rows);
    pairs.clone().for_each(|(row, _)| ends[row] += 1);
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for (row, item) in pairs {
        row_items[ends[row]] = (row, item);
        ends[row] += 1;
    }
    row_items
}
