//! Graph attention (arXiv 1710.10903), which stores only a number for each edge and head.

use burn::module::Param;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::leaky_relu;
use burn_scan::{
    CrossEntropy, Edges, Reduce, cross_entropy, gather_reduce, index_add, index_reduce,
    index_select,
};

#[derive(Module, Debug)]
struct GraphAttention {
    projection: Linear,
    /// Each is `[1, heads, width]`, and scores a node as one end of an edge.
    as_source: Param<Tensor<3>>,
    as_target: Param<Tensor<3>>,
}

impl GraphAttention {
    fn new(inputs: usize, heads: usize, width: usize, device: &Device) -> Self {
        let normal = Distribution::Normal(0., (width as f64).sqrt().recip());
        let [as_source, as_target] =
            [(); 2].map(|()| Param::from_tensor(Tensor::random([1, heads, width], normal, device)));
        Self {
            projection: LinearConfig::new(inputs, heads * width).init(device),
            as_source,
            as_target,
        }
    }

    /// `[nodes, inputs]` to `[nodes, heads * width]`. A node attends to itself only if it has such an edge.
    fn forward(&self, x: Tensor<2>, sources: Tensor<1, Int>, targets: Tensor<1, Int>) -> Tensor<2> {
        let ([nodes, _], [_, heads, width]) = (x.dims(), self.as_source.dims());
        let x = self.projection.forward(x).reshape([nodes, heads, width]);
        let score = |direction: &Param<Tensor<3>>, ends: &Tensor<1, Int>| {
            index_select(
                (x.clone() * direction.val()).sum_dim(2).reshape([nodes, heads]),
                0,
                ends.clone(),
            )
        };
        let scores =
            leaky_relu(score(&self.as_source, &sources) + score(&self.as_target, &targets), 0.2);
        let weights = edge_softmax(scores, targets.clone(), nodes);
        gather_reduce(x, Edges::new(sources, targets, nodes).weights(weights), Reduce::Sum)
            .flatten(1, 2)
    }
}

/// `[edges, heads]` scores, and the node that each edge enters, to `[edges, heads]` weights.
///
/// A score of `-inf` masks its edge, which gets a weight of 0 even if the node has no other.
fn edge_softmax(scores: Tensor<2>, targets: Tensor<1, Int>, nodes: usize) -> Tensor<2> {
    let zeros = Tensor::zeros([nodes, scores.dims()[1]], (&scores.device(), scores.dtype()));
    // The shift only keeps `exp` in range, so it needs no gradient.
    let highest = Reduce::Max.include_self(false);
    let shifts = index_reduce(zeros.clone(), 0, targets.clone(), scores.clone().detach(), highest);
    let shifts = shifts.clone().mask_fill(shifts.equal_elem(f32::NEG_INFINITY), 0.);
    let odds = (scores - index_select(shifts, 0, targets.clone())).exp();
    let totals = index_add(zeros, 0, targets.clone(), odds.clone());
    let totals = totals.clone().mask_fill(totals.equal_elem(0.), 1.);
    odds / index_select(totals, 0, targets)
}

/// Two communities of 20 nodes, whose edges stay within them. A node's features are mostly noise, so only its
/// neighbours' tell which it is in.
fn communities(device: &Device) -> (Tensor<2>, [Tensor<1, Int>; 2], Tensor<1, Int>) {
    device.seed(0);
    let labels = Tensor::<1, Int>::arange(0..40, device) / 20;
    let features = Tensor::random([40, 4], Distribution::Normal(0., 1.), device)
        + labels.clone().float().unsqueeze_dim(1);
    let targets = Tensor::<1, Int>::arange(0..480, device) % 40;
    let sources = Tensor::<1, Int>::random([480], Distribution::Uniform(0., 20.), device)
        + targets.clone() / 20 * 20;
    (features, [sources, targets], labels)
}

/// The first loss and the last.
fn train(steps: usize) -> [f32; 2] {
    let device = Device::flex().autodiff();
    let (features, [sources, targets], labels) = communities(&device);
    let (mut layer, mut optimizer) =
        (GraphAttention::new(4, 2, 1, &device), AdamConfig::new().init());
    let mut losses = Vec::new();
    for _ in 0..steps {
        let loss = cross_entropy(
            layer.forward(features.clone(), sources.clone(), targets.clone()),
            labels.clone(),
            CrossEntropy::new(),
        );
        let gradients = GradientsParams::from_grads(loss.backward(), &layer);
        layer = optimizer.step(0.1, layer, gradients);
        losses.push(loss.into_scalar());
    }
    [losses[0], losses[steps - 1]]
}

fn main() {
    let [first, last] = train(60);
    println!("loss: {first:.3} -> {last:.3}");
}

#[test]
fn learns_the_communities() {
    let [first, last] = train(60);
    assert!(last < 0.15 && last < first / 3., "{first} -> {last}");
}

#[test]
fn matches_dense_attention_and_its_gradient() {
    let device = Device::flex().autodiff();
    let (features, [sources, targets], _) = communities(&device);
    let layer = GraphAttention::new(4, 2, 3, &device);
    let [of_sources, of_targets] =
        [&sources, &targets].map(|ends| ends.clone().one_hot::<2>(40).float());
    // An edge that is repeated counts as often, and the logarithm of a count of 0 masks it.
    let log_counts = of_targets.transpose().matmul(of_sources).log().unsqueeze::<3>();
    let dense = |x: Tensor<2>| {
        let x = layer.projection.forward(x).reshape([40, 2, 3]);
        let [from, to] = [&layer.as_source, &layer.as_target]
            .map(|direction| (x.clone() * direction.val()).sum_dim(2).swap_dims(0, 1));
        let scores = leaky_relu(from.transpose() + to, 0.2) + log_counts.clone();
        burn::tensor::activation::softmax(scores, 2)
            .matmul(x.swap_dims(0, 1))
            .swap_dims(0, 1)
            .flatten(1, 2)
    };
    let run = |forward: &dyn Fn(Tensor<2>) -> Tensor<2>| {
        let x = features.clone().require_grad();
        let y = forward(x.clone());
        [
            x.grad(&y.clone().square().sum().backward()).expect("a gradient").into_data(),
            y.into_data(),
        ]
    };
    for (got, expected) in
        run(&|x| layer.forward(x, sources.clone(), targets.clone())).iter().zip(run(&dense))
    {
        got.assert_approx_eq::<f32>(&expected, burn::tensor::Tolerance::absolute(1e-4));
    }
}

#[test]
fn very_low_scores_keep_their_weights() {
    let device = Device::flex();
    let weights = edge_softmax(
        Tensor::from_floats([[-200.], [-200.]], &device),
        Tensor::from_ints([1, 1], &device),
        3,
    );
    assert_eq!(Vec::from_iter(weights.into_data().iter::<f32>()), [0.5; 2]);
}

#[test]
fn a_node_whose_edges_are_all_masked_has_no_weight_and_no_gradient() {
    let (device, masked) = (Device::flex().autodiff(), f32::NEG_INFINITY);
    let scores = Tensor::from_floats([[1.], [masked], [masked]], &device).require_grad();
    let weights = edge_softmax(scores.clone(), Tensor::from_ints([0, 0, 1], &device), 2);
    assert_eq!(Vec::from_iter(weights.to_data().iter::<f32>()), [1., 0., 0.]);
    let gradient = scores.grad(&weights.sum().backward()).expect("a gradient");
    assert_eq!(Vec::from_iter(gradient.into_data().iter::<f32>()), [0.; 3]);
}
