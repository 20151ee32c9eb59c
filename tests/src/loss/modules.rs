//! The modules, against Burn's own.

use burn::config::Config;
use burn::module::Module;
use burn::nn;
use burn_scan::modules::{CrossEntropyLoss, CrossEntropyLossConfig, EmbeddingConfig};

use crate::support::devices::{flex, is_gpu};
use crate::support::*;

#[apply(on_every_backend)]
fn the_loss_gives_burns_results_under_every_config(device: &Device) {
    let mut random = Random::new(346);
    let (inputs, labels) = (random.between([40, 12], 0., 1.), random.integers([40], 0..12));
    for bits in (0..16).filter(|bits| !is_gpu(device) || [0, 7, 13].contains(bits)) {
        let has = |bit: usize| bits >> bit & 1 == 1;
        // That is more pad tokens than `cross_entropy` can ignore.
        let burns = nn::loss::CrossEntropyLossConfig::new()
            .with_pad_tokens(has(0).then(|| (1..10).collect()))
            .with_weights(has(1).then(|| (1..=12).map(|class| class as f32 / 4.).collect()))
            .with_smoothing(has(2).then_some(0.2))
            .with_logits(!has(3));
        let ours = CrossEntropyLossConfig::load_binary(burns.to_string().as_bytes())
            .expect("Burn's config");
        let results = |device: &Device, loss: &dyn Fn(Tensor<2>, Tensor<1, Int>) -> Tensor<1>| {
            let loss = |x: Tensor<2>| loss(x, labels.on(device, DType::I32));
            [
                values(loss(inputs.floats(device))),
                values(gradient_of_sum(inputs.floats(device), loss)),
            ]
            .concat()
        };
        let expected = results(&flex(), &|x, labels| burns.init(&flex()).forward(x, labels));
        assert_close(
            &results(device, &|x, labels| ours.init(device).forward(x, labels)),
            &expected,
            1e-5,
            &burns,
        );
    }
}

#[test]
fn the_loss_has_burns_dtype_and_its_nan_and_refuses_what_does_not_fit() {
    let (logits, labels) = (floats::<2>([[0., 1.]], &flex()), |label: i32| ints([label], &flex()));
    let padded = CrossEntropyLoss::new(Some(1), &flex());
    assert_values(padded.forward(logits.clone(), labels(1)), &[NAN]);
    assert_values(
        nn::loss::CrossEntropyLoss::new(Some(1), &flex()).forward(logits.clone(), labels(1)),
        &[NAN],
    );
    assert_eq!(padded.forward(logits.clone().cast(DType::F16), labels(0)).dtype(), DType::F16);
    assert_refused(&["index 2 at position 0"], || padded.forward(logits.clone(), labels(2)));
    let weighted = CrossEntropyLossConfig::new().with_weights(Some(vec![1.; 3])).init(&flex());
    assert_refused(&["3 weights for 2 classes"], || weighted.forward(logits, labels(0)));
}

#[apply(on_every_backend)]
fn a_model_that_was_saved_with_burns_modules_loads(device: &Device) {
    #[derive(Module, Debug)]
    struct Burns {
        tokens: nn::Embedding,
        loss: nn::loss::CrossEntropyLoss,
    }
    #[derive(Module, Debug)]
    struct Ours {
        tokens: modules::Embedding,
        loss: CrossEntropyLoss,
    }
    let (device, folder) = (&device.clone().autodiff(), tempfile::tempdir().expect("a folder"));
    let (path, weights) = (folder.path().join("model.bpk"), Some(vec![1., 2., 3.]));
    let loss = nn::loss::CrossEntropyLossConfig::new().with_weights(weights.clone()).init(device);
    let burns = Burns { tokens: nn::EmbeddingConfig::new(5, 3).init(device), loss };
    burns.clone().save_file(&path).expect("a saved model");
    let loss = CrossEntropyLossConfig::new().with_weights(weights).init(device);
    let ours = Ours { tokens: EmbeddingConfig::new(5, 3).init(device), loss };
    let ours = ours.try_load_file(&path).expect("a model");

    let (ids, labels) = (ints([[4, 0], [4, 2]], device), ints([0, 2, 1, 1], device));
    let expected =
        burns.loss.forward(burns.tokens.forward(ids.clone()).flatten(0, 1), labels.clone());
    let got = ours.loss.forward(ours.tokens.forward(ids).flatten(0, 1), labels);
    let [got, expected] =
        [(got, ours.tokens.weight), (expected, burns.tokens.weight)].map(|(loss, table)| {
            [values(table.grad(&loss.backward()).expect("a gradient")), values(loss)].concat()
        });
    assert_close(&got, &expected, 1e-5, &"");
}
