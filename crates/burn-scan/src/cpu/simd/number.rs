//! The stored types, and the accumulators among them.

use burn_core::tensor::DType;
use half::{bf16, f16};

use super::{float_bits, math};
use crate::algebra::dtype::integer_range;
use crate::algebra::{POSITION_BIAS, Value};

/// A type that tensors store.
pub(crate) trait Number: bytemuck::Pod + PartialOrd + Send + Sync {
    const DTYPE: DType;
    const FLOAT: bool;

    fn of_f32(value: f32) -> Self;
    fn of_f64(value: f64) -> Self;
    fn of_i64(value: i64) -> Self;
    /// Rounds once, or wraps.
    fn cast<To: Number>(self) -> To;
}

#[inline(always)]
pub(crate) fn is_nan<T: Number>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}

macro_rules! numbers {
    ($($type:ty: $dtype:ident, $float:literal, $through:ident;)+) => {$(
        impl Number for $type {
            const DTYPE: DType = DType::$dtype;
            const FLOAT: bool = $float;

            #[inline(always)]
            fn of_f32(value: f32) -> Self { value as Self }
            #[inline(always)]
            fn of_f64(value: f64) -> Self { value as Self }
            #[inline(always)]
            fn of_i64(value: i64) -> Self { value as Self }
            #[inline(always)]
            fn cast<To: Number>(self) -> To { To::$through(self as _) }
        }
    )+};
}
numbers! {
    f32: F32, true, of_f32; f64: F64, true, of_f64;
    i8: I8, false, of_i64; i16: I16, false, of_i64; i32: I32, false, of_i64; i64: I64, false, of_i64;
    u8: U8, false, of_i64; u16: U16, false, of_i64; u32: U32, false, of_i64; u64: U64, false, of_i64;
}

macro_rules! halves {
    ($($type:ty: $dtype:ident, $widen:expr, $narrow:expr;)+) => {$(
        impl Number for $type {
            const DTYPE: DType = DType::$dtype;
            const FLOAT: bool = true;

            #[inline(always)]
            fn of_f32(value: f32) -> Self { $narrow(value) }
            fn of_f64(value: f64) -> Self { Self::from_f64_const(value) }
            fn of_i64(value: i64) -> Self { Self::of_f64(value as f64) }
            #[inline(always)]
            fn cast<To: Number>(self) -> To { To::of_f32($widen(self)) }
        }
    )+};
}
halves! {
    f16: F16, f16::to_f32, f16::from_f32;
    bf16: BF16, math::widen_bf16, math::narrow_to_bf16;
}

/// A type that an operator can compute in.
pub(crate) trait Arithmetic: Number + Value<Mask = bool> {
    /// The least and the greatest value of `stored`.
    fn range(stored: DType) -> [Self; 2] {
        if Self::FLOAT {
            return [f32::NEG_INFINITY, f32::INFINITY].map(Self::of_f32);
        }
        integer_range(stored).map(|bound| Self::of_i64(bound as i64))
    }
}

impl<T: Number + Value<Mask = bool>> Arithmetic for T {}

/// A type in which tiles are scanned, which is wide enough for a position.
pub(crate) trait Accumulator: Arithmetic {
    #[inline(always)]
    fn of_position(position: i32) -> Self {
        of_position(position)
    }

    #[inline(always)]
    fn position(self) -> i32 {
        match Self::DTYPE {
            DType::F32 => (self.cast::<f32>().to_bits() as i32).wrapping_sub(POSITION_BIAS),
            _ => self.cast(),
        }
    }
}

impl Accumulator for f32 {}
impl Accumulator for f64 {}
impl Accumulator for i32 {}
impl Accumulator for i64 {}
impl Accumulator for u32 {}
impl Accumulator for u64 {}

#[inline(always)]
fn of_position<T: Number>(position: i32) -> T {
    match T::DTYPE {
        DType::F32 => f32::from_bits(position.wrapping_add(POSITION_BIAS) as u32).cast(),
        _ => position.cast(),
    }
}

/// Evaluates `$body` on a value as the float that it is. Integers never get here.
macro_rules! on_float {
    ($value:expr, |$x:ident| $body:expr) => {
        if Self::DTYPE == DType::F32 {
            let $x: f32 = $value.cast();
            $body.cast::<Self>()
        } else {
            let $x: f64 = $value.cast();
            $body.cast::<Self>()
        }
    };
}

