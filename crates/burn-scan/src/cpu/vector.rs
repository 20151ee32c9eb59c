//! A vector of floats that an operator computes on as it does on one, whatever the compiler would
//! have made of a loop.

use std::marker::PhantomData;

use fearless_simd::{Select, Simd, SimdFloat};

use super::number::{Arithmetic, Number};
use crate::algebra::Value;

/// Evaluates `$body`, which must be inlined, with the token of each level that
/// [`vectorized`](super::vectorized) has.
macro_rules! with_vectors {
    ($level:expr, |$simd:ident| $body:expr) => {{
        #[cfg(target_arch = "x86_64")]
        if let Some($simd) = $level.as_avx2() {
            fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
        } else {
            let $simd = $level.as_sse2().expect("every x86-64 has SSE2");
            $body
        }
        #[cfg(not(target_arch = "x86_64"))]
        fearless_simd::dispatch!($level, $simd => $body)
    }};
}
pub(super) use with_vectors;

/// One of fearless_simd's vectors of f32 or f64.
pub(super) trait Floats<S: Simd>: SimdFloat<S, Element: Arithmetic> {}

impl<S: Simd, F: SimdFloat<S, Element: Arithmetic>> Floats<S> for F {}

#[derive(Clone, Copy)]
pub(super) struct Vector<S, F> {
    pub floats: F,
    simd: PhantomData<S>,
}

impl<S: Simd, F: Floats<S>> Vector<S, F> {
    #[inline(always)]
    fn of(floats: F) -> Self {
        Self { floats, simd: PhantomData }
    }

    #[inline(always)]
    pub fn splat(simd: S, value: F::Element) -> Self {
        Self::of(F::splat(simd, value))
    }

    /// # Safety
    ///
    /// A vector of elements must be valid to read.
    #[inline(always)]
    pub unsafe fn load(simd: S, from: *const F::Element) -> Self {
        // SAFETY: passed on from the caller.
        Self::of(F::from_slice(simd, unsafe { std::slice::from_raw_parts(from, F::LEN) }))
    }

    #[inline(always)]
    fn map(self, change: impl Fn(F::Element) -> F::Element) -> Self {
        Self::of(F::from_fn(self.floats.token(), |place| change(self.floats[place])))
    }
}

/// # Safety
///
/// A vector of elements must be valid to write.
#[inline(always)]
pub(super) unsafe fn store<S: Simd, F: Floats<S>>(floats: F, to: *mut F::Element) {
    // SAFETY: passed on from the caller.
    unsafe { to.cast::<F::Array>().write(floats.to_array()) }
}

macro_rules! by_element {
    ($($method:ident),+) => {$(
        fn $method(self) -> Self {
            self.map(Value::$method)
        }
    )+};
}

impl<S: Simd, F: Floats<S>> Value for Vector<S, F> {
    type Mask = F::Mask;

    #[inline(always)]
    fn constant(self, value: f32) -> Self {
        Self::of(F::splat(self.floats.token(), F::Element::of_f32(value)))
    }
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self::of(self.floats + other.floats)
    }
    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        Self::of(self.floats - other.floats)
    }
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self::of(self.floats * other.floats)
    }
    #[inline(always)]
    fn divided_by(self, other: Self) -> Self {
        Self::of(self.floats / other.floats)
    }
    #[inline(always)]
    fn equals(self, other: Self) -> F::Mask {
        self.floats.simd_eq(other.floats)
    }
    #[inline(always)]
    fn at_least(self, other: Self) -> F::Mask {
        self.floats.simd_ge(other.floats)
    }
    #[inline(always)]
    fn is_nan(self) -> F::Mask {
        self.floats.is_nan()
    }
    #[inline(always)]
    fn is_infinite(self) -> F::Mask {
        self.floats.is_infinite()
    }
    #[inline(always)]
    fn choose(mask: F::Mask, chosen: Self, otherwise: Self) -> Self {
        Self::of(mask.select(chosen.floats, otherwise.floats))
    }

    // No operator that runs on vectors uses the rest.
    by_element!(no_position, exponential, logarithm_of_one_plus, not_a_number, magnitude, sign);
    by_element!(upper_half, greatest_power_of_two, power_of_two, exponent_of_16);
    fn least(self, other: Self) -> Self {
        Self::choose(other.at_least(self), self, other)
    }
    fn is_normal(self) -> F::Mask {
        !self.map(|value| value.flag(value.is_normal())).is_zero()
    }
    fn over_power_of_16(self, other: Self) -> Self {
        let divide = |place: usize| self.floats[place].over_power_of_16(other.floats[place]);
        Self::of(F::from_fn(self.floats.token(), divide))
    }
}
