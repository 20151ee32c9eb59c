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
    fn constant(self, value: u8) -> Self;
    /// Position -1, of the same type as `self`.
    fn no_position(self) -> Self;

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// For floats only.
    fn divided_by(self, other: Self) -> Self;
    fn exponential(self) -> Self;
    fn logarithm(self) -> Self;

    fn equals(self, other: Self) -> Self::Mask;
    fn at_least(self, other: Self) -> Self::Mask;
    fn is_nan(self) -> Self::Mask;
    fn is_infinite(self) -> Self::Mask;
    fn choose(mask: Self::Mask, chosen: Self, otherwise: Self) -> Self;

    /// Whether a product must handle zero times infinity. If not, the caller redoes a result that
    /// is not finite.
    #[inline(always)]
    fn guards_products(self) -> bool {
        true
    }

    /// Whether zero times infinity is sure to be NaN. A GPU's compiler may assume that it never is.
    #[inline(always)]
    fn has_ieee_products(self) -> bool {
        false
    }

    #[inline(always)]
    fn is_zero(self) -> Self::Mask {
        self.equals(self.constant(0))
    }

    /// 1 or 0, so that a field of the state can hold a mask.
    #[inline(always)]
    fn flag(self, mask: Self::Mask) -> Self {
        Self::choose(mask, self.constant(1), self.constant(0))
    }

    /// A product in which zero times infinity is zero.
    ///
    /// A scan multiplies factors that a loop would never bring together. Their overflow must not
    /// turn the zero that they meet into NaN.
    #[inline(always)]
    fn times_or_zero(self, other: Self) -> Self {
        let product = self.times(other);
        if !self.guards_products() {
            return product;
        }
        let undefined = product.is_nan() & !(self.is_nan() | other.is_nan());
        Self::choose(undefined, self.constant(0), product)
    }
}

/// An f32 carries a position in its bits, plus this, which keeps it clear of the subnormals that
/// a GPU may flush. The other accumulators hold positions as numbers.
pub(crate) const POSITION_BIAS: i32 = 1 << 24;

/// The longest lane whose biased positions are all finite as f32.
pub(crate) const MAX_POSITIONS: usize = (f32::MAX.to_bits() - POSITION_BIAS as u32) as usize;
