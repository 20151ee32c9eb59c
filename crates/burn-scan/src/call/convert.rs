//! Changes of type and shape around a call, made with Burn's own operations.

use burn_core::backend::ops::{BoolTensorOps, FloatTensorOps, IntTensorOps};
use burn_core::backend::{Dispatch, DispatchDevice, DispatchTensor, Scalar, TensorMetadata};
use burn_core::tensor::{DType, Device, DeviceSettings, Shape, Tensor};

use super::refusal::Result;
use super::{BackwardContext, Call, IndexAction, IndexCall, IndexRule, Spec, require_room};
use crate::algebra::dtype::{accumulator, readable_dtypes};

pub(crate) fn settings(tensor: &DispatchTensor) -> DeviceSettings {
    Device::new(tensor.device()).settings()
}

/// The type of positions along a lane: the device's default, if that is wider than I32.
pub(crate) fn position_dtype(tensor: &DispatchTensor) -> DType {
    if settings(tensor).int_dtype == DType::I64.into() { DType::I64 } else { DType::I32 }
}

pub(crate) fn is_tracked<const D: usize>(tensor: &DispatchTensor) -> bool {
    #[cfg(feature = "autodiff")]
    if tensor.dtype().is_float() {
        return Tensor::<D>::from_dispatch(tensor.clone()).is_tracked();
    }
    false
}

/// `Tensor::reshape` would read a size of 0 as "keep this dim".
pub(crate) fn reshape(tensor: DispatchTensor, shape: Shape) -> DispatchTensor {
    match tensor.dtype() {
        DType::Bool(_) => Dispatch::bool_reshape(tensor, shape),
        dtype if dtype.is_float() => Dispatch::float_reshape(tensor, shape),
        _ => Dispatch::int_reshape(tensor, shape),
    }
}

/// Fusion may join the filling of an empty tensor to a neighbour that has a size of 1 in place of its 0. It
/// then launches neither, so an empty tensor is never filled.
pub(crate) fn full(
    Spec { shape, dtype }: Spec,
    value: i64,
    device: &DispatchDevice,
) -> DispatchTensor {
    let value = Scalar::new(value, &dtype);
    match (dtype.is_float(), shape.num_elements()) {
        (true, 0) => Dispatch::float_empty(shape, device, dtype.into()),
        (true, _) => Dispatch::float_full(shape, value, device, dtype.into()),
        (false, 0) => Dispatch::int_empty(shape, device, dtype.into()),
        (false, _) => Dispatch::int_full(shape, value, device, dtype.into()),
    }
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

/// Sums a gradient over the dims on which its tensor was broadcast, and gives it that tensor's type.
///
/// Unlike [`sum_in_order`] it takes no memory for each step, which matters along a scan's long lanes.
pub(super) fn sum_to(gradient: DispatchTensor, spec: &Spec) -> Result<DispatchTensor> {
    let shape = gradient.shape();
    if shape == spec.shape {
        return cast(gradient, spec.dtype);
    }
    if shape.num_elements() == 0 {
        return Ok(full(spec.clone(), 0, &gradient.device()));
    }
    // Burn's own sums may accumulate a half in its own type, and stall.
    let wide = accumulator(gradient.dtype(), spec.dtype);
    let gradient = cast(gradient, wide)?;
    // It may also copy the gradient, to bring the summed dims together.
    require_room(&gradient, &[&Spec::of(&gradient), &Spec { dtype: wide, ..spec.clone() }])?;
    let dims: Vec<usize> = (0..shape.rank()).filter(|&dim| shape[dim] != spec.shape[dim]).collect();
    cast(Dispatch::float_sum_dims(gradient, &dims), spec.dtype)
}

/// Finishes the gradient of input `place`, if that is wanted. It is summed over any dims in front of the
/// input's own, and over those on which the input was broadcast, and then given the input's type.
///
/// Burn's own sums may be tuned to another order in the next run. Adding at one index has a fixed order.
pub(super) fn sum_in_order(
    context: &BackwardContext,
    place: usize,
    mut gradient: DispatchTensor,
) -> Result<Option<DispatchTensor>> {
    let (spec, sizes, device) = (&context.specs[place], gradient.shape(), gradient.device());
    if !context.wanted[place] {
        return Ok(None);
    }
    if sizes.num_elements() == 0 {
        return Ok(Some(full(spec.clone(), 0, &device)));
    }
    let extra = sizes.rank() - spec.shape.rank();
    for dim in (0..sizes.rank())
        .filter(|&dim| sizes[dim] > 1 && (dim < extra || spec.shape[dim - extra] == 1))
    {
        let indices = Dispatch::int_zeros(Shape::new([sizes[dim]]), &device, DType::I32.into());
        let call = IndexCall {
            action: IndexAction::AddToZeros { len: 1 },
            dim,
            rule: IndexRule::default(),
        };
        gradient = (context.run)(&Call::Index(call), vec![gradient, indices])?.swap_remove(0);
    }
    if extra > 0 {
        gradient = reshape(gradient, spec.shape.clone());
    }
    cast(gradient, spec.dtype).map(Some)
}
