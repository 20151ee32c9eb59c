//! Causal attention with contextual position encoding (CoPE, arXiv 2405.18719).
//!
//! This file needs only `burn` and `burn_scan`, so it can be copied into another model.

use burn::module::Param;
use burn::nn::{Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::activation::{sigmoid, softmax};
use burn_scan::{Scan, cumsum, gather};

#[derive(Config, Debug)]
pub struct CopeAttentionConfig {
    pub width: usize,
    pub heads: usize,
    /// How many positions have an embedding. Later ones share the last.
    pub positions: usize,
    /// Whether a position counts the tokens that a query chooses, rather than all of them.
    #[config(default = true)]
    pub contextual: bool,
}

impl CopeAttentionConfig {
    pub fn init(&self, device: &Device) -> CopeAttention {
        assert!(self.width.is_multiple_of(self.heads), "the heads must divide the width");
        let linear = || LinearConfig::new(self.width, self.width).init(device);
        CopeAttention {
            query: linear(),
            key: linear(),
            value: linear(),
            output: linear(),
            embeddings: Param::from_tensor(Tensor::zeros(
                [self.width / self.heads, self.positions],
                device,
            )),
            heads: self.heads,
            contextual: self.contextual,
        }
    }
}

#[derive(Module, Debug)]
pub struct CopeAttention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    /// A column for each whole position.
    embeddings: Param<Tensor<2>>,
    heads: usize,
    contextual: bool,
}

/// The two operators that CoPE needs, on the last dim. The benchmark swaps in Burn's own.
pub struct Operators {
    pub reverse_cumsum: fn(Tensor<4>) -> Tensor<4>,
    pub gather: fn(Tensor<4>, Tensor<4, Int>) -> Tensor<4>,
}

pub const BURN_SCAN: Operators = Operators {
    reverse_cumsum: |x| cumsum(x, Scan::along(-1).reverse(true)),
    gather: |x, indices| gather(x, -1, indices),
};

impl CopeAttention {
    /// Takes and returns `[batch, tokens, width]`.
    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        self.forward_with(x, &BURN_SCAN)
    }

    pub fn forward_with(&self, x: Tensor<3>, operators: &Operators) -> Tensor<3> {
        let [batch, tokens, width] = x.dims();
        let head_width = width / self.heads;
        let heads = |linear: &Linear| {
            let projected = linear.forward(x.clone());
            projected.reshape([batch, tokens, self.heads, head_width]).swap_dims(1, 2)
        };
        let (queries, keys, values) = (heads(&self.query), heads(&self.key), heads(&self.value));

        let token = Tensor::<1, Int>::arange(0..tokens as i64, &x.device()).float();
        let distances = token.clone().reshape([1, 1, tokens, 1]) - token.reshape([1, 1, 1, tokens]);
        let future = distances.clone().lower_elem(0).expand([batch, self.heads, tokens, tokens]);
        let scores = (queries.clone() / (head_width as f64).sqrt()).matmul(keys.transpose());
        // Finite, so that no backend has to make sense of infinity, and low enough to close a gate.
        let scores = scores.mask_fill(future, -1e4);

        // p[i, j] = g[i, j] + ... + g[i, i].
        let positions = match self.contextual {
            true => (operators.reverse_cumsum)(sigmoid(scores.clone())),
            false => distances.clamp_min(0).expand(scores.shape()),
        };
        let weights = softmax(scores + self.position_logits(queries, positions, operators), 3);
        let mixed = weights.matmul(values).swap_dims(1, 2);
        self.output.forward(mixed.reshape([batch, tokens, width]))
    }

    /// Each query's logit for a fractional position, between those of the whole ones around it.
    fn position_logits(
        &self,
        queries: Tensor<4>,
        positions: Tensor<4>,
        operators: &Operators,
    ) -> Tensor<4> {
        let logits = queries.matmul(self.embeddings.val().unsqueeze());
        let positions = positions.clamp_max((logits.dims()[3] - 1) as f32);
        let (floor, ceiling) =
            (positions.clone().detach().floor(), positions.clone().detach().ceil());
        let below = (operators.gather)(logits.clone(), floor.clone().int());
        let above = (operators.gather)(logits, ceiling.int());
        below.clone() + (above - below) * (positions - floor)
    }
}
