//! In a process of its own, so that no other test's memory is counted.
//!
//! CubeCL's server briefly holds a second handle to each new buffer, so now and then an operation
//! finds its input shared and does not work in place. CubeCL then compiles a kernel, caches its
//! arguments and keeps both. No warm-up can rule that out, so the test tells those two from a leak.

use std::collections::HashSet;
use std::sync::Mutex;

use burn::tensor::{Device, Int, Tensor};
use burn_scan::{CrossEntropy, cross_entropy, cumsum, index_select, linear_recurrence};

#[global_allocator]
static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

const STEPS_IN_ROUND: usize = 100;
const ROUNDS: usize = 100;
/// Caches and pools have stopped growing after these.
const WARM_UP_ROUNDS: usize = 10;
/// Under 16 bytes a step, which is less than any one allocation.
const SLACK: isize = 128 << 10;

struct Training {
    device: Device,
    tokens: Tensor<1, Int>,
    table: Tensor<2>,
    /// The hash of every kernel launched so far.
    kernels: HashSet<u128>,
}

impl Training {
    fn new(device: Device) -> Self {
        let tokens = Tensor::from_ints([0, 2, 1, 2], &device.clone().autodiff());
        let table = Tensor::full([3, 2], 0.5, &device);
        Self { device, tokens, table, kernels: HashSet::new() }
    }

    fn step(&mut self) {
        let weights = Tensor::from_inner(self.table.clone()).require_grad();
        let x = index_select(weights.clone(), 0, self.tokens.clone());
        let sums = cumsum(linear_recurrence(x.clone(), x, None, 0), 0);
        // This call has an output that nothing uses, which must be freed too. It does not change the training.
        let extra = cross_entropy(sums.clone(), self.tokens.clone(), CrossEntropy::new().ignore(2));
        let loss = sums.square().sum() + extra * 0.;
        let change = weights.grad(&loss.backward()).expect("a gradient") * 1e-3;
        self.table.inplace(|table| table - change);
    }

    /// The heap's growth over a round, unless the round compiled a kernel.
    fn round(&mut self) -> Option<isize> {
        let (before, known) = (HEAP.allocated(), self.kernels.len());
        #[cfg(feature = "gpu-no-fusion")]
        let launched = cubecl::launched::LaunchedKernels::new();
        (0..STEPS_IN_ROUND).for_each(|_| self.step());
        self.device.sync().expect("a working device");
        #[cfg(feature = "gpu-no-fusion")]
        self.kernels.extend(launched.finish());
        (self.kernels.len() == known).then(|| HEAP.allocated() as isize - before as isize)
    }

    /// Without the cached arguments, which a cleanup drops.
    fn device_bytes(&self) -> Option<u64> {
        self.device.memory_cleanup();
        self.device.memory_pool_usage().map(|usage| usage.bytes_in_use)
    }
}

fn assert_flat(device: Device) {
    // The heap is shared, so the tests take turns.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let mut training = Training::new(device.clone());
    training.round();
    let device_before = training.device_bytes();
    for _ in 1..WARM_UP_ROUNDS {
        training.round();
    }

    // Each kernel may gain the variant that is not in place.
    let most_kernels = 2 * training.kernels.len();
    let mut growth = 0;
    for _ in WARM_UP_ROUNDS..ROUNDS {
        growth += loop {
            let counted = training.round();
            assert!(training.kernels.len() <= most_kernels, "{device:?} keeps compiling kernels");
            if let Some(growth) = counted {
                break growth;
            }
        };
    }

    let device_after = training.device_bytes();
    assert!(growth <= SLACK, "{device:?}: the heap grew by {growth} bytes");
    assert!(
        device_after <= device_before,
        "{device:?}: {device_before:?} to {device_after:?} bytes"
    );
    assert!(training.table.abs().max().into_scalar::<f32>() < 0.01, "it did not train");
}

#[test]
fn ten_thousand_training_steps_leave_memory_flat() {
    assert_flat(Device::flex());
    #[expect(deprecated, reason = "Burn has deprecated this backend")]
    assert_flat(Device::ndarray());
}

#[test]
#[ignore = "needs a GPU"]
fn ten_thousand_training_steps_leave_memory_flat_on_a_gpu() {
    #[cfg(feature = "gpu-no-fusion")]
    assert_flat(Device::wgpu(burn::tensor::DeviceKind::DefaultDevice));
    #[cfg(not(feature = "gpu-no-fusion"))]
    panic!("run the GPU's tests with `--features gpu`");
}
