//! A causal transformer language model of Burn's own layers, trained with AdamW.

use burn::module::Param;
use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::optim::{AdamWConfig, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::Distribution;

use super::{Indices, Model, Operators, indices};
use crate::sections::indices::{ZIPF, draw};

const WIDTH: usize = 256;
const LAYERS: usize = 4;
const HEADS: usize = 4;

#[derive(Module, Debug)]
pub struct LanguageModel {
    embeddings: Param<Tensor<2>>,
    positions: Param<Tensor<3>>,
    layers: TransformerEncoder,
    norm: LayerNorm,
    classifier: Linear,
}

impl Model for LanguageModel {
    const NAME: &'static str = "language model";
    const LEARNING_RATE: f64 = 1e-4;
    /// The tokens of all sequences, and the token after each.
    type Batch = [Indices; 2];

    fn new([sequences, len, vocabulary]: [usize; 3], device: &Device) -> (Self, Self::Batch) {
        let (normal, count) = (Distribution::Normal(0., 1.), sequences * len);
        let layers = TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, HEADS, LAYERS);
        let model = Self {
            embeddings: Param::from_tensor(Tensor::random([vocabulary, WIDTH], normal, device)),
            positions: Param::from_tensor(Tensor::random([1, len, WIDTH], normal, device)),
            layers: layers.with_dropout(0.).with_norm_first(true).init(device),
            norm: LayerNormConfig::new(WIDTH).init(device),
            classifier: LinearConfig::new(WIDTH, vocabulary).with_bias(false).init(device),
        };
        let text = draw(count + 1, vocabulary, ZIPF);
        (model, [0, 1].map(|first| indices(text[first..][..count].to_vec(), device)))
    }

    fn optimizer() -> ModuleOptimizer {
        AdamWConfig::new().init()
    }

    fn loss(&self, [tokens, next]: &Self::Batch, operators: &Operators) -> Tensor<1> {
        let len = self.positions.dims()[1];
        let sequences = tokens.dims()[0] / len;
        let embedded = (operators.embed)(self.embeddings.val(), tokens.clone());
        let x = embedded.reshape([sequences, len, WIDTH]) + self.positions.val();
        let future = generate_autoregressive_mask(sequences, len, &x.device());
        let x = self.layers.forward(TransformerEncoderInput::new(x).mask_attn(future));
        let logits = self.classifier.forward(self.norm.forward(x).flatten(0, 1));
        (operators.loss)(logits, next.clone())
    }
}
