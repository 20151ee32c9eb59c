//! What depends on the state of a whole process: its thread pool and its environment.

use std::sync::{Arc, Barrier, RwLock, mpsc};
use std::time::Duration;

use crate::support::devices::flex;
use crate::support::*;

#[apply(on_the_cpu)]
fn calls_finish_while_the_pool_is_blocked(device: &Device) {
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
            sender.send(
                [cumsum(ones.clone(), 0), index_select(ones, 0, zeros)].map(|y| values(y).pop()),
            )
        });
        let last = results.recv_timeout(Duration::from_secs(120));
        assert_eq!(last, Ok([Some(f64::from(1 << 19)), Some(1.)]));
    });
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
