use std::path::PathBuf;

use anyhow::Result;
use burn::tensor::{Int, Tensor};
use clap::{Parser, ValueEnum};
use rand::{SeedableRng, rngs::StdRng};
use transformer::device::Backend;
use transformer::model::Batch;
use transformer::text::Corpus;
use transformer::training::train;
use transformer::{counting, text};

/// Trains a transformer with contextual position encoding, on a counting task or on a file.
#[derive(Parser)]
struct Arguments {
    /// Train a byte-level language model on this file
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    #[arg(long, default_value = "contextual")]
    positions: Positions,
    #[arg(long, default_value = "flex")]
    device: Backend,
    /// [default: 1500, or fewer for a small file]
    #[arg(long)]
    steps: Option<usize>,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Positions {
    /// Count the tokens that each query's gates let through
    Contextual,
    /// Count every token
    Relative,
}

fn main() -> Result<()> {
    transformer::allocator::keep_freed_memory();
    let arguments = Arguments::parse();
    let corpus = arguments.text.as_deref().map(Corpus::read).transpose()?;
    let device = arguments.device.device()?;
    let learning = device.clone().autodiff();
    device.seed(arguments.seed);
    let random = &mut StdRng::seed_from_u64(arguments.seed);
    let contextual = arguments.positions == Positions::Contextual;

    if let Some(corpus) = corpus {
        let steps = arguments.steps.unwrap_or(corpus.steps());
        let model = train(text::config(contextual).init(&learning), steps, |model| {
            model.loss(Batch::new(&corpus.examples(text::BATCH, random), &learning))
        })?;
        let predict = |bytes: &[u8]| {
            let context = &bytes[bytes.len() - text::CONTEXT..];
            model.predict(Tensor::<1, Int>::from_data(context, &device).unsqueeze())
        };
        corpus.report(|tokens| model.forward(tokens), predict, random, &device)?;
    } else {
        let steps = arguments.steps.unwrap_or(counting::STEPS);
        let model = train(counting::config(contextual).init(&learning), steps, |model| {
            let examples = counting::examples(counting::BATCH, counting::TRAINING_NO_OPS, random);
            model.loss(Batch::new(&examples, &learning))
        })?;
        println!("held-out error: {:.1}%", counting::held_out_error(&model, random, &device));
    }
    Ok(())
}
