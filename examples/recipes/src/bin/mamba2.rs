//! Mamba-2's scan (arXiv 2405.21060) as linear attention.

use burn::prelude::*;
use burn_scan::{LinearAttention, linear_attention};

/// Gives `y`, and the last state as `[batch, heads, states, head_width]`. That is the transpose of the
/// state in Mamba-2's own code.
///
/// `x` is `[batch, len, heads, head_width]` and the step sizes `dt` are `[batch, len, heads]`. `a` has a
/// negative rate for each head. `b` and `c` are `[batch, len, groups, states]`.
fn mamba2(
    x: Tensor<4>,
    dt: Tensor<3>,
    a: Tensor<1>,
    [b, c]: [Tensor<4>; 2],
    state: Option<Tensor<4>>,
) -> (Tensor<4>, Tensor<4>) {
    let options =
        LinearAttention::new().log_decay(dt.clone() * a.unsqueeze()).scale(1.).state(state);
    linear_attention(c, b, x * dt.unsqueeze_dim(3), options)
}

fn main() {
    let device = Device::flex();
    let ones = Tensor::<4>::ones([1, 4, 1, 1], &device);
    let (dt, a) = (Tensor::ones([1, 4, 1], &device), Tensor::from_floats([0.5_f32.ln()], &device));
    println!("{}", mamba2(ones.clone(), dt, a, [ones.clone(), ones], None).0.flatten::<1>(0, 3));
}

#[test]
fn matches_a_loop_over_tokens_and_its_gradients() {
    use burn::tensor::{Distribution, Tolerance};

    let device = Device::flex().autodiff();
    device.seed(0);
    // Two groups of two heads, of width 3, with 5 states.
    let shapes = [[2, 20, 4, 3], [2, 20, 4, 1], [1, 1, 4, 1], [2, 20, 2, 5], [2, 20, 2, 5]];
    let inputs = shapes.map(|shape| Tensor::<4>::random(shape, Distribution::Default, &device));

    let ours = |[x, dt, a, b, c]: [Tensor<4>; 5]| {
        mamba2(x, dt.squeeze_dim(3), -a.flatten(0, 3), [b, c], None).0
    };
    let looped = |[x, dt, a, b, c]: [Tensor<4>; 5]| {
        let [b, c] =
            [b, c].map(|shared| shared.select(2, Tensor::from_ints([0, 0, 1, 1], &device)));
        let mut state = Tensor::<4>::zeros([2, 4, 3, 5], &device);
        let token = |t: usize| {
            let [x, dt, b, c] =
                [&x, &dt, &b, &c].map(|all| all.clone().narrow(1, t, 1).swap_dims(1, 2));
            let decay = (-dt.clone() * a.clone().swap_dims(1, 2)).exp();
            state = state.clone() * decay + (x * dt).transpose() * b;
            (state.clone() * c).sum_dim(3).reshape([2, 1, 4, 3])
        };
        Tensor::cat((0..20).map(token).collect(), 1)
    };
    let run = |function: &dyn Fn([Tensor<4>; 5]) -> Tensor<4>| {
        let leaves = inputs.clone().map(Tensor::require_grad);
        let y = function(leaves.clone());
        let gradients = y.clone().square().mean().backward();
        let gradient = |leaf: Tensor<4>| leaf.grad(&gradients).expect("a gradient");
        Vec::from_iter(leaves.map(gradient).into_iter().chain([y]).map(Tensor::into_data))
    };
    for (got, expected) in run(&ours).iter().zip(run(&looped)) {
        got.assert_approx_eq::<f32>(&expected, Tolerance::rel_abs(1e-4, 1e-6));
    }
}
