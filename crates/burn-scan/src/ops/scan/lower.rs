//! Turns a [`Scan`] and its tensors into a call.

use burn_core::backend::{DispatchTensor, TensorMetadata};
use burn_core::tensor::Tensor;
use burn_core::tensor::kind::Basic;

use super::Scan;
use crate::algebra::OperatorId;
use crate::backends::run;
use crate::call::shared::refusal::{Result, or_panic, require};
use crate::call::{Call, Dims, ScanCall, make_readable, position_dtype};

impl Scan {
    /// The body of a public `function` with one input and one output.
    #[track_caller]
    pub(in crate::ops) fn apply<const D: usize, K: Basic>(
        self,
        function: &str,
        operator: OperatorId,
        x: Tensor<D, K>,
    ) -> Tensor<D, K> {
        let mut outputs = or_panic(function, self.run(operator, vec![x.into_dispatch()]));
        Tensor::from_dispatch(outputs.swap_remove(0))
    }

    pub(in crate::ops) fn resolve_dims(&self, rank: usize) -> Result<Dims> {
        match &self.dims {
            Some(dims) => Dims::resolve(dims, rank),
            None => Dims::resolve(&Vec::from_iter(0..rank as isize), rank),
        }
    }

    pub(in crate::ops) fn run(
        &self,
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
            has_offsets: self.offsets.is_some(),
            ..ScanCall::new(operator, dims, wanted)
        };
        if signature.positions {
            call.position_dtype = position_dtype(&inputs[0]);
        }
        let mask = self.mask(&inputs[0], dims)?;
        let inputs = make_readable(inputs, wanted)?.into_iter().chain(mask);
        run(&Call::Scan(call), inputs.chain(self.offsets.as_deref().cloned()).collect())
    }

    /// The dim of a scan that has no meaning over several, and no exclusive form.
    pub(in crate::ops) fn single_inclusive_dim(&self, rank: usize) -> Result<usize> {
        require!(!self.exclusive, "this scan cannot be `exclusive`");
        let dims = Vec::from_iter(self.resolve_dims(rank)?.iter());
        require!(dims.len() == 1, "this scan takes one dim, but was given {dims:?}");
        Ok(dims[0])
    }
}
