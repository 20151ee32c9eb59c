//! Memory that cannot be had is a panic that names its size, and never an abort.
#![cfg(target_os = "linux")]

use crate::support::heap::{ONE_THREAD, assert_never_aborts};
use crate::support::*;

/// With one arena, and a mapping for each large block, the allocator has no address space in reserve.
const TIGHT: [(&str, &str); 4] = [
    ("MALLOC_ARENA_MAX", "1"),
    ("MALLOC_MMAP_THRESHOLD_", "65536"),
    ("RAYON_NUM_THREADS", "1"),
    ("RUST_BACKTRACE", "0"),
];

/// Runs `work` with only so many more bytes of address space, as `ulimit -v` would leave.
fn with_room_for(bytes: u64, work: impl FnOnce()) {
    let status = std::fs::read_to_string("/proc/self/status").expect("procfs");
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).expect("a size");
    let kibibytes: u64 = size.trim_end_matches("kB").trim().parse().expect("a number");
    let set_limit = |rlim_cur: u64| {
        let limit = libc::rlimit { rlim_cur, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the pointer is to a valid limit.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    };
    set_limit((kibibytes << 10) + bytes);
    work();
    set_limit(libc::RLIM_INFINITY);
}

#[apply(on_the_cpu)]
fn scratch_that_cannot_be_had_is_a_panic(device: &Device) {
    // One arena, so that the allocator has no address space in reserve.
    in_own_process(
        &[("MALLOC_ARENA_MAX", "1"), ("RAYON_NUM_THREADS", "1"), ("RUST_BACKTRACE", "0")],
        || {
            // The pool's stacks need address space too.
            rayon::join(|| (), || ());
            let count = 1 << 21;
            let refused = |bytes: usize, call: &dyn Fn()| {
                with_room_for(1 << 20, || {
                    assert_refused(&[&format!("scratch of {bytes} bytes")], call)
                })
            };
            let zeros = |count: usize| Tensor::<1, Int>::zeros([count], (device, DType::I32));
            let (indices, few) = (zeros(count), zeros(64));
            let (pair, columns) =
                (Tensor::<2>::ones([1, 2], device), zeros(count).reshape([count / 2, 2]));
            let (list, narrow) = (
                Tensor::<1>::ones([1], device),
                Tensor::<1, Int>::zeros([count], (device, DType::U8)),
            );
            // Indices that are rewritten, and that are converted.
            refused(4 * count, &|| drop(gather(pair.clone(), 0, columns.clone())));
            refused(8 * count, &|| drop(index_select(list.clone(), 0, narrow.clone())));
            // The counts of a heavy row's table, which is written in place.
            let (table, added) = (
                std::cell::Cell::new(Some(Tensor::<1>::ones([count], device))),
                Tensor::ones([64], device),
            );
            refused(8 * count, &|| {
                drop(index_add(table.take().expect("one call"), 0, few.clone(), added.clone()))
            });
            // The sorted indices of halves.
            for dtype in devices::supported(device, &[DType::F16]) {
                let (table, added) = (
                    Tensor::<1>::ones([1], (device, dtype)),
                    Tensor::ones([count], (device, dtype)),
                );
                refused(16 * count, &|| {
                    drop(index_add(table.clone(), 0, indices.clone(), added.clone()))
                });
            }
            assert_values(cumsum(pair, 1), &[1., 2.]);
        },
    );
}

