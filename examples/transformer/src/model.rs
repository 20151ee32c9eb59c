//! A stack of pre-norm layers between a token embedding and a classifier.

use burn::module::Param;
use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::relu;
use burn_scan::{CrossEntropy, cross_entropy, index_select, select};

use crate::attention::{CopeAttention, CopeAttentionConfig};

#[derive(Config, Debug)]
pub struct TransformerConfig {
    pub vocabulary: usize,
    pub classes: usize,
    pub layers: usize,
    pub attention: CopeAttentionConfig,
}

impl TransformerConfig {
    pub fn init(&self, device: &Device) -> Transformer {
        let width = self.attention.width;
        let norm = || LayerNormConfig::new(width).init(device);
        let layer = |_| Layer {
            attention_norm: norm(),
            attention: self.attention.init(device),
            hidden_norm: norm(),
            widen: LinearConfig::new(width, 4 * width).init(device),
            narrow: LinearConfig::new(4 * width, width).init(device),
        };
        let embeddings =
            Tensor::random([self.vocabulary, width], Distribution::Normal(0., 1.), device);
        Transformer {
            embeddings: Param::from_tensor(embeddings),
            layers: (0..self.layers).map(layer).collect(),
            norm: norm(),
            classifier: LinearConfig::new(width, self.classes).init(device),
        }
    }
}

#[derive(Module, Debug)]
struct Layer {
    attention_norm: LayerNorm,
    attention: CopeAttention,
    hidden_norm: LayerNorm,
    widen: Linear,
    narrow: Linear,
}

impl Layer {
    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let x = x.clone() + self.attention.forward(self.attention_norm.forward(x));
        let hidden = relu(self.widen.forward(self.hidden_norm.forward(x.clone())));
        x + self.narrow.forward(hidden)
    }
}

#[derive(Module, Debug)]
pub struct Transformer {
    embeddings: Param<Tensor<2>>,
    layers: Vec<Layer>,
    norm: LayerNorm,
    classifier: Linear,
}

impl Transformer {
    /// `[batch, tokens]` to logits of `[batch, tokens, classes]`.
    pub fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let [batch, len] = tokens.dims();
        let embedded = index_select(self.embeddings.val(), 0, tokens.flatten(0, 1));
        let x = embedded.reshape([batch as isize, len as isize, -1]);
        let x = self.layers.iter().fold(x, |x, layer| layer.forward(x));
        self.classifier.forward(self.norm.forward(x))
    }

    /// The logits of each sequence's last token.
    pub fn predict(&self, tokens: Tensor<2, Int>) -> Tensor<2> {
        select(self.forward(tokens), 1, -1)
    }

    pub fn loss(&self, batch: Batch) -> Tensor<1> {
        token_loss(self.forward(batch.tokens), batch.targets)
    }
}

/// The mean over every token, in nats.
pub fn token_loss(logits: Tensor<3>, targets: Tensor<2, Int>) -> Tensor<1> {
    cross_entropy(logits.flatten(0, 1), targets.flatten(0, 1), CrossEntropy::new())
}

/// A sequence of tokens, and the class wanted after each.
#[derive(Clone, Debug)]
pub struct Example {
    pub tokens: Vec<u8>,
    pub targets: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub tokens: Tensor<2, Int>,
    pub targets: Tensor<2, Int>,
}

impl Batch {
    /// Takes examples of one length.
    pub fn new(examples: &[Example], device: &Device) -> Self {
        let stack = |part: fn(&Example) -> &Vec<u8>| {
            let values: Vec<i32> =
                examples.iter().flat_map(part).map(|&value| value.into()).collect();
            let shape = [examples.len(), values.len() / examples.len()];
            Tensor::from_data(TensorData::new(values, shape), device)
        };
        Self {
            tokens: stack(|example| &example.tokens),
            targets: stack(|example| &example.targets),
        }
    }
}
