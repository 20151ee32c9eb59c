//! `exp` and `ln(1 + x)` for either accumulator. Vulkan has neither in f64.

use std::f64::consts::{LN_2, LOG2_E};

use cubecl::prelude::*;

use super::opaque::is_nan;

/// ln 2, split so that an exponent times the first part is exact.
const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xfff);
/// The rest, with what `LN_2` itself rounds away.
const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.319_046_813_846_299_6e-17;
/// The results from here on are not normal numbers.
const LIMIT: f64 = 708.;
const TERMS: usize = 13;

#[cube]
pub(crate) fn exp<A: Float>(x: A) -> A {
    let element = elem_type_of::<A>();
    if comptime![element.size() == 8] { A::cast_from(exp_f64(f64::cast_from(x))) } else { x.exp() }
}

/// `ln(1 + x)`, for a finite `x` that is not negative. A GPU's logarithm has no relative precision near
/// 1, so a small `x` takes the series of `2 atanh(x / (2 + x))`.
#[cube]
pub(crate) fn ln_1p<A: Float>(x: A) -> A {
    let element = elem_type_of::<A>();
    let terms = comptime![if element.size() == 8 { 12usize } else { 5usize }];
    let ratio = x / (x + A::from_int(2));
    let mut series = A::from_int(0);
    #[unroll]
    for done in 0..terms {
        let power = comptime![(2 * (terms - done) - 1) as i64];
        series = series * (ratio * ratio) + A::from_int(2) / A::from_int(power);
    }
    select(x < A::new(0.5), series * ratio, ln::<A>(x + A::from_int(1)))
}

#[cube]
fn ln<A: Float>(x: A) -> A {
    let element = elem_type_of::<A>();
    if comptime![element.size() == 8] { A::cast_from(ln_f64(f64::cast_from(x))) } else { x.ln() }
}

/// `e^x`, flushed to zero below -708 and infinite above 708.
#[cube]
fn exp_f64(x: f64) -> f64 {
    let inside = max(x, comptime![-LIMIT]);
    let exponent = i32::cast_from(f32::cast_from(inside * LOG2_E).round());
    let whole = f64::cast_from(exponent);
    let rest = fma(-whole, LN_2_LOW, fma(-whole, LN_2_HIGH, inside));
    let mut series = 1f64;
    #[unroll]
    for term in 0..TERMS {
        series = 1f64 + series * rest * comptime![1. / (TERMS - term) as f64];
    }
    let power = f64::reinterpret(u64::cast_from(exponent + 1023) * comptime![1u64 << 52]);
    let value =
        select(x < inside, 0f64, select(x > LIMIT, x * comptime![f64::MAX], series * power));
    // `max` may have dropped a NaN.
    select(is_nan::<f64>(x), x, value)
}

/// `ln x` for an `x` in the range of f32: its logarithm there, and the series for what is left.
#[cube]
fn ln_f64(x: f64) -> f64 {
    let guess = f64::cast_from(f32::cast_from(x).ln());
    let excess = x * exp_f64(-guess) - 1f64;
    guess + (excess - excess * excess * 0.5f64)
}
