//! A language model of recurrent layers, between a token embedding and a classifier.

use burn::module::Param;
use burn::nn::{Linear, LinearConfig, RmsNorm, RmsNormConfig};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn_scan::take;

use crate::gated_deltanet::{GatedDeltaNet, GatedDeltaNetConfig, GatedDeltaNetState};
use crate::mamba::{Mamba, MambaConfig, MambaState};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LayerKind {
    Mamba,
    GatedDeltanet,
}

#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant, reason = "a model has only a few, all of one kind")]
enum Layer {
    Mamba(Mamba),
    GatedDeltaNet(GatedDeltaNet),
}

/// What the layers remember of the tokens so far, from the first layer of each kind to the last.
#[derive(Default)]
pub struct State {
    mamba: Vec<MambaState>,
    gated_deltanet: Vec<GatedDeltaNetState>,
}

#[derive(Module, Debug)]
pub struct LanguageModel {
    embeddings: Param<Tensor<2>>,
    layers: Vec<(RmsNorm, Layer)>,
    norm: RmsNorm,
    classifier: Linear,
}

impl LanguageModel {
    pub fn new(kind: LayerKind, [vocabulary, width, layers]: [usize; 3], device: &Device) -> Self {
        let norm = || RmsNormConfig::new(width).init(device);
        let layer = || match kind {
            LayerKind::Mamba => Layer::Mamba(MambaConfig::new(width).init(device)),
            LayerKind::GatedDeltanet => {
                Layer::GatedDeltaNet(GatedDeltaNetConfig::new(width, 4, width / 3).init(device))
            }
        };
        let embeddings = Tensor::random([vocabulary, width], Distribution::Normal(0., 1.), device);
        Self {
            embeddings: Param::from_tensor(embeddings),
            layers: (0..layers).map(|_| (norm(), layer())).collect(),
            norm: norm(),
            classifier: LinearConfig::new(width, vocabulary).init(device),
        }
    }

    /// `[batch, tokens]` to logits of `[batch, tokens, vocabulary]`, and the state after those tokens.
    pub fn forward(&self, tokens: Tensor<2, Int>, state: State) -> (Tensor<3>, State) {
        let mut x = take(self.embeddings.val(), 0, tokens);
        let (mut mamba, mut gated_deltanet) =
            (state.mamba.into_iter(), state.gated_deltanet.into_iter());
        let mut after = State::default();
        for (norm, layer) in &self.layers {
            let normed = norm.forward(x.clone());
            x = x + match layer {
                Layer::Mamba(layer) => keep(layer.forward(normed, mamba.next()), &mut after.mamba),
                Layer::GatedDeltaNet(layer) => {
                    keep(layer.forward(normed, gated_deltanet.next()), &mut after.gated_deltanet)
                }
            };
        }
        (self.classifier.forward(self.norm.forward(x)), after)
    }
}

fn keep<S>((output, state): (Tensor<3>, S), states: &mut Vec<S>) -> Tensor<3> {
    states.push(state);
    output
}

#[test]
fn stepwise_logits_equal_the_whole_sequences() {
    let device = Device::flex();
    device.seed(0);
    for kind in [LayerKind::Mamba, LayerKind::GatedDeltanet] {
        let model = LanguageModel::new(kind, [9, 8, 2], &device);
        let tokens = Tensor::<2, Int>::random([2, 20], Distribution::Uniform(0., 9.), &device);
        let (whole, mut state) =
            (model.forward(tokens.clone(), State::default()).0, State::default());
        for (token, expected) in tokens.iter_dim(1).zip(whole.iter_dim(1)) {
            let logits;
            (logits, state) = model.forward(token, state);
            assert!(logits.all_close(expected, Some(1e-6), Some(1e-6)), "{kind:?}");
        }
    }
}
