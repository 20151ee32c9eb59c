//! A GPU cannot refuse bad indices or offsets without a wait. It *poisons* the result instead: it
//! fills it with a marker that cannot pass for data.

use burn_core::tensor::DType;
use cubecl::prelude::*;

use crate::gpu::device::tensor::element;

/// The most elements that one unit poisons. Few units then have to learn that there is no fault.
pub(crate) const POISONED_BY_UNIT: usize = 1024;

/// The fraction of the golden ratio, whose multiples stay furthest from whole numbers. An integer's marker has
/// its highest bits and is odd, so neither a sum nor a product of markers wraps around to a small number.
const MARKER_BITS: u64 = 0x9e37_79b9_7f4a_7c15;

/// NaN, an integer that is negative if it can be, or false.
pub(crate) fn marker(dtype: DType) -> InputScalar {
    let (element, spare_bits) = (element(dtype), 64 - 8 * dtype.size());
    match dtype {
        DType::Bool(_) => InputScalar::new(0, element),
        _ if dtype.is_float() => InputScalar::new(f32::NAN, element),
        _ if dtype.is_int() => {
            InputScalar::new(MARKER_BITS.cast_signed() >> spare_bits | 1, element)
        }
        _ => InputScalar::new(MARKER_BITS >> spare_bits | 1, element),
    }
}
