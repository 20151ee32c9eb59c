//! Gated DeltaNet's layer (arXiv 2412.06464), with a state that carries a sequence from one call to the next.
//!
//! This file needs only `burn` and `burn_scan`, so it can be copied into another model.

use burn::module::Param;
use burn::nn::{Linear, LinearConfig, RmsNorm, RmsNormConfig};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::{sigmoid, silu, softplus};
use burn_scan::{CausalConv, LinearAttention, causal_conv1d, linear_attention};

#[derive(Config, Debug)]
pub struct GatedDeltaNetConfig {
    pub width: usize,
    pub heads: usize,
    /// The keys, and the values, in each head.
    pub head_width: usize,
    /// The tokens that the convolution sees.
    #[config(default = 4)]
    pub window: usize,
}

impl GatedDeltaNetConfig {
    pub fn init(&self, device: &Device) -> GatedDeltaNet {
        let inner = self.heads * self.head_width;
        let linear =
            |from: usize, to: usize| LinearConfig::new(from, to).with_bias(false).init(device);
        // The heads begin by forgetting over 2 to 100 tokens.
        let log_rates =
            Tensor::random([self.heads], Distribution::Uniform(0.01f64.ln(), 0.5f64.ln()), device);
        let bound = (self.window as f64).sqrt().recip();
        let taps =
            Tensor::random([3 * inner, self.window], Distribution::Uniform(-bound, bound), device);
        GatedDeltaNet {
            input: linear(self.width, 3 * inner),
            taps: Param::from_tensor(taps),
            rate: Linear {
                bias: Some(Param::from_tensor(log_rates)),
                ..linear(self.width, self.heads)
            },
            beta: linear(self.width, self.heads),
            norm: RmsNormConfig::new(self.head_width).init(device),
            gate: linear(self.width, inner),
            output: linear(inner, self.width),
            heads: self.heads,
        }
    }
}

/// What the layer remembers of the tokens so far: the convolution's state, and each head's matrix.
pub type GatedDeltaNetState = (Tensor<3>, Tensor<4>);

#[derive(Module, Debug)]
pub struct GatedDeltaNet {
    input: Linear,
    taps: Param<Tensor<2>>,
    rate: Linear,
    beta: Linear,
    norm: RmsNorm,
    gate: Linear,
    output: Linear,
    heads: usize,
}

impl GatedDeltaNet {
    /// Takes and returns `[batch, tokens, width]`.
    pub fn forward(
        &self,
        x: Tensor<3>,
        state: Option<GatedDeltaNetState>,
    ) -> (Tensor<3>, GatedDeltaNetState) {
        let (recent, memory) = state.unzip();
        let options = CausalConv::new().silu(true).state(recent);
        let (mixed, recent) =
            causal_conv1d(self.input.forward(x.clone()), self.taps.val(), options);
        let [batch, len, channels] = mixed.dims();
        let heads = mixed.reshape([batch, len, 3 * self.heads, channels / (3 * self.heads)]);
        let [q, k, v] =
            [0, 1, 2].map(|part| heads.clone().narrow(2, part * self.heads, self.heads));

        // The delta rule is stable only for keys of at most unit length.
        let [q, k] = [q, k].map(|x| x.clone() / (x.square().sum_dim(3) + 1e-6).sqrt());
        let options = LinearAttention::new()
            .log_decay(-softplus(self.rate.forward(x.clone()), 1.))
            .beta(sigmoid(self.beta.forward(x.clone())))
            .state(memory);
        let (o, memory) = linear_attention(q, k, v, options);

        let gated = self.norm.forward(o).flatten(2, 3) * silu(self.gate.forward(x));
        (self.output.forward(gated), (recent, memory))
    }
}
