//! Whole training steps: the forward pass, the backward pass and the optimiser.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use burn::tensor::Device;
use report::side::Side;
use transformer::gpt2::Gpt2;

use crate::bench::Bench;
use crate::models::delta::DeltaLayer;
use crate::models::graph::GraphNetwork;
use crate::models::operators::Operators;
use crate::models::{Step, bags, steps};
use crate::peers::Request;
use crate::table::{KEPT, Row};

/// A step can take seconds, and is still timed this often.
const ROUNDS: usize = 5;

#[derive(Clone, Copy)]
pub enum Figure {
    Time,
    Memory,
}

type MakeSteps = fn([usize; 3], &Device, &'static Operators) -> [Step; 2];

pub fn run(bench: &Bench, figure: Figure) -> Result<Vec<Row>> {
    let graph = |heads: usize| {
        [bench.scaled_within_buffer(1 << 15), bench.scaled_within_buffer(1 << 19), heads]
    };
    // Memory is measured on more tokens, at which the logits matter.
    let sequences = if matches!(figure, Figure::Time) || bench.is_gpu() {
        bench.scaled(4)
    } else {
        bench.scaled(16)
    };
    let models: [(&str, MakeSteps, [usize; 3]); 5] = [
        ("distilgpt2", steps::<Gpt2>, [sequences, 256, bench.shrunk(50257)]),
        ("graph convolution", steps::<GraphNetwork>, graph(0)),
        ("graph attention", steps::<GraphNetwork>, graph(4)),
        (
            "embedding bags",
            bags::steps,
            [bench.scaled_within_buffer(1 << 20), bench.scaled(4096), 32],
        ),
        (
            "Gated DeltaNet layer",
            steps::<DeltaLayer>,
            [bench.scaled(1), bench.shrunk(1024).next_multiple_of(64), 512],
        ),
    ];
    let chosen = models.into_iter().filter(|(name, ..)| name.contains(&bench.model));
    chosen
        .map(|(name, make, shape)| {
            measure(
                bench,
                name,
                make(shape, &bench.device.clone().autodiff(), bench.built_in()),
                shape,
                figure,
            )
        })
        .collect()
}

fn measure(
    bench: &Bench,
    name: &str,
    mut steps: [Step; 2],
    shape: [usize; 3],
    figure: Figure,
) -> Result<Row> {
    // The second loss depends on the first step's gradients. That step also makes the optimisers' states.
    for _ in 0..if let Figure::Time = figure { 2 } else { 1 } {
        let losses = steps.each_mut().map(|step| step().into_scalar::<f64>());
        ensure!((losses[0] / losses[1] - 1.).abs() < 1e-4, "{name} has losses {losses:?}");
    }
    let request = Request { operator: name, backward: true, shape: &shape, indices: &[] };
    let steps = Vec::from_iter([KEPT, "Burn"].into_iter().zip(steps.map(RefCell::new)));
    match figure {
        Figure::Time => {
            let sides =
                steps.iter().map(|(side, step)| Side::new(side, || (), |()| step.borrow_mut()()));
            bench.compare_slow(name.into(), &Vec::from_iter(sides), request, ROUNDS)
        }
        Figure::Memory => {
            let sides = steps
                .into_iter()
                .map(|(side, step)| bench.kibibytes(side, step.into_inner().as_mut()));
            let mut figures = sides.collect::<Result<Vec<_>>>()?;
            figures.extend(bench.kibibytes_of_peers(request)?);
            Ok(Row { workload: format!("{name}, a step"), figures })
        }
    }
}
