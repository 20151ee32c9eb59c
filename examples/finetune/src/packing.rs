//! Several examples in each row of a batch, and the loss of that batch.

use burn::prelude::*;
use burn_scan::{CrossEntropy, linear_cross_entropy};
use transformer::gpt2::Gpt2;

use crate::corpus::Example;

const ROWS: usize = 4;
const IGNORED: i32 = -100;

#[derive(Clone, Copy)]
struct Token {
    id: i32,
    label: i32,
    starts_example: bool,
}

const PADDING: Token = Token { id: 0, label: IGNORED, starts_example: true };

pub struct Batch(Vec<Vec<Token>>);

/// The examples in their order, with at most `context` tokens in a row.
pub fn batches(examples: &[Example], context: usize) -> Vec<Batch> {
    let mut rows: Vec<Vec<Token>> = Vec::new();
    for Example { tokens, prompt } in examples {
        let tokens = tokens.windows(2).enumerate().map(|(place, pair)| Token {
            id: pair[0] as i32,
            label: if place + 1 < *prompt { IGNORED } else { pair[1] as i32 },
            starts_example: place == 0,
        });
        match rows.last_mut().filter(|row| row.len() + tokens.len() <= context) {
            Some(row) => row.extend(tokens),
            None => rows.push(tokens.collect()),
        }
    }
    rows.chunks(ROWS).map(|rows| Batch(rows.to_vec())).collect()
}

impl Batch {
    pub fn labelled(&self) -> usize {
        self.0.iter().flatten().filter(|token| token.label != IGNORED).count()
    }

    /// The mean over the tokens that have a label.
    pub fn loss(&self, model: &Gpt2, device: &Device) -> Tensor<1> {
        let len = self.0.iter().map(Vec::len).max().unwrap_or(0);
        let field = |of: fn(&Token) -> i32| {
            let padded = self
                .0
                .iter()
                .flat_map(|row| (0..len).map(move |place| of(row.get(place).unwrap_or(&PADDING))));
            Tensor::<2, Int>::from_data(
                TensorData::new(padded.collect(), [self.0.len(), len]),
                device,
            )
        };
        let hidden = model
            .forward(field(|token| token.id), field(|token| token.starts_example.into()).bool());
        let (weight, labels) =
            (model.wte.weight.val().transpose(), field(|token| token.label).flatten(0, 1));
        linear_cross_entropy(
            hidden,
            weight,
            None,
            labels,
            CrossEntropy::new().ignore(IGNORED.into()),
        )
    }
}

#[test]
fn packed_examples_have_the_losses_that_they_have_alone() {
    let sizes = transformer::gpt2::Gpt2Sizes {
        vocabulary: 9,
        positions: 8,
        width: 4,
        hidden: 8,
        layers: 2,
        heads: 2,
        epsilon: 1e-5,
    };
    let (device, examples) =
        (Device::flex(), [(vec![1, 2, 3, 4], 2), (vec![5, 6, 7], 1), (vec![8, 1, 1, 2, 0], 4)]);
    let (mut model, examples) =
        (Gpt2::new(sizes, &device), examples.map(|(tokens, prompt)| Example { tokens, prompt }));
    // Large logits show a small change in what a token attends to.
    model.wte.weight = model.wte.weight.map(|table| table * 50.);
    let total =
        |batch: &Batch| batch.loss(&model, &device).into_scalar::<f32>() * batch.labelled() as f32;
    let alone: f32 = examples.chunks(1).map(|example| total(&batches(example, 8)[0])).sum();
    let packed = batches(&examples, 8).remove(0);
    assert_eq!((packed.0.len(), packed.labelled()), (2, 5));
    assert!((total(&packed) / alone - 1.).abs() < 1e-5, "{} is not {alone}", total(&packed));
}
