//! The counting task under Burn's learner: metrics, checkpoints, resuming, and several devices.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use burn::data::dataloader::{DataLoader, DataLoaderBuilder, batcher::Batcher};
use burn::data::dataset::InMemDataset;
use burn::prelude::*;
use burn::train::metric::{AccuracyMetric, LossMetric};
use burn::train::{
    ClassificationOutput, ExecutionStrategy, InferenceStep, Learner, MultiDeviceOptim,
    SupervisedTraining, TrainOutput, TrainStep,
};
use clap::Parser;
use rand::{SeedableRng, rngs::StdRng};
use transformer::counting::{self, BATCH, HELD_OUT_NO_OPS, TRAINING_NO_OPS};
use transformer::device::Backend;
use transformer::model::{Batch, Example, Transformer, token_loss};
use transformer::training::{one_cycle, optimizer};

/// Trains the transformer on the counting task with Burn's learner.
#[derive(Parser)]
struct Arguments {
    /// Several, as in `flex,flex`, share each step
    #[arg(long, value_delimiter = ',', default_value = "flex")]
    device: Vec<Backend>,
    /// For logs, checkpoints and the trained model
    #[arg(long, default_value = "target/learner")]
    directory: PathBuf,
    #[arg(long, default_value_t = 5)]
    epochs: usize,
    /// In each epoch, for each device
    #[arg(long, default_value = "300")]
    steps: std::num::NonZeroUsize,
    /// Go on from the checkpoint of this epoch
    #[arg(long, value_name = "EPOCH")]
    resume: Option<usize>,
}

#[derive(Module, Debug)]
struct Counter {
    transformer: Transformer,
}

impl InferenceStep for Counter {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> ClassificationOutput {
        let logits = self.transformer.forward(batch.tokens);
        let loss = token_loss(logits.clone(), batch.targets.clone());
        ClassificationOutput::new(loss, logits.flatten(0, 1), batch.targets.flatten(0, 1))
    }
}

impl TrainStep for Counter {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> TrainOutput<ClassificationOutput> {
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

struct Stack;

impl Batcher<Example, Batch> for Stack {
    fn batch(&self, examples: Vec<Example>, device: &Device) -> Batch {
        Batch::new(&examples, device)
    }
}

fn loader(batches: usize, no_ops: u32, random: &mut StdRng) -> Arc<dyn DataLoader<Batch>> {
    let examples = counting::examples(batches * BATCH, no_ops, random);
    DataLoaderBuilder::new(Stack).batch_size(BATCH).build(InMemDataset::new(examples))
}

fn train(arguments: &Arguments, devices: Vec<Device>, random: &mut StdRng) -> Result<Transformer> {
    let Arguments { directory, epochs, steps, resume, .. } = arguments;
    devices[0].seed(0);
    let model =
        Counter { transformer: counting::config(true).init(&devices[0].clone().autodiff()) };
    let training = loader(steps.get() * devices.len(), TRAINING_NO_OPS, random);
    let validation = loader(steps.get().div_ceil(20), HELD_OUT_NO_OPS, random);
    let strategy = match &devices[..] {
        [device] => ExecutionStrategy::SingleDevice(device.clone()),
        _ => ExecutionStrategy::MultiDevice(devices, MultiDeviceOptim::OptimMainDevice),
    };
    let mut run = SupervisedTraining::new(directory, training, validation)
        .metrics((AccuracyMetric::new(), LossMetric::new()))
        .with_default_checkpointers()
        .with_training_strategy(strategy.into())
        .num_epochs(*epochs)
        .summary();
    if let Some(epoch) = *resume {
        let checkpoint = directory.join(format!("checkpoint/model-{epoch}.bpk"));
        ensure!(checkpoint.exists(), "cannot resume: there is no {checkpoint:?}");
        run = run.checkpoint(epoch);
    }
    let result = run.launch(Learner::new(model, optimizer(), one_cycle(epochs * steps.get())?));
    result.error.map_or(Ok(result.model.transformer), |error| Err(error.into()))
}

fn main() -> Result<()> {
    transformer::allocator::keep_freed_memory();
    let arguments = Arguments::parse();
    let devices: Vec<Device> =
        arguments.device.iter().map(|backend| backend.device()).collect::<Result<_>>()?;
    let directory = &arguments.directory;
    std::fs::create_dir_all(directory).with_context(|| format!("cannot create {directory:?}"))?;
    let random = &mut StdRng::seed_from_u64(0);
    let path = directory.join("model.bpk");
    train(&arguments, devices, random)?.save_file(&path)?;
    println!("saved {path:?}");

    // The file is the same whichever backend wrote it.
    let device = Device::flex();
    let model = counting::config(true).init(&device).try_load_file(&path)?;
    println!("held-out error: {:.1}%", counting::held_out_error(&model, random, &device));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the first release saved after the first of two epochs of one step, and after the second.
    const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/0.1.0");

    fn logits(model: &Transformer) -> Tensor<2> {
        model.predict(Tensor::from_ints([[0, 1, 2, 1]], &Device::flex()))
    }

    fn released_model() -> Result<Transformer> {
        let model = counting::config(true).init(&Device::flex());
        Ok(model.try_load_file(PathBuf::from(RELEASED).join("model.bpk"))?)
    }

    #[test]
    fn a_model_of_the_first_release_predicts_as_it_did() -> Result<()> {
        let expected = Tensor::from_floats(
            [[0.3451873, 0.61424184, 0.4758377, 0.22517149, 0.013340824, -0.16876522]],
            &Device::flex(),
        );
        assert!(logits(&released_model()?).all_close(expected, Some(1e-5), Some(1e-6)));
        Ok(())
    }

    #[test]
    fn a_checkpoint_of_the_first_release_resumes_as_it_did() -> Result<()> {
        let directory = tempfile::tempdir()?;
        std::fs::create_dir(directory.path().join("checkpoint"))?;
        for file in std::fs::read_dir(PathBuf::from(RELEASED).join("checkpoint"))? {
            let file = file?;
            std::fs::copy(file.path(), directory.path().join("checkpoint").join(file.file_name()))?;
        }
        let mut arguments =
            Arguments::parse_from(["learner", "--epochs=2", "--steps=1", "--resume=1"]);
        arguments.directory = directory.path().into();
        let model = train(&arguments, vec![Device::flex()], &mut StdRng::seed_from_u64(0))?;
        assert!(logits(&model).all_close(logits(&released_model()?), Some(1e-4), Some(1e-5)));
        Ok(())
    }

    #[test]
    fn a_resumed_run_ends_where_the_whole_one_does() -> Result<()> {
        for devices in [1, 2] {
            let directory = tempfile::tempdir()?;
            let run = |resume: Option<usize>| -> Result<Tensor<2>> {
                let mut arguments = Arguments::parse_from(["learner", "--epochs=2", "--steps=1"]);
                (arguments.directory, arguments.resume) = (directory.path().into(), resume);
                let model = train(
                    &arguments,
                    vec![Device::flex(); devices],
                    &mut StdRng::seed_from_u64(0),
                )?;
                Ok(logits(&model))
            };
            assert!(run(Some(1)).is_err_and(|error| error.to_string().contains("cannot resume")));
            let whole = run(None)?;
            assert!(run(Some(1))?.all_close(whole, Some(1e-4), Some(1e-5)));
        }
        Ok(())
    }
}
