//! Explicit vector types, so that a kernel's speed does not depend on what the compiler makes of a loop.

use bytemuck::Pod;
use fearless_simd::{ExtractToken, Select, Simd, SimdBase, SimdFloat, SimdMask};
use fearless_simd::{f32x8, f32x16, f64x4, f64x8};

use super::float_bits::{self, FloatBits};
use super::math;
use super::number::{Accumulator, Number};
use crate::algebra::Value;

/// Evaluates `$body` with the token of the best vector instructions that `$level` allows.
///
/// On x86-64 those are AVX2 or SSE2. Each further level would compile every kernel again, and gain
/// little at the speed of memory.
macro_rules! with_vectors {
    ($level:expr, |$simd:ident| $body:expr) => {{
        #[cfg(target_arch = "x86_64")]
        if let Some($simd) = $level.as_avx2() {
            $body
        } else {
            let $simd = $level.as_sse2().expect("every x86-64 has SSE2");
            $body
        }
        #[cfg(not(target_arch = "x86_64"))]
        fearless_simd::dispatch!($level, $simd => $body)
    }};
}
pub(crate) use with_vectors;

/// The same, with the instructions that every processor of this kind has. A kernel that is seldom used is
/// compiled for those alone, to keep the build short.
macro_rules! with_baseline {
    (|$simd:ident| $body:expr) => {{
        let level = fearless_simd::Level::baseline();
        #[cfg(target_arch = "x86_64")]
        {
            let $simd = level.as_sse2().expect("every x86-64 has SSE2");
            $body
        }
        #[cfg(not(target_arch = "x86_64"))]
        fearless_simd::dispatch!(level, $simd => $body)
    }};
}
pub(crate) use with_baseline;

/// An array of `$body` for each index from 0 to 3. At `opt-level = 2` the compiler may not unroll a loop,
/// and its vectors would then be kept in memory.
macro_rules! four {
    (|$index:ident| $body:expr) => {
        $crate::cpu::simd::vector::four!(@ $index, $body, 0 1 2 3)
    };
    (@ $index:ident, $body:expr, $($value:literal)+) => {
        [$({
            let $index: usize = $value;
            $body
        }),+]
    };
}
pub(crate) use four;

/// `LEN` numbers that an operator computes on as it does on one. A plain number is a vector of length 1.
///
/// A vector carries the proof that the processor has its instructions, so a new one is made from an
/// existing one, whose value is ignored.
pub(crate) trait Vector: Value + Send + Sync + 'static {
    type Element: Accumulator;
    /// `[Element; LEN]`.
    type Array: Pod;
    const LEN: usize;

    fn splat(self, value: Self::Element) -> Self;
    fn with_array(self, array: Self::Array) -> Self;
    fn into_array(self) -> Self::Array;
    /// Reads the first `LEN` elements.
    fn load(self, from: &[Self::Element]) -> Self;
    fn store(self, to: &mut [Self::Element]);
    fn any(mask: Self::Mask) -> bool;
    /// The greater of two numbers, in one instruction. If one is NaN, it may be either.
    fn greater(self, other: Self) -> Self;

    /// `self`, with its first slots replaced by fewer than `LEN` values.
    #[inline(always)]
    fn with_first(self, values: &[Self::Element]) -> Self {
        let mut array = [self.into_array()];
        bytemuck::cast_slice_mut(&mut array)[..values.len()].copy_from_slice(values);
        self.with_array(array[0])
    }

    /// Compiles `work` with this vector's instructions. It and all that it calls must be inlined.
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;
}

impl<T: Accumulator> Vector for T {
    type Element = T;
    type Array = T;
    const LEN: usize = 1;

    #[inline(always)]
    fn splat(self, value: T) -> Self {
        value
    }
    #[inline(always)]
    fn with_array(self, array: T) -> Self {
        array
    }
    #[inline(always)]
    fn into_array(self) -> T {
        self
    }
    #[inline(always)]
    fn load(self, from: &[T]) -> Self {
        from[0]
    }
    #[inline(always)]
    fn store(self, to: &mut [T]) {
        to[0] = self;
    }
    #[inline(always)]
    fn any(mask: bool) -> bool {
        mask
    }
    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        if other > self { other } else { self }
    }
    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }
}

/// One of fearless_simd's vectors of floats.
#[derive(Clone, Copy)]
pub(crate) struct Floats<F>(pub F);

pub(crate) type F32x8<S> = Floats<f32x8<S>>;
pub(crate) type F32x16<S> = Floats<f32x16<S>>;
pub(crate) type F64x4<S> = Floats<f64x4<S>>;
pub(crate) type F64x8<S> = Floats<f64x8<S>>;

