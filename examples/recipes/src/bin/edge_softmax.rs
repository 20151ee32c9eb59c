//! A softmax over the edges that enter each node, as graph attention needs.

use burn::prelude::*;
use burn_scan::{Reduce, index_add, index_reduce, index_select};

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

fn main() {
    let device = Device::flex();
    let scores = Tensor::from_floats([[1.], [500.], [2.], [-3.]], &device);
    println!("{}", edge_softmax(scores, Tensor::from_ints([0, 2, 0, 0], &device), 3));
}

#[test]
fn matches_a_dense_softmax_and_its_gradient() {
    use burn::tensor::{Distribution, Tolerance, activation::softmax};

    let (device, edges, nodes) = (Device::flex().autodiff(), 200, 30);
    device.seed(0);
    let normal = || Tensor::<2>::random([edges, 3], Distribution::Normal(0., 2.), &device);
    // Without the shift, `exp` of these would be zero. The last nodes have no edges.
    let (scores, upstream) = (normal() - 200., normal());
    let targets = Tensor::<1, Int>::random([edges], Distribution::Uniform(0., 25.), &device);
    let dense = |scores: Tensor<2>| {
        let apart = targets
            .clone()
            .reshape([edges, 1, 1])
            .not_equal(targets.clone().reshape([1, edges, 1]));
        let rows = scores.unsqueeze::<3>().expand([edges, edges, 3]);
        let weights =
            softmax(rows.mask_fill(apart.expand([edges, edges, 3]), f32::NEG_INFINITY), 1);
        (weights * Tensor::<2>::eye(edges, &device).unsqueeze_dim(2)).sum_dim(1).squeeze_dim(1)
    };
    let run = |function: &dyn Fn(Tensor<2>) -> Tensor<2>| {
        let scores = scores.clone().require_grad();
        let weights = function(scores.clone());
        let gradients = (weights.clone() * upstream.clone()).sum().backward();
        [weights.into_data(), scores.grad(&gradients).expect("a gradient").into_data()]
    };
    for (got, expected) in
        run(&|scores| edge_softmax(scores, targets.clone(), nodes)).iter().zip(run(&dense))
    {
        got.assert_approx_eq::<f32>(&expected, Tolerance::absolute(1e-5));
    }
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
