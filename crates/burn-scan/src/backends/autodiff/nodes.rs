//! A call as nodes of Burn's graph, each of which has a fixed number of parents and one output.
//!
//! The call's own node runs the backward rule. [`JoinNode`]s gather several tracked inputs into its
//! one parent, and several float outputs each hang an [`OutputNode`] on it.

use std::sync::{Arc, Mutex, PoisonError};

use burn_autodiff::checkpoint::base::Checkpointer;
use burn_autodiff::checkpoint::strategy::NoCheckpointing;
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{Backward, NodeGuard, Ops};
use burn_autodiff::{Autodiff, NodeId};
use burn_core::backend::tensor::FloatTensor;
use burn_core::backend::{BackendTensor, DispatchKindConversion, DispatchTensor, TensorMetadata};
use burn_core::tensor::Shape;

use crate::backends::dispatch::{self, unwrap};
use crate::backends::{ScanBackend, Tensors};
use crate::call::shared::refusal::{Refusal, Result, or_panic};
use crate::call::{BackwardContext, Family, Spec, require_room};

pub(super) type Tracked<B> = FloatTensor<Autodiff<B>>;

/// One node that descends from every tracked input. If none is tracked, the first stands for all.
pub(super) fn join<B: ScanBackend>(floats: Vec<&Tracked<B>>) -> Option<NodeGuard> {
    let mut tracked = floats.iter().filter(|input| input.is_tracked());
    let first = tracked.next().or(floats.first())?.node();
    Some(tracked.fold(first, |joined, input| {
        let node = Backward::<B, 2>::prepare::<NoCheckpointing>(JoinNode, [joined, input.node()]);
        node.compute_bound().stateless(input.primitive().clone()).node()
    }))
}

/// Only orders the graph: the call's node gives the inputs their gradients itself.
#[derive(Debug)]
struct JoinNode;

impl<B: ScanBackend> Backward<B, 2> for JoinNode {
    type State = ();

    fn backward(self, _: Ops<(), 2>, _: &mut Gradients, _: &mut Checkpointer) {}
}

/// Where the call's node finds the gradients of the outputs.
#[derive(Clone, Debug)]
pub(super) enum Upstream<B: ScanBackend> {
    /// The node is itself the only float output, which has this place.
    Own(usize),
    Shared(SharedGradients<B>),
}

/// By output. Those that the loss does not depend on stay `None`.
type SharedGradients<B> = Arc<Mutex<Vec<Option<FloatTensor<B>>>>>;

/// Gives each float output a node. `finish` registers the call's own, if any output is a float.
///
/// Burn frees a dropped graph by walking back from each node that has no child. If the call
/// `hands_on_state`, that state descends from the other output, so that a chain of calls has one such
/// node and not one for each call.
pub(super) fn attach<B: ScanBackend>(
    mut outputs: Tensors<B>,
    hands_on_state: bool,
    finish: impl FnOnce(FloatTensor<B>, Upstream<B>) -> Tracked<B>,
) -> Tensors<B>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    let is_float = |&place: &usize| matches!(outputs[place], BackendTensor::Float(_));
    let floats = Vec::from_iter((0..outputs.len()).filter(is_float));
    match floats[..] {
        [] => {}
        [place] => {
            let output = finish(outputs.remove(place).float(), Upstream::Own(place));
            outputs.insert(place, BackendTensor::Autodiff(output));
        }
        [first, ..] => {
            let shared: SharedGradients<B> = Arc::new(Mutex::new(vec![None; outputs.len()]));
            let call = finish(outputs[first].clone().float(), Upstream::Shared(shared.clone()));
            let mut sibling: Option<Tracked<B>> = None;
            for place in floats {
                let parent = sibling.as_ref().unwrap_or(&call).node();
                let shape = outputs[place].shape();
                let beside = sibling.as_ref().map(Spec::of);
                let node =
                    OutputNode::<B> { place, shape, shared: shared.clone(), sibling: beside };
                let node = node.prepare::<NoCheckpointing>([parent]).compute_bound();
                let output = node.stateless(outputs[place].clone().float());
                sibling = hands_on_state.then(|| output.clone());
                outputs[place] = BackendTensor::Autodiff(output);
            }
        }
    }
    outputs
}

/// Leaves its output's gradient for the call's node, which runs once, after all of these.
#[derive(Debug)]
struct OutputNode<B: ScanBackend> {
    place: usize,
    shape: Shape,
    shared: SharedGradients<B>,
    /// The other output that is this node's parent, if any.
    sibling: Option<Spec>,
}

