//! `exp` and `ln` for either accumulator. Vulkan has neither in f64.

use std::f64::consts::{LN_2, LOG2_E};

use cubecl::prelude::*;

/// ln 2, split so that an exponent times the first part is exact.
const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xfff);
/// The rest, with what `LN_2` itself rounds away.
const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.319_046_813_846_299_6e-17;
/// The results from here on are not normal numbers.
const LIMIT: f64 = 708.;
const TERMS: usize = 13;

#[cube]
pub(super) fn exp<A: Float>(x: A) -> A {
    let element = elem_type_of::<A>();
    if comptime![element.size() == 8] { A::cast_from(exp_f64(f64::cast_from(x))) } else { x.exp() }
}

#[cube]
pub(super) fn ln<A: Float>(x: A) -> A {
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
    select(x < inside, 0f64, select(x > LIMIT, x * comptime![f64::MAX], series * power))
}

/// `ln x` for an `x` in the range of f32: its logarithm there, and the series for what is left.
#[cube]
fn ln_f64(x: f64) -> f64 {
    let guess = f64::cast_from(f32::cast_from(x).ln());
    let excess = x * exp_f64(-guess) - 1f64;
    guess + (excess - excess * excess * 0.5f64)
}
