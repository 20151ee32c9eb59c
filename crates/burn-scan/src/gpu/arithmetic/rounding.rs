//! Casts to a narrower float that give the nearest value, with ties to even, on every device.
//!
//! Vulkan and WGSL let a cast round either way, and some NVIDIA cards round toward zero. So a value
//! is first rounded within its own type, and the cast then has nothing left to round.

use cubecl::ir::FloatKind;
use cubecl::prelude::*;

use super::float_bits::{infinity, with_bits};
use super::opaque::{is_nan, opaque};

/// The values that a float type can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Precision {
    mantissa_bits: i32,
    greatest_exponent: i32,
}

impl Precision {
    pub fn of(element: ElemType) -> Self {
        let (mantissa_bits, greatest_exponent) = match (element.size(), element.as_float()) {
            (8, _) => (52, 1023),
            (4, _) => (23, 127),
            (_, Some(FloatKind::BF16)) => (7, 127),
            _ => (10, 15),
        };
        Self { mantissa_bits, greatest_exponent }
    }

    fn least_normal(self) -> f64 {
        2f64.powi(1 - self.greatest_exponent)
    }

    /// The least value that rounds to infinity.
    fn overflow(self) -> f64 {
        (2. - 2f64.powi(-self.mantissa_bits - 1)) * 2f64.powi(self.greatest_exponent)
    }
}

/// `value` as an `E`. It is an f32, an f64 or an integer.
#[cube]
pub(crate) fn narrow<A: Numeric, E: Numeric>(value: A) -> E {
    let (wide, element) = (elem_type_of::<A>(), elem_type_of::<E>());
    if comptime![element.is_float() && element.size() < wide.size()] {
        E::cast_from(round_to::<A>(value, comptime![Precision::of(element)]))
    } else {
        E::cast_from(value)
    }
}

#[cube]
pub(crate) fn narrow_vector<A: Numeric, E: Numeric, N: Size>(values: Vector<A, N>) -> Vector<E, N> {
    let (wide, element) = (elem_type_of::<A>(), elem_type_of::<E>());
    let mut rounded = values;
    if comptime![element.is_float() && element.size() < wide.size()] {
        #[unroll]
        for part in 0..N::value() {
            let value = values.extract(part);
            rounded.insert(part, round_to::<A>(value, comptime![Precision::of(element)]));
        }
    }
    Vector::cast_from(rounded)
}

/// The nearest value that a narrower type can hold.
#[cube]
pub(crate) fn round_to<A: Numeric>(value: A, #[comptime] narrow: Precision) -> A {
    let element = elem_type_of::<A>();
    let wide = comptime![Precision::of(element)];
    let dropped_bits = comptime![wide.mantissa_bits - narrow.mantissa_bits];
    // A compiler could otherwise join the operation that gave the value to the ones below.
    let mut x = opaque::<A>(value);
    if comptime![narrow.greatest_exponent == wide.greatest_exponent] {
        // From f32 to bf16, which is its upper half. A carry out of the mantissa raises the exponent.
        let bits = u32::reinterpret(x);
        let rounded = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff_0000u32;
        select(is_nan::<A>(x), x, A::reinterpret(rounded))
    } else {
        if comptime![dropped_bits > 32] {
            // The CPU rounds an f64 to a half by its upper word alone.
            x = with_bits::<A>(x, comptime![u64::MAX << 32], 0u64);
        }
        // The last bit of `shift` is worth as much as that of the result, so adding it does the rounding.
        let exponent_bits =
            comptime![(2 * wide.greatest_exponent as u64 + 1) << wide.mantissa_bits];
        let least_normal = A::cast_from(comptime![narrow.least_normal()]);
        let power = max(with_bits::<A>(x, exponent_bits, 0u64), least_normal);
        let shift = power * A::cast_from(comptime![1.5 * 2f64.powi(dropped_bits)]);
        let rounded = opaque::<A>(x + shift) - shift;
        // A cast that rounds toward zero would stop at the greatest finite value.
        let is_in_range = x.abs() < A::cast_from(comptime![narrow.overflow()]);
        select(is_in_range, rounded, value * infinity::<A>())
    }
}
