//! Small but whole models. Each is written once, with the operators as a parameter.
//!
//! `benchmark/models.py` has the same models in PyTorch.

pub mod bags;
pub mod delta;
pub mod graph;
pub mod language;

use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::IndexingUpdateOp;
use burn::tensor::module::embedding;
use burn_scan::{
    CausalConv, CrossEntropy, LinearAttention, Reduce, causal_conv1d, cross_entropy, index_add,
    index_reduce, index_select, linear_attention,
};

pub type Indices = Tensor<1, Int>;

/// The operators that differ between the two sides. All indices name rows.
pub struct Operators {
    /// Reads a parameter's rows.
    pub embed: fn(Tensor<2>, Indices) -> Tensor<2>,
    pub select: fn(Tensor<2>, Indices) -> Tensor<2>,
    pub add: fn(Tensor<2>, Indices, Tensor<2>) -> Tensor<2>,
    pub max: fn(Tensor<2>, Indices, Tensor<2>) -> Tensor<2>,
    pub loss: fn(Tensor<2>, Indices) -> Tensor<1>,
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
    loss: |logits, labels| {
        CrossEntropyLossConfig::new().init(&logits.device()).forward(logits, labels)
    },
    convolve: delta::padded_convolution,
    attend: report::chunked_delta_rule,
};

pub trait Model: Module + 'static {
    const NAME: &'static str;
    const LEARNING_RATE: f64;
    type Batch;

    /// `size` is the model's three sizes, which PyTorch is told too.
    fn new(size: [usize; 3], device: &Device) -> (Self, Self::Batch);
    fn optimizer() -> ModuleOptimizer;
    fn loss(&self, batch: &Self::Batch, operators: &Operators) -> Tensor<1>;
}

/// A model in training, with one side's operators.
pub struct Training<M> {
    /// This is `None` only during a step.
    model: Option<M>,
    optimizer: ModuleOptimizer,
    operators: &'static Operators,
}

impl<M: Model> Training<M> {
    pub fn new(model: &M, operators: &'static Operators) -> Self {
        Self { model: Some(model.clone()), optimizer: M::optimizer(), operators }
    }

    /// Runs the forward pass, the backward pass and the optimiser, and gives the loss.
    pub fn step(&mut self, batch: &M::Batch) -> Tensor<1> {
        let model = self.model.take().expect("no step has failed");
        let loss = model.loss(batch, self.operators);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        self.model = Some(self.optimizer.step(M::LEARNING_RATE, model, gradients));
        loss.inner()
    }
}

fn indices(values: Vec<i32>, device: &Device) -> Indices {
    Tensor::from_data(&values[..], device)
}