macro_rules! vectors {
    ($($vector:ident: [$float:ident; $len:literal], $bits:ty;)+) => {$(
        impl<S: Simd> Floats<$vector<S>> {
            #[inline(always)]
            pub fn zeros(simd: S) -> Self { Self($vector::splat(simd, 0.)) }

            #[inline(always)]
            fn map(self, change: fn($float) -> $float) -> Self { self.with_array(self.into_array().map(change)) }
        }

        impl<S: Simd> Vector for Floats<$vector<S>> {
            type Element = $float;
            type Array = [$float; $len];
            const LEN: usize = $len;

            #[inline(always)]
            fn splat(self, value: $float) -> Self { Self($vector::splat(self.0.token(), value)) }
            #[inline(always)]
            fn with_array(self, array: Self::Array) -> Self { Self($vector::load_array(self.0.token(), array)) }
            #[inline(always)]
            fn into_array(self) -> Self::Array { self.0.to_array() }
            #[inline(always)]
            fn load(self, from: &[$float]) -> Self { self.with_array(*from.first_chunk().expect("a whole vector")) }
            #[inline(always)]
            fn store(self, to: &mut [$float]) { *to.first_chunk_mut().expect("a whole vector") = self.into_array() }
            #[inline(always)]
            fn any(mask: Self::Mask) -> bool { mask.any_true() }
            #[inline(always)]
            fn greater(self, other: Self) -> Self { Self(self.0.max(other.0)) }
            #[inline(always)]
            fn vectorize<R>(self, work: impl FnOnce() -> R) -> R { self.0.token().vectorize(work) }
        }

        impl<S: Simd> FloatBits for Floats<$vector<S>> {
            const MANTISSA_BITS: u32 = <$float as FloatBits>::MANTISSA_BITS;
            const BIAS: u64 = <$float as FloatBits>::BIAS;

            #[inline(always)]
            fn with_bits(self, bits: u64) -> Self { self.splat($float::from_bits(bits as $bits)) }
            #[inline(always)]
            fn and_bits(self, other: Self) -> Self { Self($vector::from_bits(self.0.to_bits() & other.0.to_bits())) }
            #[inline(always)]
            fn add_bits(self, other: Self) -> Self { Self($vector::from_bits(self.0.to_bits() + other.0.to_bits())) }
            #[inline(always)]
            fn subtract_bits(self, other: Self) -> Self { Self($vector::from_bits(self.0.to_bits() - other.0.to_bits())) }
            #[inline(always)]
            fn shift_left(self, places: u32) -> Self { Self($vector::from_bits(self.0.to_bits() << places)) }
            #[inline(always)]
            fn shift_right(self, places: u32) -> Self { Self($vector::from_bits(self.0.to_bits() >> places)) }
        }

        impl<S: Simd> Value for Floats<$vector<S>> {
            type Mask = <$vector<S> as SimdBase<S>>::Mask;

            #[inline(always)]
            fn constant(self, value: f32) -> Self { self.splat(value.into()) }
            #[inline(always)]
            fn no_position(self) -> Self { self.splat($float::of_position(-1)) }
            #[inline(always)]
            fn plus(self, other: Self) -> Self { Self(self.0 + other.0) }
            #[inline(always)]
            fn minus(self, other: Self) -> Self { Self(self.0 - other.0) }
            #[inline(always)]
            fn times(self, other: Self) -> Self { Self(self.0 * other.0) }
            #[inline(always)]
            fn divided_by(self, other: Self) -> Self { Self(self.0 / other.0) }
            #[inline(always)]
            fn equals(self, other: Self) -> Self::Mask { self.0.simd_eq(other.0) }
            #[inline(always)]
            fn at_least(self, other: Self) -> Self::Mask { self.0.simd_ge(other.0) }
            #[inline(always)]
            fn is_nan(self) -> Self::Mask { !self.equals(self) }
            #[inline(always)]
            fn is_infinite(self) -> Self::Mask { self.magnitude().equals(self.constant(f32::INFINITY)) }
            #[inline(always)]
            fn choose(mask: Self::Mask, chosen: Self, otherwise: Self) -> Self { Self(mask.select(chosen.0, otherwise.0)) }
            #[inline(always)]
            fn exponential(self) -> Self {
                if const { size_of::<$float>() == 4 } { math::exp(self) } else { self.map($float::exp) }
            }
            #[inline(always)]
            fn logarithm_of_one_plus(self) -> Self {
                if const { size_of::<$float>() == 4 } { math::ln_1p(self) } else { self.map($float::ln_1p) }
            }
            #[inline(always)]
            fn not_a_number(self) -> Self { self.splat($float::of_f32(f32::NAN)) }
            #[inline(always)]
            fn magnitude(self) -> Self { Self(self.0.abs()) }
            #[inline(always)]
            fn least(self, other: Self) -> Self { Self::choose(other.0.simd_lt(self.0), other, self) }
            #[inline(always)]
            fn is_normal(self) -> Self::Mask { float_bits::is_normal(self) }
            #[inline(always)]
            fn sign(self) -> Self { Self(self.constant(1.).0.copysign(self.0)) }
            #[inline(always)]
            fn upper_half(self) -> Self { float_bits::upper_half(self) }
            #[inline(always)]
            fn greatest_power_of_two(self) -> Self { float_bits::greatest_power_of_two(self) }
            #[inline(always)]
            fn power_of_two(self) -> Self { float_bits::power_of_two(self) }
            #[inline(always)]
            fn exponent_of_16(self) -> Self { float_bits::exponent_of_16(self) }
            #[inline(always)]
            fn over_power_of_16(self, other: Self) -> Self { self.times(float_bits::inverse_power_of_16(other)) }
        }
    )+};
}
vectors! {
    f32x8: [f32; 8], u32;
    f32x16: [f32; 16], u32;
    f64x4: [f64; 4], u64;
    f64x8: [f64; 8], u64;
}
