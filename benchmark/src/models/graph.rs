//! One layer of graph attention (arXiv 1710.10903) that classifies nodes, trained with Adam.

use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::{leaky_relu, relu};

use super::{Indices, Model, Operators, indices};
use crate::sections::indices::{UNIFORM, draw};

const HEADS: usize = 4;
const HEAD_WIDTH: usize = 16;
const WIDTH: usize = HEADS * HEAD_WIDTH;

#[derive(Module, Debug)]
pub struct GraphAttention {
    projection: Linear,
    as_source: Linear,
    as_target: Linear,
    classifier: Linear,
}

pub struct Graph {
    features: Tensor<2>,
    sources: Indices,
    targets: Indices,
    labels: Indices,
}

impl Model for GraphAttention {
    const NAME: &'static str = "graph attention";
    const LEARNING_RATE: f64 = 1e-3;
    type Batch = Graph;

    fn new([nodes, edges, classes]: [usize; 3], device: &Device) -> (Self, Graph) {
        let linear =
            |outputs: usize| LinearConfig::new(WIDTH, outputs).with_bias(false).init(device);
        let model = Self {
            projection: linear(WIDTH),
            as_source: linear(HEADS),
            as_target: linear(HEADS),
            classifier: linear(classes),
        };
        let mut ends = draw(2 * edges, nodes, UNIFORM);
        let graph = Graph {
            features: Tensor::random([nodes, WIDTH], Distribution::Normal(0., 1.), device),
            sources: indices(ends.split_off(edges), device),
            targets: indices(ends, device),
            labels: indices(draw(nodes, classes, UNIFORM), device),
        };
        (model, graph)
    }

    fn optimizer() -> ModuleOptimizer {
        AdamConfig::new().init()
    }

    fn loss(&self, graph: &Graph, operators: &Operators) -> Tensor<1> {
        let x = self.projection.forward(graph.features.clone());
        let (device, nodes, [edges]) = (x.device(), x.dims()[0], graph.sources.dims());
        let at_sources = |x: Tensor<2>| (operators.select)(x, graph.sources.clone());
        let at_targets = |x: Tensor<2>| (operators.select)(x, graph.targets.clone());
        let sum_by_target = |values: Tensor<2>| {
            let zeros = Tensor::zeros([nodes, values.dims()[1]], &device);
            (operators.add)(zeros, graph.targets.clone(), values)
        };

        let scores = at_sources(self.as_source.forward(x.clone()))
            + at_targets(self.as_target.forward(x.clone()));
        let scores = leaky_relu(scores, 0.2);
        // A softmax over the edges that enter each node.
        let lowest = Tensor::full([nodes, HEADS], f32::MIN, &device);
        let shifts = (operators.max)(lowest, graph.targets.clone(), scores.clone().detach());
        let odds = (scores - at_targets(shifts)).exp();
        let weights = odds.clone() / at_targets(sum_by_target(odds));

        let messages = at_sources(x).reshape([edges, HEADS, HEAD_WIDTH]) * weights.unsqueeze_dim(2);
        let logits = self.classifier.forward(relu(sum_by_target(messages.flatten(1, 2))));
        (operators.loss)(logits, graph.labels.clone())
    }
}
