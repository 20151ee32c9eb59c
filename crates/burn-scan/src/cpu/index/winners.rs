//! The reductions in which one value wins: `Max`, `Min` and `Last`.

use std::mem::MaybeUninit;

use fearless_simd::Level;

use super::rows::{RowItems, for_each_batch};
use super::targets::{Index, Targets, row};
use crate::call::layout::DimOrder;
use crate::call::refusal::Result;
use crate::call::{Reduce, Reduction, Spec};
use crate::cpu::number::{Number, is_nan};
use crate::cpu::output::{Finished, Output};
use crate::cpu::{View, scratch, vectorized, with_bits, with_number};

pub(super) fn run<I: Index>(
    reduction: Reduction,
    inputs: &[View],
    targets: &Targets<I>,
    specs: &[Spec],
    order: &DimOrder,
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let Targets { rows, items, width, columns, .. } = *targets;
    let winners = specs.get(1).map(|spec| Output::zeroed(spec, order)).transpose()?;
    let table = with_number!(specs[0].dtype, |T| {
        let [table, values] = [0, 1].map(|input| inputs[input].bits::<T>(order, simd_level));
        let table = Output::over_or_copy(&inputs[0], &table, &specs[0], order)?;
        let values = values.to_dense();
        targets.for_each_part(items * width, RowItems::new, |row_items, slab, own| {
            let (flat, count) = ((slab * rows + own.start) * width, own.len() * width);
            let mut part = Part::<T> {
                // SAFETY: they are initialised, and these rows are in no other part.
                table: unsafe { table.slice(flat, count) },
                // SAFETY: likewise.
                winners: winners.as_ref().map(|winners| unsafe { winners.slice(flat, count) }),
                values: &values[slab * items * width..][..items * width],
                reached: scratch::zeroed(if reduction.include_self { 0 } else { own.len() }),
                reduce: reduction.reduce,
                columns,
            };
            let take: &mut dyn FnMut(&[_]) = &mut |batch| part.take(batch, width, simd_level);
            for_each_batch(targets.of_slab(slab), &own, row_items, take);
        });
        table
    });
    // SAFETY: both were initialised before any value was taken.
    Ok([table].into_iter().chain(winners).map(|output| unsafe { output.finish() }).collect())
}

/// One thread's rows of a slab, and all the slab's values.
struct Part<'a, T> {
    table: &'a mut [T],
    winners: Option<&'a mut [i32]>,
    values: &'a [T],
    /// Whether each row has had a value. Empty if the table's own values take part.
    reached: Vec<bool>,
    reduce: Reduce,
    columns: usize,
}

impl<T: Number> Part<'_, T> {
    fn take(&mut self, batch: &[(usize, usize)], width: usize, simd_level: Level) {
        if width == 1 {
            return self.take_rows(batch, 1);
        }
        vectorized(
            simd_level,
            #[inline(always)]
            || self.take_rows(batch, width),
        );
    }

    #[inline(always)]
    fn take_rows(&mut self, batch: &[(usize, usize)], width: usize) {
        let (is_max, is_last) = (self.reduce == Reduce::Max, self.reduce == Reduce::Last);
        for &(row, item) in batch {
            let is_first =
                self.reached.get_mut(row).is_some_and(|reached| !std::mem::replace(reached, true));
            let challenge = |holder: &mut T, value: T| {
                let is_better = if is_max { value >= *holder } else { value <= *holder };
                let wins = is_last | is_first | is_better | is_nan(value);
                *holder = std::hint::select_unpredictable(wins, value, *holder);
                wins
            };
            let holders = &mut self.table[row * width..][..width];
            let pairs = holders.iter_mut().zip(&self.values[item * width..][..width]);
            let Some(winners) = &mut self.winners else {
                pairs.for_each(|(holder, &value)| _ = challenge(holder, value));
                continue;
            };
            let own = winner(item, self.columns);
            for ((holder, &value), winner) in pairs.zip(&mut winners[row * width..][..width]) {
                *winner = std::hint::select_unpredictable(challenge(holder, value), own, *winner);
            }
        }
    }
}

/// The number that marks an item as the winner.
#[inline(always)]
fn winner(item: usize, columns: usize) -> i32 {
    (if columns == 1 { item } else { item / columns }) as i32 + 1
}

/// Reads the table where an item has won, and zero elsewhere.
pub(super) fn read_won<I: Index>(
    inputs: &[View],
    targets: &Targets<I>,
    spec: &Spec,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    let Targets { rows, items, width, columns, .. } = *targets;
    let output = Output::new(spec, order)?;
    let winners = inputs[1].bits::<i32>(order, simd_level).to_dense();
    with_bits!(spec.dtype, |Bits| {
        let table = inputs[0].bits::<Bits>(order, simd_level).to_dense();
        targets.for_each_run(|slab, run| {
            let (flat, count) = ((slab * items + run.start) * width, run.len() * width);
            // SAFETY: these items are in no other run.
            let to = unsafe { output.slice::<MaybeUninit<Bits>>(flat, count) };
            let indices = targets.of_slab(slab)[run.clone()].iter().zip(run);
            for (to, (&index, item)) in to.chunks_exact_mut(width.max(1)).zip(indices) {
                let (start, own) = ((slab * rows + row(index)) * width, winner(item, columns));
                let from = table[start..][..width].iter().zip(&winners[start..][..width]);
                for (to, (&value, &winner)) in to.iter_mut().zip(from) {
                    to.write(std::hint::select_unpredictable(winner == own, value, 0));
                }
            }
        });
    });
    // SAFETY: every item of every slab was written.
    Ok(unsafe { output.finish() })
}
