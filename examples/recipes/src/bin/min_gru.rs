//! A minGRU layer (arXiv 2410.01201), trained to recall the last marked value of a sequence.

use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::{Distribution, activation::sigmoid};
use burn_scan::linear_recurrence;

/// `h[t] = (1 - z[t]) * h[t-1] + z[t] * candidate[t]`, where both depend on `x[t]` alone.
#[derive(Module, Debug)]
struct MinGru {
    gate: Linear,
    candidate: Linear,
}

impl MinGru {
    fn new(inputs: usize, states: usize, device: &Device) -> Self {
        let linear = || LinearConfig::new(inputs, states).init(device);
        Self { gate: linear(), candidate: linear() }
    }

    /// `[batch, tokens, inputs]` to `[batch, tokens, states]`, every token at once.
    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let gate = sigmoid(self.gate.forward(x.clone()));
        linear_recurrence(1. - gate.clone(), gate * self.candidate.forward(x), None, 1)
    }
}

/// Tokens of a value and a mark, and at each the value that was last marked.
fn recall_task(device: &Device) -> (Tensor<3>, Tensor<3>) {
    let values = Tensor::random([16, 32, 1], Distribution::Normal(0., 1.), device);
    let marks = Tensor::random([16, 32, 1], Distribution::Bernoulli(0.2), device);
    let targets = linear_recurrence(1. - marks.clone(), marks.clone() * values.clone(), None, 1);
    (Tensor::cat(vec![values, marks], 2), targets)
}

/// The loss at each step.
fn train(steps: usize) -> Vec<f32> {
    let device = Device::flex().autodiff();
    device.seed(0);
    let (mut layer, mut optimizer) = (MinGru::new(2, 1, &device), AdamConfig::new().init());
    let mut losses = Vec::new();
    for _ in 0..steps {
        let (x, targets) = recall_task(&device);
        let loss = (layer.forward(x) - targets).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &layer);
        layer = optimizer.step(0.1, layer, gradients);
        losses.push(loss.into_scalar());
    }
    losses
}

fn main() {
    for (step, loss) in train(301).into_iter().enumerate().step_by(50) {
        println!("step {step:3}: loss {loss:.4}");
    }
}

#[test]
fn matches_a_loop_over_tokens() {
    let device = Device::flex();
    let (layer, (x, _)) = (MinGru::new(2, 3, &device), recall_task(&device));
    let mut state = Tensor::zeros([16, 1, 3], &device);
    for (token, scanned) in x.clone().iter_dim(1).zip(layer.forward(x).iter_dim(1)) {
        let gate = sigmoid(layer.gate.forward(token.clone()));
        state = (1. - gate.clone()) * state + gate * layer.candidate.forward(token);
        assert!(scanned.all_close(state.clone(), None, Some(1e-5)));
    }
}

#[test]
fn learns_to_recall() {
    let losses = train(150);
    assert!(losses[149] < losses[0] / 20., "{losses:?}");
}
