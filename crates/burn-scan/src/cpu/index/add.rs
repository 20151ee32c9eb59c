//! Adds each item to the row that its index names.
//!
//! One thread owns each row and takes its items in order, so the bits never depend on threads.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use burn_core::tensor::DType;
use fearless_simd::Level;
use half::{bf16, f16};

use super::blocks::{Addend, add_row};
use super::checked::{CheckedIndices, Index, row};
use super::counts::{Buckets, HeavyRows};
use super::rows::{OwnRows, PAGE_BYTES, RowItems, add_rows};
use crate::algebra::tree::INDEX_BLOCK;
use crate::call::Spec;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::cpu::memory::output::{Finished, Output, Start};
use crate::cpu::memory::scratch;
use crate::cpu::parallel::{for_each_range, for_each_task, threads_for};
use crate::cpu::{View, force, with_type};

/// A small slab that gets no more values than this would spend much of its time on being set up.
const FEW_VALUES: usize = 512;
/// The elements of such slabs that are started at once, and are still in cache when added to.
const SLABS_TOGETHER: usize = 4096;
/// The most rows of halves that each thread keeps in f32: 32 KiB.
const WIDENED_ROWS: usize = 8192;

pub(super) fn run<I: Index>(
    table: Option<&View>,
    values: &View,
    targets: &CheckedIndices<I>,
    spec: &Spec,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    // Signed integers add as the unsigned ones with the same bits do.
    with_type!(
        (spec.dtype, spec.dtype.size()),
        |T| {
            let reused = table.and_then(|table| Output::over(table, spec, order));
            let source = table.filter(|_| reused.is_none()).map(|table| table.bits::<T>(order, simd_level));
            let is_untouched = table.is_none() && is_sparse::<T, I>(targets);
            let (mut output, start) = match (reused, &source) {
                (Some(output), _) => (output, Start::Ready),
                (None, Some(source)) => (Output::new(spec, order)?, Start::Copy(source)),
                (None, None) if is_untouched => (Output::zeroed(spec, order)?, Start::Ready),
                (None, None) => (Output::new(spec, order)?, Start::Zeros),
            };
            if output.elements > 0 {
                let values = &values.bits::<T>(order, simd_level).to_dense();
                IndexAdd { targets, values, start, is_untouched, simd_level }.run(&mut output);
            }
            // SAFETY: every row of every slab is started.
            Ok(unsafe { output.assume_written() })
        },
        (DType::F64, _) => f64, (DType::F32, _) => f32, (DType::F16, _) => f16, (DType::BF16, _) => bf16,
        (_, 1) => u8, (_, 2) => u16, (_, 4) => u32, (_, 8) => u64
    )
}

/// Adds to a table that has elements, all of them initialised.
pub(super) fn to_ready<T: Addend, I: Index>(
    output: &mut Output,
    values: &[T],
    targets: &CheckedIndices<I>,
    simd_level: Level,
) {
    IndexAdd { targets, values, start: Start::Ready, is_untouched: false, simd_level }.run(output);
}

/// Whether most pages of the table get no item, so that their zeros are best never written.
fn is_sparse<T, I: Index>(targets: &CheckedIndices<I>) -> bool {
    let rows_per_page = (PAGE_BYTES / (targets.width * size_of::<T>()).max(1)).max(1);
    targets.items * rows_per_page * 4 < targets.rows
}

/// How the items reach their rows. All paths give the same bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AddPath {
    /// The items are sorted by row, and each row is then summed on its own. This serves any call.
    Sorted,
    /// Each item is added straight to the table, or if its row is heavy, to that row's block. Halves must
    /// not be rounded after each addition, so they are added to a small table of f32.
    Direct,
    /// Many small slabs, none of which can have a heavy row, are started at once and then added to.
    SmallSlabs,
}

impl AddPath {
    /// From the most general path to the most special.
    #[cfg(any(test, feature = "_force"))]
    pub const ALL: [Self; 3] = [Self::Sorted, Self::Direct, Self::SmallSlabs];
}

