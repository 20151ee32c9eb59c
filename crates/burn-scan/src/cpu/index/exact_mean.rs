//! Means whose sums cannot overflow. Each row's items are summed together, in a wider type.

use std::ops::AddAssign;

use bytemuck::Zeroable;

use super::add::sort_by_row;
use super::checked::{CheckedIndices, Index};
use super::rows::within;
use crate::algebra::dtype::MEAN_SCALE;
use crate::cpu::memory::output::{Output, Start};
use crate::cpu::memory::scratch;
use crate::cpu::simd::number::Accumulator;

/// Whether a float is large enough to show in the mean of terms whose sum overflows.
#[inline(always)]
pub(super) fn is_large<A: Accumulator>(value: A) -> bool {
    let grown = value.times(A::of_f32(1. / MEAN_SCALE));
    grown.minus(grown).is_nan()
}

pub(super) struct ExactMean<'a, A, I: Clone> {
    pub targets: &'a CheckedIndices<'a, I>,
    pub values: &'a [A],
    pub include_self: bool,
}

impl<A: Accumulator, I: Index> ExactMean<'_, A, I> {
    /// Sets each element of the initialised `table` that a value names to its mean, rounded down.
    pub fn of_integers(&self, table: &mut Output) {
        let widen = |value: A| match A::DTYPE.is_int() {
            true => i128::from(value.cast::<i64>()),
            false => i128::from(value.cast::<u64>()),
        };
        self.for_each_sum(table, widen, |element, _, sum, count| {
            let sum = if self.include_self { sum + widen(*element) } else { sum };
            // A division of 128 bits takes several times as long.
            *element = A::of_i64(match i64::try_from(sum) {
                Ok(sum) => sum.div_euclid(count as i64),
                Err(_) => sum.div_euclid(count as i128) as i64,
            });
        });
    }

    /// The flat index and the value of each [large](is_large) element of the `table`, to be
    /// kept while sums take their places.
    #[cold]
    pub fn large_starts(&self, table: &[A]) -> Vec<(usize, A)> {
        let large = || table.iter().copied().enumerate().filter(|start| is_large(start.1));
        let mut starts = scratch::with_capacity(large().count());
        starts.extend(large());
        starts
    }

    /// Finds each mean in `table` again that is not finite, from terms that are scaled down.
    #[cold]
    pub fn mend_overflows(&self, table: &mut Output, large_starts: &[(usize, A)]) {
        let scaled = |value: A| value.cast::<f64>() * f64::from(MEAN_SCALE);
        self.for_each_sum(table, scaled, |element, flat, sum, count| {
            if !element.minus(*element).is_zero() {
                let found = large_starts.binary_search_by_key(&flat, |start| start.0);
                let start = found.map_or(0., |place| scaled(large_starts[place].1));
                *element = A::of_f64((start + sum) / count as f64 / f64::from(MEAN_SCALE));
            }
        });
    }

    /// Gives `finish` each element that a value names, its flat index, the sum of those values, and the
    /// count that the mean divides by.
    fn for_each_sum<S: Copy + Zeroable + AddAssign>(
        &self,
        table: &mut Output,
        widen: impl Fn(A) -> S + Sync,
        finish: impl Fn(&mut A, usize, S, usize) + Sync,
    ) {
        let CheckedIndices { rows, items, width, .. } = *self.targets;
        let sort = |slab: usize| sort_by_row(self.targets.of_slab(slab), rows);
        let shared = self.targets.is_shared().then(|| sort(0));
        let scratch = || (scratch::zeroed::<S>(width), Vec::new());
        self.targets.for_each_part(
            (table, &Start::Ready),
            items * width,
            scratch,
            |(sums, own_sorted), slab, own, part| {
                let sorted = shared.as_ref().unwrap_or_else(|| {
                    *own_sorted = sort(slab);
                    own_sorted
                });
                for group in sorted[within(sorted, &own)].chunk_by(|left, right| left.0 == right.0)
                {
                    sums.fill(S::zeroed());
                    for &(_, item) in group {
                        let values = &self.values[(slab * items + item) * width..][..width];
                        sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += widen(value));
                    }
                    let first = (slab * rows + group[0].0) * width;
                    let row = &mut part[(group[0].0 - own.start) * width..][..width];
                    for ((element, flat), &sum) in row.iter_mut().zip(first..).zip(&*sums) {
                        finish(element, flat, sum, group.len() + usize::from(self.include_self));
                    }
                }
            },
        );
    }
}
