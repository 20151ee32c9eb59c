//! distilgpt2 with random weights, trained with AdamW. The first half of each sequence is a prompt, and has no labels.

use burn::optim::{AdamWConfig, ModuleOptimizer};
use burn::prelude::*;
use transformer::gpt2::{Gpt2, Gpt2Sizes};

use super::operators::{Operators, PADDING};
use super::{Indices, Model, indices};
use crate::sections::indices::{ZIPF, draw};

const WIDTH: usize = 768;

impl Model for Gpt2 {
    const LEARNING_RATE: f64 = 1e-4;
    /// The tokens of all sequences, their labels, and their positions.
    type Batch = (Indices, Indices, Tensor<2, Int>);

    fn new([sequences, len, vocabulary]: [usize; 3], device: &Device) -> (Self, Self::Batch) {
        let sizes = Gpt2Sizes {
            vocabulary,
            positions: 1024,
            width: WIDTH,
            hidden: 4 * WIDTH,
            layers: 6,
            heads: 12,
            epsilon: 1e-5,
        };
        let text = Vec::from_iter(
            draw(sequences * len + 1, vocabulary, ZIPF).into_iter().map(|token| token + 1),
        );
        let labels = (0..sequences * len)
            .map(|at| if at % len < len / 2 { PADDING as i32 } else { text[at + 1] });
        let positions = indices((0..sequences * len).map(|at| (at % len) as i32).collect(), device)
            .reshape([sequences, len]);
        (
            Self::new(sizes, device),
            (
                indices(text[..sequences * len].to_vec(), device),
                indices(labels.collect(), device),
                positions,
            ),
        )
    }

    fn optimizer() -> ModuleOptimizer {
        AdamWConfig::new().init()
    }

    fn loss(&self, (tokens, labels, positions): &Self::Batch, operators: &Operators) -> Tensor<1> {
        let ([sequences, len], table) = (positions.dims(), self.wte.weight.val());
        let x = (operators.embed)(table.clone(), tokens.clone())
            + (operators.embed)(self.wpe.weight.val(), positions.clone().flatten(0, 1));
        (operators.head)(
            self.layers(x.reshape([sequences, len, WIDTH]), positions.clone()),
            table,
            labels.clone(),
        )
    }
}
