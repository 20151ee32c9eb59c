//! Changes of type and shape around a call, made with Burn's own operations.

use burn_core::backend::ops::{BoolTensorOps, FloatTensorOps, IntTensorOps};
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::{DType, Device, DeviceSettings, Shape, Tensor, TensorData};

use super::refusal::Result;
use crate::algebra::dtype::readable_dtypes;
use crate::call::{IndexAction, IndexCall, IndexRule, Run, Spec, require_room};

pub(crate) fn settings(tensor: &DispatchTensor) -> DeviceSettings {
    Device::new(tensor.device()).settings()
}

/// The values of an Int tensor, exactly as they are stored.
pub(crate) fn integers(data: &TensorData) -> Box<dyn Iterator<Item = i128> + '_> {
    match data.dtype().is_uint() {
        true => Box::new(data.iter::<u64>().map(i128::from)),
        false => Box::new(data.iter::<i64>().map(i128::from)),
    }
}

/// The type of positions along a lane: the device's default, if that is wider than I32.
pub(crate) fn position_dtype(tensor: &DispatchTensor) -> DType {
    if settings(tensor).int_dtype == DType::I64.into() { DType::I64 } else { DType::I32 }
}

pub(crate) fn is_tracked(tensor: &DispatchTensor) -> bool {
    #[cfg(feature = "autodiff")]
    if tensor.dtype().is_float() {
        return Tensor::<1>::from_dispatch(tensor.clone()).is_tracked();
    }
    false
}

/// `Tensor::reshape` would read a size of 0 as "keep this dim".
pub(crate) fn reshape(tensor: DispatchTensor, shape: Shape) -> DispatchTensor {
    match tensor.dtype() {
        _ if tensor.shape() == shape => tensor,
        DType::Bool(_) => Dispatch::bool_reshape(tensor, shape),
        dtype if dtype.is_float() => Dispatch::float_reshape(tensor, shape),
        _ => Dispatch::int_reshape(tensor, shape),
    }
}

/// Zeros on the device of `beside`. A Bool tensor must be empty.
///
/// Fusion may join the filling of an empty tensor to a neighbour that has a size of 1 in place of its 0. It
/// then launches neither, so an empty tensor is never filled.
pub(crate) fn zeros(spec: Spec, beside: &DispatchTensor) -> Result<DispatchTensor> {
    // Flex allocates the zeros, and then copies them to align them.
    require_room(beside, &[&spec; 2])?;
    let (Spec { shape, dtype }, device) = (spec, &beside.device());
    Ok(match (dtype.is_float(), shape.num_elements()) {
        _ if dtype.is_bool() => Dispatch::bool_empty(shape, device, dtype.into()),
        (true, 0) => Dispatch::float_empty(shape, device, dtype.into()),
        (true, _) => Dispatch::float_zeros(shape, device, dtype.into()),
        (false, 0) => Dispatch::int_empty(shape, device, dtype.into()),
        (false, _) => Dispatch::int_zeros(shape, device, dtype.into()),
    })
}

/// Zeros from a kernel of our own, which `run` runs. Fusion may join Burn's zeros to the caller's operation on the
/// empty tensor that is `beside` them, and then writes neither.
pub(crate) fn zeros_beside_empty(
    spec: Spec,
    beside: &DispatchTensor,
    run: Run,
) -> Result<DispatchTensor> {
    let len = spec.shape.num_elements();
    if len == 0 {
        return zeros(spec, beside);
    }
    let empty = |dtype: DType| zeros(Spec { shape: Shape::new([0]), dtype }, beside);
    let call =
        IndexCall { action: IndexAction::AddToZeros { len }, dim: 0, rule: IndexRule::default() };
    let mut sums = run(&call.into(), vec![empty(spec.dtype)?, empty(DType::I32)?])?;
    Ok(reshape(sums.swap_remove(0), spec.shape))
}

/// Converts a float tensor, unless it has the type already.
pub(crate) fn cast(tensor: DispatchTensor, dtype: DType) -> Result<DispatchTensor> {
    let given = Spec::of(&tensor);
    if given.dtype == dtype {
        return Ok(tensor);
    }
    // Burn first copies a tensor that is not dense.
    require_room(&tensor, &[&Spec { dtype, ..given.clone() }, &given])?;
    Ok(Dispatch::float_cast(tensor, dtype.into()))
}

/// Converts those of a scan's float inputs that its kernels could not read beside the others.
pub(crate) fn make_readable(
    inputs: Vec<DispatchTensor>,
    output: DType,
) -> Result<Vec<DispatchTensor>> {
    let dtypes = readable_dtypes(&Vec::from_iter(inputs.iter().map(TensorMetadata::dtype)), output);
    inputs.into_iter().zip(dtypes).map(|(input, dtype)| cast(input, dtype)).collect()
}
