//! Floats that a shader compiler cannot see through.
//!
//! WGSL lets a compiler reorder additions, and assume that no NaN or infinity occurs. Metal and
//! Mesa's OpenGL driver take such liberties. They take none with integers, so a float's bits are
//! XORed with a zero that is known only at run time.

use cubecl::prelude::*;

/// Every grid has two axes, which no compiler knows.
#[cube]
pub(crate) fn zero() -> u32 {
    CUBE_POS_Z
}

/// `value`, which no arithmetic can be moved across. It is an f32, an f64 or an integer.
#[cube]
pub(crate) fn opaque<A: Numeric>(value: A) -> A {
    let element = elem_type_of::<A>();
    if comptime![!element.is_float()] {
        value
    } else if comptime![element.size() == 8] {
        A::reinterpret(u64::reinterpret(value) ^ u64::cast_from(zero()))
    } else {
        A::reinterpret(u32::reinterpret(value) ^ zero())
    }
}

#[cube]
pub(crate) fn opaque_vector<A: Numeric, N: Size>(values: Vector<A, N>) -> Vector<A, N> {
    let mut hidden = values;
    #[unroll]
    for part in 0..N::value() {
        hidden.insert(part, opaque::<A>(values.extract(part)));
    }
    hidden
}

#[cube]
pub(crate) fn is_nan<A: Numeric>(value: A) -> bool {
    compare_with_infinity::<A>(value, true)
}

#[cube]
pub(crate) fn is_infinite<A: Numeric>(value: A) -> bool {
    compare_with_infinity::<A>(value, false)
}

/// Whether the bits of `value`, but for its sign, are `above` those of infinity, or else equal them.
#[cube]
fn compare_with_infinity<A: Numeric>(value: A, #[comptime] above: bool) -> bool {
    let element = elem_type_of::<A>();
    if comptime![!element.is_float()] {
        false.runtime()
    } else if comptime![element.size() == 8] {
        let bits = (u64::reinterpret(value) ^ u64::cast_from(zero())) & comptime![u64::MAX >> 1];
        let infinity = comptime![f64::INFINITY.to_bits()];
        if above { bits > infinity } else { bits == infinity }
    } else {
        let bits = (u32::reinterpret(value) ^ zero()) & comptime![u32::MAX >> 1];
        let infinity = comptime![f32::INFINITY.to_bits()];
        if above { bits > infinity } else { bits == infinity }
    }
}
