//! The transformer example's counting task, with a loop that awaits each loss.

use anyhow::Result;
use burn::optim::GradientsParams;
use burn::tensor::Device;
use rand::{SeedableRng, rngs::StdRng};
use transformer::counting::{BATCH, TRAINING_NO_OPS, config, examples};
use transformer::model::Batch;
use transformer::training::{one_cycle, optimizer};

pub async fn run(device: &Device, steps: usize, on_loss: impl Fn(f32) -> Result<()>) -> Result<()> {
    device.seed(0);
    let (device, random) = (device.clone().autodiff(), &mut StdRng::seed_from_u64(0));
    let mut model = config(true).init(&device);
    let (mut optimizer, mut schedule) = (optimizer(), one_cycle(steps)?);
    for _ in 0..steps {
        let loss = model.loss(Batch::new(&examples(BATCH, TRAINING_NO_OPS, random), &device));
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(schedule.step(), model, gradients);
        on_loss(loss.into_scalar_async().await?)?;
    }
    Ok(())
}
