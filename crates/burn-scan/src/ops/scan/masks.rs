//! The cuts of a [`Scan`] as masks, which are true at the lowest index of each segment of `x`.

use burn_core::backend::ops::{BoolTensorOps, IntTensorOps};
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::kind::Basic;
use burn_core::tensor::{DType, Shape, Tensor};

use super::Scan;
use crate::backends::{admit_output, require_one_device, run_one};
use crate::call::shared::refusal::{Result, require};
use crate::call::{
    Call, CheckOffsetsCall, Dims, OffsetsCall, Spec, broadcasts, require_room, settings,
};

type Mask = Option<DispatchTensor>;

impl Scan {
    /// Every cut but those of `chunks`, which a scan's kernels take as shorter lanes.
    pub(in crate::ops) fn mask(&self, x: &DispatchTensor, dims: Dims) -> Result<Mask> {
        self.chunk_size()?;
        self.mask_with(self.segment_chunk, true, x, dims)
    }

    pub(in crate::ops) fn mask_of_every_cut(&self, x: &DispatchTensor, dims: Dims) -> Result<Mask> {
        self.mask_with(self.chunk_size()?, true, x, dims)
    }

    /// The cuts at which a carried state is forgotten: those of `restarts`, and those between two
    /// chunks of one segment. A segment's state therefore enters its first chunk.
    pub(in crate::ops) fn mask_of_restarts(&self, x: &DispatchTensor, dims: Dims) -> Result<Mask> {
        self.mask_with(self.chunk_size()?, false, x, dims)
    }

    /// Refuses bad offsets for a `result` that was put together from several calls, on a lane of `len`.
    pub(in crate::ops) fn check_offsets<const D: usize, K: Basic>(
        &self,
        result: Tensor<D, K>,
        len: usize,
    ) -> Result<Tensor<D, K>> {
        let Some(offsets) = self.offsets.as_deref() else {
            return Ok(result);
        };
        let inputs = vec![result.into_dispatch(), offsets.clone()];
        run_one(&Call::CheckOffsets(CheckOffsetsCall { len }), inputs).map(Tensor::from_dispatch)
    }

    /// The size of either kind of chunk.
    fn chunk_size(&self) -> Result<Option<usize>> {
        require!(
            self.chunk.is_none() || self.segment_chunk.is_none(),
            "`chunks` and `segment_chunks` cannot be given together"
        );
        Ok(self.chunk.or(self.segment_chunk))
    }

    /// `restarts`, with a mark every `chunk` elements, and at the offsets if it `marks_segments`.
    fn mask_with(
        &self,
        chunk: Option<usize>,
        marks_segments: bool,
        x: &DispatchTensor,
        dims: Dims,
    ) -> Result<Mask> {
        let (restarts, shape) = (self.restarts.as_deref().cloned(), x.shape());
        if chunk.is_none() && !(marks_segments && self.offsets.is_some()) {
            return Ok(restarts);
        }
        let whole_lane = || Dispatch::int_zeros(Shape::new([1]), &x.device(), DType::I32.into());
        let offsets = self.offsets.as_deref().cloned().unwrap_or_else(whole_lane);
        let call = OffsetsCall {
            len: dims.size(shape.as_slice()),
            dtype: match &restarts {
                Some(mask) => mask.dtype(),
                None => settings(&offsets).bool_dtype.into(),
            },
            marks_segments,
            chunk,
            chunks_follow_segments: self.segment_chunk.is_some(),
        };
        let marks = run_one(&Call::Offsets(call), vec![offsets])?;
        let sizes = (0..shape.rank()).map(|dim| if dims.contains(dim) { shape[dim] } else { 1 });
        let marks = Dispatch::bool_reshape(marks, Shape::from(sizes));
        match restarts {
            Some(restarts) => either(marks, restarts, &shape).map(Some),
            None => Ok(Some(marks)),
        }
    }
}

/// True where either mask is. Both must broadcast to `shape`.
fn either(
    marks: DispatchTensor,
    restarts: DispatchTensor,
    shape: &Shape,
) -> Result<DispatchTensor> {
    require_one_device([&marks, &restarts])?;
    let given = restarts.shape();
    require!(
        broadcasts(given.as_slice(), shape.as_slice()),
        "`restarts` of shape {:?} does not broadcast to {:?}",
        given.as_slice(),
        shape.as_slice()
    );
    let size = |dim: usize| if given[dim] == 1 { marks.shape()[dim] } else { given[dim] };
    let joined = Spec { shape: Shape::from((0..shape.rank()).map(size)), dtype: marks.dtype() };
    admit_output(&marks, &joined)?;
    // Burn may expand both masks before it joins them.
    require_room(&marks, &[&joined; 3])?;
    Ok(Dispatch::bool_or(marks, restarts))
}
