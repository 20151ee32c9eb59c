//! What autodiff and a family's backward rule give each other.

use burn_core::backend::{DispatchTensor, TensorMetadata};

use super::convert::full;
use super::refusal::{Refusal, Result};
use super::{Call, Spec};

/// The places of the inputs and outputs that a backward rule reads.
#[derive(Default)]
pub(crate) struct Saves {
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// A gradient for each tensor in order. Those at the end that are `None` may be left off.
pub(crate) type Gradients = Vec<Option<DispatchTensor>>;

/// The record of one forward call.
pub(crate) struct BackwardContext {
    /// Each input's shape and dtype.
    pub specs: Vec<Spec>,
    /// Whether each input needs a gradient.
    pub wanted: Vec<bool>,
    /// Each input and each output, if the call saves it.
    pub inputs: Vec<Option<DispatchTensor>>,
    pub outputs: Vec<Option<DispatchTensor>>,
    /// Each output's gradient, if the loss depends on it. At least one does.
    pub upstream: Gradients,
    /// Runs a call on the backend of its tensors, without recording it.
    pub run: fn(&Call, Vec<DispatchTensor>) -> Result<Vec<DispatchTensor>>,
}

impl BackwardContext {
    pub fn input(&self, place: usize) -> Result<DispatchTensor> {
        let saved = self.inputs.get(place).cloned().flatten();
        saved.ok_or_else(|| Refusal(format!("input {place} was not saved")))
    }

    /// Takes rather than clones, so that the rule can work in place.
    pub fn take_upstream(&mut self, output: usize) -> Result<DispatchTensor> {
        let upstream = self.upstream.get_mut(output).and_then(Option::take);
        upstream.ok_or_else(|| Refusal(format!("output {output} has no gradient")))
    }

    /// The gradient of each of the float `outputs`, which is zeros if the loss does not depend on it.
    pub fn take_all_upstream(
        &mut self,
        outputs: impl IntoIterator<Item = Spec>,
    ) -> Result<Vec<DispatchTensor>> {
        let device = self.upstream.iter().flatten().next().map(TensorMetadata::device);
        let device = device.ok_or_else(|| Refusal("no output has a gradient".into()))?;
        let mut upstream = std::mem::take(&mut self.upstream).into_iter();
        let gradient =
            |spec: Spec| upstream.next().flatten().unwrap_or_else(|| full(spec, 0, &device));
        Ok(outputs.into_iter().map(gradient).collect())
    }
}
