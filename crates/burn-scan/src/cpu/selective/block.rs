//! A vector with one value for each channel of a block.

use fearless_simd::{Simd, SimdBase, SimdSplit};

use crate::cpu::vector::{F32x16, F64x8, Vector};

/// The channels in a block of f32. A block of f64 has half as many.
pub(super) const WIDEST: usize = 16;

pub(super) trait Block: Vector {
    /// The sum over the channels. It is taken in halves, and so has the same bits at every vector level.
    fn sum(self) -> Self::Element;
}

impl<S: Simd> Block for F32x16<S> {
    #[inline(always)]
    fn sum(self) -> f32 {
        let (low, high) = self.0.split();
        let (low, high) = (low + high).split();
        let [a, b, c, d] = (low + high).to_array();
        (a + c) + (b + d)
    }
}

impl<S: Simd> Block for F64x8<S> {
    #[inline(always)]
    fn sum(self) -> f64 {
        let (low, high) = self.0.split();
        let [a, b, c, d] = (low + high).to_array();
        (a + c) + (b + d)
    }
}
