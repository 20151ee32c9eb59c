//! Sampling from a categorical distribution by inverting its running sum, with no read-back.

use burn::prelude::*;
use burn::tensor::{DType, Distribution};
use burn_scan::{Scan, Side, cumsum, searchsorted};

/// `[batch, classes]` weights, and `[batch, samples]` draws from `[0, 1)`, to as many classes.
///
/// The weights are not negative and need not add up to 1. A class of weight zero is never drawn.
fn sample(weights: Tensor<2>, draws: Tensor<2>) -> Tensor<2, Int> {
    // These sums never fall, and a zero never moves them. A half would lose the small weights.
    let sums = cumsum(weights, Scan::along(1).dtype(DType::F32));
    let total = sums.clone().slice(s![.., -1]);
    // A draw that rounds up to the total belongs to the last class that has any weight.
    let last = searchsorted(sums.clone(), total.clone(), Side::Left);
    let classes = searchsorted(sums, draws.cast(DType::F32) * total, Side::Right);
    classes.clone().min_pair(last.expand(classes.shape()))
}

fn main() {
    let device = Device::flex();
    let weights = Tensor::from_floats([[1., 0., 6., 3.]], &device);
    println!("{}", sample(weights, Tensor::random([1, 20], Distribution::Default, &device)));
}

#[test]
fn matches_walking_along_the_weights() {
    let (device, classes, samples) = (Device::flex(), 300, 50);
    device.seed(0);
    // Whole numbers, a third of them zero, which add exactly in any order.
    let weights =
        Tensor::<2>::random([20, classes], Distribution::Uniform(0., 3.), &device).floor();
    let draws = Tensor::<2>::random([20, samples], Distribution::Default, &device);
    let [all_weights, all_draws] =
        [&weights, &draws].map(|x| Vec::from_iter(x.to_data().iter::<f32>()));
    let mut expected = Vec::new();
    for (weights, draws) in all_weights.chunks(classes).zip(all_draws.chunks(samples)) {
        for draw in draws {
            let mut left = draw * weights.iter().sum::<f32>();
            let is_passed = |weight: &&f32| {
                left -= *weight;
                left >= 0.
            };
            expected.push(weights.iter().take_while(is_passed).count() as i64);
        }
    }
    assert_eq!(Vec::from_iter(sample(weights, draws).into_data().iter::<i64>()), expected);
}

#[test]
fn the_ends_of_the_range_skip_classes_of_no_weight() {
    let device = Device::flex();
    let weights = Tensor::from_floats([[0., 2., 1., 0.]], &device);
    let classes = sample(weights, Tensor::from_floats([[0., 1.]], &device));
    assert_eq!(Vec::from_iter(classes.into_data().iter::<i64>()), [1, 2]);
}
