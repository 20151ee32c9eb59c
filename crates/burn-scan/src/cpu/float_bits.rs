//! The methods of [`Value`](crate::algebra::Value) that work on a float's bits.

pub(super) trait FloatBits: Sized {
    fn least_normal(self) -> Self;
    fn upper_half(self) -> Self;
    fn greatest_power_of_two(self) -> Self;
    fn power_of_two(self) -> Self;
    fn exponent_of_16(self) -> Self;
    /// `1 / 16^k` for that exponent.
    fn inverse_power_of_16(self) -> Self;
}

macro_rules! float_bits {
    ($($float:ident: $bits:ty),+) => {$(
        const _: () = {
            const MANTISSA_BITS: u32 = $float::MANTISSA_DIGITS - 1;
            const BIAS: $bits = $float::MAX_EXP as $bits - 1;
            /// The exponent's field without its two lowest bits.
            const UPPER_EXPONENT: $bits = (2 * BIAS - 2) << MANTISSA_BITS;
            /// Adding a small whole number to this leaves that number in the lowest bits.
            const WHOLE: $float = (1_u64 << MANTISSA_BITS) as $float;

            /// The exponent field that the floats with this one's exponent of 16 start from.
            #[inline(always)]
            fn exponent_field(x: $float) -> $bits {
                // Compared as floats, since AVX2 has no minimum of 64-bit integers.
                let [power, greatest] = [x.to_bits() & UPPER_EXPONENT, (2 * BIAS - 6) << MANTISSA_BITS];
                let (power, greatest) = ($float::from_bits(power), $float::from_bits(greatest));
                (if power < greatest { power } else { greatest }).to_bits()
            }

            impl FloatBits for $float {
                #[inline(always)]
                fn least_normal(self) -> Self {
                    Self::MIN_POSITIVE
                }
                #[inline(always)]
                fn upper_half(self) -> Self {
                    Self::from_bits(self.to_bits() & <$bits>::MAX << Self::MANTISSA_DIGITS.div_ceil(2))
                }
                #[inline(always)]
                fn greatest_power_of_two(self) -> Self {
                    Self::from_bits((2 * BIAS) << MANTISSA_BITS)
                }
                #[inline(always)]
                fn power_of_two(self) -> Self {
                    let limit = (BIAS - 5) as Self;
                    let below = if self < limit { self } else { limit };
                    let clamped = if below > -limit { below } else { -limit };
                    Self::from_bits((clamped + (WHOLE + BIAS as Self)).to_bits() << MANTISSA_BITS)
                }
                #[inline(always)]
                fn exponent_of_16(self) -> Self {
                    let biased = exponent_field(self) >> (MANTISSA_BITS + 2);
                    Self::from_bits(biased | WHOLE.to_bits()) - (WHOLE + (BIAS / 4) as Self)
                }
                #[inline(always)]
                fn inverse_power_of_16(self) -> Self {
                    Self::from_bits(((2 * BIAS - 3) << MANTISSA_BITS) - exponent_field(self))
                }
            }
        };
    )+};
}
float_bits!(f32: u32, f64: u64);

#[test]
fn every_normal_float_splits_exactly() {
    use crate::algebra::Gain;

    let floats = (0..=u32::MAX).step_by(99_991).map(f32::from_bits).filter(|x| x.is_normal());
    for x in floats.chain([f32::MIN_POSITIVE, 1., f32::MAX]) {
        let Gain { mantissa, exponent } = Gain::of(x).normalized();
        let limit = if x.abs() < 2_f32.powi(125) { 2. } else { 32. };
        assert!((0.125..limit).contains(&mantissa.abs()), "{x}");
        assert_eq!(f64::from(mantissa) * 16_f64.powi(exponent as i32), f64::from(x));
        let wide = f64::from(x).powi(8);
        assert_eq!(Gain::of(wide).normalized().apply(1., |gain, state| gain * state), wide);
    }
}
