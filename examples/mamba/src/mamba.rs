//! Mamba's layer (arXiv 2312.00752), with a state that carries a sequence from one call to the next.
//!
//! This file needs only `burn` and `burn_scan`, so it can be copied into another model.

use burn::module::Param;
use burn::nn::{Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::{silu, softplus};
use burn_scan::{CausalConv, causal_conv1d, selective_scan};

#[derive(Config, Debug)]
pub struct MambaConfig {
    pub width: usize,
    /// For each of the layer's `2 * width` channels.
    #[config(default = 16)]
    pub states: usize,
    /// The tokens that the convolution sees.
    #[config(default = 4)]
    pub window: usize,
}

impl MambaConfig {
    pub fn init(&self, device: &Device) -> Mamba {
        let (channels, rank) = (2 * self.width, self.width.div_ceil(16));
        let linear =
            |from: usize, to: usize| LinearConfig::new(from, to).with_bias(false).init(device);
        // As in the paper, steps begin between 0.001 and 0.1, and state `n` decays at the rate `n`.
        let log_steps = Distribution::Uniform(0.001f64.ln(), 0.1f64.ln());
        let step_bias = Param::from_tensor(Tensor::random([channels], log_steps, device));
        let rates = Tensor::arange(1..self.states as i64 + 1, device).float();
        let bound = (self.window as f64).sqrt().recip();
        let small = Distribution::Uniform(-bound, bound);
        Mamba {
            input: linear(self.width, channels),
            gate: linear(self.width, channels),
            taps: Param::from_tensor(Tensor::random([channels, self.window], small, device)),
            bias: Param::from_tensor(Tensor::random([channels], small, device)),
            narrow_step: linear(channels, rank),
            step: Linear { bias: Some(step_bias), ..linear(rank, channels) },
            b: linear(channels, self.states),
            c: linear(channels, self.states),
            log_rates: Param::from_tensor(rates.log().unsqueeze().repeat_dim(0, channels)),
            skip: Param::from_tensor(Tensor::ones([channels], device)),
            output: linear(channels, self.width),
        }
    }
}

/// What the layer remembers of the tokens so far: the convolution's state, and the scan's.
pub type MambaState = (Tensor<3>, Tensor<3>);

#[derive(Module, Debug)]
pub struct Mamba {
    input: Linear,
    gate: Linear,
    taps: Param<Tensor<2>>,
    bias: Param<Tensor<1>>,
    narrow_step: Linear,
    step: Linear,
    b: Linear,
    c: Linear,
    log_rates: Param<Tensor<2>>,
    skip: Param<Tensor<1>>,
    output: Linear,
}

impl Mamba {
    /// Takes and returns `[batch, tokens, width]`.
    pub fn forward(&self, x: Tensor<3>, state: Option<MambaState>) -> (Tensor<3>, MambaState) {
        let (recent, scanned) = state.unzip();
        let options = CausalConv::new().bias(self.bias.val()).silu(true).state(recent);
        let (u, recent) = causal_conv1d(self.input.forward(x.clone()), self.taps.val(), options);

        let delta = softplus(self.step.forward(self.narrow_step.forward(u.clone())), 1.);
        let (a, b, c) =
            (-self.log_rates.val().exp(), self.b.forward(u.clone()), self.c.forward(u.clone()));
        let (y, scanned) = selective_scan(u.clone(), delta, a, b, c, scanned, 1);

        let gated = (y + u * self.skip.val().unsqueeze()) * silu(self.gate.forward(x));
        (self.output.forward(gated), (recent, scanned))
    }
}
