//! What the public functions of the sequence models share.

use burn_core::backend::DispatchTensor;
use burn_core::tensor::Tensor;

use crate::backends::{require_one_device, run};
use crate::call::shared::refusal::Result;
use crate::call::{Dims, SequenceModel, Sequences, Spec, cast, require_room, zeros_beside_empty};
use crate::ops::scan::Scan;

impl Scan {
    /// The optional inputs of a model that runs along `dim` of its `tokens`.
    pub(crate) fn sequences<const D: usize>(
        &self,
        tokens: &Tensor<D>,
        dim: usize,
        state: Option<Tensor<D>>,
    ) -> Result<Sequences<DispatchTensor>> {
        let restarts = self.mask_of_restarts(&tokens.clone().into_dispatch(), Dims::only(dim))?;
        Ok(Sequences::new(
            state.map(Tensor::into_dispatch),
            self.offsets.as_deref().cloned(),
            restarts,
        ))
    }

    /// Runs a model along dim 1. `tokens` is the input that has the shape of its first output.
    pub(crate) fn run_model<const D: usize>(
        &self,
        call: impl SequenceModel,
        mut inputs: Vec<DispatchTensor>,
        tokens: Tensor<D>,
    ) -> Result<(Tensor<D>, Tensor<D>)> {
        if !tokens.dims().contains(&0) {
            return run(&call.into(), inputs).map(pair);
        }
        let (_, [output, last]) =
            call.describe_forward(&Vec::from_iter(inputs.iter().map(Spec::of)))?;
        require_one_device(&inputs)?;
        let state = call.given().state.map(|()| Tensor::from_dispatch(inputs.swap_remove(0)));
        let last = self.check_offsets(unchanged(state, &last, &tokens)?, tokens.dims()[1])?;
        Ok((Tensor::from_dispatch(cast(tokens.into_dispatch(), output.dtype)?), last))
    }
}

pub(crate) fn pair<const D: usize>(mut outputs: Vec<DispatchTensor>) -> (Tensor<D>, Tensor<D>) {
    let last = Tensor::from_dispatch(outputs.remove(1));
    (Tensor::from_dispatch(outputs.remove(0)), last)
}

/// The `last` states of sequences that have no steps, on the device of `beside`.
pub(crate) fn unchanged<const D: usize>(
    state: Option<Tensor<D>>,
    last: &Spec,
    beside: &Tensor<D>,
) -> Result<Tensor<D>> {
    let beside = beside.clone().into_dispatch();
    let Some(state) = state.filter(|_| !last.sizes().contains(&0)) else {
        return zeros_beside_empty(last.clone(), &beside, run).map(Tensor::from_dispatch);
    };
    require_room(&beside, &[last])?;
    let state: Tensor<D> = Tensor::from_dispatch(cast(state.into_dispatch(), last.dtype)?);
    Ok(state.expand(last.shape.clone()))
}
