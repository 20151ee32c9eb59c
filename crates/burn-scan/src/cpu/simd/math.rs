//! Functions of an f32, or of a vector of them, without branches or calls.
//!
//! They use no fused multiply-add, and so give the same bits at every vector level.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use half::bf16;

use super::float_bits::{FloatBits, bits_as_number};

/// ln 2, split so that an exponent times the first part is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;

/// Horner's rule, from the highest coefficient down.
macro_rules! polynomial {
    ($x:ident; $highest:expr, $($coefficient:expr),+) => {
        $x.constant($highest)$(.times($x).plus($x.constant($coefficient)))+
    };
}

/// `e^x`, flushed to zero below -87 and infinite above 88.
#[inline(always)]
pub(crate) fn exp<V: FloatBits>(x: V) -> V {
    // Adding this leaves the nearest integer in the low bits.
    let rounder = x.constant((3 << (MANTISSA_BITS - 1)) as f32);
    let rounded = x.times(x.constant(LOG2_E)).plus(rounder);
    let exponent = rounded.minus(rounder);
    let rest = x.minus(exponent.times(x.constant(LN_2[0])));
    let rest = rest.minus(exponent.times(x.constant(LN_2[1])));
    // The minimax polynomial for `e^rest` that has its value and its slope at 0.
    let power = polynomial!(rest; 0.001_381_446_7, 0.008_368_781, 0.041_668_393, 0.166_665_2, 0.499_999_94, 1., 1.);
    let value = power.times(rounded.shift_left(MANTISSA_BITS).add_bits(x.constant(1.)));
    let overflows = x.at_least(x.constant(const { 88_f32.next_up() }));
    let vanishes = x.constant(const { (-87_f32).next_down() }).at_least(x);
    V::choose(vanishes, x.constant(0.), V::choose(overflows, x.constant(f32::INFINITY), value))
}

/// `e^-gap` for a `gap` that is not negative, flushed to zero from about 88 on.
///
/// This has two thirds of the operations of [`exp`]. In return its relative error grows with `gap`, which a
/// softmax can afford, since those terms are small.
#[inline(always)]
pub(crate) fn exp_of_minus<V: FloatBits>(gap: V) -> V {
    let halvings = gap.times(gap.constant(LOG2_E)).least(gap.constant(127.));
    // Subtracting from this leaves the exponent field of the nearest power of two in the low bits.
    let rounder = gap.constant((3 << (MANTISSA_BITS - 1)) as f32 + 127.);
    let rounded = rounder.minus(halvings);
    let rest = rounder.minus(rounded).minus(halvings);
    // The minimax polynomial for `2^rest` on [-1/2, 1/2] that is exact at 0.
    let power = polynomial!(rest; 0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_146_97, 1.);
    power.times(rounded.shift_left(MANTISSA_BITS))
}

/// `ln(1 + excess)`, for a finite `excess` that is not negative.
#[inline(always)]
pub(crate) fn ln_1p<V: FloatBits>(excess: V) -> V {
    let one = excess.constant(1.);
    let x = one.plus(excess);
    // x = 2^exponent * m, with m within a factor of sqrt 2 of 1.
    let bits = x.subtract_bits(x.constant(FRAC_1_SQRT_2)).shift_right(MANTISSA_BITS);
    let (exponent, m) = (bits_as_number(bits), x.subtract_bits(bits.shift_left(MANTISSA_BITS)));
    // ln m = 2 atanh t. A small excess has lost digits in x.
    let t = V::choose(exponent.is_zero(), excess, m.minus(one)).divided_by(m.plus(one));
    let square = t.times(t);
    let series = t.times(polynomial!(square; 2. / 9., 2. / 7., 2. / 5., 2. / 3., 2.));
    exponent.times(x.constant(LN_2[0])).plus(exponent.times(x.constant(LN_2[1])).plus(series))
}

#[inline(always)]
pub(crate) fn widen_bf16(x: bf16) -> f32 {
    f32::from_bits(u32::from(x.to_bits()) << 16)
}

/// Rounds to the nearest, and ties to even.
#[inline(always)]
pub(crate) fn narrow_to_bf16(x: f32) -> bf16 {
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
        assert_eq!([exp(f32::NEG_INFINITY), exp(0_f32)], [0., 1.]);
        assert_eq!(exp(f32::INFINITY), f32::INFINITY);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn exp_of_minus_loses_only_the_rounding_of_its_argument() {
        for gap in sweep().filter(|gap| (0.0..=87.0).contains(gap)) {
            let error = (f64::from(exp_of_minus(gap)) * f64::from(gap).exp() - 1.).abs();
            assert!(error <= 2.5e-7 + 8e-8 * f64::from(gap), "{gap} is off by {error}");
        }
        assert_eq!([0., 88., f32::INFINITY].map(exp_of_minus), [1., 0., 0.]);
        assert!(exp_of_minus(f32::NAN).is_nan());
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
