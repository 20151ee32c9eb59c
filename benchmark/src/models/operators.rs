//! The operators that a model is run with: ours, and Burn's in their fastest forms.

use burn::nn::loss::CrossEntropyLoss;
use burn::prelude::*;
use burn::tensor::IndexingUpdateOp;
use burn::tensor::module::embedding;
use burn_scan::{
    CausalConv, CrossEntropy, Edges, LinearAttention, Reduce, causal_conv1d, cross_entropy,
    gather_reduce, index_add, index_reduce, index_select, linear_attention, linear_cross_entropy,
};

use super::{Indices, delta};

pub const PADDING: usize = 0;

/// The operators that differ between the two sides. All indices name rows.
pub struct Operators {
    /// Reads a parameter's rows.
    pub embed: fn(Tensor<2>, Indices) -> Tensor<2>,
    pub select: fn(Tensor<2>, Indices) -> Tensor<2>,
    pub add: fn(Tensor<2>, Indices, Tensor<2>) -> Tensor<2>,
    pub max: fn(Tensor<2>, Indices, Tensor<2>) -> Tensor<2>,
    pub loss: fn(Tensor<2>, Indices) -> Tensor<1>,
    /// Sums the rows of `[nodes, heads, width]` from sources into targets, with a weight for each edge and head.
    pub propagate: fn(Tensor<3>, [Indices; 2], Tensor<2>) -> Tensor<3>,
    /// The loss of a layer whose weight is a tied table. The label [`PADDING`] is ignored.
    pub head: fn(Tensor<2>, Tensor<2>, Indices) -> Tensor<1>,
    /// A causal convolution and SiLU.
    pub convolve: fn(Tensor<3>, Tensor<2>) -> Tensor<3>,
    /// The gated delta rule, from `q`, `k` and `v`, the gates' logarithms, and `beta`.
    pub attend: fn([Tensor<4>; 3], Tensor<3>, Tensor<3>) -> Tensor<4>,
}

pub const BURN_SCAN: Operators = Operators {
    embed: |table, ids| index_select(table, 0, ids),
    select: |x, rows| index_select(x, 0, rows),
    add: |x, rows, values| index_add(x, 0, rows, values),
    max: |x, rows, values| index_reduce(x, 0, rows, values, Reduce::Max),
    loss: |logits, labels| cross_entropy(logits, labels, CrossEntropy::new()),
    propagate: |x, [sources, targets], weights| {
        let edges = Edges::new(sources, targets, x.dims()[0]).weights(weights);
        gather_reduce(x, edges, Reduce::Sum)
    },
    head: |x, table, labels| {
        linear_cross_entropy(
            x,
            table.transpose(),
            None,
            labels,
            CrossEntropy::new().ignore(PADDING as i64),
        )
    },
    convolve: |x, weight| causal_conv1d(x, weight, CausalConv::new().silu(true)).0,
    attend: |[q, k, v], log_decay, beta| {
        linear_attention(q, k, v, LinearAttention::new().log_decay(log_decay).beta(beta)).0
    },
};

pub const BUILT_IN: Operators = Operators {
    embed: |table, ids| embedding(table, ids.unsqueeze()).squeeze_dim(0),
    select: |x, rows| x.select(0, rows),
    add: |x, rows, values| x.select_assign(0, rows, values, IndexingUpdateOp::Add),
    max: |x, rows, values| x.select_assign(0, rows, values, IndexingUpdateOp::Max),
    loss: |logits, labels| CrossEntropyLoss::new(None, &logits.device()).forward(logits, labels),
    propagate: |x, [sources, targets], weights| {
        // Flex selects from a matrix and adds into one far faster than with any other rank.
        let ([nodes, heads, width], [edges]) = (x.dims(), sources.dims());
        let zeros = Tensor::zeros([nodes, heads * width], &x.device());
        let rows = x.reshape([nodes, heads * width]).select(0, sources);
        let messages = rows.reshape([edges * heads, width]) * weights.reshape([edges * heads, 1]);
        let messages = messages.reshape([edges, heads * width]);
        zeros
            .select_assign(0, targets, messages, IndexingUpdateOp::Add)
            .reshape([nodes, heads, width])
    },
    head: |x, table, labels| {
        CrossEntropyLoss::new(Some(PADDING), &x.device())
            .forward(x.matmul(table.transpose()), labels)
    },
    convolve: delta::padded_convolution,
    attend: report::chunked_delta_rule,
};

/// On a GPU, Burn adds at rows in one serial loop, but at elements with atomics. So these give each element an index.
pub const ATOMIC: Operators = Operators {
    embed: gather_rows,
    select: gather_rows,
    add: scatter_rows,
    // There is no atomic maximum, and this only shifts a softmax, for which the greatest of all values will do.
    max: |x, _, values| values.max_dim(0).expand(x.shape()),
    propagate: |x, [sources, targets], weights| {
        let ([nodes, heads, width], [edges]) = (x.dims(), sources.dims());
        let zeros = Tensor::zeros([nodes, heads * width], &x.device());
        let messages = gather_rows(x.flatten(1, 2), sources).reshape([edges, heads, width])
            * weights.unsqueeze_dim(2);
        scatter_rows(zeros, targets, messages.flatten(1, 2)).reshape([nodes, heads, width])
    },
    ..BUILT_IN
};

fn gather_rows(x: Tensor<2>, rows: Indices) -> Tensor<2> {
    let each = for_each_element(rows, 0, x.dims());
    x.gather(0, each)
}

fn scatter_rows(x: Tensor<2>, rows: Indices, values: Tensor<2>) -> Tensor<2> {
    x.scatter(0, for_each_element(rows, 0, values.dims()), values, IndexingUpdateOp::Add)
}

/// The indices with which `gather` and `scatter` reach the same slices along `dim` as `list` names.
pub fn for_each_element<const D: usize>(
    list: Indices,
    dim: usize,
    mut shape: [usize; D],
) -> Tensor<D, Int> {
    let mut lane = [1; D];
    lane[dim] = list.dims()[0];
    shape[dim] = lane[dim];
    list.reshape(lane).expand(shape)
}
