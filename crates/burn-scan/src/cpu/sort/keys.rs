//! Unsigned keys that have the order of a tensor's elements.

use std::ops::{BitAnd, BitXor, Not};

use burn_core::tensor::DType;

use crate::algebra::Value;
use crate::cpu::simd::number::Number;

/// A key above a position, so that comparing two of these compares both.
pub(super) trait Ranked: Copy + Ord + Send + bytemuck::Zeroable {
    fn position(self) -> usize;
}

impl Ranked for u64 {
    fn position(self) -> usize {
        self as u32 as usize
    }
}

impl Ranked for u128 {
    fn position(self) -> usize {
        self as u32 as usize
    }
}

/// The bits of an element of any type, or its key.
pub(super) trait Bits:
    Number + Value + Ord + BitAnd<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
    type Ranked: Ranked;

    fn at(self, position: usize) -> Self::Ranked;
    fn key_of(ranked: Self::Ranked) -> Self;
}

macro_rules! bits {
    ($($bits:ty: $ranked:ty),+) => {$(
        impl Bits for $bits {
            type Ranked = $ranked;

            #[inline(always)]
            fn at(self, position: usize) -> $ranked { <$ranked>::from(self) << 32 | position as $ranked }
            #[inline(always)]
            fn key_of(ranked: $ranked) -> Self { (ranked >> 32) as Self }
        }
    )+};
}
bits!(u8: u64, u16: u64, u32: u64, u64: u128);

#[derive(Clone, Copy)]
pub(super) struct KeyOrder<B> {
    /// The sign bit, unless the type has none.
    sign: B,
    /// The bits of infinity, if the type is a float.
    infinity: Option<B>,
    /// All ones for a descending order.
    flip: B,
}

impl<B: Bits> KeyOrder<B> {
    pub fn new(dtype: DType, descending: bool) -> Self {
        let infinity = match dtype {
            DType::F16 => Some(half::f16::INFINITY.to_bits().cast()),
            DType::BF16 => Some(half::bf16::INFINITY.to_bits().cast()),
            DType::F64 => Some(f64::INFINITY.to_bits().cast()),
            _ => dtype.is_float().then(|| f32::INFINITY.to_bits().cast()),
        };
        let sign = B::of_i64(i64::from(!dtype.is_uint()) << (8 * size_of::<B>() - 1));
        Self { sign, infinity, flip: B::of_i64(-i64::from(descending)) }
    }

    /// Both zeros have one key, and every NaN has the greatest.
    #[inline(always)]
    pub fn key(self, bits: B) -> B {
        let Some(infinity) = self.infinity else { return bits ^ self.sign ^ self.flip };
        let magnitude = bits & !self.sign;
        let key =
            if bits == magnitude { self.sign.plus(magnitude) } else { self.sign.minus(magnitude) };
        (if magnitude > infinity { !B::zeroed() } else { key }) ^ self.flip
    }
}
