//! An embedding that stands in for Burn's.

use burn::config::Config;
use burn::module::{Module, Param};
use burn::tensor::{Device, Int, Tensor};
use burn_core as burn;
use burn_nn::Initializer;

/// Makes an [`Embedding`]. It has the fields and the stored form of Burn's config of this name.
#[derive(Config, Debug)]
pub struct EmbeddingConfig {
    /// The rows of the table.
    pub n_embedding: usize,
    /// The length of each row.
    pub d_model: usize,
    /// How the table is filled. By default, from the standard normal distribution.
    #[config(default = "Initializer::Normal { mean: 0., std: 1. }")]
    pub initializer: Initializer,
}

impl EmbeddingConfig {
    /// A new table on `device`.
    pub fn init(&self, device: &Device) -> Embedding {
        Embedding { weight: self.initializer.init([self.n_embedding, self.d_model], device) }
    }
}

/// Burn's `Embedding` on [`take`](crate::take). A record of either one loads into the other.
#[derive(Module, Debug)]
pub struct Embedding {
    /// The table, `[n_embedding, d_model]`.
    pub weight: Param<Tensor<2>>,
}

impl Embedding {
    /// From ids of `[batch, tokens]` to their rows, `[batch, tokens, d_model]`. A bad id is [refused](crate#indices).
    #[track_caller]
    pub fn forward(&self, input: Tensor<2, Int>) -> Tensor<3> {
        super::take(self.weight.val(), 0, input)
    }
}
