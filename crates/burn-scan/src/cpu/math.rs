//! f32 functions without branches or calls, so that loops over them vectorise.
//!
//! They use no fused multiply-add, and so give the same bits at every vector level.

use half::bf16;

/// ln 2, split so that an exponent times the first part is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;

#[inline(always)]
fn polynomial<const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    let mut sum = highest_first[0];
    for coefficient in &highest_first[1..] {
        sum = sum * x + coefficient;
    }
    sum
}

/// `e^x`, flushed to zero below -87 and infinite above 88.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = (3 << (MANTISSA_BITS - 1)) as f32;
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let exponent = rounded - ROUNDER;
    let rest = x - exponent * LN_2[0] - exponent * LN_2[1];
    let taylor = [1. / 5040., 1. / 720., 1. / 120., 1. / 24., 1. / 6., 0.5, 1., 1.];
    let power = f32::from_bits((rounded.to_bits() << MANTISSA_BITS).wrapping_add(1f32.to_bits()));
    let value = polynomial(rest, taylor) * power;
    let value = if x > 88. { f32::INFINITY } else { value };
    if x < -87. { 0. } else { value }
}

/// `ln(1 + excess)`, for a finite `excess` that is not negative.
#[inline(always)]
pub(super) fn ln_1p(excess: f32) -> f32 {
    let x = 1. + excess;
    // x = 2^exponent * m, with m within a factor of sqrt 2 of 1.
    let above_root = x.to_bits().wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits());
    let exponent = above_root as i32 >> MANTISSA_BITS;
    let m = f32::from_bits(x.to_bits().wrapping_sub((exponent << MANTISSA_BITS) as u32));
    // ln m = 2 atanh t. A small excess has lost digits in x.
    let t = if exponent == 0 { excess } else { m - 1. } / (m + 1.);
    let series = t * polynomial(t * t, [2. / 9., 2. / 7., 2. / 5., 2. / 3., 2.]);
    exponent as f32 * LN_2[0] + (exponent as f32 * LN_2[1] + series)
}

#[inline(always)]
pub(super) fn widen_bf16(x: bf16) -> f32 {
    f32::from_bits(u32::from(x.to_bits()) << 16)
}

/// Rounds to the nearest, and ties to even.
#[inline(always)]
pub(super) fn narrow_to_bf16(x: f32) -> bf16 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    let bits = if x.is_nan() { f32::NAN.to_bits() } else { rounded };
    bf16::from_bits((bits >> 16) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sweep() -> impl Iterator<Item = f32> {
        (0..=u32::MAX).step_by(9973).map(f32::from_bits)
    }

    fn assert_close(input: f32, got: f32, exact: f64) {
        let error = (f64::from(got) - exact).abs();
        assert!(error <= exact.abs() * 2.5e-7, "{input} gave {got}, not {exact}");
    }

    #[test]
    fn exp_is_within_two_roundings() {
        for x in sweep().filter(|x| (-87.0..=88.0).contains(x)) {
            assert_close(x, exp(x), f64::from(x).exp());
        }
        assert_eq!([exp(f32::NEG_INFINITY), exp(0.)], [0., 1.]);
        assert_eq!(exp(f32::INFINITY), f32::INFINITY);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn ln_1p_is_within_two_roundings() {
        for x in sweep().filter(|x| (1e-37..f32::MAX).contains(x)).chain([0.]) {
            assert_close(x, ln_1p(x), f64::from(x).ln_1p());
        }
    }

    #[test]
    fn bf16_rounds_as_the_half_crate_does() {
        let ties = (0..=u16::MAX).map(|high| f32::from_bits(u32::from(high) << 16 | 0x8000));
        for x in sweep().chain(ties) {
            let (got, expected) = (widen_bf16(narrow_to_bf16(x)), bf16::from_f32(x).to_f32());
            assert!(got == expected || (got.is_nan() && expected.is_nan()), "{x}");
        }
    }
}
