//! The example's transformer, across backends, shards and files.

use std::sync::LazyLock;

use burn::module::{Module, ModuleVisitor, Param};
use burn::optim::{GradientsAccumulator, GradientsParams};
use rand::{SeedableRng, rngs::StdRng};
use transformer::counting::{self, TRAINING_NO_OPS};
use transformer::model::{Batch, Example, Transformer};
use transformer::training::train;

use crate::support::devices::flex;
use crate::support::*;

fn examples(count: usize, seed: u64) -> Vec<Example> {
    counting::examples(count, TRAINING_NO_OPS, &mut StdRng::seed_from_u64(seed))
}

/// Drawn once, because Burn's generator is shared and these tests run at the same time.
fn initial() -> Transformer {
    static MODEL: LazyLock<Transformer> = LazyLock::new(|| {
        flex().seed(0);
        let model = counting::config(true).init(&flex().autodiff());
        // Parameters are drawn when they are first used.
        model.forward(Batch::new(&examples(1, 0), &flex()).tokens);
        model.valid()
    });
    MODEL.clone()
}

/// After a few steps, the position embeddings are no longer zero.
fn trained(device: &Device, steps: usize) -> Transformer {
    let (learning, batch) = (device.clone().autodiff(), examples(2, 0));
    train(initial().train().fork(&learning), steps, |model| {
        model.loss(Batch::new(&batch, &learning))
    })
    .expect("a schedule")
}

fn flatten(model: &Transformer, gradients: &GradientsParams) -> Vec<f64> {
    struct Flatten<'a>(&'a GradientsParams, Vec<f64>);
    impl ModuleVisitor for Flatten<'_> {
        fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
            self.1.extend(values(
                self.0.get::<D>(parameter.id).expect("every parameter has a gradient"),
            ));
        }
    }
    let mut visitor = Flatten(gradients, Vec::new());
    model.visit(&mut visitor);
    visitor.1
}

/// Of the total loss, which adds up over shards as a mean does not.
fn gradients(model: &Transformer, examples: &[Example], device: &Device) -> GradientsParams {
    let loss = model.loss(Batch::new(examples, device)) * examples.len() as f64;
    GradientsParams::from_grads(loss.backward(), model)
}

#[apply(on_every_backend)]
fn the_loss_falls(device: &Device) {
    // A model that ignores its tokens can do no better than the entropy of the labels.
    let batch = examples(2, 0);
    let labels = Vec::from_iter(batch.iter().flat_map(|example| &example.targets));
    let share =
        |label| labels.iter().filter(|&other| other == label).count() as f64 / labels.len() as f64;
    let entropy = -labels.iter().map(|label| share(label).ln()).sum::<f64>() / labels.len() as f64;
    let loss = trained(device, 30).loss(Batch::new(&batch, device)).into_scalar::<f64>();
    assert!(loss < 0.5 * entropy, "{loss}, where the labels' frequencies alone give {entropy}");
}

#[apply(on_every_backend)]
fn the_gradients_of_two_shards_add_up_to_the_batchs(device: &Device) {
    let (home, away) = (flex().autodiff(), device.clone().autodiff());
    let (model, batch) = (trained(&flex(), 5).train(), examples(4, 1));
    let mut total = GradientsAccumulator::new();
    total.accumulate(&model, gradients(&model, &batch[..2], &home));
    let replica = model.clone().fork(&away);
    total.accumulate(&model, gradients(&replica, &batch[2..], &away).to_device(&flex(), &model));
    assert_close(
        &flatten(&model, &total.grads()),
        &flatten(&model, &gradients(&model, &batch, &home)),
        1e-4,
        &"",
    );
}

#[apply(on_every_backend)]
fn a_saved_model_predicts_the_same_on_another_backend(device: &Device) {
    let (model, folder) = (trained(&flex(), 5), tempfile::tempdir().expect("a folder"));
    let path = folder.path().join("model.bpk");
    model.clone().save_file(&path).expect("saved");
    let loaded = counting::config(true).init(device).load_file(&path);
    let logits = |model: &Transformer, device: &Device| {
        model.forward(Batch::new(&examples(2, 2), device).tokens)
    };
    assert_close(&values(logits(&loaded, device)), &values(logits(&model, &flex())), 1e-4, &"");
    assert_values(logits(&loaded, device).argmax(2), &values(logits(&model, &flex()).argmax(2)));
}
