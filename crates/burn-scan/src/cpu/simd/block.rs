//! The vectors of the sequence models. They fill two registers, so that two chains of arithmetic overlap.

use fearless_simd::{ExtractToken, Simd, SimdBase, SimdFloat, SimdSplit, f32x4};

use super::float_bits::FloatBits;
use super::vector::{F32x16, F64x8, Floats, Vector, four};

/// The channels in a block of f32. A block of f64 has half as many.
pub(crate) const WIDEST: usize = 16;

pub(crate) trait Block: Vector + FloatBits {
    /// The sum over the channels. It is taken in halves, and so has the same bits at every vector level.
    fn sum(self) -> Self::Element;

    /// `self * factor + term`, rounded only once where the processor can. The last bits of a kernel that
    /// uses this therefore depend on the vector level.
    fn mul_add(self, factor: Self, term: Self) -> Self;

    /// Transposes a square of `LEN` by `LEN` elements.
    #[inline(always)]
    fn transpose(self, from: &[Self::Element], to: &mut [Self::Element]) {
        for (place, to) in to.iter_mut().enumerate() {
            *to = from[place % Self::LEN * Self::LEN + place / Self::LEN];
        }
    }
}

impl<S: Simd> Block for F32x16<S> {
    #[inline(always)]
    fn sum(self) -> f32 {
        let (low, high) = self.0.split();
        let (low, high) = (low + high).split();
        let [a, b, c, d] = (low + high).to_array();
        (a + c) + (b + d)
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Floats(self.0.mul_add(factor.0, term.0))
    }

    #[inline(always)]
    fn transpose(self, from: &[f32], to: &mut [f32]) {
        let (from, to) = (from[..256].as_chunks::<4>().0, to[..256].as_chunks_mut::<4>().0);
        for square in 0..16 {
            let (down, across) = (square / 4, square % 4);
            let [a, b, c, d] =
                four!(|row| f32x4::load_array(self.0.token(), from[16 * down + 4 * row + across]));
            let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
            let ((a, b), (c, d)) = (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
            four!(|row| to[16 * across + 4 * row + down] = [a, b, c, d][row].to_array());
        }
    }
}

impl<S: Simd> Block for F64x8<S> {
    #[inline(always)]
    fn sum(self) -> f64 {
        let (low, high) = self.0.split();
        let [a, b, c, d] = (low + high).to_array();
        (a + c) + (b + d)
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Floats(self.0.mul_add(factor.0, term.0))
    }
}
