//! The methods of [`Value`] that work on a float's bits, for single floats and for vectors.

use crate::algebra::Value;

/// Integer arithmetic on the bits of a float. It wraps.
pub(crate) trait FloatBits: Value {
    const MANTISSA_BITS: u32;
    const BIAS: u64;

    /// The float with these bits, of the same type as `self`.
    fn with_bits(self, bits: u64) -> Self;
    fn and_bits(self, other: Self) -> Self;
    fn add_bits(self, other: Self) -> Self;
    fn subtract_bits(self, other: Self) -> Self;
    fn shift_left(self, places: u32) -> Self;
    fn shift_right(self, places: u32) -> Self;
}

macro_rules! float_bits {
    ($($float:ident: $bits:ty),+) => {$(
        impl FloatBits for $float {
            const MANTISSA_BITS: u32 = Self::MANTISSA_DIGITS - 1;
            const BIAS: u64 = Self::MAX_EXP as u64 - 1;

            #[inline(always)]
            fn with_bits(self, bits: u64) -> Self { Self::from_bits(bits as $bits) }
            #[inline(always)]
            fn and_bits(self, other: Self) -> Self { Self::from_bits(self.to_bits() & other.to_bits()) }
            #[inline(always)]
            fn add_bits(self, other: Self) -> Self { Self::from_bits(self.to_bits().wrapping_add(other.to_bits())) }
            #[inline(always)]
            fn subtract_bits(self, other: Self) -> Self { Self::from_bits(self.to_bits().wrapping_sub(other.to_bits())) }
            #[inline(always)]
            fn shift_left(self, places: u32) -> Self { Self::from_bits(self.to_bits() << places) }
            #[inline(always)]
            fn shift_right(self, places: u32) -> Self { Self::from_bits(self.to_bits() >> places) }
        }
    )+};
}
float_bits!(f32: u32, f64: u64);

/// The float with this exponent field and a mantissa of zero.
#[inline(always)]
fn with_exponent_field<V: FloatBits>(like: V, field: u64) -> V {
    like.with_bits(field << V::MANTISSA_BITS)
}

/// Adding a small whole number to this float leaves that number in its lowest bits.
#[inline(always)]
fn whole<V: FloatBits>(like: V) -> V {
    with_exponent_field(like, V::BIAS + V::MANTISSA_BITS as u64)
}

/// Reads `bits` as a small whole number.
#[inline(always)]
pub(crate) fn bits_as_number<V: FloatBits>(bits: V) -> V {
    bits.add_bits(whole(bits)).minus(whole(bits))
}

#[inline(always)]
pub(crate) fn is_normal<V: FloatBits>(x: V) -> V::Mask {
    let (size, infinity) = (x.magnitude(), x.constant(f32::INFINITY));
    size.at_least(with_exponent_field(x, 1)) & !size.equals(infinity)
}

#[inline(always)]
pub(crate) fn upper_half<V: FloatBits>(x: V) -> V {
    x.and_bits(x.with_bits(u64::MAX << (V::MANTISSA_BITS / 2 + 1)))
}

#[inline(always)]
pub(crate) fn greatest_power_of_two<V: FloatBits>(like: V) -> V {
    with_exponent_field(like, 2 * V::BIAS)
}

#[inline(always)]
pub(crate) fn power_of_two<V: FloatBits>(x: V) -> V {
    let limit = (V::BIAS - 5) as f32;
    let (below, lowest) = (x.constant(limit).least(x), x.constant(-limit));
    let clamped = V::choose(below.at_least(lowest), below, lowest);
    clamped.plus(whole(x).plus(x.constant(V::BIAS as f32))).shift_left(V::MANTISSA_BITS)
}

/// The least float that has the same exponent of 16 as `x`.
#[inline(always)]
fn start_of_range<V: FloatBits>(x: V) -> V {
    // This mask keeps the exponent field without its two lowest bits.
    let power = x.and_bits(with_exponent_field(x, 2 * V::BIAS - 2));
    with_exponent_field(x, 2 * V::BIAS - 6).least(power)
}

#[inline(always)]
pub(crate) fn exponent_of_16<V: FloatBits>(x: V) -> V {
    let biased = start_of_range(x).shift_right(V::MANTISSA_BITS + 2);
    biased.add_bits(whole(x)).minus(whole(x).plus(x.constant((V::BIAS / 4) as f32)))
}

/// `1 / 16^k`, where `k` is the exponent of 16 of `x`.
#[inline(always)]
pub(crate) fn inverse_power_of_16<V: FloatBits>(x: V) -> V {
    with_exponent_field(x, 2 * V::BIAS - 3).subtract_bits(start_of_range(x))
}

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