impl<B: ScanBackend> Backward<B, 1> for OutputNode<B>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    type State = ();

    fn backward(self, ops: Ops<(), 1>, grads: &mut Gradients, _: &mut Checkpointer) {
        let gradient = grads.consume::<B>(&ops.node);
        // The parent's step runs next, and Burn panics unless it has a gradient. A single zero broadcasts to
        // a real one. If none is added to it, the parent knows it by its shape.
        if let (Some(sibling), [Some(parent)]) = (self.sibling, ops.parents) {
            let zero = B::float_zeros(
                vec![1; sibling.shape.rank()].into(),
                &gradient.device(),
                sibling.dtype.into(),
            );
            // Burn adds the two, and would abort if it had no room for the sum.
            let beside = DispatchTensor::from_backend(BackendTensor::<B>::Float(gradient.clone()));
            or_panic("backward", require_room(&beside, &[&sibling; 2]));
            grads.register::<B>(parent.id, zero);
        }
        let gradient = (gradient.shape() == self.shape).then_some(gradient);
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)[self.place] = gradient;
    }
}

#[derive(Debug)]
pub(super) struct CallNode(pub Arc<dyn Family>);

/// What the forward pass leaves for the backward one.
#[derive(Clone, Debug)]
pub(super) struct Record<B: ScanBackend> {
    pub specs: Vec<Spec>,
    /// The node of each input that needs a gradient.
    pub parents: Vec<Option<NodeId>>,
    pub saved_inputs: Vec<Option<SavedInput<B>>>,
    pub saved_outputs: Vec<Option<BackendTensor<B>>>,
    pub upstream: Upstream<B>,
}

#[derive(Clone, Debug)]
pub(super) enum SavedInput<B: ScanBackend> {
    /// A float, which under checkpointing Burn may recompute rather than hold.
    Checkpointed(NodeId),
    Held(BackendTensor<B>),
}

impl<B: ScanBackend> Backward<B, 1> for CallNode
where
    DispatchTensor: DispatchKindConversion<B>,
{
    type State = Record<B>;

    fn backward(self, ops: Ops<Record<B>, 1>, grads: &mut Gradients, saved: &mut Checkpointer) {
        let Record { specs, parents, saved_inputs, saved_outputs, upstream } = ops.state;
        let upstream = match upstream {
            Upstream::Own(place) => (0..=place)
                .map(|output| (output == place).then(|| grads.consume::<B>(&ops.node)))
                .collect(),
            Upstream::Shared(shared) => {
                std::mem::take(&mut *shared.lock().unwrap_or_else(PoisonError::into_inner))
            }
        };
        let wrap = DispatchTensor::from_backend;
        let wrap_float = |tensor| wrap(BackendTensor::<B>::Float(tensor));
        let mut retrieve = |input: SavedInput<B>| match input {
            SavedInput::Checkpointed(id) => wrap_float(saved.retrieve_node_output(id)),
            SavedInput::Held(tensor) => wrap(tensor),
        };
        let context = BackwardContext {
            specs,
            wanted: parents.iter().map(Option::is_some).collect(),
            inputs: saved_inputs.into_iter().map(|input| input.map(&mut retrieve)).collect(),
            outputs: saved_outputs.into_iter().map(|output| output.map(wrap)).collect(),
            upstream: upstream.into_iter().map(|gradient| gradient.map(wrap_float)).collect(),
            run: dispatch::run,
        };
        or_panic("backward", self.register_gradients::<B>(context, parents, grads));
    }
}

impl CallNode {
    fn register_gradients<B: ScanBackend>(
        &self,
        context: BackwardContext,
        parents: Vec<Option<NodeId>>,
        grads: &mut Gradients,
    ) -> Result<()>
    where
        DispatchTensor: DispatchKindConversion<B>,
    {
        let mut gradients = self.0.backward(context)?.into_iter();
        for (place, parent) in parents.into_iter().enumerate() {
            match (parent, gradients.next().flatten()) {
                (Some(parent), Some(gradient)) => {
                    grads.register::<B>(parent, unwrap::<B>(gradient.kind)?.float());
                }
                (Some(_), None) => {
                    return Err(Refusal(format!("{:?} gave input {place} no gradient", self.0)));
                }
                (None, _) => {}
            }
        }
        Ok(())
    }
}
