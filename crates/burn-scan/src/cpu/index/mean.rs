//! Means, and sums that leave the table's own values out. Both need each row's count.

use std::sync::atomic::{AtomicBool, Ordering};

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::add;
use super::blocks::Addend;
use super::checked::{CheckedIndices, Index, row};
use super::exact_mean::{ExactMean, is_large};
use crate::algebra::dtype::accumulator;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{Reduce, Reduction, Spec};
use crate::cpu::View;
use crate::cpu::memory::output::{Finished, Output, Start};
use crate::cpu::memory::scratch;
use crate::cpu::memory::writer::narrowed;
use crate::cpu::parallel::for_each_range;
use crate::cpu::simd::number::Accumulator;

pub(super) fn run<I: Index>(
    reduction: Reduction,
    inputs: &[View],
    targets: &CheckedIndices<I>,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    let dtype = inputs[0].spec.dtype;
    // Signed integers add as the unsigned ones with the same bits do.
    let run = match accumulator(dtype, dtype) {
        DType::F32 => run_as::<f32, f32, I>,
        DType::F64 => run_as::<f64, f64, I>,
        DType::I32 => run_as::<i32, u32, I>,
        DType::U32 => run_as::<u32, u32, I>,
        DType::I64 => run_as::<i64, u64, I>,
        _ => run_as::<u64, u64, I>,
    };
    run(reduction, inputs, targets, order, simd_level)
}

fn run_as<A: Accumulator, Bits: Addend, I: Index>(
    Reduction { reduce, include_self }: Reduction,
    inputs: &[View],
    targets: &CheckedIndices<I>,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    let (first, spec) = (&inputs[0], &inputs[0].spec);
    let source =
        |input: usize| inputs[input].source::<A>(order, inputs[input].spec.sizes(), simd_level);
    let wide = Spec { dtype: A::DTYPE, ..spec.clone() };
    let mut sums = Output::over_or_copy(first, || source(0), &wide, order)?;
    if sums.elements > 0 {
        let (values, counts) = (source(1).to_dense(), Counts::new(targets));
        let add = |sums: &mut Output| {
            add::to_ready::<Bits, I>(sums, bytemuck::cast_slice(&values), targets, simd_level)
        };
        if !include_self {
            counts.change(
                &mut sums,
                |sum: A, count| A::choose(count > 0, A::zeroed(), sum),
                |_| true,
            );
        }
        if reduce == Reduce::Mean {
            let exact = ExactMean { targets, values: &values, include_self };
            find_means(&exact, &counts, &mut sums, add);
        } else {
            add(&mut sums);
        }
    }
    narrowed::<A>(sums, spec, Some(first), order, simd_level)
}

/// Has `add` sum the values into `table`, and divides each sum by its count. Where a sum could overflow,
/// the slower `exact` mean takes over.
fn find_means<A: Accumulator, I: Index>(
    exact: &ExactMean<A, I>,
    counts: &Counts<I>,
    table: &mut Output,
    add: impl Fn(&mut Output),
) {
    let is_finite = |value: A| !value.minus(value).is_nan();
    let mut large_starts = Vec::new();
    if A::FLOAT {
        if exact.include_self && !counts.all(table, |start: A| !is_large(start)) {
            large_starts = exact.large_starts(table.elements_mut());
        }
    } else {
        let terms = A::of_i64(counts.most() as i64 + 1);
        let [lowest, highest] = A::range(A::DTYPE).map(|bound| bound.divided_by(terms));
        let is_small = |value: A| (lowest <= value) & (value <= highest);
        let fits = all(exact.values, is_small);
        if !fits || exact.include_self && !counts.all(table, is_small) {
            return exact.of_integers(table);
        }
    }
    add(table);
    let own = u32::from(exact.include_self);
    if !counts.change(table, |sum: A, count| mean(sum, (count + own).max(1)), is_finite) {
        exact.mend_overflows(table, &large_starts);
    }
}

fn all<A: Accumulator>(elements: &[A], holds: impl Fn(A) -> bool + Sync) -> bool {
    let always_holds = AtomicBool::new(true);
    for_each_range(
        elements.len(),
        1,
        || (),
        |(), range| {
            if !elements[range].iter().fold(true, |has_held, &element| has_held & holds(element)) {
                always_holds.store(false, Ordering::Relaxed);
            }
        },
    );
    always_holds.into_inner()
}

#[inline(always)]
fn mean<A: Accumulator>(sum: A, count: u32) -> A {
    let count = A::of_i64(count.into());
    let quotient = sum.divided_by(count);
    let was_rounded_up = !A::FLOAT && quotient.times(count) > sum;
    if was_rounded_up { quotient.minus(sum.constant(1.)) } else { quotient }
}

/// How many values name each row.
struct Counts<'a, I: Clone> {
    targets: &'a CheckedIndices<'a, I>,
    /// If all slabs have one list of indices. Otherwise each slab is counted when it is needed.
    shared: Option<Vec<u32>>,
}

impl<'a, I: Index> Counts<'a, I> {
    fn new(targets: &'a CheckedIndices<'a, I>) -> Self {
        Self { targets, shared: targets.is_shared().then(|| Self::of_slab(targets, 0)) }
    }

    fn of_slab(targets: &CheckedIndices<I>, slab: usize) -> Vec<u32> {
        // The ignored items are counted in one more row.
        let mut counts = scratch::zeroed::<u32>(targets.rows + 1);
        targets.of_slab(slab).iter().for_each(|&index| counts[row(index)] += 1);
        counts.pop();
        counts
    }

    /// No row has a greater count.
    fn most(&self) -> usize {
        match &self.shared {
            Some(counts) => counts.iter().copied().max().unwrap_or(0) as usize,
            None => self.targets.items / self.targets.columns,
        }
    }

    /// Whether `holds` is true of each element of the initialised `table` that a value names. It may be
    /// asked of others too.
    fn all<A: Accumulator>(&self, table: &mut Output, holds: impl Fn(A) -> bool + Sync) -> bool {
        if self.shared.is_some() && self.targets.width > 1 {
            return self.change(table, |element: A, _| element, holds);
        }
        all(table.elements_mut(), holds)
    }

    /// Changes each element of the initialised `table` by its count, and returns whether `holds` is true
    /// of the results. Rows that no value names may be left out, so `change` must keep those.
    fn change<A: Accumulator>(
        &self,
        table: &mut Output,
        change: impl Fn(A, u32) -> A + Sync,
        holds: impl Fn(A) -> bool + Sync,
    ) -> bool {
        let (&CheckedIndices { rows, width, .. }, always_holds) =
            (self.targets, AtomicBool::new(true));
        self.targets.for_each_part(
            (table, &Start::Ready),
            rows * width,
            Vec::new,
            |own_counts, slab, own, part| {
                let counts = &self.shared.as_ref().unwrap_or_else(|| {
                    *own_counts = Self::of_slab(self.targets, slab);
                    own_counts
                })[own];
                let mut has_held = true;
                let mut update = |element: &mut A, count: u32| {
                    *element = change(*element, count);
                    has_held &= holds(*element);
                };
                if width == 1 {
                    part.iter_mut()
                        .zip(counts)
                        .for_each(|(element, &count)| update(element, count));
                } else {
                    for (row, &count) in
                        part.chunks_exact_mut(width).zip(counts).filter(|row| *row.1 > 0)
                    {
                        row.iter_mut().for_each(|element| update(element, count));
                    }
                }
                if !has_held {
                    always_holds.store(false, Ordering::Relaxed);
                }
            },
        );
        always_holds.into_inner()
    }
}
