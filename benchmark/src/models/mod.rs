//! Small but whole models. Each is written once, with the operators as a parameter.
//!
//! `benchmark/models.py` has the same models in PyTorch.

pub mod bags;
pub mod delta;
pub mod graph;
pub mod language;
pub mod operators;

use burn::optim::{GradientsParams, ModuleOptimizer};
use burn::prelude::*;

use operators::{BURN_SCAN, Operators};

pub type Indices = Tensor<1, Int>;
/// Takes one training step, and gives the loss.
pub type Step = Box<dyn FnMut() -> Tensor<1> + Send>;

pub trait Model: Module + 'static {
    const LEARNING_RATE: f64;
    type Batch: Clone + Send;

    /// `size` is the model's three sizes, which PyTorch is told too.
    fn new(size: [usize; 3], device: &Device) -> (Self, Self::Batch);
    fn optimizer() -> ModuleOptimizer;
    fn loss(&self, batch: &Self::Batch, operators: &Operators) -> Tensor<1>;
}

/// The steps of one new model with our operators, and with Burn's.
pub fn steps<M: Model>(
    size: [usize; 3],
    device: &Device,
    built_in: &'static Operators,
) -> [Step; 2] {
    let (model, batch) = M::new(size, device);
    [&BURN_SCAN, built_in].map(|operators| step(model.clone(), batch.clone(), operators))
}

fn step<M: Model>(model: M, batch: M::Batch, operators: &'static Operators) -> Step {
    let (mut model, mut optimizer) = (Some(model), M::optimizer());
    Box::new(move || {
        let current = model.take().expect("no step has failed");
        let loss = current.loss(&batch, operators);
        let gradients = GradientsParams::from_grads(loss.backward(), &current);
        model = Some(optimizer.step(M::LEARNING_RATE, current, gradients));
        loss.inner()
    })
}

fn indices(values: Vec<i32>, device: &Device) -> Indices {
    Tensor::from_data(&values[..], device)
}
