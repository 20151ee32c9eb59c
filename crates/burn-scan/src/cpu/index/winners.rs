//! The reductions in which one value wins: `Max`, `Min` and `Last`.

use std::hint::select_unpredictable;
use std::mem::MaybeUninit;

use fearless_simd::Level;

use super::checked::{CheckedIndices, Index, row};
use super::rows::{RowItems, elements, for_each_batch};
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{Reduce, Reduction, Spec};
use crate::cpu::memory::output::{Finished, Output, Start};
use crate::cpu::memory::scratch;
use crate::cpu::simd::number::{Number, is_nan};
use crate::cpu::simd::prefetch;
use crate::cpu::simd::prefetch::ROWS_AHEAD;
use crate::cpu::{View, vectorized, with_bits, with_number};

pub(super) fn run<I: Index>(
    reduction: Reduction,
    inputs: &[View],
    targets: &CheckedIndices<I>,
    specs: &[Spec],
    order: &DimOrder,
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let CheckedIndices { rows, items, width, columns, .. } = *targets;
    let winners = specs.get(1).map(|spec| Output::zeroed(spec, order)).transpose()?;
    let table = with_number!(specs[0].dtype, |T| {
        let bits = |input: usize| inputs[input].bits::<T>(order, simd_level);
        let mut table = Output::over_or_copy(&inputs[0], || bits(0), &specs[0], order)?;
        let values = bits(1).to_dense();
        targets.for_each_part(
            (&mut table, &Start::Ready),
            items * width,
            RowItems::new,
            |row_items, slab, own, table| {
                let (flat, count) = ((slab * rows + own.start) * width, own.len() * width);
                let mut part = Contest::<T> {
                    table,
                    // SAFETY: they began as zeros, and these rows are in no other part.
                    winners: winners.as_ref().map(|winners| unsafe { winners.slice(flat, count) }),
                    values: &values[slab * items * width..][..items * width],
                    reached: scratch::zeroed(if reduction.include_self { 0 } else { own.len() }),
                    reduce: reduction.reduce,
                    columns,
                };
                let indices = targets.of_slab(slab);
                if width == 1 {
                    // Rows of one are never shared out.
                    return part.take_elements(indices);
                }
                for_each_batch(indices, &own, row_items, |batch| {
                    part.take_rows(batch, width, simd_level)
                });
            },
        );
        table
    });
    Ok([table].into_iter().chain(winners).map(Output::finish).collect())
}

/// One thread's rows of a slab, and all the slab's values.
struct Contest<'a, T> {
    table: &'a mut [T],
    winners: Option<&'a mut [i32]>,
    values: &'a [T],
    /// Whether each row has had a value. Empty if the table's own values take part.
    reached: Vec<bool>,
    reduce: Reduce,
    columns: usize,
}

impl<T: Number> Contest<'_, T> {
    fn take_elements<I: Index>(self, indices: &[I]) {
        let Self { table, winners, values, mut reached, reduce, columns } = self;
        let pairs = elements(indices, values, table.len());
        match (winners, reduce) {
            (Some(winners), _) => {
                for (item, (&index, &value)) in indices.iter().zip(values).enumerate() {
                    let row = row(index);
                    let Some(&holder) = table.get(row) else { continue };
                    if is_first(&mut reached, row) | beats(reduce, value, holder) {
                        (table[row], winners[row]) = (value, winner(item, columns));
                    }
                }
            }
            (None, Reduce::Last) => pairs.for_each(|(row, &value)| table[row] = value),
            (None, Reduce::Max) => {
                keep_extremes(table, &mut reached, pairs, |holder, value| holder > value)
            }
            (None, _) => keep_extremes(table, &mut reached, pairs, |holder, value| holder < value),
        }
    }

    fn take_rows(&mut self, batch: &[(usize, usize)], width: usize, simd_level: Level) {
        let reduce = self.reduce;
        vectorized(
            simd_level,
            #[inline(always)]
            || {
                for (place, &(row, item)) in batch.iter().enumerate() {
                    if let Some(&(ahead, _)) = batch.get(place + ROWS_AHEAD) {
                        prefetch::row(self.table, ahead, width);
                        self.winners
                            .iter()
                            .for_each(|winners| prefetch::row(winners, ahead, width));
                    }
                    let is_first = is_first(&mut self.reached, row);
                    let columns = row * width..(row + 1) * width;
                    let winners =
                        self.winners.as_mut().map(|winners| &mut winners[columns.clone()]);
                    let values = &self.values[item * width..][..width];
                    challenge(reduce, &mut self.table[columns], winners, values, item, is_first);
                }
            },
        );
    }
}

