//! How many kernels a call launches.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cubecl::logging::{LaunchObservation, LaunchObserver};

use crate::support::devices::{supported, wgpu};
use crate::support::sequences::Model::Recurrence;
use crate::support::sequences::{cuts, on};
use crate::support::*;

struct Launches(AtomicUsize);

impl LaunchObserver for Launches {
    fn launched(&self, kernel: &'static str) {
        // Only tests mark fresh memory.
        self.0.fetch_add((!kernel.contains("MarkFresh")).into(), Relaxed);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_decoding_step_is_one_launch_on_a_gpu() {
    in_own_process(&[], || {
        let (device, launches) = (wgpu(), Arc::new(Launches(AtomicUsize::new(0))));
        let _observation = LaunchObservation::new(launches.clone());
        let masked = Options { restarts: Some(Host::zeros([2, 1, 1])), ..Options::along(1) };
        for (len, options) in [(1, Options::along(1)), (1, masked), (5, cuts(5).swap_remove(2))] {
            let mut inputs =
                on(&Recurrence.inputs([2, len, 3], &options, &mut Random::new(79)), &device);
            if let [half] = supported(&device, &[DType::F16])[..] {
                inputs[1] = inputs[1].clone().cast(half);
            }
            let scan = options.scan(&device);
            device.sync().expect("a working device");
            launches.0.store(0, Relaxed);
            let _outputs = Recurrence.apply(&inputs, scan);
            device.sync().expect("a working device");
            assert_eq!(launches.0.load(Relaxed), 1, "{options:?}");
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn both_passes_of_the_cross_entropy_take_at_most_four_launches() {
    in_own_process(&[], || {
        let (device, launches) = (wgpu().autodiff(), Arc::new(Launches(AtomicUsize::new(0))));
        let _observation = LaunchObservation::new(launches.clone());
        for (shape, expected) in [([64, 1000], 3), ([2, 50257], 4), ([20_000, 2], 4)] {
            let logits = Host::zeros(shape).floats(&device).require_grad();
            let labels = Host::zeros([shape[0]]).on(&device, DType::I32);
            device.sync().expect("a working device");
            launches.0.store(0, Relaxed);
            let _gradients = cross_entropy(logits, labels, CrossEntropy::new()).backward();
            device.sync().expect("a working device");
            // One more is Burn's, which makes the upstream gradient.
            assert_eq!(launches.0.load(Relaxed), expected + 1, "{shape:?}");
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_step_of_attention_and_a_convolution_take_one_launch_each() {
    in_own_process(&[], || {
        let (device, launches) = (wgpu(), Arc::new(Launches(AtomicUsize::new(0))));
        let _observation = LaunchObservation::new(launches.clone());
        let [q, k, v, state] = [[2, 1, 2, 8], [2, 1, 2, 8], [2, 1, 2, 4], [2, 2, 8, 4]]
            .map(|shape| Host::zeros(shape).floats(&device));
        let [gates, beta, x] =
            [[2, 1, 2], [2, 1, 2], [2, 300, 8]].map(|shape| Host::zeros(shape).floats(&device));
        let options = LinearAttention::new().log_decay(gates).beta(beta).state(state);
        let weight = Host::zeros([8, 4]).floats(&device);
        device.sync().expect("a working device");
        launches.0.store(0, Relaxed);
        let _attended = linear_attention(q, k, v, options);
        let _convolved = causal_conv1d(x, weight, CausalConv::new().silu(true));
        device.sync().expect("a working device");
        assert_eq!(launches.0.load(Relaxed), 2);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn rows_of_2048_are_sorted_in_one_launch() {
    in_own_process(&[], || {
        let (device, launches) = (wgpu(), Arc::new(Launches(AtomicUsize::new(0))));
        let _observation = LaunchObservation::new(launches.clone());
        let x = Host::zeros([3, 2048]).floats(&device);
        device.sync().expect("a working device");
        launches.0.store(0, Relaxed);
        let _sorted = sort(x, 1, Order::Ascending);
        device.sync().expect("a working device");
        assert_eq!(launches.0.load(Relaxed), 1);
    });
}
