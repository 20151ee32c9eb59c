//! The arithmetic that an operator is written in.

use std::ops::{BitAnd, BitOr, Not};

/// A number on the CPU, or one in a GPU kernel that is being built.
///
/// There are no branches, so one definition of an operator vectorises on the first and compiles
/// for the second. Integers wrap.
pub(crate) trait Value: Copy {
    type Mask: Copy
        + BitAnd<Output = Self::Mask>
        + BitOr<Output = Self::Mask>
        + Not<Output = Self::Mask>;

    /// A constant of the same type as `self`.
    fn constant(self, value: f32) -> Self;
    /// Position -1, of the same type as `self`.
    fn no_position(self) -> Self;

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn equals(self, other: Self) -> Self::Mask;
    fn at_least(self, other: Self) -> Self::Mask;
    fn is_nan(self) -> Self::Mask;
    fn is_infinite(self) -> Self::Mask;
    fn choose(mask: Self::Mask, chosen: Self, otherwise: Self) -> Self;

    // The methods from here on are for floats only.

    fn divided_by(self, other: Self) -> Self;
    fn exponential(self) -> Self;
    /// `ln(1 + self)`, for a finite `self` that is not negative.
    fn logarithm_of_one_plus(self) -> Self;
    /// NaN, of the same type as `self`.
    fn not_a_number(self) -> Self;
    fn magnitude(self) -> Self;
    /// The lesser of two numbers.
    fn least(self, other: Self) -> Self;
    fn is_normal(self) -> Self::Mask;
    /// 1 or -1, by the sign bit.
    fn sign(self) -> Self;
    /// `self` with the lower half of its mantissa cleared. A product of two such halves is exact.
    fn upper_half(self) -> Self;

    /// The greatest power of two in the type of `self`.
    fn greatest_power_of_two(self) -> Self;
    /// `2^self` for a whole number, clamped to a little less than the type's range.
    fn power_of_two(self) -> Self;
    /// The whole number `k` for which a normal `|self| / 16^k` lies in `[1/8, 2)`. It is finite for any
    /// `self`. So that `1 / 16^k` is normal, the very greatest floats are left with a quotient up to 32.
    fn exponent_of_16(self) -> Self;
    /// `self / 16^k`, where `k` is the [exponent](Self::exponent_of_16) of `other`.
    fn over_power_of_16(self, other: Self) -> Self;

    /// `self`, which a GPU's compiler cannot move any arithmetic across.
    #[inline(always)]
    fn pinned(self) -> Self {
        self
    }

    #[inline(always)]
    fn is_zero(self) -> Self::Mask {
        self.equals(self.constant(0.))
    }

    #[inline(always)]
    fn is_finite(self) -> Self::Mask {
        !(self.is_nan() | self.is_infinite())
    }

    /// 1 or 0, so that a field of the state can hold a mask.
    #[inline(always)]
    fn flag(self, mask: Self::Mask) -> Self {
        Self::choose(mask, self.constant(1.), self.constant(0.))
    }

    /// Whether this gate leaves nothing of a `state`, whatever their product is. A gate of zero forgets even
    /// a NaN, and a state of zero stays so under an infinite gate.
    #[inline(always)]
    fn forgets(self, state: Self) -> Self::Mask {
        self.is_zero() | (state.is_zero() & self.is_infinite())
    }

    /// This gate times a `state`, or zero where it [forgets](Self::forgets) the state.
    #[inline(always)]
    fn times_or_zero(self, state: Self) -> Self {
        Self::choose(self.forgets(state), self.constant(0.), self.times(state))
    }
}

/// An f32 carries a position in its bits, plus this, which keeps it clear of the subnormals that
/// a GPU may flush. The other accumulators hold positions as numbers.
pub(crate) const POSITION_BIAS: i32 = 1 << 24;

/// The longest lane whose biased positions are all finite as f32.
pub(crate) const MAX_POSITIONS: usize = (f32::MAX.to_bits() - POSITION_BIAS as u32) as usize;
