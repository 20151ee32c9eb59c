//! Tensors as kernel arguments.

use burn_core::backend::StreamId;
use burn_core::backend::cubecl::dtype_to_storage_type;
use burn_core::tensor::{DType, Shape};
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;
use cubecl::zspace::{Strides, metadata::Metadata};

use super::limits::{Limits, cube_dim};
use super::view::FlatViewLaunch;
use crate::algebra::dtype::integer_range;
use crate::call::shared::layout::{Axes, Axis, DimOrder};
use crate::call::shared::refusal::{Result, require};
use crate::call::{Dims, Spec, marker_of_fresh_memory};

/// Elements in one access, where the layout allows: 16 bytes of halves, or of f32.
const VECTORS: [usize; 2] = [8, 4];

/// The longest vector of at most `most` elements that divides each of `lengths`.
pub(crate) fn vector_dividing(most: usize, lengths: &[usize]) -> usize {
    let divides = |&vector: &usize| lengths.iter().all(|length| length.is_multiple_of(vector));
    VECTORS.into_iter().filter(|&vector| vector <= most).find(divides).unwrap_or(1)
}

/// A tensor with the axes that turn its flat indices into offsets.
#[derive(Clone)]
pub(crate) struct FlatTensor<'a> {
    pub tensor: &'a CubeTensor,
    axes: Axes,
}

impl<'a> FlatTensor<'a> {
    pub fn broadcast(tensor: &'a CubeTensor, order: &DimOrder, full: &[usize]) -> Self {
        let axes = order.axes(full, sizes(tensor), &strides(tensor));
        Self { tensor, axes }
    }

    /// The tensor broadcast to `full`, in row-major order.
    pub fn rows(tensor: &'a CubeTensor, full: &[usize]) -> Self {
        Self::broadcast(tensor, &DimOrder::rows(full), full)
    }

    pub fn new(tensor: &'a CubeTensor, order: &DimOrder) -> Self {
        Self::broadcast(tensor, order, sizes(tensor))
    }

    /// A tensor of rank 1.
    pub fn list(tensor: &'a CubeTensor) -> Self {
        let axes = Axes::line(sizes(tensor)[0], strides(tensor)[0]);
        Self { tensor, axes }
    }

    /// The same axes over another tensor's buffer.
    #[cfg(feature = "autotune")]
    pub fn of<'b>(&self, tensor: &'b CubeTensor) -> FlatTensor<'b> {
        FlatTensor { tensor, axes: self.axes.clone() }
    }

    /// How many axes a kernel needs strides for.
    pub fn strided_axes(&self) -> usize {
        if self.is_dense() { 0 } else { self.axes.0.len() }
    }

    pub fn elements(&self) -> usize {
        self.axes.elements()
    }

    pub fn is_dense(&self) -> bool {
        self.axes.is_dense()
    }

    /// The longest vector in which this tensor is best accessed.
    pub fn vector(&self) -> usize {
        self.vector_up_to(VECTORS[usize::from(self.tensor.dtype.size() > 2)])
    }

    pub fn vector_up_to(&self, most: usize) -> usize {
        let (innermost, others) = (self.axes.0[0], &self.axes.0[1..]);
        let bytes = self.tensor.dtype.size();
        let start = self.tensor.handle.offset_start.unwrap_or(0) as usize / bytes;
        let rows = others.iter().flat_map(|axis| [innermost.size, axis.stride as usize]);
        let most = if innermost.stride == 1 { most } else { 1 };
        vector_dividing(most, &Vec::from_iter(rows.chain([start])))
    }

    /// Whether an output of `spec` can take this tensor's place.
    pub fn is_overwritable(&self, spec: &Spec) -> bool {
        self.tensor.can_mut()
            && self.is_dense_but_for_padding()
            && Spec::of(self.tensor) == *spec
            && is_private_to_stream(self.tensor)
    }

    /// CUDA and HIP pad rows. A view that skips over half of its buffer is no such tensor, and an
    /// output should not keep that buffer alive.
    fn is_dense_but_for_padding(&self) -> bool {
        let axes = &self.axes.0;
        let extent = |axis: &Axis| axis.size * axis.stride as usize;
        axes[0].stride == 1
            && axes.windows(2).all(|pair| extent(&pair[0]) <= pair[1].stride as usize)
            && extent(&axes[axes.len() - 1]) < 2 * self.elements()
    }

    /// In vectors of `vector` elements, which [`Self::vector`] must allow.
    pub fn view<E: Numeric, N: Size>(&self, vector: usize) -> FlatViewLaunch<E, N> {
        let mut axes = self.axes.0[..self.strided_axes()].to_vec();
        if let [innermost, others @ ..] = &mut axes[..] {
            innermost.size /= vector;
            others.iter_mut().for_each(|axis| axis.stride /= vector as isize);
        }
        let sizes = axes.iter().take(axes.len().saturating_sub(1)).map(|axis| axis.size);
        let strides = axes.iter().map(|axis| axis.stride as usize);
        FlatViewLaunch::new(buffer(self.tensor), sequence(sizes), sequence(strides))
    }
}

/// Whether every other stream's use of a tensor would be ordered with a write from this one.
///
/// CubeCL flushes the stream that allocated a buffer before any other uses it, and never the
/// reverse. A write from another stream would be missed, and a read that is queued on one overtaken.
fn is_private_to_stream(tensor: &CubeTensor) -> bool {
    // Another stream's read holds a binding until it has run. This stream's own launches hold one
    // until the device's thread has queued them, and its uploads until a flush: ask again after each.
    let (client, is_unbound) = (&tensor.client, || !tensor.handle.memory.is_bound());
    tensor.handle.stream == StreamId::current()
        && (is_unbound()
            || client.exclusive(is_unbound).unwrap_or(false)
            || (client.flush().is_ok() && is_unbound()))
}

