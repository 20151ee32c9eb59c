//! A [`Value`] whose arithmetic appends instructions to a kernel.

use std::ops::{BitAnd, BitOr, Not};

use cubecl::prelude::*;

use crate::algebra::{POSITION_BIAS, Value};
use crate::gpu::arithmetic::{float_bits, math, opaque};

define_scalar!(pub(crate) Accumulator);

/// A value of type `T` in the kernel that `scope` is building.
#[derive(Clone, Copy)]
pub(crate) struct Traced<'a, T> {
    pub scope: &'a Scope,
    pub value: NativeExpand<T>,
}

impl<'a, T> Traced<'a, T> {
    fn with<U>(&self, value: NativeExpand<U>) -> Traced<'a, U> {
        Traced { scope: self.scope, value }
    }
}

/// Defines a method by the kernel code that it stands for.
macro_rules! traced {
    ($($method:ident($this:ident $(, $other:ident)?: $input:ty) -> $output:ty $body:block)+) => {$(
        fn $method(self $(, $other: Self)?) -> Traced<'a, $output> {
            #[cube]
            fn code($this: $input $(, $other: $input)?) -> $output $body
            self.with(code::expand(self.scope, self.value $(, $other.value)?))
        }
    )+};
}

/// Defines a method by the kernel function that it calls.
macro_rules! calls {
    ($($method:ident($($other:ident)?) = $module:ident::$function:ident;)+) => {$(
        fn $method(self $(, $other: Self)?) -> Self {
            self.with($module::$function::expand::<Accumulator>(self.scope, self.value $(, $other.value)?))
        }
    )+};
}

impl<'a> BitAnd for Traced<'a, bool> {
    type Output = Self;
    traced! { bitand(this, other: bool) -> bool { this && other } }
}

impl<'a> BitOr for Traced<'a, bool> {
    type Output = Self;
    traced! { bitor(this, other: bool) -> bool { this || other } }
}

impl<'a> Not for Traced<'a, bool> {
    type Output = Self;
    traced! { not(this: bool) -> bool { !this } }
}

impl<'a> Value for Traced<'a, Accumulator> {
    type Mask = Traced<'a, bool>;

    fn constant(self, value: f32) -> Self {
        self.with(Accumulator::__expand_cast_from(self.scope, NativeExpand::from(value)))
    }

    fn no_position(self) -> Self {
        self.with(of_position::expand(self.scope, NativeExpand::from(-1i32)))
    }

    fn choose(mask: Self::Mask, chosen: Self, otherwise: Self) -> Self {
        mask.with(select::expand(mask.scope, mask.value, chosen.value, otherwise.value))
    }

    traced! {
        plus(this, other: Accumulator) -> Accumulator { this + other }
        minus(this, other: Accumulator) -> Accumulator { this - other }
        times(this, other: Accumulator) -> Accumulator { this * other }
        divided_by(this, other: Accumulator) -> Accumulator { this / other }
        equals(this, other: Accumulator) -> bool { this == other }
        at_least(this, other: Accumulator) -> bool { this >= other }
    }

    calls! {
        exponential() = math::exp;
        logarithm_of_one_plus() = math::ln_1p;
        pinned() = opaque::opaque;
        magnitude() = float_bits::magnitude;
        least(other) = float_bits::least;
        sign() = float_bits::sign;
        upper_half() = float_bits::upper_half;
        power_of_two() = float_bits::power_of_two;
        exponent_of_16() = float_bits::exponent_of_16;
        over_power_of_16(other) = float_bits::over_power_of_16;
    }

    fn is_nan(self) -> Self::Mask {
        self.with(opaque::is_nan::expand::<Accumulator>(self.scope, self.value))
    }

    fn is_infinite(self) -> Self::Mask {
        self.with(opaque::is_infinite::expand::<Accumulator>(self.scope, self.value))
    }

    fn is_normal(self) -> Self::Mask {
        self.with(float_bits::is_normal::expand::<Accumulator>(self.scope, self.value))
    }

    fn not_a_number(self) -> Self {
        self.with(float_bits::not_a_number::expand::<Accumulator>(self.scope))
    }

    fn greatest_power_of_two(self) -> Self {
        self.with(float_bits::greatest_power_of_two::expand::<Accumulator>(self.scope))
    }
}

#[cube]
pub(crate) fn of_position(position: i32) -> Accumulator {
    let element = elem_type_of::<Accumulator>();
    if comptime![element.is_float() && element.size() == 4] {
        Accumulator::reinterpret(position + POSITION_BIAS)
    } else {
        Accumulator::cast_from(position)
    }
}

#[cube]
pub(crate) fn to_position(value: Accumulator) -> i32 {
    let element = elem_type_of::<Accumulator>();
    if comptime![element.is_float() && element.size() == 4] {
        i32::reinterpret(value) - POSITION_BIAS
    } else {
        i32::cast_from(value)
    }
}
