//! The loss of each row, and the statistics that its gradient needs.

use super::{BLOCK, Loss, padded, weight};
use crate::algebra::Value;
use crate::algebra::dtype::MEAN_SCALE;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{STATISTICS, Spec};
use crate::cpu::memory::output::{Finished, Output};
use crate::cpu::memory::scratch;
use crate::cpu::parallel::{for_each_piece, items_per_task, threads_for};
use crate::cpu::simd::block::WIDEST;
use crate::cpu::simd::float_bits::FloatBits;
use crate::cpu::simd::number::Number;
use crate::cpu::simd::prefetch::{CACHE_LINE, Prefetch};
use crate::cpu::simd::vector::{Vector, four};

/// The most logits of a row that one thread takes. This is fixed, so the bits never depend on threads.
const PART: usize = 16 * BLOCK;

/// What the loss needs to know of some of a row's logits.
#[derive(Clone, Copy)]
struct Summary {
    /// Finite even if every class is masked, so that it can be subtracted from `-inf`.
    max: f64,
    /// The sum of `exp(x - max)` over all but the label, and the label's own term.
    others: f64,
    own: f64,
    /// The sum of `max - x` over the classes that are not masked, times [`MEAN_SCALE`]. Only for smoothing.
    gaps: f64,
    /// How many those are. Only for smoothing.
    unmasked: f64,
    /// The logit of the label if it is among these, and otherwise zero.
    chosen: f64,
}

impl Summary {
    const EMPTY: Self =
        Self { max: f64::MIN, others: 0., own: 0., gaps: 0., unmasked: 0., chosen: 0. };

    fn merge(self, other: Self) -> Self {
        let (high, low) = if self.max >= other.max { (self, other) } else { (other, self) };
        let chosen = self.chosen + other.chosen;
        if low.others + low.own == 0. {
            return Self { chosen, ..high };
        }
        let rise = high.max - low.max;
        let fall = (-rise).exp();
        Self {
            max: high.max,
            others: high.others + low.others * fall,
            own: high.own + low.own * fall,
            gaps: high.gaps + low.gaps + low.unmasked * (rise * f64::from(MEAN_SCALE)),
            unmasked: high.unmasked + low.unmasked,
            chosen,
        }
    }

    /// The loss and the statistics of a whole row.
    fn finish(self, smoothing: f64) -> (f64, [f64; STATISTICS]) {
        let Self { max, others, own, chosen, .. } = self;
        let sum = if others + own > 0. { others + own } else { f64::NAN };
        let (share, inverse_sum) =
            (if smoothing > 0. { smoothing / self.unmasked } else { 0. }, sum.recip());
        let (logarithm, of_label) = if others < own / 16. {
            (others.ln_1p(), smoothing - share - others * inverse_sum)
        } else {
            let share = if chosen == f64::NEG_INFINITY { 0. } else { share };
            (sum.ln(), own * inverse_sum - (1. - smoothing) - share)
        };
        let gap = (1. - smoothing).times_or_zero(max - chosen);
        (
            logarithm + gap + share * self.gaps / f64::from(MEAN_SCALE),
            [max, inverse_sum, share, of_label],
        )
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
                summary = summary.merge(summarise(
                    like,
                    block,
                    label.wrapping_sub(start),
                    call.smoothing > 0.,
                ));
            }
            summary
        };
        // Threads share long rows, whose parts are therefore summarised first.
        let mut of_parts =
            scratch::filled(if parts > 1 { rows * parts } else { 0 }, || Summary::EMPTY);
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

/// The number of each slot.
#[inline(always)]
fn slots<V: Vector>(like: V) -> V {
    like.load(&std::array::from_fn::<_, WIDEST, _>(|slot| Number::of_i64(slot as i64)))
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

/// `label` may lie beyond the `block`.
fn summarise<V: Vector + FloatBits>(
    like: V,
    block: &[V::Element],
    label: usize,
    smooths: bool,
) -> Summary {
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
            // The vector that has the label is added last, without that slot.
            let (mut sum, mut of_label) = (zero, weight(last, max));
            let with_label = label / V::LEN;
            let (before, after) = match with_label < vectors.len() {
                true => {
                    (sum, of_label) =
                        (of_label, weight(like.load(&block[with_label * V::LEN..]), max));
                    (&block[..with_label * V::LEN], &block[(with_label + 1) * V::LEN..])
                }
                false => (block, &[][..]),
            };
            for part in [before, after] {
                for vector in part.chunks_exact(V::LEN) {
                    ahead.lines(size_of::<V>().div_ceil(CACHE_LINE));
                    sum = sum.plus(weight(like.load(vector), max));
                }
            }
            let mut summary = Summary { max: greatest.cast(), ..Summary::EMPTY };
            if let Some(&chosen) = block.get(label) {
                let (slot, terms) = (label % V::LEN, [of_label.into_array()]);
                let own: V::Element = bytemuck::cast_slice(&terms)[slot];
                (summary.chosen, summary.own) = (chosen.cast(), own.cast());
                of_label =
                    V::choose(slots(like).equals(like.constant(slot as f32)), zero, of_label);
            }
            summary.others = fold_slots(sum.plus(of_label), Value::plus).cast();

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
