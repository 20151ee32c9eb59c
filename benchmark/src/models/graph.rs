//! Two layers that classify the nodes of a graph, trained with Adam: graph convolutions (arXiv 1609.02907), or graph
//! attention (arXiv 1710.10903).

use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::{leaky_relu, relu};

use super::operators::Operators;
use super::{Indices, Model, indices};
use crate::sections::indices::{UNIFORM, draw};

const WIDTH: usize = 128;
const CLASSES: usize = 16;

#[derive(Module, Debug)]
pub struct GraphNetwork {
    layers: Vec<Layer>,
    classifier: Linear,
}

#[derive(Module, Debug)]
struct Layer {
    projection: Linear,
    /// For attention, these score a node as a source and as a target.
    scores: Vec<Linear>,
}

#[derive(Clone)]
pub struct Graph {
    features: Tensor<2>,
    /// The sources and the targets, in no order.
    ends: [Indices; 2],
    /// Those of a convolution.
    weights: Tensor<2>,
    labels: Indices,
}

impl Model for GraphNetwork {
    const LEARNING_RATE: f64 = 1e-3;
    type Batch = Graph;

    /// With no heads, the layers are convolutions.
    fn new([nodes, edges, heads]: [usize; 3], device: &Device) -> (Self, Graph) {
        let linear =
            |outputs: usize| LinearConfig::new(WIDTH, outputs).with_bias(false).init(device);
        let layer = |_| Layer {
            projection: linear(WIDTH),
            scores: (0..2 * heads.min(1)).map(|_| linear(heads)).collect(),
        };
        let mut ends = draw(2 * edges, nodes, UNIFORM);
        let graph = Graph {
            features: Tensor::random([nodes, WIDTH], Distribution::Normal(0., 1.), device),
            ends: [indices(ends.split_off(edges), device), indices(ends, device)],
            weights: Tensor::random([edges, 1], Distribution::Uniform(0., 0.125), device),
            labels: indices(draw(nodes, CLASSES, UNIFORM), device),
        };
        (Self { layers: (0..2).map(layer).collect(), classifier: linear(CLASSES) }, graph)
    }

    fn optimizer() -> ModuleOptimizer {
        AdamConfig::new().init()
    }

    fn loss(&self, graph: &Graph, operators: &Operators) -> Tensor<1> {
        let x = self.layers.iter().fold(graph.features.clone(), |x, layer| {
            let x = layer.projection.forward(x);
            let weights = match &layer.scores[..] {
                [as_source, as_target] => attend(
                    [as_source, as_target].map(|score| score.forward(x.clone())),
                    &graph.ends,
                    operators,
                ),
                _ => graph.weights.clone(),
            };
            let (nodes, heads) = (x.dims()[0], weights.dims()[1]);
            relu(
                (operators.propagate)(
                    x.reshape([nodes, heads, WIDTH / heads]),
                    graph.ends.clone(),
                    weights,
                )
                .flatten(1, 2),
            )
        });
        (operators.loss)(self.classifier.forward(x), graph.labels.clone())
    }
}

/// A softmax over the edges that enter each node.
fn attend(
    [as_source, as_target]: [Tensor<2>; 2],
    [sources, targets]: &[Indices; 2],
    operators: &Operators,
) -> Tensor<2> {
    let (shape, device) = (as_source.dims(), as_source.device());
    let at_targets = |x: Tensor<2>| (operators.select)(x, targets.clone());
    let scores =
        leaky_relu((operators.select)(as_source, sources.clone()) + at_targets(as_target), 0.2);
    let shifts = (operators.max)(
        Tensor::full(shape, f32::MIN, &device),
        targets.clone(),
        scores.clone().detach(),
    );
    let odds = (scores - at_targets(shifts)).exp();
    odds.clone() / at_targets((operators.add)(Tensor::zeros(shape, &device), targets.clone(), odds))
}
