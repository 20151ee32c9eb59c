//! The product of a group of factors.
//!
//! A scan multiplies factors in groups that a loop never forms, which brings two faults of its own. A
//! group can overflow or underflow where no running value does, so its product keeps an exponent apart.
//! And groups near 1 all round the same way, which adds up along a lane, so those are found from their
//! distance to 1.

use super::{Draft, Value};

/// Stands for `mantissa * 16^exponent`. Zero, infinity and NaN are kept in the mantissa.
#[derive(Clone, Copy)]
pub(crate) struct Gain<V> {
    pub mantissa: V,
    pub exponent: V,
}

/// The exponent of a gain that is not zero, but leaves nothing of any finite state.
const VANISHING: f32 = -((1 << 20) as f32);

impl<V: Value> Gain<V> {
    #[inline(always)]
    pub fn of(factor: V) -> Self {
        Self { mantissa: factor, exponent: factor.constant(0.) }
    }

    /// `e^logarithm`.
    #[inline(always)]
    pub fn of_logarithm(logarithm: V) -> Self {
        let is_moderate = logarithm.constant(80.).at_least(logarithm.magnitude());
        let share = V::choose(is_moderate, logarithm.constant(1.), logarithm.constant(0.25));
        let Self { mantissa, exponent } =
            Self::of(logarithm.times(share).exponential()).normalized();
        let square = mantissa.times(mantissa);
        Self {
            mantissa: V::choose(is_moderate, mantissa, square.times(square)),
            exponent: V::choose(is_moderate, exponent, exponent.times(exponent.constant(4.))),
        }
    }

    /// The same gain with a mantissa near 1. The product of a node's worth of those is still in
    /// range, so only the later of two totals is normalized when they are combined.
    #[inline(always)]
    pub fn normalized(self) -> Self {
        let Self { mantissa, exponent } = self;
        Self {
            mantissa: mantissa.over_power_of_16(mantissa).pinned(),
            exponent: exponent.plus(mantissa.exponent_of_16()),
        }
    }

    /// Applies a normalized gain to a state. `multiply` takes the factor with the mantissa in it, and so
    /// decides what zero times infinity is.
    #[inline(always)]
    pub fn apply(self, state: V, multiply: impl Fn(V, V) -> V) -> V {
        // The gain itself may be out of range, but its fourth root is not.
        let root = self.exponent.power_of_two();
        let product = multiply(self.mantissa.times(root), state);
        product.times(root).pinned().times(root).pinned().times(root)
    }

    /// A draft begins with three fields for its gain, and the operator's sums follow from zero.
    ///
    /// The first is the plain product, which starts from the top of the range so that it can fall by as
    /// much as any state can. It overflows if the factors so far come to 2, and the draft then fails.
    /// The second is the product's magnitude less 1, and the third the least magnitude of a factor.
    #[inline(always)]
    pub fn blank_draft(like: V) -> Draft<V> {
        let zero = like.constant(0.);
        [like.greatest_power_of_two().pinned(), zero, like.constant(1.), zero, zero]
    }

    #[inline(always)]
    pub fn draft_step([product, excess, least, first, second]: Draft<V>, factor: V) -> Draft<V> {
        let size = factor.magnitude();
        let excess = excess.times(size).plus(size.minus(size.constant(1.)));
        [product.times(factor), excess, least.least(size), first, second]
    }

    /// The gain of a draft, what rounding took from its mantissa, and whether the draft has failed.
    #[inline(always)]
    pub fn of_draft([product, excess, least, ..]: Draft<V>) -> (Self, V, V::Mask) {
        let (zero, one, sign) = (product.constant(0.), product.constant(1.), product.sign());
        let is_near_one =
            least.at_least(one.constant(0.875)) & one.constant(0.5).at_least(excess.magnitude());
        let near_one = one.plus(excess).pinned();
        let residual = excess.minus(near_one.minus(one).pinned());

        // The product's start has a mantissa of 8.
        let end = Self::of(product).normalized();
        let mantissa = end.mantissa.times(one.constant(0.125));
        let exponent = end.exponent.minus(one.greatest_power_of_two().exponent_of_16());

        let has_vanished = product.is_zero() & !least.is_zero();
        let mantissa = V::choose(has_vanished, sign, mantissa);
        let exponent = V::choose(has_vanished, one.constant(VANISHING), exponent);
        let gain = Self {
            mantissa: V::choose(is_near_one, near_one.times(sign), mantissa),
            exponent: V::choose(is_near_one, zero, exponent),
        };
        let residual = V::choose(is_near_one, residual.times(sign), zero);
        (gain, residual, product.is_nan() | product.is_infinite())
    }
}
