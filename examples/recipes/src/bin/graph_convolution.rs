//! A graph convolution (arXiv 1609.02907), which never stores a row for each edge.

use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn_scan::{
    CrossEntropy, Edges, Reduce, cross_entropy, gather_reduce, index_add, index_select,
};

/// The graph's edges with a loop at each node, weighted by the inverse square roots of both ends' degrees. Make these
/// once for each graph.
fn normalized_edges(sources: Tensor<1, Int>, targets: Tensor<1, Int>, nodes: usize) -> Edges {
    let device = sources.device();
    let [sources, targets] = [sources, targets].map(|ends| {
        let loops = Tensor::arange(0..nodes as i64, (&device, ends.dtype()));
        Tensor::cat(vec![ends, loops], 0)
    });
    let ones = Tensor::<1>::ones(targets.shape(), &device);
    let scales =
        index_add(Tensor::zeros([nodes], &device), 0, targets.clone(), ones).sqrt().recip();
    let weights =
        index_select(scales.clone(), 0, sources.clone()) * index_select(scales, 0, targets.clone());
    Edges::new(sources, targets, nodes).weights(weights)
}

#[derive(Module, Debug)]
struct GraphConvolution {
    linear: Linear,
}

impl GraphConvolution {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        Self { linear: LinearConfig::new(inputs, outputs).init(device) }
    }

    /// `[nodes, inputs]` to `[nodes, outputs]`.
    fn forward(&self, x: Tensor<2>, edges: &Edges) -> Tensor<2> {
        self.linear.forward(gather_reduce(x, edges.clone(), Reduce::Sum))
    }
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
    let edges = normalized_edges(sources, targets, 40);
    let (mut layer, mut optimizer) =
        (GraphConvolution::new(4, 2, &device), AdamConfig::new().init());
    let mut losses = Vec::new();
    for _ in 0..steps {
        let loss = cross_entropy(
            layer.forward(features.clone(), &edges),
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
fn matches_a_dense_matrix_and_its_gradient() {
    let device = Device::flex().autodiff();
    let (features, [sources, targets], _) = communities(&device);
    let layer = GraphConvolution::new(4, 3, &device);
    let [of_sources, of_targets] =
        [&sources, &targets].map(|ends| ends.clone().one_hot::<2>(40).float());
    let counts = of_targets.transpose().matmul(of_sources) + Tensor::eye(40, &device);
    let scales = counts.clone().sum_dim(1).sqrt().recip();
    let (dense, edges) =
        (counts * scales.clone() * scales.transpose(), normalized_edges(sources, targets, 40));
    let run = |forward: &dyn Fn(Tensor<2>) -> Tensor<2>| {
        let x = features.clone().require_grad();
        let y = forward(x.clone());
        [
            x.grad(&y.clone().square().sum().backward()).expect("a gradient").into_data(),
            y.into_data(),
        ]
    };
    let expected = run(&|x| layer.linear.forward(dense.clone().matmul(x)));
    for (got, expected) in run(&|x| layer.forward(x, &edges)).iter().zip(expected) {
        got.assert_approx_eq::<f32>(&expected, burn::tensor::Tolerance::absolute(1e-5));
    }
}