struct IndexAdd<'a, T, I: Clone> {
    targets: &'a CheckedIndices<'a, I>,
    values: &'a [T],
    start: Start<'a, T>,
    /// The table is zeros that the system has yet to map.
    is_untouched: bool,
    simd_level: Level,
}

/// What each thread keeps from one slab to the next.
struct Scratch<T: Addend> {
    row_items: RowItems,
    buckets: Buckets,
    sums: Vec<T::Sum>,
}

/// What is found out about one list of indices before its items are added.
enum Prepared {
    /// No row is heavy.
    Light,
    Heavy(HeavyRows),
    Sorted(RowItems),
}

impl<T: Addend, I: Index> IndexAdd<'_, T, I> {
    const HALF: bool = size_of::<T>() < size_of::<T::Sum>();

    fn run(&self, output: &mut Output) {
        let CheckedIndices { slabs, rows, items, width, .. } = *self.targets;
        let slab_size = (items + if let Start::Ready = self.start { 0 } else { rows }) * width;
        let path = self.plan(slab_size, force::forced().add_path);
        force::record(|taken| taken.adds.push(path));
        if const { !Self::HALF } && path == AddPath::SmallSlabs {
            return self.add_to_small_slabs(output, slab_size);
        }
        let is_reused = self.targets.is_shared() && slabs * width > 1;
        let shared = is_reused.then(|| self.prepare(path, 0, &mut Buckets::default()));
        let add = |scratch: &mut Scratch<T>, slab: usize, own: Range<usize>, table: &mut [T]| {
            let (indices, simd_level) = (self.targets.of_slab(slab), self.simd_level);
            let values = &self.values[slab * items * width..][..items * width];
            let mut part = OwnRows { table, own, indices, values, width, simd_level };
            if let Some(shared) = &shared {
                self.add(part, shared, scratch);
            } else if !self.try_while_counting(path, slab, &mut part, &mut scratch.buckets) {
                self.add(part, &self.prepare(path, slab, &mut scratch.buckets), scratch);
            }
        };
        let scratch =
            || Scratch { row_items: Vec::new(), buckets: Buckets::default(), sums: Vec::new() };
        self.targets.for_each_part((output, &self.start), slab_size, scratch, add);
    }

    /// What is `forced` is ignored if it is not valid for the call.
    fn plan(&self, slab_size: usize, forced: Option<AddPath>) -> AddPath {
        let CheckedIndices { items, width, rows, .. } = *self.targets;
        let allows = |path: &AddPath| match path {
            AddPath::Sorted => T::FLOAT,
            AddPath::Direct => !Self::HALF || !self.targets.is_shared() && rows <= WIDENED_ROWS,
            AddPath::SmallSlabs => !Self::HALF && !self.may_form_blocks(),
        };
        let is_small =
            items * width <= FEW_VALUES && slab_size <= SLABS_TOGETHER && !self.is_untouched;
        let preferred = [forced, is_small.then_some(AddPath::SmallSlabs), Some(AddPath::Direct)];
        preferred.into_iter().flatten().find(allows).unwrap_or(AddPath::Sorted)
    }

    fn add(&self, mut part: OwnRows<T, I>, prepared: &Prepared, scratch: &mut Scratch<T>) {
        if self.is_untouched {
            part.touch_zeros(&mut scratch.row_items);
        }
        // Constant conditions, so that each type compiles only its own loops.
        match prepared {
            Prepared::Sorted(sorted) if const { T::FLOAT } => part.add_sorted(sorted),
            Prepared::Heavy(heavy) if const { T::FLOAT && !Self::HALF } => {
                part.add_with_heavy_rows(heavy, &mut scratch.row_items)
            }
            _ if const { Self::HALF } => part.add_widened(&mut scratch.sums),
            _ => part.add_directly(&mut scratch.row_items),
        }
    }

    /// Whether the order can differ from a plain loop's. Integers wrap, so any order will do.
    fn may_form_blocks(&self) -> bool {
        T::FLOAT && self.targets.items >= INDEX_BLOCK
    }

    fn prepare(&self, path: AddPath, slab: usize, buckets: &mut Buckets) -> Prepared {
        let (indices, rows) = (self.targets.of_slab(slab), self.targets.rows);
        let mut is_light =
            || !self.may_form_blocks() || buckets.are_light(indices, rows, indices, |_, _| ());
        match path {
            AddPath::Direct if is_light() => Prepared::Light,
            AddPath::Direct if !Self::HALF => Prepared::Heavy(HeavyRows::new(indices, rows)),
            _ => Prepared::Sorted(sort_by_row(indices, rows)),
        }
    }

    fn add_to_small_slabs(&self, output: &mut Output, slab_size: usize) {
        let CheckedIndices { slabs, rows, items, width, .. } = *self.targets;
        let together = SLABS_TOGETHER / (rows * width).min(SLABS_TOGETHER);
        for_each_range(
            slabs,
            slab_size,
            || (),
            |(), slabs: Range<usize>| {
                for first in slabs.clone().step_by(together) {
                    let slabs = first..slabs.end.min(first + together);
                    // SAFETY: the output is borrowed exclusively, and these slabs are in no other range.
                    let tables = unsafe {
                        output.started(
                            first * rows * width,
                            slabs.len() * rows * width,
                            &self.start,
                        )
                    };
                    for (table, slab) in tables.chunks_exact_mut(rows * width).zip(slabs) {
                        let (indices, values) =
                            (self.targets.of_slab(slab), &self.values[slab * items * width..]);
                        match width {
                            1 => add_rows(table, indices, values, 1),
                            _ => add_rows(table, indices, values, width),
                        }
                    }
                }
            },
        );
    }

    /// Adds to a new slab whose rows have one element while it counts them, since counting first would take
    /// as long again. Returns false, with the slab as it began, if a row may be heavy or this does not apply.
    fn try_while_counting(
        &self,
        path: AddPath,
        slab: usize,
        part: &mut OwnRows<T, I>,
        buckets: &mut Buckets,
    ) -> bool {
        let CheckedIndices { rows, items, .. } = *self.targets;
        let can_start_again = !matches!(self.start, Start::Ready);
        let may_be_light = self.may_form_blocks() && items / rows < INDEX_BLOCK;
        if const { T::FLOAT && !Self::HALF }
            && path == AddPath::Direct
            && can_start_again
            && may_be_light
        {
            if self.add_if_light(part, buckets) {
                return true;
            }
            match self.start {
                Start::Copy(source) => source.read(slab * rows, part.table),
                _ => part.table.fill(T::zeroed()),
            }
        }
        false
    }

    fn add_if_light(&self, part: &mut OwnRows<T, I>, buckets: &mut Buckets) -> bool {
        let (indices, values, rows) = (part.indices, part.values, self.targets.rows);
        let table = &mut *part.table;
        if self.targets.slabs > 1 || threads_for(indices.len()) == 1 {
            return buckets.are_light(indices, rows, values, |row, value| {
                if let Some(sum) = table.get_mut(row) {
                    add_row(std::slice::from_mut(sum), &[value]);
                }
            });
        }
        // A lone slab leaves a thread free to count.
        let (light, table) = (AtomicBool::new(false), Mutex::new(table));
        for_each_task(2, 2, Buckets::default, |buckets, task| match task {
            0 => add_rows(&mut table.lock().expect("one task takes it"), indices, values, 1),
            _ => {
                light.store(buckets.are_light(indices, rows, values, |_, _| ()), Ordering::Relaxed)
            }
        });
        light.into_inner()
    }
}

/// The items that are not ignored, in the order of their rows and then in their own.
pub(super) fn sort_by_row<I: Index>(indices: &[I], rows: usize) -> RowItems {
    let pairs = indices.iter().map(|&index| row(index)).zip(0..).filter(|pair| pair.0 < rows);
    let mut row_items = scratch::with_capacity(indices.len());
    row_items.extend(pairs.clone());
    if row_items.is_sorted_by_key(|pair| pair.0) {
        return row_items;
    }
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
