mod corpus;
mod packing;
mod pretrained;
#[path = "../../recipes/src/bin/sampler.rs"]
#[allow(dead_code, reason = "the recipe has a `main` of its own")]
mod sampler;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use burn::grad_clipping::GradientClippingConfig;
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;
use clap::Parser;
use rand::seq::SliceRandom;
use rand::{SeedableRng, rngs::StdRng};
use transformer::device::Backend;
use transformer::gpt2::Gpt2;

use corpus::{Corpus, Document, Example};
use packing::batches;
use pretrained::Pretrained;
use sampler::Sampler;

/// The most tokens in a row of a batch.
const CONTEXT: usize = 256;
const SAMPLED_TOKENS: usize = 32;

/// Fine-tunes a pretrained GPT-2 model on a file.
#[derive(Parser)]
struct Arguments {
    /// Plain text, or JSON lines that each have a `prompt` and a `completion`
    file: PathBuf,
    /// A model's name on the Hugging Face hub, or a folder
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: String,
    /// The folder to save the model in
    #[arg(long, default_value = "target/finetune")]
    output: PathBuf,
    #[arg(long, default_value = "flex")]
    device: Backend,
    #[arg(long, default_value_t = 20)]
    steps: usize,
    #[arg(long, default_value_t = 5e-5)]
    learning_rate: f64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> Result<()> {
    transformer::allocator::keep_freed_memory();
    let arguments = Arguments::parse();
    let document = Document::read(&arguments.file)?;
    let device = arguments.device.device()?;
    device.seed(arguments.seed);
    let pretrained = Pretrained::find(&arguments.model)?;
    pretrained.prepare_to_save(&arguments.output)?;
    let context = CONTEXT.min(pretrained.sizes.positions);
    let corpus =
        Corpus::new(&document, |text| pretrained.encode(text), pretrained.end_of_text, context);
    let Corpus { training, held_out } =
        corpus.with_context(|| format!("cannot train on {:?}", arguments.file))?;
    eprintln!("{} examples to train on, and {} held out", training.len(), held_out.len());

    let model = pretrained.load(&device.clone().autodiff())?;
    let before = mean_loss(&model.valid(), &held_out, context, &device);
    let model = train(model, training, context, &arguments, &device.clone().autodiff())?.valid();
    pretrained.save(&model, &arguments.output)?;
    println!("saved {:?}", arguments.output);
    println!("sample:\n{}\n", sample(&model, &pretrained, &held_out[0], &device)?);
    println!("held-out loss: {before:.5} -> {:.5}", mean_loss(&model, &held_out, context, &device));
    Ok(())
}

fn train(
    mut model: Gpt2,
    mut examples: Vec<Example>,
    context: usize,
    arguments: &Arguments,
    device: &Device,
) -> Result<Gpt2> {
    let clipping = Some(GradientClippingConfig::Norm(1.));
    let mut optimizer = AdamWConfig::new().with_epsilon(1e-8).with_grad_clipping(clipping).init();
    let mut random = StdRng::seed_from_u64(arguments.seed);
    let epochs = std::iter::repeat_with(|| {
        examples.shuffle(&mut random);
        batches(&examples, context)
    });
    for (step, batch) in (1..=arguments.steps).zip(epochs.flatten()) {
        let loss = batch.loss(&model, device);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(arguments.learning_rate, model, gradients);
        let loss: f32 = loss.into_scalar();
        ensure!(loss.is_finite(), "training diverged at step {step}: try a lower --learning-rate");
        eprintln!("step {step} of {}: loss {loss:.5}", arguments.steps);
    }
    Ok(model)
}

/// Over every token that has a label.
fn mean_loss(model: &Gpt2, examples: &[Example], context: usize, device: &Device) -> f64 {
    let (mut total, mut labels) = (0., 0.);
    for batch in batches(examples, context) {
        total += batch.loss(model, device).into_scalar::<f64>() * batch.labelled() as f64;
        labels += batch.labelled() as f64;
    }
    total / labels
}

/// Continues an example's prompt, or the start of its text.
fn sample(
    model: &Gpt2,
    pretrained: &Pretrained,
    example: &Example,
    device: &Device,
) -> Result<String> {
    let sampler = Sampler { temperature: 0.8, top_k: 50, top_p: 0.95, min_p: 0. };
    let given =
        if example.prompt > 1 { example.prompt } else { example.tokens.len().div_ceil(2).min(16) };
    let mut tokens = example.tokens[..given].to_vec();
    for _ in 0..SAMPLED_TOKENS.min(pretrained.sizes.positions.saturating_sub(given)) {
        let row = Tensor::<1, Int>::from_data(&tokens[..], device).unsqueeze::<2>();
        let last = model.forward(row, Tensor::full([1, 1], false, device)).slice(s![-1]);
        let logits = last.matmul(model.wte.weight.val().transpose());
        match sampler
            .sample(logits, Tensor::random([1, 1], Distribution::Default, device))
            .into_scalar()
        {
            token if token == pretrained.end_of_text => break,
            token => tokens.push(token),
        }
    }
    // A terminal would obey control characters.
    let unprintable = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\t');
    Ok(pretrained.decode(&tokens)?.replace(unprintable, ""))
}
