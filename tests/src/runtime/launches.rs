//! How many kernels a call launches.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cubecl::logging::{LaunchObservation, LaunchObserver};

use crate::support::devices::{supported, wgpu};
use crate::support::sequences::Model::Recurrence;
use crate::support::sequences::{cuts, on};
use crate::support::*;

#[derive(Default)]
struct Launches(AtomicUsize);

impl LaunchObserver for Launches {
    fn launched(&self, kernel: &'static str) {
        // Only tests mark fresh memory.
        self.0.fetch_add((!kernel.contains("MarkFresh")).into(), Relaxed);
    }
}

/// The kernels that `work` launches. The test needs a process of its own.
fn launches_of<T>(device: &Device, work: impl FnOnce() -> T) -> usize {
    let launches = Arc::new(Launches::default());
    device.sync().expect("a working device");
    let _observation = LaunchObservation::new(launches.clone());
    let _results = work();
    device.sync().expect("a working device");
    launches.0.load(Relaxed)
}

#[test]
#[ignore = "needs a GPU"]
fn a_decoding_step_is_one_launch_on_a_gpu() {
    in_own_process(&[], || {
        let (device, masked) =
            (wgpu(), Options { restarts: Some(Host::zeros([2, 1, 1])), ..Options::along(1) });
        for (len, options) in [(1, Options::along(1)), (1, masked), (5, cuts(5).swap_remove(2))] {
            let mut inputs =
                on(&Recurrence.inputs([2, len, 3], &options, &mut Random::new(79)), &device);
            if let [half] = supported(&device, &[DType::F16])[..] {
                inputs[1] = inputs[1].clone().cast(half);
            }
            let scan = options.scan(&device);
            assert_eq!(launches_of(&device, || Recurrence.apply(&inputs, scan)), 1, "{options:?}");
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn both_passes_of_the_cross_entropy_take_at_most_four_launches() {
    in_own_process(&[], || {
        let device = wgpu().autodiff();
        for (shape, expected) in [([64, 1000], 3), ([2, 50257], 4), ([20_000, 2], 4)] {
            let logits = Host::zeros(shape).floats(&device).require_grad();
            let labels = Host::zeros([shape[0]]).on(&device, DType::I32);
            let launches = launches_of(&device, || {
                cross_entropy(logits, labels, CrossEntropy::new()).backward()
            });
            // One more is Burn's, which makes the upstream gradient.
            assert_eq!(launches, expected + 1, "{shape:?}");
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_step_of_attention_and_a_convolution_take_one_launch_each() {
    in_own_process(&[], || {
        let device = wgpu();
        let [q, k, v, state] = [[2, 1, 2, 8], [2, 1, 2, 8], [2, 1, 2, 4], [2, 2, 8, 4]]
            .map(|shape| Host::zeros(shape).floats(&device));
        let [gates, beta, x] =
            [[2, 1, 2], [2, 1, 2], [2, 300, 8]].map(|shape| Host::zeros(shape).floats(&device));
        let options = LinearAttention::new().log_decay(gates).beta(beta).state(state);
        let weight = Host::zeros([8, 4]).floats(&device);
        assert_eq!(launches_of(&device, || linear_attention(q, k, v, options)), 1);
        assert_eq!(
            launches_of(&device, || causal_conv1d(x, weight, CausalConv::new().silu(true))),
            1
        );
    });
}

#[test]
#[ignore = "needs a GPU"]
fn rows_of_2048_are_sorted_in_one_launch() {
    in_own_process(&[], || {
        let x = Host::zeros([3, 2048]).floats(&wgpu());
        assert_eq!(launches_of(&wgpu(), || sort(x, 1, Order::Ascending)), 1);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn edges_take_one_launch_more_than_a_sum_at_indices_and_bags_no_sort() {
    in_own_process(&[], || {
        let (device, rows) = (wgpu(), 300);
        for count in [10, 500, 9000] {
            let ends: Tensor<1, Int> =
                Random::new(80).integers([count], 0..rows as i64).on(&device, DType::I32);
            let [x, values] = [rows, count].map(|rows| Host::zeros([rows, 4]).floats(&device));
            let of_sum = launches_of(&device, || index_add(x.clone(), 0, ends.clone(), values));
            let bags = Edges::bags(ends.clone(), ints([0, 4, count as i32], &device));
            let [of_edges, of_bags] = [Edges::new(ends.clone(), ends, rows), bags]
                .map(|edges| launches_of(&device, || gather_reduce(x.clone(), edges, Reduce::Sum)));
            assert!(
                of_edges <= of_sum + 1,
                "{count} edges take {of_edges} launches, and their sum {of_sum}"
            );
            // The ends, the zeros, any blocks, the rows, and the check of the offsets.
            assert_eq!(of_bags, 4 + usize::from(count > 256), "{count} ids");
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn both_passes_of_the_log_probabilities_take_four_launches() {
    in_own_process(&[], || {
        let device = wgpu().autodiff();
        let (logits, indices) = (
            Host::zeros([64, 1000]).floats(&device).require_grad(),
            Host::zeros([64, 1]).on(&device, DType::I32),
        );
        // One more is Burn's, which makes the upstream gradient.
        assert_eq!(
            launches_of(&device, || gather_log_softmax(logits, 1, indices).chosen.backward()),
            4 + 1
        );
    });
}

#[test]
#[ignore = "needs a GPU"]
fn packed_sequences_take_at_most_twice_the_launches_of_a_batch() {
    type Model = fn(Tensor<3>, Option<Tensor<1, Int>>) -> Tensor<1>;
    let attention: Model = |x, offsets| {
        let x = x.unsqueeze_dim::<4>(2);
        linear_attention(x.clone(), x.clone(), x, LinearAttention::new().offsets(offsets)).0.sum()
    };
    let selective: Model = |x, offsets| {
        let rates = Host::zeros([4, 4]).floats(&x.device());
        selective_scan(
            x.clone(),
            x.clone(),
            rates,
            x.clone(),
            x,
            None,
            Scan::along(1).offsets(offsets),
        )
        .0
        .sum()
    };
    let convolution: Model = |x, offsets| {
        let weight = Host::zeros([4, 3]).floats(&x.device());
        causal_conv1d(x, weight, CausalConv::new().offsets(offsets)).0.sum()
    };
    in_own_process(&[], || {
        let device = wgpu().autodiff();
        for (place, model) in [attention, selective, convolution].into_iter().enumerate() {
            for (count, len) in [(100, 2), (6, 130)] {
                // Two empty sequences for each real one pad the offsets.
                let offsets = Vec::from_iter(
                    (0..=3 * count).map(|sequence| (sequence.min(count) * len) as i32),
                );
                let [of_batch, of_pack] = [
                    ([count, len, 4], None),
                    ([1, count * len, 4], Some(ints(&offsets[..], &device))),
                ]
                .map(|(shape, offsets)| {
                    let x = Host::zeros(shape).floats(&device).require_grad();
                    launches_of(&device, || model(x, offsets).backward())
                });
                assert!(
                    of_pack <= 2 * of_batch,
                    "model {place}, {count} x {len}: {of_pack} packed, {of_batch} as a batch"
                );
            }
        }
    });
}
