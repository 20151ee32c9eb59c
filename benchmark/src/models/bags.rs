//! A linear classifier of embedding bags of uneven sizes, trained with plain gradient descent.

use burn::module::Param;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{ModuleOptimizer, SgdConfig};
use burn::prelude::*;
use burn::tensor::Distribution;

use super::{Indices, Model, Operators, indices};
use crate::sections::indices::{UNIFORM, draw};

const WIDTH: usize = 64;
const CLASSES: usize = 16;

#[derive(Module, Debug)]
pub struct EmbeddingBags {
    table: Param<Tensor<2>>,
    classifier: Linear,
}

pub struct Bags {
    ids: Indices,
    bag_of_id: Indices,
    labels: Indices,
}

impl Model for EmbeddingBags {
    const NAME: &'static str = "embedding bags";
    const LEARNING_RATE: f64 = 1e-2;
    type Batch = Bags;

    fn new([rows, bags, mean_size]: [usize; 3], device: &Device) -> (Self, Bags) {
        let table = Tensor::random([rows, WIDTH], Distribution::Normal(0., 1.), device);
        let classifier = LinearConfig::new(WIDTH, CLASSES).init(device);
        let mut bag_of_id = draw(bags * mean_size, bags, UNIFORM);
        bag_of_id.sort_unstable();
        let batch = Bags {
            ids: indices(draw(bags * mean_size, rows, UNIFORM), device),
            bag_of_id: indices(bag_of_id, device),
            labels: indices(draw(bags, CLASSES, UNIFORM), device),
        };
        (Self { table: Param::from_tensor(table), classifier }, batch)
    }

    fn optimizer() -> ModuleOptimizer {
        SgdConfig::new().init()
    }

    fn loss(&self, batch: &Bags, operators: &Operators) -> Tensor<1> {
        let rows = (operators.embed)(self.table.val(), batch.ids.clone());
        let zeros = Tensor::zeros([batch.labels.dims()[0], WIDTH], &rows.device());
        let sums = (operators.add)(zeros, batch.bag_of_id.clone(), rows);
        (operators.loss)(self.classifier.forward(sums), batch.labels.clone())
    }
}
