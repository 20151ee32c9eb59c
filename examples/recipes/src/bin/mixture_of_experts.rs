//! A mixture of experts that drops no token. Each expert multiplies only the tokens that chose it.

use burn::module::Param;
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::{relu, softmax};
use burn_scan::{
    Edges, Indexing, Order, Reduce, gather_reduce, index_add, index_select, sort, split, topk,
    unbind,
};

#[derive(Module, Debug)]
struct Experts {
    /// `[experts, width, hidden]`
    widen: Param<Tensor<3>>,
    /// `[experts, hidden, width]`
    narrow: Param<Tensor<3>>,
}

impl Experts {
    fn new(experts: usize, width: usize, hidden: usize, device: &Device) -> Self {
        let stack = |rows: usize, columns: usize| {
            Param::from_tensor(Tensor::random(
                [experts, rows, columns],
                Distribution::Normal(0., (rows as f64).sqrt().recip()),
                device,
            ))
        };
        Self { widen: stack(width, hidden), narrow: stack(hidden, width) }
    }

    /// Mixes each token's `k` best experts. `x` is `[tokens, width]`, and `scores` are the router's logits,
    /// `[tokens, experts]`. A score of `-inf` masks its expert, and a token that has no other gives zeros.
    fn forward(&self, x: Tensor<2>, scores: Tensor<2>, k: usize) -> Tensor<2> {
        let ([tokens, experts], device) = (scores.dims(), x.device());
        let (best, choices) = topk(scores, k, 1, Order::Descending);
        let is_masked = best.clone().equal_elem(f32::NEG_INFINITY);
        // A softmax of nothing but `-inf` is NaN.
        let gates =
            softmax(best.mask_fill(is_masked.clone().all_dim(1).expand([tokens, k]), 0.), 1)
                .flatten::<1>(0, 1);
        // The masked choices sort after every expert's.
        let (choices, order) = sort(
            choices.mask_fill(is_masked, experts as i64).flatten::<1>(0, 1),
            0,
            Order::Ascending,
        );

        // The shapes of the products depend on these counts, so they are the one thing that is read back.
        let zeros = Tensor::zeros([experts], (&device, choices.dtype()));
        let counts = index_add(
            zeros,
            Indexing::along(0).ignore(experts as i64),
            choices.clone(),
            choices.ones_like(),
        );
        let counts = Vec::from_iter(counts.into_data().iter::<i64>().map(|count| count as usize));
        let served = counts.iter().sum();
        if served == 0 {
            return x.zeros_like();
        }
        let order = order.narrow(0, 0, served);
        let token_of_choice = order.clone() / k as i64;

        let groups = split(index_select(x, 0, token_of_choice.clone()), 0, &counts);
        let weights =
            unbind::<3, 2, _>(self.widen.val(), 0).into_iter().zip(unbind(self.narrow.val(), 0));
        let busy = groups.into_iter().zip(weights).filter(|(group, _)| group.dims()[0] > 0);
        let outputs = busy.map(|(group, (widen, narrow))| relu(group.matmul(widen)).matmul(narrow));
        let back = Edges::new(Tensor::arange(0..served as i64, &device), token_of_choice, tokens);
        gather_reduce(
            Tensor::cat(outputs.collect(), 0),
            back.weights(index_select(gates, 0, order)),
            Reduce::Sum,
        )
    }
}

fn main() {
    let device = Device::flex();
    let scores = Tensor::from_floats([[2., 1., 0.], [2., 0., 1.], [0., 2., 1.]], &device);
    println!(
        "{}",
        Experts::new(3, 2, 8, &device).forward(Tensor::ones([3, 2], &device), scores, 2)
    );
}

#[test]
fn matches_every_expert_on_every_token_and_its_gradients() {
    let (device, tokens, experts) = (Device::flex().autodiff(), 20, 4);
    device.seed(0);
    let normal =
        |shape: [usize; 2]| Tensor::<2>::random(shape, Distribution::Normal(0., 1.), &device);
    // The first expert gets most tokens, and the third gets none.
    let scores = normal([tokens, experts]) + Tensor::from_floats([[2., 0., -99., 0.]], &device);
    let (x, layer) = (normal([tokens, 3]), Experts::new(experts, 3, 5, &device));
    let dense = |x: Tensor<2>, scores: Tensor<2>| {
        let is_left_out = scores.clone().lower(
            scores.clone().detach().sort_descending(1).slice(s![.., 1]).expand([tokens, experts]),
        );
        let gates = softmax(scores.mask_fill(is_left_out, f32::NEG_INFINITY), 1)
            .transpose()
            .unsqueeze_dim(2);
        (relu(x.unsqueeze().matmul(layer.widen.val())).matmul(layer.narrow.val()) * gates)
            .sum_dim(0)
            .squeeze_dim(0)
    };
    let run = |forward: &dyn Fn(Tensor<2>, Tensor<2>) -> Tensor<2>| {
        let leaves = [&x, &scores].map(|leaf| leaf.clone().require_grad());
        let y = forward(leaves[0].clone(), leaves[1].clone());
        let gradients = y.clone().square().sum().backward();
        let of_weights = [&layer.widen, &layer.narrow]
            .map(|weight| weight.grad(&gradients).expect("a gradient").into_data());
        [
            leaves.map(|leaf| leaf.grad(&gradients).expect("a gradient").into_data()).to_vec(),
            of_weights.into(),
            vec![y.into_data()],
        ]
        .concat()
    };
    for (got, expected) in run(&|x, scores| layer.forward(x, scores, 2)).iter().zip(run(&dense)) {
        got.assert_approx_eq::<f32>(&expected, burn::tensor::Tolerance::absolute(1e-4));
    }
}

#[test]
fn a_masked_expert_gets_no_token() {
    let (device, masked) = (Device::flex().autodiff(), f32::NEG_INFINITY);
    let gains = Param::from_tensor(Tensor::from_floats([[[1.]], [[10.]]], &device));
    let layer = Experts { widen: gains.clone(), narrow: gains };
    let scores =
        Tensor::from_floats([[masked, masked], [0., masked], [masked, 0.]], &device).require_grad();
    let y =
        layer.forward(Tensor::from_floats([[f32::NAN], [2.], [4.]], &device), scores.clone(), 2);
    assert_eq!(Vec::from_iter(y.to_data().iter::<f32>()), [0., 2., 400.]);
    let gradient = scores.grad(&y.sum().backward()).expect("a gradient");
    assert_eq!(Vec::from_iter(gradient.into_data().iter::<f32>()), [0.; 6]);
}
