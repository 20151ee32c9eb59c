//! A GPU cannot refuse bad indices or offsets without a wait. It *poisons* the result instead: it
//! fills it with a marker that cannot pass for data.

use burn_core::tensor::DType;
use cubecl::prelude::*;

use super::tensor::element;
use crate::algebra::dtype::integer_range;

/// The most elements that one unit poisons. Few units then have to learn that there is no fault.
pub(super) const POISONED_BY_UNIT: usize = 1024;

/// NaN, the least value of a signed type, the greatest of an unsigned one, or false.
pub(super) fn marker(dtype: DType) -> InputScalar {
    let element = element(dtype);
    match dtype {
        DType::Bool(_) => InputScalar::new(0, element),
        _ if dtype.is_float() => InputScalar::new(f32::NAN, element),
        _ if dtype.is_int() => InputScalar::new(integer_range(dtype)[0], element),
        _ => InputScalar::new(integer_range(dtype)[1], element),
    }
}
