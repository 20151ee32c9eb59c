mod gated_deltanet;
mod mamba;
mod model;

use std::path::PathBuf;

use anyhow::Result;
use burn::tensor::{Int, Tensor};
use burn_scan::select;
use clap::Parser;
use rand::{SeedableRng, rngs::StdRng};
use transformer::device::Backend;
use transformer::model::{Batch, token_loss};
use transformer::text::{BATCH, Corpus};
use transformer::training::train;

use model::{LanguageModel, LayerKind, State};

/// About a minute's worth on two cores.
const MOST_STEPS: usize = 1200;

/// Trains a byte-level recurrent language model on a file, and then lets it write.
#[derive(Parser)]
struct Arguments {
    file: PathBuf,
    #[arg(long, default_value = "mamba")]
    layer: LayerKind,
    #[arg(long, default_value = "flex")]
    device: Backend,
    /// [default: 1200, or fewer for a small file]
    #[arg(long)]
    steps: Option<usize>,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> Result<()> {
    transformer::allocator::keep_freed_memory();
    let arguments = Arguments::parse();
    let corpus = Corpus::read(&arguments.file)?;
    let device = arguments.device.device()?;
    let learning = device.clone().autodiff();
    device.seed(arguments.seed);
    let random = &mut StdRng::seed_from_u64(arguments.seed);

    let steps = arguments.steps.unwrap_or(corpus.steps().min(MOST_STEPS));
    let model = LanguageModel::new(arguments.layer, [256, 48, 2], &learning);
    let model = train(model, steps, |model| {
        let Batch { tokens, targets } = Batch::new(&corpus.examples(BATCH, random), &learning);
        token_loss(model.forward(tokens, State::default()).0, targets)
    })?;

    // The model reads each byte once. Its state stands for all the earlier ones.
    let (mut state, mut read) = (State::default(), 0);
    let predict = |bytes: &[u8]| {
        let unread = Tensor::<1, Int>::from_data(&bytes[read..], &device).unsqueeze();
        let (logits, next) = model.forward(unread, std::mem::take(&mut state));
        (state, read) = (next, bytes.len());
        select(logits, 1, -1)
    };
    corpus.report(|tokens| model.forward(tokens, State::default()).0, predict, random, &device)
}
