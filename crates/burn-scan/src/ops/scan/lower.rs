//! Turns a [`Scan`] and its tensors into a call.

use burn_core::backend::ops::BoolTensorOps;
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::kind::Basic;
use burn_core::tensor::{Shape, Tensor};

use super::Scan;
use crate::algebra::OperatorId;
use crate::backends::{require_one_device, run, run_one};
use crate::call::refusal::{Result, or_panic, require};
use crate::call::{Call, Dims, OffsetsCall, ScanCall, make_readable, position_dtype, settings};

impl Scan {
    /// The body of a public `function` with one input and one output.
    #[track_caller]
    pub(super) fn apply<const D: usize, K: Basic>(
        self,
        function: &str,
        operator: OperatorId,
        x: Tensor<D, K>,
    ) -> Tensor<D, K> {
        let mut outputs = or_panic(function, self.run(operator, vec![x.into_dispatch()]));
        Tensor::from_dispatch(outputs.swap_remove(0))
    }

    pub(super) fn resolve_dims(&self, rank: usize) -> Result<Dims> {
        match &self.dims {
            Some(dims) => Dims::resolve(dims, rank),
            None => Dims::resolve(&Vec::from_iter(0..rank as isize), rank),
        }
    }

    pub(super) fn run(
        self,
        operator: OperatorId,
        inputs: Vec<DispatchTensor>,
    ) -> Result<Vec<DispatchTensor>> {
        let signature = operator.signature();
        let (shape, stored) = (inputs[0].shape(), inputs[0].dtype());
        let wanted = self.dtype.unwrap_or(stored);
        let dims = self.resolve_dims(shape.rank())?;
        let mut call = ScanCall {
            exclusive: self.exclusive,
            reverse: self.reverse,
            chunk: self.chunk,
            outputs: signature.outputs,
            ..ScanCall::new(operator, dims, wanted)
        };
        if signature.positions {
            call.position_dtype = position_dtype(&inputs[0]);
        }
        let inputs = make_readable(inputs, wanted).into_iter().chain(self.mask(&shape, dims)?);
        run(&Call::Scan(call), inputs.collect())
    }

    /// Offsets and restarts as one mask.
    fn mask(self, shape: &Shape, dims: Dims) -> Result<Option<DispatchTensor>> {
        let restarts = self.restarts.map(|mask| *mask);
        let Some(offsets) = self.offsets else {
            return Ok(restarts);
        };
        let dtype = match &restarts {
            Some(mask) => mask.dtype(),
            None => settings(&offsets).bool_dtype.into(),
        };
        let len = dims.size(shape.as_slice());
        let marks = run_one(&Call::Offsets(OffsetsCall { len, dtype }), vec![*offsets])?;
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
}
