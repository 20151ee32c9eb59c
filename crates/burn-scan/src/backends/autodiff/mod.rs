//! Records a call in Burn's graph. The backward rules themselves live with their families.

mod nodes;
#[cfg(all(test, feature = "flex"))]
mod tests;

use std::sync::Arc;

use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::strategy::NoCheckpointing;
use burn_autodiff::ops::{Backward, OpsKind};
use burn_core::backend::{
    AutodiffBackend, BackendTensor, DispatchAutodiffContext, DispatchKindConversion,
    DispatchTensor, DispatchTensorKind, GradientCheckpointingStrategy,
};

use super::dispatch::{Forward, unwrap};
use super::{ScanBackend, Tensors};
use crate::call::shared::refusal::Result;
use crate::call::{Family, Spec};
use nodes::{CallNode, Record, SavedInput, Tracked};

/// Runs `forward`, which is `call` on the inner backend, and records it.
pub(super) fn run<B: ScanBackend>(
    call: Arc<dyn Family>,
    inputs: Vec<DispatchTensor>,
    strategy: GradientCheckpointingStrategy,
    forward: Forward<B>,
) -> Result<Vec<DispatchTensor>>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    let input = |input: DispatchTensor| match input.kind {
        DispatchTensorKind::Autodiff(inner) => unwrap::<B>(*inner),
        plain => unwrap::<B>(plain).map(with_node),
    };
    let output = |tensor: BackendTensor<B>| {
        let has_node = matches!(tensor, BackendTensor::Autodiff(_));
        let mut kind = DispatchTensor::from_backend(tensor).kind;
        if has_node {
            kind = DispatchTensorKind::Autodiff(Box::new(kind));
        }
        DispatchTensor { kind, autodiff: DispatchAutodiffContext::Enabled(strategy) }
    };
    let inputs = inputs.into_iter().map(input).collect::<Result<_>>()?;
    Ok(record(call, inputs, forward)?.into_iter().map(output).collect())
}

fn record<B: ScanBackend>(
    call: Arc<dyn Family>,
    inputs: Tensors<B>,
    forward: Forward<B>,
) -> Result<Tensors<B>>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    let Some(parent) = nodes::join::<B>(inputs.iter().filter_map(float).collect()) else {
        return Ok(forward(inputs)?.into_iter().map(with_node).collect());
    };
    let specs = Vec::from_iter(inputs.iter().map(Spec::of));
    let tracked = |input| float(input).filter(|input| input.is_tracked()).map(Tracked::<B>::id);
    let parents = Vec::from_iter(inputs.iter().map(tracked));
    let saves = call.saves(&specs, &Vec::from_iter(parents.iter().map(Option::is_some)));

    let hands_on_state = call.hands_on_state();

    // A strategy only decides whether a memory-bound node is recomputed, and this one never is.
    let mut node = CallNode(call).prepare::<NoCheckpointing>([parent]).compute_bound().stateful();
    let mut saved_inputs = Vec::new();
    if let OpsKind::Tracked(node) = &mut node {
        for (place, input) in inputs.iter().enumerate() {
            saved_inputs.push(saves.inputs.contains(&place).then(|| match float(input) {
                Some(input) => SavedInput::Checkpointed(node.checkpoint(input)),
                None => SavedInput::Held(input.clone()),
            }));
        }
    }

    let outputs = forward(inputs.into_iter().map(without_node).collect())?;
    let save = |place: usize| saves.outputs.contains(&place).then(|| outputs[place].clone());
    let saved_outputs = (0..outputs.len()).map(save).collect();
    Ok(nodes::attach(outputs, hands_on_state, |primitive, upstream| match node {
        OpsKind::UnTracked(node) => node.finish(primitive),
        OpsKind::Tracked(node) => {
            node.finish(Record { specs, parents, saved_inputs, saved_outputs, upstream }, primitive)
        }
    }))
}

fn float<B: ScanBackend>(tensor: &BackendTensor<B>) -> Option<&Tracked<B>> {
    match tensor {
        BackendTensor::Autodiff(tensor) => Some(tensor),
        _ => None,
    }
}

/// Makes a plain float a constant of the graph.
fn with_node<B: ScanBackend>(tensor: BackendTensor<B>) -> BackendTensor<B> {
    match tensor {
        BackendTensor::Float(tensor) => BackendTensor::Autodiff(Autodiff::<B>::from_inner(tensor)),
        other => other,
    }
}

fn without_node<B: ScanBackend>(tensor: BackendTensor<B>) -> BackendTensor<B> {
    match tensor {
        BackendTensor::Autodiff(tensor) => BackendTensor::Float(tensor.into_primitive()),
        other => other,
    }
}
