//! A linear classifier of embedding bags with skewed ids, trained with Adagrad. Our side is the recipe, which updates
//! only the rows that it reads. Burn has no such optimiser.

#[path = "../../../examples/recipes/src/bin/embedding_bag.rs"]
#[allow(dead_code, reason = "the recipe has a `main` of its own")]
mod recipe;

use burn::module::Param;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdaGradConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::Distribution;

use super::operators::{BURN_SCAN, Operators};
use super::{Indices, Model, Step, indices, step};
use crate::sections::indices::{UNIFORM, ZIPF, draw};
use recipe::{Lookup, SparseBags};

const WIDTH: usize = 64;
const CLASSES: usize = 16;

#[derive(Module, Debug)]
struct DenseBags {
    table: Param<Tensor<2>>,
    classifier: Linear,
}

impl Model for DenseBags {
    const LEARNING_RATE: f64 = 1e-2;
    /// The ids, and each bag's label. All bags have one size.
    type Batch = [Indices; 2];

    fn new([rows, bags, size]: [usize; 3], device: &Device) -> (Self, Self::Batch) {
        let table = Param::from_tensor(Tensor::random(
            [rows, WIDTH],
            Distribution::Normal(0., 0.1),
            device,
        ));
        let batch = [draw(bags * size, rows, ZIPF), draw(bags, CLASSES, UNIFORM)]
            .map(|list| indices(list, device));
        (Self { table, classifier: LinearConfig::new(WIDTH, CLASSES).init(device) }, batch)
    }

    fn optimizer() -> ModuleOptimizer {
        AdaGradConfig::new().with_epsilon(1e-10).init()
    }

    fn loss(&self, [ids, labels]: &Self::Batch, operators: &Operators) -> Tensor<1> {
        let rows = (operators.embed)(self.table.val(), ids.clone()).reshape([
            labels.dims()[0] as isize,
            -1,
            WIDTH as isize,
        ]);
        (operators.loss)(self.classifier.forward(rows.sum_dim(1).flatten(0, 1)), labels.clone())
    }
}

pub fn steps(
    sizes @ [_, count, size]: [usize; 3],
    device: &Device,
    built_in: &'static Operators,
) -> [Step; 2] {
    let (dense, batch) = DenseBags::new(sizes, device);
    let ([ids, labels], offsets) = (
        batch.clone().map(Tensor::inner),
        indices((0..=count).map(|bag| (bag * size) as i32).collect(), device).inner(),
    );
    let mut model =
        Some((SparseBags::new(dense.table.val().inner() * 1.), dense.classifier.clone()));
    let mut optimizer = DenseBags::optimizer();
    let sparse = move || {
        let (bags, classifier) = model.take().expect("no step has failed");
        let (sums, Lookup { ids, rows }) = bags.forward(ids.clone(), offsets.clone());
        let loss = (BURN_SCAN.loss)(classifier.forward(sums), labels.clone());
        let mut gradients = loss.backward();
        let bags = bags.update(
            ids,
            rows.grad_remove(&mut gradients).expect("a gradient"),
            DenseBags::LEARNING_RATE,
        );
        let gradients = GradientsParams::from_grads(gradients, &classifier);
        model = Some((bags, optimizer.step(DenseBags::LEARNING_RATE, classifier, gradients)));
        loss.inner()
    };
    [Box::new(sparse), step(dense, batch, built_in)]
}
