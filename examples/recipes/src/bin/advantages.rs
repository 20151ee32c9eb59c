//! Generalised advantage estimation (arXiv 1506.02438) with episode ends, on the device.

use burn::prelude::*;
use burn_scan::{Scan, linear_recurrence};

/// `rewards` and `ends` are `[environments, steps]`, and `ends` is true on an episode's last step.
/// `values` has one more step, for the state that the rollout stopped in.
fn advantages(
    rewards: Tensor<2>,
    values: Tensor<2>,
    ends: Tensor<2, Bool>,
    gamma: f32,
    lambda: f32,
) -> Tensor<2> {
    let discounts = ends.clone().bool_not().float() * gamma;
    let (here, next) = (values.clone().slice(s![.., ..-1]), values.slice(s![.., 1..]));
    // The value after an end may be anything, and zero times NaN is NaN.
    let errors = rewards + next.mask_fill(ends, 0.) * gamma - here;
    linear_recurrence(discounts * lambda, errors, None, Scan::along(1).reverse(true))
}

fn main() {
    let device = Device::flex();
    let rewards = Tensor::from_floats([[0., 0., 1., 0., 0.]], &device);
    let values = Tensor::from_floats([[0.2, 0.5, 0.9, 0.1, 0.2, 0.4]], &device);
    let ends = Tensor::from_data([[false, false, true, false, false]], &device);
    println!("{}", advantages(rewards, values, ends, 0.99, 0.95));
}

#[test]
fn matches_a_backward_loop() {
    use burn::tensor::Distribution;

    let (device, steps) = (Device::flex(), 300);
    device.seed(0);
    let random = |steps: usize| Tensor::<2>::random([4, steps], Distribution::Default, &device);
    let (rewards, values, ends) =
        (random(steps), random(steps + 1), random(steps).lower_elem(0.05));
    let got = advantages(rewards.clone(), values.clone(), ends.clone(), 0.99, 0.95);
    let [got, rewards, values, ends] =
        [got, rewards, values, ends.float()].map(|x| Vec::from_iter(x.into_data().iter::<f64>()));
    for environment in 0..4 {
        let mut advantage = 0.;
        for at in (environment * steps..(environment + 1) * steps).rev() {
            let future = 0.99 * (values[at + environment + 1] + 0.95 * advantage);
            advantage =
                rewards[at] - values[at + environment] + if ends[at] == 1. { 0. } else { future };
            assert!((got[at] - advantage).abs() < 1e-4);
        }
    }
}

#[test]
fn nothing_after_an_end_reaches_its_episode() {
    let device = Device::flex();
    let rewards = Tensor::from_floats([[1., f32::NAN]], &device);
    let values = Tensor::from_floats([[0.25, f32::NAN, f32::NAN]], &device);
    let got = advantages(rewards, values, Tensor::from_data([[true, false]], &device), 0.99, 0.95);
    assert_eq!(got.slice(s![0, 0]).into_scalar::<f32>(), 0.75);
}
