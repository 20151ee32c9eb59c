//! One Gated DeltaNet layer (arXiv 2412.06464) with its convolution, trained with AdamW.

use burn::module::Param;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamWConfig, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::{sigmoid, silu, softplus};
use burn::tensor::module::conv1d;
use burn::tensor::ops::ConvOptions;

use super::Model;
use super::operators::Operators;

const HEADS: usize = 4;
const WINDOW: usize = 4;

#[derive(Module, Debug)]
pub struct DeltaLayer {
    input: Linear,
    taps: Param<Tensor<2>>,
    decay: Linear,
    beta: Linear,
    output: Linear,
}

impl Model for DeltaLayer {
    const LEARNING_RATE: f64 = 1e-4;
    /// The input and the wanted output.
    type Batch = [Tensor<3>; 2];

    fn new([batch, len, width]: [usize; 3], device: &Device) -> (Self, Self::Batch) {
        let linear =
            |outputs: usize| LinearConfig::new(width, outputs).with_bias(false).init(device);
        let model = Self {
            input: linear(3 * width),
            taps: Param::from_tensor(Tensor::random(
                [3 * width, WINDOW],
                Distribution::Uniform(-0.5, 0.5),
                device,
            )),
            decay: linear(HEADS),
            beta: linear(HEADS),
            output: linear(width),
        };
        (
            model,
            [(); 2].map(|()| {
                Tensor::random([batch, len, width], Distribution::Normal(0., 1.), device)
            }),
        )
    }

    fn optimizer() -> ModuleOptimizer {
        AdamWConfig::new().init()
    }

    fn loss(&self, [x, wanted]: &Self::Batch, operators: &Operators) -> Tensor<1> {
        let [batch, len, width] = x.dims();
        let mixed = (operators.convolve)(self.input.forward(x.clone()), self.taps.val());
        let [q, k, v] = [0, 1, 2].map(|part| {
            mixed.clone().narrow(2, part * width, width).reshape([batch, len, HEADS, width / HEADS])
        });
        let [q, k] = [q, k].map(|x| x.clone() / (x.square().sum_dim(3) + 1e-6).sqrt());
        let log_decay = softplus(self.decay.forward(x.clone()), 1.) * -0.1;
        let o = (operators.attend)([q, k, v], log_decay, sigmoid(self.beta.forward(x.clone())));
        (self.output.forward(o.flatten(2, 3)) - wanted.clone()).square().mean()
    }
}

/// A causal convolution and SiLU, in Burn's own operators.
pub fn padded_convolution(x: Tensor<3>, weight: Tensor<2>) -> Tensor<3> {
    let ([_, len, channels], window) = (x.dims(), weight.dims()[1]);
    let options = ConvOptions::new([1], [window - 1], [1], channels);
    silu(
        conv1d(x.transpose(), weight.unsqueeze_dim(1), None, options).narrow(2, 0, len).transpose(),
    )
}
