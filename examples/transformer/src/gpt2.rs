//! GPT-2 without dropout, which the fine-tuning example and the benchmark share. Its fields have the names of the
//! pretrained tensors.

use burn::nn::{Initializer, LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::activation::{gelu_approximate, softmax};
use burn_scan::modules::{Embedding, EmbeddingConfig};
use burn_scan::{Scan, cumsum};

#[derive(Clone, Copy, Debug)]
pub struct Gpt2Sizes {
    pub vocabulary: usize,
    pub positions: usize,
    pub width: usize,
    pub hidden: usize,
    pub layers: usize,
    pub heads: usize,
    pub epsilon: f64,
}

#[derive(Module, Debug)]
pub struct Gpt2 {
    /// The table of tokens, which is also the last layer's weight.
    pub wte: Embedding,
    pub wpe: Embedding,
    h: Vec<Block>,
    ln_f: LayerNorm,
}

#[derive(Module, Debug)]
struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: Perceptron,
}

#[derive(Module, Debug)]
struct Attention {
    c_attn: Linear,
    c_proj: Linear,
    heads: usize,
}

#[derive(Module, Debug)]
struct Perceptron {
    c_fc: Linear,
    c_proj: Linear,
}

impl Gpt2 {
    /// A model with random weights.
    pub fn new(sizes: Gpt2Sizes, device: &Device) -> Self {
        let (Gpt2Sizes { width, hidden, heads, .. }, initializer) =
            (sizes, Initializer::Normal { mean: 0., std: 0.02 });
        let table = |rows: usize| {
            EmbeddingConfig::new(rows, width).with_initializer(initializer.clone()).init(device)
        };
        let linear =
            |inputs: usize, outputs: usize| LinearConfig::new(inputs, outputs).init(device);
        let norm = || LayerNormConfig::new(width).with_epsilon(sizes.epsilon).init(device);
        let block = |_| Block {
            ln_1: norm(),
            attn: Attention {
                c_attn: linear(width, 3 * width),
                c_proj: linear(width, width),
                heads,
            },
            ln_2: norm(),
            mlp: Perceptron { c_fc: linear(width, hidden), c_proj: linear(hidden, width) },
        };
        Self {
            wte: table(sizes.vocabulary),
            wpe: table(sizes.positions),
            h: (0..sizes.layers).map(block).collect(),
            ln_f: norm(),
        }
    }

    /// From `[batch, len]` tokens to the last layer's input, `[batch * len, width]`. A row may hold several examples,
    /// whose first tokens are marked in `starts`. They do not attend to each other.
    pub fn forward(&self, tokens: Tensor<2, Int>, starts: Tensor<2, Bool>) -> Tensor<2> {
        let positions = cumsum(tokens.ones_like(), Scan::along(1).exclusive(true).restarts(starts));
        let x = self.wte.forward(tokens) + self.wpe.forward(positions.clone());
        self.layers(x, positions)
    }

    /// The same, from the embedded tokens and each one's position in its example.
    pub fn layers(&self, x: Tensor<3>, positions: Tensor<2, Int>) -> Tensor<2> {
        let ([batch, len], device) = (positions.dims(), x.device());
        // A token sees as many of the tokens before it as its position says.
        let places = Tensor::<1, Int>::arange(0..len as i64, (&device, positions.dtype()));
        let distances = (places.clone().reshape([1, 1, len, 1]) - places.reshape([1, 1, 1, len]))
            .expand([batch, 1, len, len]);
        let reach = positions.reshape([batch, 1, len, 1]).expand([batch, 1, len, len]);
        let is_hidden = distances.clone().lower_elem(0).bool_or(distances.greater(reach));
        let mask =
            Tensor::zeros([batch, 1, len, len], &device).mask_fill(is_hidden, f32::NEG_INFINITY);
        let x =
            self.h.iter().fold(x.flatten(0, 1), |x: Tensor<2>, Block { ln_1, attn, ln_2, mlp }| {
                let x = x.clone() + attn.forward(ln_1.forward(x), mask.clone());
                x.clone() + mlp.c_proj.forward(gelu_approximate(mlp.c_fc.forward(ln_2.forward(x))))
            });
        self.ln_f.forward(x)
    }
}

impl Attention {
    fn forward(&self, x: Tensor<2>, mask: Tensor<4>) -> Tensor<2> {
        let ([batch, _, len, _], width) = (mask.dims(), x.dims()[1]);
        let size = width / self.heads;
        let parts = self.c_attn.forward(x);
        let [q, k, v] = [0, 1, 2].map(|part| {
            parts
                .clone()
                .narrow(1, part * width, width)
                .reshape([batch, len, self.heads, size])
                .swap_dims(1, 2)
        });
        let weights = softmax((q / (size as f64).sqrt()).matmul(k.transpose()) + mask, 3);
        self.c_proj.forward(weights.matmul(v).swap_dims(1, 2).reshape([batch * len, width]))
    }
}
