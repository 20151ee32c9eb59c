//! The arithmetic that keeps a mean's sum from overflowing. Beside the sum goes a *spill*.
//!
//! For floats the spill is the same sum scaled down, which is used only if the sum is not finite.
//! Integers are shifted to be unsigned, and the spill counts the carries. No wider type is needed,
//! which WebGPU would not have.

use cubecl::prelude::*;

use crate::algebra::dtype::MEAN_SCALE;
use crate::gpu::arithmetic::opaque::{is_infinite, is_nan, opaque_vector};

/// The sum and the spill of one value.
#[cube]
pub(super) fn term<E: Numeric, A: Numeric, N: Size>(
    values: Vector<E, N>,
) -> (Vector<A, N>, Vector<A, N>) {
    let (wide, accumulator) = (Vector::<A, N>::cast_from(values), elem_type_of::<A>());
    if comptime![accumulator.is_float()] {
        (wide, opaque_vector(wide * Vector::new(A::cast_from(MEAN_SCALE))))
    } else {
        (wide + shift::<E, A, N>(), Vector::new(A::from_int(0)))
    }
}

/// What an addition that gave `sum` from `later` and another term adds to the spill.
#[cube]
pub(super) fn carry<A: Numeric, N: Size>(sum: Vector<A, N>, later: Vector<A, N>) -> Vector<A, N> {
    let accumulator = elem_type_of::<A>();
    if comptime![accumulator.is_float()] {
        Vector::new(A::from_int(0))
    } else {
        Vector::cast_from(sum.less_than(&later))
    }
}

/// The mean of `count` terms. That of integers is rounded down.
#[cube]
pub(super) fn divide<E: Numeric, A: Numeric, N: Size>(
    sum: Vector<A, N>,
    spill: Vector<A, N>,
    count: usize,
) -> Vector<A, N> {
    let (count, accumulator) = (Vector::<A, N>::new(A::cast_from(count)), elem_type_of::<A>());
    if comptime![accumulator.is_float()] {
        let mut mean = sum / count;
        let scaled = opaque_vector(spill / count) * Vector::new(A::cast_from(1. / MEAN_SCALE));
        #[unroll]
        for part in 0..N::value() {
            let is_lost = is_nan::<A>(sum.extract(part)) || is_infinite::<A>(sum.extract(part));
            mean.insert(part, select(is_lost, scaled.extract(part), mean.extract(part)));
        }
        mean
    } else {
        // Long division, a bit at a time. The remainder stays below the count, which is below 2^31.
        let mut remainder = spill;
        let mut bits = sum;
        for _bit in 0..comptime![accumulator.size() * 8] {
            remainder =
                remainder + remainder + Vector::cast_from(bits.greater_equal(&top_bit::<A, N>()));
            let fits = Vector::<A, N>::cast_from(remainder.greater_equal(&count));
            remainder -= fits * count;
            bits = bits + bits + fits;
        }
        bits - shift::<E, A, N>()
    }
}

/// What makes every integer of type `E` unsigned.
#[cube]
fn shift<E: Numeric, A: Numeric, N: Size>() -> Vector<A, N> {
    let element = elem_type_of::<E>();
    if comptime![element.is_signed_int()] { top_bit::<A, N>() } else { Vector::new(A::from_int(0)) }
}

#[cube]
fn top_bit<A: Numeric, N: Size>() -> Vector<A, N> {
    let accumulator = elem_type_of::<A>();
    if comptime![accumulator.size() == 8] {
        Vector::new(A::cast_from(comptime![1u64 << 63]))
    } else {
        Vector::new(A::cast_from(comptime![1u32 << 31]))
    }
}
