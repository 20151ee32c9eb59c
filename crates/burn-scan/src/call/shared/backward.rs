//! What autodiff and a family's backward rule give each other.

use burn_core::backend::{DispatchTensor, TensorMetadata};
use burn_core::tensor::{DType, Shape};

use super::convert::{cast, reshape, zeros, zeros_beside_empty};
use super::refusal::{Refusal, Result};
use crate::algebra::OperatorId;
use crate::algebra::dtype::accumulator;
use crate::call::{Dims, IndexAction, IndexCall, IndexRule, Run, ScanCall, Spec};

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
    pub run: Run,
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

    /// An output's gradient, or zeros of its `spec` if the loss does not depend on it. It leaves the
    /// gradient in place, since another output may need its device.
    pub fn upstream_or_zeros(&self, output: usize, spec: Spec) -> Result<DispatchTensor> {
        let any = self.upstream.iter().flatten().next();
        let any = any.ok_or_else(|| Refusal("no output has a gradient".into()))?;
        self.upstream.get(output).cloned().flatten().map_or_else(|| zeros(spec, any), Ok)
    }

    /// [Sums](sum_to) the `gradients` of the first inputs to their shapes and types, where they are wanted.
    pub fn sum_to_inputs(&self, gradients: Vec<DispatchTensor>) -> Result<Gradients> {
        let finish = |((gradient, spec), wanted): ((DispatchTensor, &Spec), &bool)| {
            wanted.then(|| sum_to(gradient, spec, self.run)).transpose()
        };
        gradients.into_iter().zip(&self.specs).zip(&self.wanted).map(finish).collect()
    }
}

/// Sums over any dims in front of those of `spec`, and over those on which it has a size of 1.
///
/// Burn's own sums may be tuned to another order in the next run, and may stall in a half type. A
/// `cumsum` has a fixed order, and runs in place.
pub(crate) fn sum_to(
    mut gradient: DispatchTensor,
    spec: &Spec,
    run: Run,
) -> Result<DispatchTensor> {
    let sizes = gradient.shape();
    if sizes != spec.shape && sizes.num_elements() == 0 {
        return zeros_beside_empty(spec.clone(), &gradient, run);
    }
    let extra = sizes.rank() - spec.shape.rank();
    let is_summed = |&dim: &usize| sizes[dim] > 1 && (dim < extra || spec.shape[dim - extra] == 1);
    for dim in (0..sizes.rank()).filter(is_summed) {
        let wide = accumulator(gradient.dtype(), spec.dtype);
        let scan =
            ScanCall { reverse: true, ..ScanCall::new(OperatorId::Sum, Dims::only(dim), wide) };
        let read = IndexCall { action: IndexAction::Read, dim, rule: IndexRule::default() };
        let first = zeros(Spec { shape: Shape::new([1]), dtype: DType::I32 }, &gradient)?;
        let mut inputs = run(&scan.into(), vec![gradient])?;
        inputs.push(first);
        gradient = run(&read.into(), inputs)?.swap_remove(0);
    }
    if extra > 0 {
        gradient = reshape(gradient, spec.shape.clone());
    }
    cast(gradient, spec.dtype)
}