/// Sets each of a row's `holders` that the values of `item` beat. The row's first item beats them all.
#[inline(always)]
pub(super) fn challenge<T: Number>(
    reduce: Reduce,
    holders: &mut [T],
    winners: Option<&mut [i32]>,
    values: &[T],
    item: usize,
    is_first: bool,
) {
    let take = |holder: &mut T, value: T| {
        let wins = is_first | beats(reduce, value, *holder);
        *holder = select_unpredictable(wins, value, *holder);
        wins
    };
    let pairs = holders.iter_mut().zip(values);
    let Some(winners) = winners else {
        return pairs.for_each(|(holder, &value)| _ = take(holder, value));
    };
    let own = winner(item, 1);
    for ((holder, &value), winner) in pairs.zip(winners) {
        *winner = select_unpredictable(take(holder, value), own, *winner);
    }
}

/// Written so that the choice is one instruction, where [`beats`] would be a branch on the data.
#[inline(always)]
fn keep_extremes<'a, T: Number>(
    table: &mut [T],
    reached: &mut [bool],
    pairs: impl Iterator<Item = (usize, &'a T)>,
    holds: impl Fn(T, T) -> bool,
) {
    for (row, &value) in pairs {
        let holder = table[row];
        if is_first(reached, row) {
            table[row] = value;
        } else if !is_nan(holder) || is_nan(value) {
            table[row] = if holds(holder, value) { holder } else { value };
        }
    }
}

#[inline(always)]
fn is_first(reached: &mut [bool], row: usize) -> bool {
    reached.get_mut(row).is_some_and(|reached| !std::mem::replace(reached, true))
}

#[inline(always)]
fn beats<T: Number>(reduce: Reduce, later: T, holder: T) -> bool {
    let is_better = if reduce == Reduce::Max { later >= holder } else { later <= holder };
    (reduce == Reduce::Last) | is_better | is_nan(later)
}

/// The number that marks an item as the winner.
#[inline(always)]
pub(super) fn winner(item: usize, columns: usize) -> i32 {
    (if columns == 1 { item } else { item / columns }) as i32 + 1
}

/// Reads the table where an item has won, and zero elsewhere.
pub(super) fn read_won<I: Index>(
    inputs: &[View],
    targets: &CheckedIndices<I>,
    spec: &Spec,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    let CheckedIndices { rows, width, columns, .. } = *targets;
    let mut output = Output::new(spec, order)?;
    let winners = inputs[1].bits::<i32>(order, simd_level).to_dense();
    with_bits!(spec.dtype, |Bits| {
        let table = inputs[0].bits::<Bits>(order, simd_level).to_dense();
        targets.for_each_run(&mut output, |slab, run, to| {
            let items = targets.of_slab(slab)[run.clone()].iter().zip(run);
            let items = items.map(|(&index, item)| (row(index), winner(item, columns)));
            let elements = slab * rows * width..(slab + 1) * rows * width;
            let (table, winners) = (&table[elements.clone()], &winners[elements]);
            match width {
                0 => {}
                1 => copy_won(table, winners, items, 1, to),
                _ => copy_won(table, winners, items, width, to),
            }
        });
    });
    // SAFETY: every item of every slab was written.
    Ok(unsafe { output.assume_written() })
}

/// `items` has each one's row, and its number as a winner.
#[inline(always)]
fn copy_won<T: Number>(
    table: &[T],
    winners: &[i32],
    items: impl Iterator<Item = (usize, i32)> + Clone,
    width: usize,
    to: &mut [MaybeUninit<T>],
) {
    let mut ahead = items.clone().skip(ROWS_AHEAD);
    for (to, (row, own)) in to.chunks_exact_mut(width).zip(items) {
        if width > 1
            && let Some((row, _)) = ahead.next()
        {
            prefetch::row(table, row, width);
            prefetch::row(winners, row, width);
        }
        let elements = row * width..(row + 1) * width;
        let Some((values, winners)) = table.get(elements.clone()).zip(winners.get(elements)) else {
            // The item is ignored.
            to.fill(MaybeUninit::zeroed());
            continue;
        };
        for (to, (&value, &winner)) in to.iter_mut().zip(values.iter().zip(winners)) {
            to.write(select_unpredictable(winner == own, value, T::zeroed()));
        }
    }
}
