//! The loss of each row, and the statistics that its gradient needs.

use bytemuck::Zeroable;

use super::{BLOCK, Loss};
use crate::algebra::Value;
use crate::algebra::dtype::MEAN_SCALE;
use crate::call::layout::DimOrder;
use crate::call::refusal::Result;
use crate::call::{STATISTICS, Spec};
use crate::cpu::number::Number;
use crate::cpu::output::{Finished, Output};
use crate::cpu::parallel::{for_each_piece, items_per_task, threads_for};
use crate::cpu::prefetch::{CACHE_LINE, Prefetch};
use crate::cpu::scratch;
use crate::cpu::vector::{Vector, four};

/// The most logits of a row that one thread takes. This is fixed, so the bits never depend on threads.
const PART: usize = 16 * BLOCK;

/// What the loss needs to know of some of a row's logits.
#[derive(Clone, Copy)]
struct Summary {
    /// Finite even if every class is masked, so that it can be subtracted from `-inf`.
    max: f64,
    /// Of `exp(x - max)`.
    sum: f64,
    /// The sum of `max - x` over the classes that are not masked, times [`MEAN_SCALE`]. Only for smoothing.
    gaps: f64,
    /// How many those are. Only for smoothing.
    unmasked: f64,
}

impl Summary {
    const EMPTY: Self = Self { max: f64::MIN, sum: 0., gaps: 0., unmasked: 0. };

    fn merge(self, other: Self) -> Self {
        let (high, low) = if self.max >= other.max { (self, other) } else { (other, self) };
        if low.sum == 0. {
            return high;
        }
        let rise = high.max - low.max;
        Self {
            max: high.max,
            sum: high.sum + low.sum * (-rise).exp(),
            gaps: high.gaps + low.gaps + low.unmasked * (rise * f64::from(MEAN_SCALE)),
            unmasked: high.unmasked + low.unmasked,
        }
    }

    /// The loss and the statistics of a whole row, given the logit of its label.
    fn finish(self, chosen: f64, smoothing: f64) -> (f64, [f64; STATISTICS]) {
        let sum = if self.sum > 0. { self.sum } else { f64::NAN };
        let share = if smoothing > 0. { smoothing / self.unmasked } else { 0. };
        let own = (1. - smoothing).times_or_zero(self.max - chosen);
        let loss = sum.ln() + own + share * self.gaps / f64::from(MEAN_SCALE);
        (loss, [self.max, sum.recip(), share])
    }
}

impl Loss<'_> {
    pub(super) fn forward<V: Vector>(self, like: V) -> Result<Vec<Finished>> {
        let Self { call, inputs, specs, labels, simd_level } = self;
        let (sizes, rows) = (inputs[0].spec.sizes(), labels.len());
        let (classes, parts) = (sizes[1], sizes[1].div_ceil(PART).max(1));
        let logits = inputs[0].source::<V::Element>(&DimOrder::rows(sizes), sizes, simd_level);
        let output = |spec: &Spec| Output::zeroed(spec, &DimOrder::rows(spec.sizes()));
        let (mut loss, mut statistics) = (output(&specs[0])?, output(&specs[1])?);
        let threads = threads_for(rows * classes);

        // The summary of each part of each row, with the label's logit if that part has it.
        let mut summaries = scratch::with_capacity(rows * parts);
        summaries.resize(rows * parts, (Summary::EMPTY, 0.));
        let batch = items_per_task(rows * parts, classes / parts);
        let copy = || scratch::zeroed::<V::Element>(classes.min(BLOCK));
        for_each_piece(summaries.chunks_mut(batch), threads, copy, |copy, task, summaries| {
            for (number, (summary, chosen)) in (task * batch..).zip(summaries) {
                let (row, first) = (number / parts, number % parts * PART);
                let Some(label) = labels[row] else { continue };
                for start in (first..classes.min(first + PART)).step_by(BLOCK) {
                    let copy = &mut copy[..BLOCK.min(classes - start)];
                    let block = logits.borrow_or_read(row * classes + start, copy);
                    *summary = summary.merge(summarise(like, block, call.smoothing > 0.));
                    if let Some(logit) = block.get(label.wrapping_sub(start)) {
                        *chosen = logit.cast();
                    }
                }
            }
        });

        let (of_rows, count) =
            statistics.elements_mut::<V::Element>().split_at_mut(rows * STATISTICS);
        let mut losses = scratch::zeroed::<f64>(rows);
        let batch = items_per_task(rows, classes);
        let pieces = losses.chunks_mut(batch).zip(of_rows.chunks_mut(batch * STATISTICS));
        let finish = |(): &mut (),
                      task: usize,
                      (losses, saved): (&mut [f64], &mut [V::Element])| {
            let saved = saved.as_chunks_mut::<STATISTICS>().0;
            for ((row, loss), saved) in (task * batch..).zip(losses).zip(saved) {
                let Some(label) = labels[row] else { continue };
                let parts = &summaries[row * parts..][..parts];
                let whole = parts.iter().fold(Summary::EMPTY, |whole, part| whole.merge(part.0));
                let (value, statistics) = whole.finish(parts[label / PART].1, call.smoothing);
                (*loss, *saved) = (value, statistics.map(Number::cast));
            }
        };
        for_each_piece(pieces, threads, || (), finish);

        if let [count] = count {
            let counted = labels.iter().flatten().count() as f64;
            *count = counted.cast();
            losses = vec![losses.iter().fold(0., |mean, loss| mean + loss / counted.max(1.))];
        }
        for (to, loss) in loss.elements_mut::<V::Element>().iter_mut().zip(losses) {
            *to = loss.cast();
        }
        Ok(vec![loss.finish(), statistics.finish()])
    }
}

