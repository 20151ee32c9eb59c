//! Programs that are written in Burn alone, with and without `install`.
//!
//! The call cannot be undone, so each side is a process of its own.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use burn::module::Module;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::activation::sigmoid;
use burn::tensor::{IndexingUpdateOp::Add, Int, Tensor};
use report::side::{Side, median};

use super::indices::{ZIPF, draw, on_device};
use crate::bench::Bench;
use crate::table::{KEPT, Row};

const ROUNDS: usize = 3;
const CLASSES: usize = 16;

/// Labels each token from the gated sum of the embeddings so far.
#[derive(Module, Debug)]
struct Tagger {
    embedding: Embedding,
    output: Linear,
}

impl Tagger {
    fn step(self, tokens: Tensor<2, Int>) -> Self {
        let x = self.embedding.forward(tokens.clone());
        let logits = self.output.forward((sigmoid(x.clone()) * x).cumsum(1)).flatten(0, 1);
        let labels = tokens.flatten::<1>(0, 1).remainder_scalar(CLASSES as i64);
        let loss = CrossEntropyLossConfig::new().init(&logits.device()).forward(logits, labels);
        let gradients = GradientsParams::from_grads(loss.backward(), &self);
        SgdConfig::new().init().step(0.01, self, gradients)
    }
}

/// Each workload's milliseconds in this process.
pub fn time_here(bench: &Bench) -> Result<Vec<(String, f64)>> {
    let (rows, len, width) = (bench.shrunk(50257), bench.shrunk(8192), 64);
    let device = bench.device.clone().autodiff();
    let model = Tagger {
        embedding: EmbeddingConfig::new(rows, width).init(&device),
        output: LinearConfig::new(width, CLASSES).init(&device),
    };
    let tokens = on_device(bench, &draw(8 * len, rows, ZIPF), [8, len]).to_device(&device);
    // Parameters are drawn when they are first used.
    let model = model.step(tokens.clone());
    let step =
        Side::new(KEPT, || (model.clone(), tokens.clone()), |(model, tokens)| model.step(tokens));
    let mut times = vec![(format!("a training step on 8 × {len} tokens"), bench.time(&step)?)];

    // Small calls, where an extra launch would show.
    for len in [4, 64] {
        let x = bench.random([32, len, 16]);
        let list = on_device(bench, &draw(len, len, ZIPF), [len]);
        let add = |x: Tensor<3>| x.clone().select_assign(1, list.clone(), x, Add);
        let scan = |x: Tensor<3>| x.cumsum(1);
        for side in [bench.forward("cumsum", &x, &scan), bench.forward("select_assign", &x, &add)] {
            times.push((format!("{} of [32, {len}, 16]", side.name), bench.time(&side)?));
        }
    }
    Ok(times)
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let time = |installed: bool| -> Result<Vec<(String, f64)>> {
        let child = Command::new(std::env::current_exe()?)
            .args(["--device", &bench.backend.name(), "--shrink", &bench.shrink.to_string()])
            .args(["--installed", &installed.to_string()])
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(child.status.success(), "timing with `install` stopped, for the reason above");
        Ok(serde_json::from_slice(&child.stdout)?)
    };
    let rounds =
        (0..ROUNDS).map(|_| Ok([time(true)?, time(false)?])).collect::<Result<Vec<_>>>()?;
    let row = |(place, (workload, _)): (usize, &(String, f64))| {
        let figure =
            |side: usize| median(rounds.iter().map(|round| round[side][place].1).collect());
        Row {
            workload: workload.clone(),
            figures: vec![(KEPT.into(), figure(0)), ("Burn".into(), figure(1))],
        }
    };
    Ok(rounds[0][0].iter().enumerate().map(row).collect())
}
