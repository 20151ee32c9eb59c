//! The optimiser, its schedule and a plain training loop.

use anyhow::{Error, Result};
use burn::grad_clipping::GradientClippingConfig;
use burn::lr_scheduler::LrSchedulerConfig::{Cosine, Linear};
use burn::lr_scheduler::cosine::CosineAnnealingLrSchedulerConfig;
use burn::lr_scheduler::linear::LinearLrSchedulerConfig;
use burn::lr_scheduler::module_lr_scheduler::ModuleLrScheduler;
use burn::lr_scheduler::sequential::SequentialLrSchedulerConfig;
use burn::optim::{AdamWConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use indicatif::{ProgressBar, ProgressStyle};

const PEAK_RATE: f64 = 0.01;

pub fn optimizer() -> ModuleOptimizer {
    let clipping = Some(GradientClippingConfig::Norm(1.));
    AdamWConfig::new()
        .with_epsilon(1e-8)
        .with_weight_decay(0.01)
        .with_grad_clipping(clipping)
        .init()
}

/// Rises to the peak over the first 30% of the steps, and falls to zero over the rest.
pub fn one_cycle(steps: usize) -> Result<ModuleLrScheduler> {
    let rising = (steps * 3 / 10).max(1);
    let rise = LinearLrSchedulerConfig::new(PEAK_RATE / 25., PEAK_RATE, rising);
    let fall =
        CosineAnnealingLrSchedulerConfig::new(PEAK_RATE, steps.saturating_sub(rising).max(1));
    SequentialLrSchedulerConfig::new(vec![Linear(rise), Cosine(fall)], vec![rising])
        .init()
        .map_err(Error::msg)
}

/// Returns the trained model without its autodiff.
pub fn train<M: Module>(
    mut model: M,
    steps: usize,
    mut loss_of_next_batch: impl FnMut(&M) -> Tensor<1>,
) -> Result<M> {
    let (mut optimizer, mut schedule) = (optimizer(), one_cycle(steps)?);
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, {eta} left, {msg}")?;
    let progress = ProgressBar::new(steps as u64).with_style(style);
    for step in 0..steps {
        let loss = loss_of_next_batch(&model);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(schedule.step(), model, gradients);
        // Reading the loss waits for the device.
        if step % 20 == 0 {
            progress.set_message(format!("loss {:.3}", loss.into_scalar::<f32>()));
        }
        progress.inc(1);
    }
    progress.finish();
    Ok(model.valid())
}
