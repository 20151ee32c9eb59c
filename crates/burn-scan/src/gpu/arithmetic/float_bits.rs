//! The methods of [`Value`](crate::algebra::Value) that work on a float's bits, for f32 or f64.

use cubecl::prelude::*;

use super::opaque::zero;

/// What the functions below need to know of a float type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Format {
    mantissa_bits: u32,
    bias: u64,
    sign: u64,
}

impl Format {
    fn of(element: ElemType) -> Self {
        match element.size() {
            8 => Self { mantissa_bits: 52, bias: 1023, sign: 1 << 63 },
            _ => Self { mantissa_bits: 23, bias: 127, sign: 1 << 31 },
        }
    }

    /// The bits of the power of two with this exponent field.
    fn power(self, biased_exponent: u64) -> u64 {
        biased_exponent << self.mantissa_bits
    }

    /// The upper 32 of those bits.
    fn upper_word(self, biased_exponent: u64) -> i32 {
        (biased_exponent << (self.mantissa_bits % 32)) as i32
    }
}

/// The float whose bits are those of `x` ANDed with `kept` and then XORed with `flipped`.
#[cube]
pub(crate) fn with_bits<A: Numeric>(x: A, #[comptime] kept: u64, #[comptime] flipped: u64) -> A {
    let element = elem_type_of::<A>();
    if comptime![element.size() == 8] {
        A::reinterpret((u64::reinterpret(x) & kept) ^ flipped)
    } else {
        A::reinterpret((u32::reinterpret(x) & comptime![kept as u32]) ^ comptime![flipped as u32])
    }
}

/// WGSL has no literal for NaN or infinity, and rejects a constant that gives one.
#[cube]
fn special<A: Numeric>(#[comptime] value: f64) -> A {
    let element = elem_type_of::<A>();
    if comptime![element.size() == 8] {
        A::reinterpret(u64::cast_from(zero()) ^ comptime![value.to_bits()])
    } else {
        A::reinterpret(zero() ^ comptime![(value as f32).to_bits()])
    }
}

#[cube]
pub(crate) fn not_a_number<A: Numeric>() -> A {
    special::<A>(f64::NAN)
}

#[cube]
pub(crate) fn infinity<A: Numeric>() -> A {
    special::<A>(f64::INFINITY)
}

#[cube]
pub(crate) fn is_normal<A: Numeric>(x: A) -> bool {
    let element = elem_type_of::<A>();
    let format = comptime![Format::of(element)];
    let (least, infinity) =
        (comptime![format.power(1)], comptime![format.power(2 * format.bias + 1)]);
    // Zero and the subnormal numbers wrap around.
    if comptime![element.size() == 8] {
        let field = (u64::reinterpret(x) ^ u64::cast_from(zero())) & infinity;
        field - least < comptime![infinity - least]
    } else {
        let field = (u32::reinterpret(x) ^ zero()) & comptime![infinity as u32];
        field - comptime![least as u32] < comptime![(infinity - least) as u32]
    }
}

#[cube]
pub(crate) fn magnitude<A: Float>(x: A) -> A {
    x.abs()
}

#[cube]
pub(crate) fn least<A: Numeric>(x: A, other: A) -> A {
    min(x, other)
}

#[cube]
pub(crate) fn sign<A: Numeric>(x: A) -> A {
    let element = elem_type_of::<A>();
    let format = comptime![Format::of(element)];
    with_bits::<A>(x, comptime![format.sign], comptime![format.power(format.bias)])
}

#[cube]
pub(crate) fn upper_half<A: Numeric>(x: A) -> A {
    let element = elem_type_of::<A>();
    with_bits::<A>(x, comptime![u64::MAX << (Format::of(element).mantissa_bits / 2 + 1)], 0u64)
}

#[cube]
pub(crate) fn greatest_power_of_two<A: Numeric>() -> A {
    let element = elem_type_of::<A>();
    if comptime![element.size() == 8] {
        A::cast_from(comptime![2f64.powi(1023)])
    } else {
        A::cast_from(comptime![2f32.powi(127)])
    }
}

#[cube]
pub(crate) fn power_of_two<A: Numeric>(x: A) -> A {
    let element = elem_type_of::<A>();
    let format = comptime![Format::of(element)];
    let limit = comptime![format.bias as i64 - 5];
    let clamped = max(min(x, A::from_int(limit)), A::from_int(comptime![-limit]));
    // This sum has the exponent's field in its lowest bits.
    let sum = clamped + A::from_int(comptime![(1i64 << format.mantissa_bits) + format.bias as i64]);
    if comptime![element.size() == 8] {
        A::reinterpret(u64::reinterpret(sum) * comptime![format.power(1)])
    } else {
        A::reinterpret(u32::reinterpret(sum) << comptime![format.mantissa_bits])
    }
}

/// Four times the exponent of 16 of `x`, shifted to where the exponent lies in its upper word.
#[cube]
fn exponent_field<A: Numeric>(x: A) -> i32 {
    let element = elem_type_of::<A>();
    let format = comptime![Format::of(element)];
    let upper = if comptime![element.size() == 8] {
        u32::cast_from(u64::reinterpret(x) / comptime![1u64 << 32])
    } else {
        u32::reinterpret(x)
    };
    let field = i32::reinterpret(upper & comptime![format.upper_word(2 * format.bias - 2) as u32]);
    let moderate = comptime![format.upper_word(format.bias - 3)];
    min(field - moderate, moderate)
}

#[cube]
pub(crate) fn exponent_of_16<A: Numeric>(x: A) -> A {
    let element = elem_type_of::<A>();
    let unit = comptime![Format::of(element).upper_word(4)];
    A::cast_from(exponent_field::<A>(x)) * A::cast_from(comptime![1. / unit as f32])
}

#[cube]
pub(crate) fn over_power_of_16<A: Numeric>(x: A, other: A) -> A {
    let element = elem_type_of::<A>();
    let format = comptime![Format::of(element)];
    let scale = comptime![format.upper_word(format.bias)] - exponent_field::<A>(other);
    if comptime![element.size() == 8] {
        x * A::reinterpret(u64::cast_from(scale) * comptime![1u64 << 32])
    } else {
        x * A::reinterpret(scale)
    }
}
