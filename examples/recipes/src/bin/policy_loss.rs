//! A clipped policy loss with an entropy bonus (PPO, arXiv 1707.06347), from one pass over the logits.

use burn::prelude::*;
use burn_scan::{Indexing, gather_log_softmax};

/// The action of a step that does not count, such as a prompt's token.
const PADDING: i64 = -100;
/// How far a step may move its action's probability, as a share of the old one.
const CLIP: f32 = 0.2;
const BONUS: f32 = 0.01;

/// The mean over the steps that count. `logits` is `[batch, steps, actions]`, with `-inf` for an action that is not
/// allowed. The others are `[batch, steps, 1]`, and `old` has each action's log-probability when it was taken.
fn policy_loss(
    logits: Tensor<3>,
    actions: Tensor<3, Int>,
    old: Tensor<3>,
    advantages: Tensor<3>,
) -> Tensor<1> {
    let is_padding = actions.clone().equal_elem(PADDING);
    let new = gather_log_softmax(logits, Indexing::along(-1).ignore(PADDING), actions);
    let ratios = (new.chosen - old).mask_fill(is_padding.clone(), 0.).exp();
    let gains = (ratios.clone() * advantages.clone())
        .min_pair(ratios.clamp(1. - CLIP, 1. + CLIP) * advantages);
    let count = is_padding.clone().bool_not().int().sum().clamp_min(1).float();
    -(gains + new.entropy * BONUS).mask_fill(is_padding, 0.).sum() / count
}

fn main() {
    let device = Device::flex();
    let logits = Tensor::from_floats([[[1., 0., f32::NEG_INFINITY], [0., 0., 0.]]], &device);
    let (actions, ones) =
        (Tensor::from_ints([[[0], [PADDING]]], &device), Tensor::ones([1, 2, 1], &device));
    println!("{}", policy_loss(logits, actions, -ones.clone(), ones));
}

#[test]
fn matches_a_loss_of_the_allowed_actions_and_the_steps_that_count() {
    use burn::tensor::{Distribution, Tolerance, activation::log_softmax};

    let device = Device::flex().autodiff();
    device.seed(0);
    let normal =
        |width: usize| Tensor::<3>::random([2, 9, width], Distribution::Normal(0., 1.), &device);
    let (logits, old, advantages) = (normal(5), normal(1) * 0.3 - 1.5, normal(1));
    let actions = Tensor::<3, Int>::random([2, 9, 1], Distribution::Uniform(0., 4.), &device);
    // The last action is never allowed, and the first two steps are padding whose logits are NaN.
    let ours = |logits: Tensor<3>| {
        let logits =
            logits.slice_fill(s![.., .., 4], f32::NEG_INFINITY).slice_fill(s![.., ..2], f32::NAN);
        policy_loss(
            logits,
            actions.clone().slice_fill(s![.., ..2], PADDING),
            old.clone(),
            advantages.clone(),
        )
    };
    let naive = |logits: Tensor<3>| {
        let [old, advantages] = [&old, &advantages].map(|x| x.clone().slice(s![.., 2..]));
        let logs = log_softmax(logits.slice(s![.., 2.., ..4]), 2);
        let ratios = (logs.clone().gather(2, actions.clone().slice(s![.., 2..])) - old).exp();
        let gains =
            (ratios.clone() * advantages.clone()).min_pair(ratios.clamp(0.8, 1.2) * advantages);
        ((logs.clone().exp() * logs).sum_dim(2) * BONUS - gains).mean()
    };
    let run = |loss: &dyn Fn(Tensor<3>) -> Tensor<1>| {
        let logits = logits.clone().require_grad();
        let loss = loss(logits.clone());
        [logits.grad(&loss.backward()).expect("a gradient").into_data(), loss.into_data()]
    };
    for (got, expected) in run(&ours).iter().zip(run(&naive)) {
        got.assert_approx_eq::<f32>(&expected, Tolerance::absolute(1e-5));
    }
}
