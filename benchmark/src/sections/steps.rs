//! Whole training steps: the forward pass, the backward pass and the optimiser.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use report::side::Side;

use crate::bench::Bench;
use crate::models::bags::EmbeddingBags;
use crate::models::delta::DeltaLayer;
use crate::models::graph::GraphAttention;
use crate::models::language::LanguageModel;
use crate::models::{BUILT_IN, BURN_SCAN, Model, Training};
use crate::peers::Request;
use crate::table::{KEPT, Row};

/// A step can take seconds, and is still timed this often.
const ROUNDS: usize = 7;

#[derive(Clone, Copy)]
pub enum Figure {
    Time,
    Memory,
}

pub fn run(bench: &Bench, figure: Figure) -> Result<Vec<Row>> {
    Ok(vec![
        measure::<LanguageModel>(bench, [bench.scaled(4), 128, bench.shrunk(50257)], figure)?,
        measure::<GraphAttention>(
            bench,
            [bench.scaled(1 << 15), bench.scaled(1 << 18), 16],
            figure,
        )?,
        measure::<EmbeddingBags>(bench, [bench.scaled(1 << 17), bench.scaled(4096), 32], figure)?,
        measure::<DeltaLayer>(
            bench,
            [bench.scaled(1), bench.shrunk(1024).next_multiple_of(64), 512],
            figure,
        )?,
    ])
}

fn measure<M: Model<Batch: Sync>>(bench: &Bench, shape: [usize; 3], figure: Figure) -> Result<Row> {
    let (model, batch) = M::new(shape, &bench.device.clone().autodiff());
    let [mut ours, mut burns] = [&BURN_SCAN, &BUILT_IN].map(|side| Training::new(&model, side));
    drop(model);
    // The second loss depends on the first step's gradients. These steps also make the optimisers' states.
    for _ in 0..2 {
        let losses = [&mut ours, &mut burns].map(|side| side.step(&batch).into_scalar::<f64>());
        ensure!((losses[0] / losses[1] - 1.).abs() < 1e-4, "the {} has losses {losses:?}", M::NAME);
    }

    let request = Request { operator: M::NAME, backward: true, shape: &shape, indices: &[] };
    let trainings = [(KEPT, ours), ("Burn", burns)];
    match figure {
        Figure::Time => {
            let trainings = trainings.map(|(name, training)| (name, RefCell::new(training)));
            let sides = trainings.each_ref().map(|(name, training)| {
                Side::new(name, || (), |()| training.borrow_mut().step(&batch))
            });
            bench.compare_slow(M::NAME.into(), &sides, request, ROUNDS)
        }
        Figure::Memory => {
            let sides = trainings
                .map(|(name, mut training)| bench.kibibytes(name, || training.step(&batch)));
            let mut figures = sides.into_iter().collect::<Result<Vec<_>>>()?;
            figures.extend(bench.kibibytes_of_peers(request)?);
            Ok(Row { workload: format!("{}, a step", M::NAME), figures })
        }
    }
}
