//! The cuts of a [`Scan`] as masks, which are true at the lowest index of each segment of `x`.

use burn_core::backend::ops::{BoolTensorOps, IntTensorOps};
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::{DType, Shape};

use super::Scan;
use crate::backends::{require_one_device, run_one};
use crate::call::refusal::{Result, require};
use crate::call::{Call, Dims, OffsetsCall, settings};

type Mask = Option<DispatchTensor>;

impl Scan {
    /// Every cut but those of `chunks`, which a scan's kernels take as shorter lanes.
    pub(super) fn mask(&self, x: &DispatchTensor, dims: Dims) -> Result<Mask> {
        require!(
            self.chunk.is_none() || self.segment_chunk.is_none(),
            "`chunks` and `segment_chunks` cannot be given together"
        );
        let restarts = self.restarts.as_deref().cloned();
        if self.offsets.is_none() && self.segment_chunk.is_none() {
            return Ok(restarts);
        }
        add_marks(restarts, self.offsets.as_deref(), self.segment_chunk, x, dims)
    }

    pub(super) fn mask_of_every_cut(&self, x: &DispatchTensor, dims: Dims) -> Result<Mask> {
        self.add_chunks(self.mask(x, dims)?, x, dims)
    }

    /// The cuts at which a carried state is forgotten: those of restarts and of both kinds of chunks.
    pub(super) fn mask_of_restarts(&self, x: &DispatchTensor, dims: Dims) -> Result<Mask> {
        match self.segment_chunk {
            Some(_) => self.mask(x, dims),
            None => self.add_chunks(self.restarts.as_deref().cloned(), x, dims),
        }
    }

    fn add_chunks(&self, mask: Mask, x: &DispatchTensor, dims: Dims) -> Result<Mask> {
        match self.chunk {
            Some(_) => add_marks(mask, None, self.chunk, x, dims),
            None => Ok(mask),
        }
    }
}

/// `restarts`, and marks at the offsets and at every `chunk` elements after each.
fn add_marks(
    restarts: Mask,
    offsets: Option<&DispatchTensor>,
    chunk: Option<usize>,
    x: &DispatchTensor,
    dims: Dims,
) -> Result<Mask> {
    let whole_lane = || Dispatch::int_zeros(Shape::new([1]), &x.device(), DType::I32.into());
    let (offsets, shape) = (offsets.cloned().unwrap_or_else(whole_lane), x.shape());
    let dtype = match &restarts {
        Some(mask) => mask.dtype(),
        None => settings(&offsets).bool_dtype.into(),
    };
    let len = dims.size(shape.as_slice());
    let marks = run_one(&Call::Offsets(OffsetsCall { len, dtype, chunk }), vec![offsets])?;
    let sizes = (0..shape.rank()).map(|dim| if dims.contains(dim) { shape[dim] } else { 1 });
    let marks = Dispatch::bool_reshape(marks, Shape::from(sizes));
    let Some(restarts) = restarts else {
        return Ok(Some(marks));
    };
    require_one_device([&marks, &restarts])?;
    require!(
        restarts.rank() == shape.rank() && restarts.shape().broadcast(&marks.shape()).is_ok(),
        "`restarts` of shape {:?} does not broadcast to {:?}",
        restarts.shape().as_slice(),
        shape.as_slice()
    );
    Ok(Some(Dispatch::bool_or(marks, restarts)))
}