macro_rules! values {
    ($($type:ty: $plus:expr, $minus:expr, $times:expr;)+) => {$(
        impl Value for $type {
            type Mask = bool;

            #[inline(always)]
            fn constant(self, value: f32) -> Self { value as Self }
            #[inline(always)]
            fn no_position(self) -> Self { of_position(-1) }
            #[inline(always)]
            fn plus(self, other: Self) -> Self { $plus(self, other) }
            #[inline(always)]
            fn minus(self, other: Self) -> Self { $minus(self, other) }
            #[inline(always)]
            fn times(self, other: Self) -> Self { $times(self, other) }
            #[inline(always)]
            fn divided_by(self, other: Self) -> Self { self / other }
            #[inline(always)]
            fn exponential(self) -> Self {
                match Self::DTYPE {
                    DType::F32 => math::exp::<f32>(self.cast()).cast(),
                    _ => self.cast::<f64>().exp().cast(),
                }
            }
            #[inline(always)]
            fn logarithm_of_one_plus(self) -> Self {
                match Self::DTYPE {
                    DType::F32 => math::ln_1p::<f32>(self.cast()).cast(),
                    _ => self.cast::<f64>().ln_1p().cast(),
                }
            }
            #[inline(always)]
            fn equals(self, other: Self) -> bool { self == other }
            #[inline(always)]
            fn at_least(self, other: Self) -> bool { self >= other }
            #[inline(always)]
            fn is_nan(self) -> bool { Self::FLOAT && self.cast::<f64>().is_nan() }
            #[inline(always)]
            fn is_infinite(self) -> bool { Self::FLOAT && self.cast::<f64>().is_infinite() }
            #[inline(always)]
            fn choose(mask: bool, chosen: Self, otherwise: Self) -> Self {
                if mask { chosen } else { otherwise }
            }
            #[inline(always)]
            fn least(self, other: Self) -> Self { if other < self { other } else { self } }
            #[inline(always)]
            fn not_a_number(self) -> Self { f32::NAN.cast() }
            #[inline(always)]
            fn magnitude(self) -> Self { on_float!(self, |x| x.abs()) }
            #[inline(always)]
            fn is_normal(self) -> bool {
                match Self::DTYPE {
                    DType::F32 => self.cast::<f32>().is_normal(),
                    _ => self.cast::<f64>().is_normal(),
                }
            }
            #[inline(always)]
            fn sign(self) -> Self { on_float!(self, |x| x.constant(1.).copysign(x)) }
            #[inline(always)]
            fn upper_half(self) -> Self { on_float!(self, |x| float_bits::upper_half(x)) }
            #[inline(always)]
            fn greatest_power_of_two(self) -> Self { on_float!(self, |x| float_bits::greatest_power_of_two(x)) }
            #[inline(always)]
            fn power_of_two(self) -> Self { on_float!(self, |x| float_bits::power_of_two(x)) }
            #[inline(always)]
            fn exponent_of_16(self) -> Self { on_float!(self, |x| float_bits::exponent_of_16(x)) }
            #[inline(always)]
            fn over_power_of_16(self, other: Self) -> Self {
                self.times(on_float!(other, |x| float_bits::inverse_power_of_16(x)))
            }
        }
    )+};
}
values! {
    f32: std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul;
    f64: std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul;
    i8: i8::wrapping_add, i8::wrapping_sub, i8::wrapping_mul;
    i16: i16::wrapping_add, i16::wrapping_sub, i16::wrapping_mul;
    i32: i32::wrapping_add, i32::wrapping_sub, i32::wrapping_mul;
    i64: i64::wrapping_add, i64::wrapping_sub, i64::wrapping_mul;
    u8: u8::wrapping_add, u8::wrapping_sub, u8::wrapping_mul;
    u16: u16::wrapping_add, u16::wrapping_sub, u16::wrapping_mul;
    u32: u32::wrapping_add, u32::wrapping_sub, u32::wrapping_mul;
    u64: u64::wrapping_add, u64::wrapping_sub, u64::wrapping_mul;
}

/// Evaluates `$body` with `$name` as the type that the first matching pattern names.
macro_rules! with_type {
    ($key:expr, |$name:ident| $body:expr, $($pattern:pat => $type:ty),+) => {
        match $key {
            $($pattern => {
                type $name = $type;
                $body
            })+
            other => unreachable!("{other:?} was refused before the kernel ran"),
        }
    };
}

/// With the unsigned integer of a dtype's size, for moving elements unchanged.
macro_rules! with_bits {
    ($dtype:expr, |$name:ident| $body:expr) => {
        $crate::cpu::with_type!($dtype.size(), |$name| $body, 1 => u8, 2 => u16, 4 => u32, 8 => u64)
    };
}

/// With the [`Number`] that a dtype stores. Bool is a byte on every CPU backend.
macro_rules! with_number {
    ($dtype:expr, |$name:ident| $body:expr) => {{
        use burn_core::tensor::DType::*;
        $crate::cpu::with_type!($dtype, |$name| $body,
            F64 => f64, F32 => f32, F16 => half::f16, BF16 => half::bf16,
            I64 => i64, I32 => i32, I16 => i16, I8 => i8,
            U64 => u64, U32 => u32, U16 => u16, U8 | Bool(_) => u8)
    }};
}
pub(crate) use {with_bits, with_number, with_type};
