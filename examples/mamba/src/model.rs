//! Mamba (arXiv 2312.00752), with a state that carries a sequence from one call to the next.

use burn::module::Param;
use burn::nn::conv::{Conv1d, Conv1dConfig};
use burn::nn::{Linear, LinearConfig, RmsNorm, RmsNormConfig};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::{silu, softplus};
use burn_scan::{selective_scan, take};

#[derive(Config, Debug)]
pub struct MambaConfig {
    pub vocabulary: usize,
    pub width: usize,
    pub layers: usize,
    /// For each of a layer's `2 * width` channels.
    #[config(default = 16)]
    pub states: usize,
    /// The tokens that a layer's convolution sees.
    #[config(default = 4)]
    pub window: usize,
}

impl MambaConfig {
    pub fn init(&self, device: &Device) -> Mamba {
        let embeddings =
            Tensor::random([self.vocabulary, self.width], Distribution::Normal(0., 1.), device);
        Mamba {
            embeddings: Param::from_tensor(embeddings),
            layers: (0..self.layers).map(|_| self.layer(device)).collect(),
            norm: RmsNormConfig::new(self.width).init(device),
            classifier: LinearConfig::new(self.width, self.vocabulary).init(device),
        }
    }

    fn layer(&self, device: &Device) -> Layer {
        let (channels, rank) = (2 * self.width, self.width.div_ceil(16));
        let linear =
            |from: usize, to: usize| LinearConfig::new(from, to).with_bias(false).init(device);
        // As in the paper, steps begin between 0.001 and 0.1, and state `n` decays at the rate `n`.
        let log_steps = Distribution::Uniform(0.001f64.ln(), 0.1f64.ln());
        let step_bias = Param::from_tensor(Tensor::random([channels], log_steps, device));
        let rates = Tensor::arange(1..self.states as i64 + 1, device).float();
        Layer {
            norm: RmsNormConfig::new(self.width).init(device),
            input: linear(self.width, channels),
            gate: linear(self.width, channels),
            convolution: Conv1dConfig::new(channels, channels, self.window)
                .with_groups(channels)
                .init(device),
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

/// What a layer remembers of the tokens so far.
#[derive(Clone, Debug)]
pub struct LayerState {
    /// The convolution's last inputs, `[batch, channels, window - 1]`.
    recent: Tensor<3>,
    scanned: Tensor<3>,
}

#[derive(Module, Debug)]
struct Layer {
    norm: RmsNorm,
    input: Linear,
    gate: Linear,
    convolution: Conv1d,
    narrow_step: Linear,
    step: Linear,
    b: Linear,
    c: Linear,
    log_rates: Param<Tensor<2>>,
    skip: Param<Tensor<1>>,
    output: Linear,
}

impl Layer {
    /// `x` is `[batch, tokens, width]`.
    fn forward(&self, x: Tensor<3>, state: Option<LayerState>) -> (Tensor<3>, LayerState) {
        let ([batch, len, _], [channels, _, window]) = (x.dims(), self.convolution.weight.dims());
        let (recent, initial) = state.map(|state| (state.recent, state.scanned)).unzip();
        let recent = recent.unwrap_or_else(|| {
            Tensor::zeros([batch, channels, window - 1], (&x.device(), x.dtype()))
        });
        let normed = self.norm.forward(x.clone());
        let inputs =
            Tensor::cat(vec![recent, self.input.forward(normed.clone()).swap_dims(1, 2)], 2);
        let u = silu(self.convolution.forward(inputs.clone()).swap_dims(1, 2));

        let delta = softplus(self.step.forward(self.narrow_step.forward(u.clone())), 1.);
        let (a, b, c) =
            (-self.log_rates.val().exp(), self.b.forward(u.clone()), self.c.forward(u.clone()));
        let (y, scanned) = selective_scan(u.clone(), delta, a, b, c, initial, 1);

        let gated = (y + u * self.skip.val().unsqueeze()) * silu(self.gate.forward(normed));
        (
            x + self.output.forward(gated),
            LayerState { recent: inputs.narrow(2, len, window - 1), scanned },
        )
    }
}

#[derive(Module, Debug)]
pub struct Mamba {
    embeddings: Param<Tensor<2>>,
    layers: Vec<Layer>,
    norm: RmsNorm,
    classifier: Linear,
}

impl Mamba {
    /// `[batch, tokens]` to logits of `[batch, tokens, vocabulary]`, and the state after those tokens.
    pub fn forward(
        &self,
        tokens: Tensor<2, Int>,
        state: Option<Vec<LayerState>>,
    ) -> (Tensor<3>, Vec<LayerState>) {
        let mut x = take(self.embeddings.val(), 0, tokens);
        let (mut before, mut after) = (state.into_iter().flatten(), Vec::new());
        for layer in &self.layers {
            let (output, state) = layer.forward(x, before.next());
            x = output;
            after.push(state);
        }
        (self.classifier.forward(self.norm.forward(x)), after)
    }
}

#[test]
fn stepwise_logits_equal_the_whole_sequences() {
    let device = Device::flex();
    device.seed(0);
    let model = MambaConfig::new(9, 8, 2).init(&device);
    let tokens = Tensor::<2, Int>::random([2, 20], Distribution::Uniform(0., 9.), &device);
    let (whole, mut state) = (model.forward(tokens.clone(), None).0, None);
    for (token, expected) in tokens.iter_dim(1).zip(whole.iter_dim(1)) {
        let (logits, next) = model.forward(token, state);
        assert!(logits.all_close(expected, Some(1e-6), Some(1e-6)));
        state = Some(next);
    }
}