#[apply(on_the_cpu)]
fn a_temporary_that_cannot_be_had_is_a_panic(device: &Device) {
    in_own_process(
        &[("MALLOC_ARENA_MAX", "1"), ("RAYON_NUM_THREADS", "1"), ("RUST_BACKTRACE", "0")],
        || {
            rayon::join(|| (), || ());
            let count = 1 << 22;
            let refused = |bytes: usize, call: &dyn Fn()| {
                with_room_for(6 << 20, || assert_refused(&[&format!("takes {bytes} bytes")], call))
            };
            let (x, offsets) = (
                Tensor::<2>::ones([1, 1], device).expand([1 << 12, 1 << 11]),
                ints::<1>([0, 9], device),
            );
            let restarts = Tensor::<2>::ones([1 << 12, 1], device).greater_elem(0);
            refused(1 << 23, &|| {
                drop(cumsum(
                    x.clone(),
                    Scan::along(1).offsets(offsets.clone()).restarts(restarts.clone()),
                ))
            });
            for dtype in devices::supported(device, &[DType::F16]) {
                let [one, b] = [1, count].map(|len| Tensor::<1>::ones([len], (device, dtype)));
                let packed = || Scan::along(0).offsets(offsets.clone());
                refused(4 * count, &|| {
                    drop(linear_recurrence_with_state(
                        one.clone(),
                        b.clone(),
                        Some(one.clone()),
                        packed(),
                    ))
                });
                let gates = Tensor::ones([count], (device, DType::BF16));
                refused(4 * count, &|| drop(linear_recurrence(gates.clone(), b.clone(), None, 0)));
            }
        },
    );
}

#[apply(on_the_cpu)]
fn a_loss_needs_no_tensor_that_cannot_be_had(device: &Device) {
    in_own_process(
        &[
            ("MALLOC_ARENA_MAX", "1"),
            ("MALLOC_MMAP_THRESHOLD_", "65536"),
            ("RAYON_NUM_THREADS", "1"),
        ],
        || {
            rayon::join(|| (), || ());
            // The logits take 4 MiB. They come from a scan because its rule works in place too.
            let leaf = Host::zeros([64, 1 << 14]).floats(&device.clone().autodiff()).require_grad();
            let (logits, labels) = (cumsum(leaf.clone(), 0), Tensor::zeros([64], device));
            let mut gradient = None;
            with_room_for(2 << 20, || {
                gradient = leaf.grad(&cross_entropy(logits, labels, CrossEntropy::new()).backward())
            });
            assert_values(gradient.expect("a gradient").slice(s![0, 1]), &[1. / 16384.]);
        },
    );
}

#[apply(on_the_cpu)]
fn a_call_runs_on_one_thread_if_the_pool_cannot_start(device: &Device) {
    in_own_process(&[("RAYON_NUM_THREADS", "64")], || {
        let ones = floats::<1>(&vec![1_f32; 1 << 20][..], device);
        with_room_for(100 << 20, || {
            for _ in 0..2 {
                assert_eq!(
                    cumsum(ones.clone(), 0).into_data().iter::<f32>().last(),
                    Some(1_048_576.)
                );
            }
        });
    });
}

#[apply(on_the_cpu)]
fn last_states_that_are_dropped_need_no_gradient_that_cannot_be_had(device: &Device) {
    in_own_process(&TIGHT, || {
        // In each model the last states take 16 MiB, and the tokens at most a sixteenth of that.
        const SEQUENCES: usize = 1 << 10;
        rayon::join(|| (), || ());
        let device = &device.clone().autodiff();
        let x = Tensor::<3>::ones([SEQUENCES, 1, 64], device).require_grad();
        let heads = || x.clone().unsqueeze_dim::<4>(2);
        let losses = [
            linear_attention(heads(), heads(), heads(), LinearAttention::new()).0.sum(),
            selective_scan(
                x.clone(),
                x.clone(),
                Tensor::zeros([64, 64], device),
                x.clone(),
                x.clone(),
                None,
                1,
            )
            .0
            .sum(),
            causal_conv1d(x.clone(), Tensor::ones([64, 65], device), CausalConv::new()).0.sum(),
        ];
        for loss in losses {
            with_room_for(8 << 20, || assert!(x.grad(&loss.backward()).is_some()));
        }
    });
}

#[apply(on_the_cpu)]
fn zeros_for_an_unused_output_are_no_abort(device: &Device) {
    in_own_process(&ONE_THREAD, || {
        let x = Tensor::<3>::ones([1, 1 << 14, 8], &device.clone().autodiff()).require_grad();
        let weight = Tensor::ones([8, 2], &x.device());
        let loss = || causal_conv1d(x.clone(), weight.clone(), CausalConv::new()).1.sum();
        assert_never_aborts(&"only the last states are used", loss, |loss| loss.backward());
    });
}
