//! Cutting a tensor into consecutive parts. They are Burn's slices, and their gradient is one concatenation.

use burn_core::backend::ops::{BoolTensorOps, FloatTensorOps, IntTensorOps};
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::{DType, Slice};

use crate::call::shared::convert::zeros;
use crate::call::shared::refusal::{Result, require};
use crate::call::{
    BackwardContext, Composed, Family, Gradients, Run, Spec, require_room, reshape,
    zeros_beside_empty,
};

/// Takes the whole, and gives a part for each of the `sizes` along `dim`.
#[derive(Debug)]
pub(crate) struct Parts {
    pub dim: usize,
    pub sizes: Vec<usize>,
    /// Whether each part, which must then have a size of 1, loses that dim.
    pub removes_dim: bool,
}

impl Family for Parts {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let (whole, dim) = (&inputs[0], self.dim);
        let total: u128 = self.sizes.iter().map(|&size| size as u128).sum();
        require!(
            total == whole.shape[dim] as u128,
            "the sizes add up to {total}, but dim {dim} of shape {:?} has a length of {}",
            whole.sizes(),
            whole.shape[dim]
        );
        let part = |&size: &usize| {
            let mut part = whole.resized(dim, size);
            if self.removes_dim {
                part.shape.remove(dim);
            }
            part
        };
        Ok(self.sizes.iter().map(part).collect())
    }

    fn backward(&self, context: BackwardContext) -> Result<Gradients> {
        let BackwardContext { specs, upstream, run, .. } = context;
        let whole = &specs[0];
        let beside = upstream.iter().flatten().next().expect("a part with a gradient").clone();
        require_room(&beside, &[whole; 2])?;
        if whole.sizes().contains(&0) {
            return Ok(vec![Some(zeros(whole.clone(), &beside)?)]);
        }
        let mut parts = Vec::from_iter(self.sizes.iter().zip(upstream).filter(|part| *part.0 > 0));
        // Neighbours that went unused share one tensor of zeros.
        let pieces = parts.chunk_by_mut(|left, right| left.1.is_none() && right.1.is_none());
        let pieces = pieces.map(|piece| {
            let spec = whole.resized(self.dim, piece.iter().map(|part| part.0).sum());
            match piece[0].1.take() {
                Some(gradient) => Ok(reshape(gradient, spec.shape)),
                None => zeros_beside_empty(spec, &beside, run),
            }
        });
        Ok(vec![Some(Dispatch::float_cat(pieces.collect::<Result<_>>()?, self.dim))])
    }
}

impl Composed for Parts {
    fn forward(&self, inputs: Vec<DispatchTensor>, _run: Run) -> Result<Vec<DispatchTensor>> {
        let (whole, mut end) = (&inputs[0], 0);
        // Burn copies a part that it cannot describe as a view.
        require_room(whole, &[&Spec::of(whole); 2])?;
        let mut slices = Vec::from_iter(whole.shape().iter().map(|&size| Slice::from(0..size)));
        let part = |(&size, spec): (&usize, Spec)| {
            (slices[self.dim], end) = (Slice::from(end..end + size), end + size);
            let part = match spec.dtype {
                // Burn's slices may panic on an empty tensor.
                _ if spec.sizes().contains(&0) => return zeros(spec, whole),
                DType::Bool(_) => Dispatch::bool_slice(whole.clone(), &slices),
                dtype if dtype.is_float() => Dispatch::float_slice(whole.clone(), &slices),
                _ => Dispatch::int_slice(whole.clone(), &slices),
            };
            Ok(reshape(part, spec.shape))
        };
        self.sizes.iter().zip(self.describe_outputs(&[Spec::of(whole)])?).map(part).collect()
    }
}
