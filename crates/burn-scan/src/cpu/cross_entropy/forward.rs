//! The loss of each row, and the statistics that its gradient needs.

use super::{BLOCK, Loss, padded, weight};
use crate::algebra::Value;
use crate::algebra::dtype::MEAN_SCALE;
use crate::call::layout::DimOrder;
use crate::call::refusal::Result;
use crate::call::{STATISTICS, Spec};
use crate::cpu::float_bits::FloatBits;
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
    /// The logit of the label if it is among these, and otherwise zero.
    chosen: f64,
}

impl Summary {
    const EMPTY: Self = Self { max: f64::MIN, sum: 0., gaps: 0., unmasked: 0., chosen: 0. };

    fn merge(self, other: Self) -> Self {
        let (high, low) = if self.max >= other.max { (self, other) } else { (other, self) };
        let chosen = self.chosen + other.chosen;
        if low.sum == 0. {
            return Self { chosen, ..high };
        }
        let rise = high.max - low.max;
        Self {
            max: high.max,
            sum: high.sum + low.sum * (-rise).exp(),
            gaps: high.gaps + low.gaps + low.unmasked * (rise * f64::from(MEAN_SCALE)),
            unmasked: high.unmasked + low.unmasked,
            chosen,
        }
    }

    /// The loss and the statistics of a whole row.
    fn finish(self, smoothing: f64) -> (f64, [f64; STATISTICS]) {
        let sum = if self.sum > 0. { self.sum } else { f64::NAN };
        let share = if smoothing > 0. { smoothing / self.unmasked } else { 0. };
        let own = (1. - smoothing).times_or_zero(self.max - self.chosen);
        let loss = sum.ln() + own + share * self.gaps / f64::from(MEAN_SCALE);
        (loss, [self.max, sum.recip(), share])
    }
}

impl Loss<'_> {
    pub(super) fn forward<V: Vector + FloatBits>(self, like: V) -> Result<Vec<Finished>> {
        let Self { call, inputs, specs, labels, simd_level } = self;
        let (rows, classes) = (labels.of_rows.len(), labels.classes);
        let (sizes, parts) = (inputs[0].spec.sizes(), classes.div_ceil(PART));
        let logits = inputs[0].rows::<V::Element>(sizes, simd_level);
        let output = |spec: &Spec| Output::zeroed(spec, &DimOrder::rows(spec.sizes()));
        let (mut loss, mut statistics) = (output(&specs[0])?, output(&specs[1])?);
        let threads = threads_for(rows * classes);

        let copy = || scratch::zeroed::<V::Element>(classes.min(BLOCK));
        let summarise_part = |copy: &mut [V::Element], row: usize, part: usize, label: usize| {
            let mut summary = Summary::EMPTY;
            for start in (part * PART..classes.min((part + 1) * PART)).step_by(BLOCK) {
                let copy = &mut copy[..BLOCK.min(classes - start)];
                let block = logits.borrow_or_read(row * classes + start, copy);
                let chosen = block.get(label.wrapping_sub(start)).map_or(0., |&logit| logit.cast());
                summary = summary
                    .merge(Summary { chosen, ..summarise(like, block, call.smoothing > 0.) });
            }
            summary
        };
        // Threads share long rows, whose parts are therefore summarised first.
        let mut of_parts = vec![Summary::EMPTY; if parts > 1 { rows * parts } else { 0 }];
        for_each_piece(of_parts.iter_mut(), threads, copy, |copy, number, summary| {
            if let Some(label) = labels.get(number / parts) {
                *summary = summarise_part(copy, number / parts, number % parts, label);
            }
        });

        let (saved, count) =
            statistics.elements_mut::<V::Element>().split_at_mut(rows * STATISTICS);
        let mut terms = scratch::zeroed::<V::Element>(if call.per_row { 0 } else { rows });
        let losses = if call.per_row { loss.elements_mut() } else { &mut terms[..] };
        let batch = items_per_task(rows, classes);
        let pieces = losses.chunks_mut(batch).zip(saved.as_chunks_mut().0.chunks_mut(batch));
        for_each_piece(pieces, threads, copy, |copy, task, (losses, saved)| {
            for ((row, loss), saved) in (task * batch..).zip(losses).zip(saved) {
                let Some(label) = labels.get(row) else { continue };
                let whole = match parts {
                    1 => summarise_part(copy, row, 0, label),
                    _ => of_parts[row * parts..][..parts]
                        .iter()
                        .copied()
                        .fold(Summary::EMPTY, Summary::merge),
                };
                let (value, statistics) = whole.finish(call.smoothing);
                (*loss, *saved) = (value.cast(), statistics.map(Number::cast));
            }
        });

        if let [count] = count {
            let counted = (0..rows).filter_map(|row| labels.get(row)).count() as f64;
            let share = counted.max(1.).recip();
            let mean = terms.iter().fold(0., |mean, term| mean + term.cast::<f64>() * share);
            (loss.elements_mut::<V::Element>()[0], *count) = (mean.cast(), counted.cast());
        }
        Ok(vec![loss.finish(), statistics.finish()])
    }
}

/// Joins a vector's slots in a tree.
#[inline(always)]
fn fold_slots<V: Vector>(vector: V, join: fn(V::Element, V::Element) -> V::Element) -> V::Element {
    let mut array = vector.into_array();
    let slots: &mut [V::Element] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut array));
    four!(|level| for slot in 0..V::LEN >> (level + 1) {
        slots[slot] = join(slots[slot], slots[slot + (V::LEN >> (level + 1))]);
    });
    slots[0]
}

fn summarise<V: Vector + FloatBits>(like: V, block: &[V::Element], smooths: bool) -> Summary {
    like.vectorize(
        #[inline(always)]
        || {
            let lowest = if size_of::<V::Element>() == 8 { f64::MIN } else { f32::MIN.into() };
            let (zero, lowest) = (like.constant(0.), like.splat(lowest.cast()));
            // The last vector is filled up with masked classes, which change nothing.
            let vectors = block.chunks_exact(V::LEN);
            let last = padded(like, vectors.remainder());

            // A NaN may be passed over here, but it reaches the sum.
            let mut max = lowest.greater(last);
            for vector in vectors.clone() {
                max = max.greater(like.load(vector));
            }
            let greatest = fold_slots(max, Vector::greater);
            let max = like.splat(greatest);

            // The logits that follow this block in memory are usually the next.
            let end = block.as_ptr_range().end.addr();
            let next = end..end + size_of_val(block);
            let mut ahead = Prefetch::of(std::slice::from_ref(&next));
            let mut sum = weight(last, max);
            for vector in vectors.clone() {
                ahead.lines(size_of::<V>().div_ceil(CACHE_LINE));
                sum = sum.plus(weight(like.load(vector), max));
            }
            let sum = fold_slots(sum, Value::plus).cast();
            let mut summary = Summary { max: greatest.cast(), sum, ..Summary::EMPTY };

            if smooths {
                let (mut gaps, mut unmasked, mut x) = (zero, zero, last);
                let mut vectors = vectors;
                loop {
                    let (gap, counts) =
                        (max.minus(x).times(x.constant(MEAN_SCALE)), x.at_least(lowest));
                    gaps = gaps.plus(V::choose(counts, gap, zero));
                    unmasked = unmasked.plus(x.flag(counts));
                    let Some(vector) = vectors.next() else { break };
                    x = like.load(vector);
                }
                summary.gaps = fold_slots(gaps, Value::plus).cast();
                summary.unmasked = fold_slots(unmasked, Value::plus).cast();
            }
            summary
        },
    )
}
