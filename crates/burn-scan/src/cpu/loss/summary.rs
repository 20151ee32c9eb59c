//! What a loss needs to know of some of a row's logits.

use super::weight;
use crate::algebra::dtype::MEAN_SCALE;
use crate::call::{Sums, WIDEST_GAP};
use crate::cpu::simd::float_bits::FloatBits;
use crate::cpu::simd::number::Number;
use crate::cpu::simd::vector::Vector;

/// As a vector, it has a summary in each slot.
#[derive(Clone, Copy)]
pub(super) struct Summary<V = f64> {
    /// Finite even if every class is masked, so that it can be subtracted from `-inf`.
    pub max: V,
    /// The sum of `exp(x - max)` over all but the label, and the label's own term. For the entropy, the greatest logits
    /// take the label's place.
    pub others: V,
    pub own: V,
    /// For smoothing, the sum of `max - x` over the classes that are not masked, times [`MEAN_SCALE`]. For the entropy,
    /// the sum of `exp(x - max) * (max - x)`.
    pub gaps: V,
    /// For smoothing, how many classes are not masked.
    pub unmasked: V,
    /// The logit of the label if it is among these, and otherwise zero.
    pub chosen: V,
}

/// The least finite number.
#[inline(always)]
pub(super) fn lowest<V: Vector>(like: V) -> V {
    like.splat(if size_of::<V::Element>() == 8 { f64::MIN } else { f32::MIN.into() }.cast())
}

impl<V: Vector + FloatBits> Summary<V> {
    /// Of no logits so far. None that is added may be above `max`.
    #[inline(always)]
    pub fn below(max: V) -> Self {
        let zero = max.constant(0.);
        Self { max, others: zero, own: zero, gaps: zero, unmasked: zero, chosen: zero }
    }

    /// `is_label` is `None` if no slot has the label.
    #[inline(always)]
    pub fn add(&mut self, x: V, is_label: Option<V::Mask>, sums: Sums) {
        let (zero, term, gap) = (x.constant(0.), weight(x, self.max), self.max.minus(x));
        match if sums == Sums::Entropy { Some(gap.is_zero()) } else { is_label } {
            Some(is_own) => {
                self.others = self.others.plus(V::choose(is_own, zero, term));
                self.own = self.own.plus(V::choose(is_own, term, zero));
            }
            None => self.others = self.others.plus(term),
        }
        if let Some(is_label) = is_label {
            self.chosen = V::choose(is_label, x, self.chosen);
        }
        if sums == Sums::Smoothing {
            let counts = x.at_least(lowest(x));
            self.gaps = self.gaps.plus(V::choose(counts, gap.times(x.constant(MEAN_SCALE)), zero));
            self.unmasked = self.unmasked.plus(x.flag(counts));
        } else if sums == Sums::Entropy {
            self.gaps = self.gaps.plus(term.times(gap.least(x.constant(WIDEST_GAP))));
        }
    }

    /// Makes each field into one number. `max` is given `true`, and the sums `false`.
    #[inline(always)]
    pub fn reduced(&self, reduce: impl Fn(V, bool) -> V::Element) -> Summary {
        let Self { max, others, own, gaps, unmasked, chosen } = *self;
        Summary {
            max: reduce(max, true).cast(),
            others: reduce(others, false).cast(),
            own: reduce(own, false).cast(),
            gaps: reduce(gaps, false).cast(),
            unmasked: reduce(unmasked, false).cast(),
            chosen: reduce(chosen, false).cast(),
        }
    }
}

impl Summary {
    pub fn merge(self, other: Self, sums: Sums) -> Self {
        let (high, low) = if self.max >= other.max { (self, other) } else { (other, self) };
        let (chosen, all) = (self.chosen + other.chosen, low.others + low.own);
        if all == 0. {
            return Self { chosen, ..high };
        }
        let rise = high.max - low.max;
        let fall = (-rise).exp();
        let (others, own) =
            if sums == Sums::Entropy && rise > 0. { (all, 0.) } else { (low.others, low.own) };
        let gaps = match sums {
            Sums::Entropy => (low.gaps + all * rise.min(WIDEST_GAP.into())) * fall,
            _ => low.gaps + low.unmasked * (rise * f64::from(MEAN_SCALE)),
        };
        Self {
            max: high.max,
            others: high.others + others * fall,
            own: high.own + own * fall,
            gaps: high.gaps + gaps,
            unmasked: high.unmasked + low.unmasked,
            chosen,
        }
    }
}