pub(crate) fn sizes(tensor: &CubeTensor) -> &[usize] {
    tensor.meta.shape().as_slice()
}

pub(crate) fn strides(tensor: &CubeTensor) -> Vec<isize> {
    tensor.meta.strides().iter().map(|&stride| stride as isize).collect()
}

pub(crate) fn order_of(tensor: &CubeTensor, dims: Dims) -> DimOrder {
    DimOrder::new(sizes(tensor), &strides(tensor), dims)
}

fn capacity(tensor: &CubeTensor) -> usize {
    tensor.handle.size_in_used() as usize / tensor.dtype.size()
}

pub(crate) fn buffer(tensor: &CubeTensor) -> BufferArg {
    // SAFETY: the length is the handle's own.
    unsafe { BufferArg::from_raw_parts(tensor.handle.clone(), capacity(tensor)) }
}

pub(crate) fn sequence<T: LaunchArg>(
    items: impl IntoIterator<Item = T::RuntimeArg>,
) -> SequenceArg<T> {
    SequenceArg { values: items.into_iter().collect() }
}

pub(crate) fn element(dtype: DType) -> ElemType {
    dtype_to_storage_type(dtype)
}

pub(crate) fn types<const COUNT: usize>(dtypes: [DType; COUNT]) -> [ElemType; COUNT] {
    dtypes.map(element)
}

/// Launches are unchecked, and under Fusion a remote client chooses the shape that a tensor claims.
pub(crate) fn require_in_buffer(tensor: &CubeTensor, limits: Limits) -> Result<()> {
    let (sizes, strides) = (sizes(tensor), tensor.meta.strides());
    let reach =
        |(&size, &stride): (&usize, &usize)| size.saturating_sub(1) as u128 * stride as u128;
    let last: u128 = sizes.iter().zip(strides.iter()).map(reach).sum();
    let limit = capacity(tensor).min(limits.addressable_elements(tensor.dtype));
    require!(
        sizes.len() == strides.len() && (sizes.contains(&0) || last < limit as u128),
        "a tensor of shape {sizes:?} reaches element {last} of its buffer, of which {limit} can be addressed"
    );
    Ok(())
}

/// An uninitialised tensor on the device of `beside`, dense in `order`.
pub(crate) fn output(beside: &CubeTensor, spec: &Spec, order: &DimOrder) -> CubeTensor {
    reshaped(scratch(beside, spec.shape.num_elements(), spec.dtype), spec, order)
}

/// The start of a tensor's buffer, as a tensor that is dense in `order`.
pub(crate) fn reshaped(mut tensor: CubeTensor, spec: &Spec, order: &DimOrder) -> CubeTensor {
    let strides = Strides::new(&order.dense_strides(spec.sizes()));
    *tensor.meta = Metadata::new(spec.shape.clone(), strides);
    tensor
}

/// The same buffer and strides, with another size for the last dim.
pub(crate) fn with_last_size(mut tensor: CubeTensor, size: usize) -> CubeTensor {
    let shape = Spec::of(&tensor).resized(sizes(&tensor).len() - 1, size).shape;
    *tensor.meta = Metadata::new(shape, tensor.meta.strides().clone());
    tensor
}

/// An uninitialised, row-major matrix on the device of `beside`.
pub(crate) fn matrix(beside: &CubeTensor, sizes: [usize; 2], dtype: DType) -> CubeTensor {
    output(beside, &Spec { shape: Shape::new(sizes), dtype }, &DimOrder::rows(&sizes))
}

/// An uninitialised list on the device of `beside`.
pub(crate) fn scratch(beside: &CubeTensor, len: usize, dtype: DType) -> CubeTensor {
    let (client, device) = (beside.client.clone(), beside.device.clone());
    let handle = client.empty(len * dtype.size());
    let tensor = CubeTensor::new_contiguous(client, device, Shape::new([len]), handle, dtype);
    if let (Some(marker), words @ 1..) = (marker_of_fresh_memory(), len * dtype.size() / 4) {
        let all = buffer(&CubeTensor { dtype: DType::U32, ..tensor.clone() });
        mark_fresh::launch(
            &tensor.client,
            Limits::MINIMUM.grid_of_units(words),
            cube_dim(),
            all,
            words,
            marker as u32,
        );
    }
    tensor
}

#[cube(launch)]
fn mark_fresh(words: &mut [u32], count: usize, marker: u32) {
    if ABSOLUTE_POS < count {
        words[ABSOLUTE_POS] = marker;
    }
}

/// An empty buffer cannot be bound, so one that no unit touches stands in for it.
pub(crate) fn bindable(tensor: &CubeTensor) -> CubeTensor {
    if sizes(tensor).contains(&0) { scratch(tensor, 1, tensor.dtype) } else { tensor.clone() }
}

/// The least and the greatest value of a type, as scalars of `dtype`. WGSL has no literal for
/// infinity, so these reach a kernel as arguments.
pub(crate) fn range(stored: DType, dtype: DType) -> [InputScalar; 2] {
    let element = element(dtype);
    if stored.is_float() {
        return [f32::NEG_INFINITY, f32::INFINITY].map(|bound| InputScalar::new(bound, element));
    }
    integer_range(stored).map(|bound| InputScalar::new(bound, element))
}
