//! What depends on the state of a whole process: its thread pool, its memory and its environment.

use std::sync::{Arc, Barrier, RwLock, mpsc};
use std::time::Duration;

use crate::support::devices::flex;
use crate::support::*;

on! { [flex, ndarray];
    fn calls_finish_while_the_pool_is_blocked(device) {
        in_own_process(&[("RAYON_NUM_THREADS", "2")], || {
            let ones = Tensor::<1>::ones([1 << 19], device);
            let zeros = Tensor::<1, Int>::zeros([1 << 19], device);
            let (gate, all_blocked) = (Arc::new(RwLock::new(())), Arc::new(Barrier::new(3)));
            let _closed = gate.write();
            let (shared_gate, barrier) = (gate.clone(), all_blocked.clone());
            rayon::spawn_broadcast(move |_| {
                barrier.wait();
                drop(shared_gate.read());
            });
            all_blocked.wait();

            let (sender, results) = mpsc::channel();
            std::thread::spawn(move || {
                sender.send([cumsum(ones.clone(), 0), index_select(ones, 0, zeros)].map(|y| values(y).pop()))
            });
            let last = results.recv_timeout(Duration::from_secs(120));
            assert_eq!(last, Ok([Some(f64::from(1 << 19)), Some(1.)]));
        });
    }
}

/// Runs `work` with only so many more bytes of address space, as `ulimit -v` would leave.
#[cfg(target_os = "linux")]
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

#[cfg(target_os = "linux")]
on! { [flex, ndarray];
    fn scratch_that_cannot_be_had_is_a_panic(device) {
        // One arena, so that the allocator has no address space in reserve.
        in_own_process(&[("MALLOC_ARENA_MAX", "1"), ("RAYON_NUM_THREADS", "1"), ("RUST_BACKTRACE", "0")], || {
            // The pool's stacks need address space too.
            rayon::join(|| (), || ());
            let count = 1 << 21;
            let refused = |bytes: usize, call: &dyn Fn()| with_room_for(1 << 20, || {
                assert_refused(&[&format!("scratch of {bytes} bytes")], call)
            });
            let zeros = |count: usize| Tensor::<1, Int>::zeros([count], (device, DType::I32));
            let (indices, few) = (zeros(count), zeros(64));
            let (pair, columns) = (Tensor::<2>::ones([1, 2], device), zeros(count).reshape([count / 2, 2]));
            let (list, narrow) = (Tensor::<1>::ones([1], device), Tensor::<1, Int>::zeros([count], (device, DType::U8)));
            // Indices that are rewritten, and that are converted.
            refused(4 * count, &|| drop(gather(pair.clone(), 0, columns.clone())));
            refused(8 * count, &|| drop(index_select(list.clone(), 0, narrow.clone())));
            // The counts of a heavy row's table, which is written in place.
            let (table, added) = (std::cell::Cell::new(Some(Tensor::<1>::ones([count], device))), Tensor::ones([64], device));
            refused(8 * count, &|| drop(index_add(table.take().expect("one call"), 0, few.clone(), added.clone())));
            // The sorted indices of halves.
            for dtype in devices::supported(device, &[DType::F16]) {
                let (table, added) = (Tensor::<1>::ones([1], (device, dtype)), Tensor::ones([count], (device, dtype)));
                refused(16 * count, &|| drop(index_add(table.clone(), 0, indices.clone(), added.clone())));
            }
            assert_values(cumsum(pair, 1), &[1., 2.]);
        });
    }

    fn a_temporary_that_cannot_be_had_is_a_panic(device) {
        in_own_process(&[("MALLOC_ARENA_MAX", "1"), ("RAYON_NUM_THREADS", "1"), ("RUST_BACKTRACE", "0")], || {
            rayon::join(|| (), || ());
            let count = 1 << 22;
            let refused = |bytes: usize, call: &dyn Fn()| with_room_for(6 << 20, || {
                assert_refused(&[&format!("takes {bytes} bytes")], call)
            });
            let (x, offsets) = (Tensor::<2>::ones([1, 1], device).expand([1 << 12, 1 << 11]), ints::<1>([0, 9], device));
            let restarts = Tensor::<2>::ones([1 << 12, 1], device).greater_elem(0);
            refused(1 << 23, &|| drop(cumsum(x.clone(), Scan::along(1).offsets(offsets.clone()).restarts(restarts.clone()))));
            for dtype in devices::supported(device, &[DType::F16]) {
                let [one, b] = [1, count].map(|len| Tensor::<1>::ones([len], (device, dtype)));
                let packed = || Scan::along(0).offsets(offsets.clone());
                refused(4 * count, &|| drop(linear_recurrence_with_state(one.clone(), b.clone(), Some(one.clone()), packed())));
                let gates = Tensor::ones([count], (device, DType::BF16));
                refused(4 * count, &|| drop(linear_recurrence(gates.clone(), b.clone(), None, 0)));
            }
        });
    }

    fn a_loss_needs_no_tensor_that_cannot_be_had(device) {
        in_own_process(&[("MALLOC_ARENA_MAX", "1"), ("MALLOC_MMAP_THRESHOLD_", "65536"), ("RAYON_NUM_THREADS", "1")], || {
            rayon::join(|| (), || ());
            // The logits take 4 MiB. They come from a scan because its rule works in place too.
            let leaf = Host::zeros([64, 1 << 14]).floats(&device.clone().autodiff()).require_grad();
            let (logits, labels) = (cumsum(leaf.clone(), 0), Tensor::zeros([64], device));
            let mut gradient = None;
            with_room_for(2 << 20, || gradient = leaf.grad(&cross_entropy(logits, labels, CrossEntropy::new()).backward()));
            assert_values(gradient.expect("a gradient").slice(s![0, 1]), &[1. / 16384.]);
        });
    }

    fn a_call_runs_on_one_thread_if_the_pool_cannot_start(device) {
        in_own_process(&[("RAYON_NUM_THREADS", "64")], || {
            let ones = floats::<1>(&vec![1_f32; 1 << 20][..], device);
            with_room_for(100 << 20, || {
                for _ in 0..2 {
                    assert_eq!(cumsum(ones.clone(), 0).into_data().iter::<f32>().last(), Some(1_048_576.));
                }
            });
        });
    }
}

/// Whether a large output adds a mapping that is advised to use huge pages.
#[cfg(target_os = "linux")]
fn an_output_asks_for_huge_pages() -> bool {
    let advised = || {
        let maps = std::fs::read_to_string("/proc/self/smaps").expect("procfs");
        maps.lines().filter(|line| line.starts_with("VmFlags:") && line.contains(" hg")).count()
    };
    let (row, before) = (Tensor::<2>::ones([1, 1 << 20], &flex()), advised());
    let _output = index_select(row, 0, Tensor::zeros([4], &flex()));
    advised() > before
}

#[cfg(target_os = "linux")]
#[test]
fn huge_pages_are_asked_for_where_the_kernel_has_them() {
    let available = std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists();
    in_own_process(&[("BURN_SCAN_NO_HUGE_PAGES", "")], || {
        assert_eq!(an_output_asks_for_huge_pages(), available)
    });
}

#[cfg(target_os = "linux")]
#[test]
fn huge_pages_can_be_turned_off() {
    in_own_process(&[("BURN_SCAN_NO_HUGE_PAGES", "1")], || {
        assert!(!an_output_asks_for_huge_pages())
    });
}
