//! Routing each token to its best few experts, which have room for only so many, with no read-back.

use burn::prelude::*;
use burn::tensor::activation::softmax;
use burn_scan::{Indexing, Order, Scan, cumsum, gather, index_add, index_select, topk};

/// The slot of a choice that is masked, or that found its expert full.
const DROPPED: i64 = -1;

/// A *choice* is one of a token's `k` experts. Every token's first choice is served before any second one.
struct Routing {
    /// Each choice's slot among all experts' slots.
    slots: Tensor<1, Int>,
    /// `[k, tokens, 1]`: the weight of each choice, through which the router gets its gradient.
    gates: Tensor<3>,
    experts: usize,
    capacity: usize,
}

impl Routing {
    /// `scores` are the router's logits, `[tokens, experts]`. A score of `-inf` masks its expert, so a padding
    /// token that has no other takes no slot.
    fn new(scores: Tensor<2>, k: usize, capacity: usize) -> Self {
        let (experts, device) = (scores.dims()[1], scores.device());
        let (best, choices) = topk(scores.transpose(), k, 0, Order::Descending);
        let is_masked = best.clone().equal_elem(f32::NEG_INFINITY);
        let choices = choices.mask_fill(is_masked.clone(), DROPPED).reshape([-1, 1]);
        let all = Tensor::arange(0..experts as i64, (&device, choices.dtype())).unsqueeze();
        let earlier = cumsum(choices.clone().equal(all).int(), Scan::along(0).exclusive(true));
        let places = gather(earlier, Indexing::along(1).ignore(DROPPED), choices.clone());
        let is_dropped = places
            .clone()
            .greater_equal_elem(capacity as i64)
            .bool_or(is_masked.clone().reshape([-1, 1]));
        // A softmax of nothing but `-inf` is NaN.
        let has_none = is_masked.all_dim(0).expand(best.shape());
        let slots = (choices * capacity as i64 + places).mask_fill(is_dropped, DROPPED);
        Self {
            slots: slots.squeeze_dim(1),
            gates: softmax(best.mask_fill(has_none, 0.), 0).unsqueeze_dim(2),
            experts,
            capacity,
        }
    }

    /// `[tokens, width]` to `[experts, capacity, width]`, with zeros in the slots that stay empty.
    fn dispatch(&self, tokens: Tensor<2>) -> Tensor<3> {
        let (k, width) = (self.gates.dims()[0], tokens.dims()[1]);
        let empty = Tensor::zeros(
            [self.experts * self.capacity, width],
            (&tokens.device(), tokens.dtype()),
        );
        let filled = index_add(
            empty,
            Indexing::along(0).ignore(DROPPED),
            self.slots.clone(),
            tokens.repeat_dim(0, k),
        );
        filled.reshape([self.experts, self.capacity, width])
    }

    /// Each token's weighted sum of its experts' outputs. A choice that was dropped adds nothing.
    fn combine(&self, outputs: Tensor<3>) -> Tensor<2> {
        let ([k, tokens, _], width) = (self.gates.dims(), outputs.dims()[2]);
        let chosen = index_select(
            outputs.flatten::<2>(0, 1),
            Indexing::along(0).ignore(DROPPED),
            self.slots.clone(),
        );
        (chosen.reshape([k, tokens, width]) * self.gates.clone()).sum_dim(0).squeeze_dim(0)
    }
}

fn main() {
    let device = Device::flex();
    let scores =
        Tensor::from_floats([[2., 1., 0.], [2., 0., 1.], [2., 1., 0.], [0., 2., 1.]], &device);
    let routing = Routing::new(scores, 2, 2);
    let inputs = routing.dispatch(Tensor::from_floats([[1.], [2.], [3.], [4.]], &device));
    println!("{inputs}");
    println!(
        "{}",
        routing.combine(inputs * Tensor::from_floats([[[1.]], [[10.]], [[100.]]], &device))
    );
}

#[test]
fn matches_a_queue_for_each_expert_and_its_gradients() {
    use burn::tensor::{Distribution, Tolerance};

    let (device, tokens, experts, k, capacity) = (Device::flex().autodiff(), 20, 4, 2, 9);
    device.seed(0);
    let normal =
        |shape: [usize; 2]| Tensor::<2>::random(shape, Distribution::Normal(0., 1.), &device);
    // The first expert overflows, and the last is never chosen.
    let scores = normal([tokens, experts]) + Tensor::from_floats([[2., 0., 0., -99.]], &device);
    let (x, gains) = (normal([tokens, 3]), normal([experts, 1]));

    let all = Vec::from_iter(scores.to_data().iter::<f32>());
    let (mut chosen, mut served, mut queues) =
        (vec![false; all.len()], vec![0_f32; all.len()], vec![0; experts]);
    for rank in 0..k {
        for at in 0..all.len() {
            let better =
                all[at / experts * experts..][..experts].iter().filter(|&&other| other > all[at]);
            if better.count() == rank {
                queues[at % experts] += 1;
                (chosen[at], served[at]) = (true, f32::from(queues[at % experts] <= capacity));
            }
        }
    }
    assert!(queues[0] > capacity && queues[3] == 0);

    // Each expert multiplies by a gain of its own.
    let ours = |scores: Tensor<2>, x: Tensor<2>| {
        let routing = Routing::new(scores, k, capacity);
        routing.combine(routing.dispatch(x) * gains.clone().unsqueeze_dim(2))
    };
    let dense = |scores: Tensor<2>, x: Tensor<2>| {
        let chosen = Tensor::<2, Bool>::from_data(
            TensorData::new(chosen.clone(), [tokens, experts]),
            &device,
        );
        let served = Tensor::from_data(TensorData::new(served.clone(), [tokens, experts]), &device);
        (softmax(scores.mask_fill(chosen.bool_not(), f32::NEG_INFINITY), 1) * served)
            .matmul(gains.clone())
            * x
    };
    let run = |function: &dyn Fn(Tensor<2>, Tensor<2>) -> Tensor<2>| {
        let leaves = [&scores, &x].map(|leaf| leaf.clone().require_grad());
        let y = function(leaves[0].clone(), leaves[1].clone());
        let gradients = y.clone().square().sum().backward();
        let [first, second] = leaves.map(|leaf| leaf.grad(&gradients).expect("a gradient"));
        [y, first, second].map(Tensor::into_data)
    };
    for (got, expected) in run(&ours).iter().zip(run(&dense)) {
        got.assert_approx_eq::<f32>(&expected, Tolerance::absolute(1e-4));
    }
}

#[test]
fn a_masked_expert_gets_no_token_and_loses_no_slot() {
    let (device, masked) = (Device::flex().autodiff(), f32::NEG_INFINITY);
    let scores =
        Tensor::from_floats([[masked, masked], [0., masked], [0., 0.]], &device).require_grad();
    let routing = Routing::new(scores.clone(), 2, 2);
    let inputs = routing.dispatch(Tensor::from_floats([[1.], [2.], [4.]], &device));
    assert_eq!(Vec::from_iter(inputs.to_data().iter::<f32>()), [2., 4., 4., 0.]);
    let y = routing.combine(inputs);
    assert_eq!(Vec::from_iter(y.to_data().iter::<f32>()), [0., 2., 4.]);
    let gradient = scores.grad(&y.sum().backward()).expect("a gradient");
    assert_eq!(Vec::from_iter(gradient.into_data().iter::<f32>()), [0.; 6]);
}