/// Folds the elements of a block into one number. Four vectors hold separate totals, which hides the
/// latency of `$step`. It is a macro because `$step` runs on vectors, and then on the elements left over.
macro_rules! reduce {
    ($like:ident, $block:ident, $start:expr, $join:path, |$total:ident, $x:ident, $splat:ident| $step:expr) => {{
        let (mut rest, mut folded) = ($block, $start);
        if rest.len() >= V::LEN {
            let ($splat, mut totals) =
                (|value: V::Element| $like.splat(value), [$like.splat(folded); 4]);
            while let Some((group, later)) = rest.split_at_checked(4 * V::LEN) {
                totals = four!(|place| {
                    let ($total, $x) = (totals[place], $like.load(&group[place * V::LEN..]));
                    $step
                });
                rest = later;
            }
            let mut $total = $join($join(totals[0], totals[1]), $join(totals[2], totals[3]));
            while let Some((vector, later)) = rest.split_at_checked(V::LEN) {
                let $x = $like.load(vector);
                ($total, rest) = ($step, later);
            }
            folded = fold_slots($total, $join);
        }
        let $splat = |value: V::Element| value;
        for &$x in rest {
            let $total = folded;
            folded = $step;
        }
        folded
    }};
}

/// A NaN in `x` is passed over. It reaches the sum instead.
#[inline(always)]
fn greater<V: Value>(max: V, x: V) -> V {
    V::choose(x.at_least(max), x, max)
}

#[inline(always)]
fn fold_slots<V: Vector>(vector: V, join: fn(V::Element, V::Element) -> V::Element) -> V::Element {
    let mut array = vector.into_array();
    let mut slots: &mut [V::Element] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut array));
    while slots.len() > 1 {
        let (low, high) = slots.split_at_mut(slots.len() / 2);
        low.iter_mut().zip(high).for_each(|(low, high)| *low = join(*low, *high));
        slots = low;
    }
    slots[0]
}

fn summarise<V: Vector>(like: V, block: &[V::Element], smooths: bool) -> Summary {
    like.vectorize(
        #[inline(always)]
        || {
            let zero = V::Element::zeroed();
            let lowest =
                if size_of::<V::Element>() == 8 { f64::MIN } else { f32::MIN.into() }.cast();
            let max = reduce!(like, block, lowest, greater, |max, x, _splat| greater(max, x));

            // The logits that follow this block in memory are usually the next.
            let end = block.as_ptr_range().end.addr();
            let next = end..end + size_of_val(block).next_multiple_of(CACHE_LINE);
            let mut ahead = Prefetch::of(std::slice::from_ref(&next));
            let sum = reduce!(like, block, zero, Value::plus, |sum, x, splat| {
                ahead.lines(1);
                sum.plus(x.minus(splat(max)).exponential())
            });
            let mut summary = Summary { max: max.cast(), sum: sum.cast(), ..Summary::EMPTY };
            if smooths {
                let scale: V::Element = MEAN_SCALE.cast();
                let gaps = reduce!(like, block, zero, Value::plus, |gaps, x, splat| {
                    let gap = splat(max).minus(x).times(splat(scale));
                    gaps.plus(Value::choose(x.at_least(splat(lowest)), gap, splat(zero)))
                });
                let unmasked = reduce!(like, block, zero, Value::plus, |count, x, splat| {
                    count.plus(x.flag(x.at_least(splat(lowest))))
                });
                (summary.gaps, summary.unmasked) = (gaps.cast(), unmasked.cast());
            }
            summary
        },
    )
}
