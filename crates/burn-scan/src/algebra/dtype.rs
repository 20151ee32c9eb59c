//! The element types in which the kernels compute.

use burn_core::tensor::DType;

/// A mean has fewer than 2^31 terms. Multiplied by this, no finite floats can make its sum overflow.
pub(crate) const MEAN_SCALE: f32 = 1. / (1_u64 << 32) as f32;

pub(crate) fn is_integer(dtype: DType) -> bool {
    dtype.is_int() || dtype.is_uint()
}

/// The type that holds running totals on the way from `input` to `output`.
///
/// Integers keep the input's sign, so that they compare as the caller stored them.
pub(crate) fn accumulator(input: DType, output: DType) -> DType {
    let wide = input.size().max(output.size()) == 8;
    match (input.is_float(), input.is_int(), wide) {
        (true, _, false) => DType::F32,
        (true, _, true) => DType::F64,
        (_, true, false) => DType::I32,
        (_, true, true) => DType::I64,
        (_, _, false) => DType::U32,
        (_, _, true) => DType::U64,
    }
}

/// The types in which a scan's kernels can read float inputs of these types: the accumulator's, and
/// one narrower type, which is the first that occurs.
pub(crate) fn readable_dtypes(inputs: &[DType], output: DType) -> Vec<DType> {
    let wide = accumulator(inputs[0], output);
    let narrow = inputs.iter().copied().find(|input| input.size() < wide.size());
    let readable =
        |&input: &DType| !input.is_float() || input.size() == wide.size() || Some(input) == narrow;
    inputs.iter().map(|input| if readable(input) { *input } else { wide }).collect()
}

/// The least and the greatest value of an integer type.
pub(crate) fn integer_range(dtype: DType) -> [i128; 2] {
    let values = 1_i128 << (8 * dtype.size());
    if dtype.is_int() { [-values / 2, values / 2 - 1] } else { [0, values - 1] }
}
