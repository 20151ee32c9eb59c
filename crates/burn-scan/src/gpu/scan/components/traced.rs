//! A [`Value`] whose arithmetic appends instructions to a kernel.

use std::ops::{BitAnd, BitOr, Not};

use cubecl::prelude::*;

use crate::algebra::{POSITION_BIAS, Value};
use crate::gpu::math;
use crate::gpu::opaque::{is_infinite, is_nan};

define_scalar!(pub(crate) Accumulator);

/// A value of type `T` in the kernel that `scope` is building.
#[derive(Clone, Copy)]
pub(crate) struct Traced<'a, T> {
    pub scope: &'a Scope,
    pub value: NativeExpand<T>,
    pub guarded: bool,
}

impl<'a, T> Traced<'a, T> {
    fn with<U>(&self, value: NativeExpand<U>) -> Traced<'a, U> {
        Traced { scope: self.scope, value, guarded: self.guarded }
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

    fn constant(self, value: u8) -> Self {
        self.with(Accumulator::__expand_cast_from(self.scope, NativeExpand::from(u32::from(value))))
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

    fn exponential(self) -> Self {
        self.with(math::exp::expand::<Accumulator>(self.scope, self.value))
    }

    fn logarithm(self) -> Self {
        self.with(math::ln::expand::<Accumulator>(self.scope, self.value))
    }

    fn is_nan(self) -> Self::Mask {
        self.with(is_nan::expand::<Accumulator>(self.scope, self.value))
    }

    fn is_infinite(self) -> Self::Mask {
        self.with(is_infinite::expand::<Accumulator>(self.scope, self.value))
    }

    fn guards_products(self) -> bool {
        self.guarded
    }

    /// Decided by the operands, since a compiler may assume that no product is NaN.
    fn times_or_zero(self, other: Self) -> Self {
        if !self.guarded {
            return self.times(other);
        }
        let stops = (self.is_zero() | other.is_zero()) & !(self.is_nan() | other.is_nan());
        Self::choose(stops, self.constant(0), self.times(other))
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
