//! A loss that stands in for Burn's.

use burn::config::Config;
use burn::module::Module;
use burn::tensor::activation::log_softmax;
use burn::tensor::{Device, Int, Tensor};
use burn_core as burn;

use super::{CrossEntropy, cross_entropy};
use crate::algebra::dtype::accumulator;
use crate::ops::index::{Indexing, gather, index_select};

/// Makes a [`CrossEntropyLoss`]. It has the fields and the stored form of Burn's config of this name.
#[derive(Config, Debug)]
pub struct CrossEntropyLossConfig {
    /// Labels whose rows are left out.
    pub pad_tokens: Option<Vec<usize>>,
    /// A positive weight for each class. The mean is then over the weights of the rows' labels.
    pub weights: Option<Vec<f32>>,
    /// The share of the probability that is spread evenly over all classes, in `[0, 1]`.
    pub smoothing: Option<f32>,
    /// Whether the input is logits. Otherwise it is probabilities.
    #[config(default = true)]
    pub logits: bool,
}

impl CrossEntropyLossConfig {
    /// # Panics
    ///
    /// If the smoothing is outside `[0, 1]`, or a weight is not positive.
    pub fn init(&self, device: &Device) -> CrossEntropyLoss {
        let Self { pad_tokens, weights, smoothing, logits } = self.clone();
        let burn_nn::loss::CrossEntropyLoss { pad_tokens, weights, smoothing, logits } =
            burn_nn::loss::CrossEntropyLossConfig { pad_tokens, weights, smoothing, logits }
                .init(device);
        CrossEntropyLoss { pad_tokens, weights, smoothing, logits }
    }
}

/// Burn's `CrossEntropyLoss` on [`cross_entropy`](crate::cross_entropy). Its fields are those of
/// [its config](CrossEntropyLossConfig).
///
/// As in Burn, the loss has the dtype of the input, and is NaN if every row is padding. Unlike Burn's, it refuses a
/// bad label, and without class weights it spreads no smoothing over a masked class.
#[derive(Module, Debug)]
#[expect(missing_docs, reason = "the config describes them")]
pub struct CrossEntropyLoss {
    pub pad_tokens: Option<Vec<usize>>,
    pub weights: Option<Tensor<1>>,
    pub smoothing: Option<f32>,
    pub logits: bool,
}

impl CrossEntropyLoss {
    /// The default loss, with at most one pad token.
    pub fn new(pad_index: Option<usize>, device: &Device) -> Self {
        CrossEntropyLossConfig::new().with_pad_tokens(pad_index.map(|pad| vec![pad])).init(device)
    }

    /// The mean loss of `logits`, `[rows, classes]`, with the label of each row in `targets`.
    ///
    /// # Panics
    ///
    /// As `cross_entropy` does, and unless there is a weight for each class.
    #[track_caller]
    pub fn forward(&self, logits: Tensor<2>, mut targets: Tensor<1, Int>) -> Tensor<1> {
        let ([rows, classes], dtype) = (logits.dims(), logits.dtype());
        let [count] = self.weights.as_ref().map_or([classes], Tensor::dims);
        assert!(
            count == classes,
            "burn_scan::CrossEntropyLoss: there are {count} weights for {classes} classes"
        );
        // Every pad token becomes the first, so that there may be any number of them.
        let pads = Vec::from_iter(self.pad_tokens.iter().flatten().map(|&pad| pad as i64));
        for &other in pads.iter().skip(1) {
            targets = targets.clone().mask_fill(targets.equal_elem(other), pads[0]);
        }
        let along = |dim: usize| {
            pads.first().map_or(Indexing::along(dim), |&pad| Indexing::along(dim).ignore(pad))
        };
        let smoothing = f64::from(self.smoothing.unwrap_or(0.));
        // The fused loss cannot weight each class's share of the smoothing.
        let fused_smoothing = if self.logits && self.weights.is_none() { smoothing } else { 0. };
        let log = |probabilities: Tensor<2>| {
            let floor = dtype.finfo().map_or(0., |info| info.min_positive.sqrt());
            probabilities.clamp_min(floor).cast(accumulator(dtype, dtype)).log()
        };

        let mut losses = match self.logits {
            true => {
                let options = pads
                    .first()
                    .map_or(CrossEntropy::new(), |&pad| CrossEntropy::new().ignore(pad));
                cross_entropy(
                    logits.clone(),
                    targets.clone(),
                    options.smoothing(fused_smoothing).per_row(true),
                )
            }
            false => -log(gather(logits.clone(), along(1), targets.clone().unsqueeze_dim(1)))
                .reshape([rows]),
        };
        let weights = self
            .weights
            .clone()
            .unwrap_or_else(|| Tensor::ones([classes], &losses.device()))
            .cast(losses.dtype());
        let of_labels = index_select(weights.clone(), along(0), targets);
        losses = losses * of_labels.clone();
        if fused_smoothing < smoothing {
            let all =
                if self.logits { log_softmax(logits.cast(losses.dtype()), 1) } else { log(logits) };
            let spread = (all * weights.unsqueeze()).mean_dim(1).reshape([rows]);
            losses = losses * (1. - smoothing) - spread * smoothing;
        }
        (losses.mask_fill(of_labels.clone().equal_elem(0), 0).sum() / of_labels.sum()).cast(dtype)
    }
}
