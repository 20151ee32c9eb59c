//! In a process of its own, so that no other test's memory is counted.

use burn::tensor::{Device, DeviceKind, Int, Tensor};
use burn_scan::{cumsum, index_select, linear_recurrence};

#[global_allocator]
static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

const STEPS: usize = 10_000;
/// Caches and pools have stopped growing by then.
const WARM_UP: usize = 1_000;
/// Under 16 bytes a step, which is less than any one allocation.
const SLACK: usize = 128 << 10;

fn assert_flat(device: Device) {
    let learning = device.clone().autodiff();
    let tokens = Tensor::<1, Int>::from_ints([0, 2, 1, 2], &learning);
    let mut table = Tensor::<2>::full([3, 2], 0.5, &device);
    let mut held = Vec::with_capacity(2);
    for step in 1..=STEPS {
        let weights = Tensor::from_inner(table.clone()).require_grad();
        let x = index_select(weights.clone(), 0, tokens.clone());
        let loss = cumsum(linear_recurrence(x.clone(), x, None, 0), 0).square().sum();
        table = table - weights.grad(&loss.backward()).expect("a gradient") * 1e-3;
        if step % 100 == 0 {
            device.sync().expect("a working device");
        }
        if step == WARM_UP || step == STEPS {
            held.push((
                HEAP.allocated(),
                device.memory_pool_usage().map(|usage| usage.bytes_in_use),
            ));
        }
    }
    assert!(table.abs().max().into_scalar::<f32>() < 0.01, "it did not train");
    let [(host_before, device_before), (host_after, device_after)] = held[..] else {
        unreachable!()
    };
    println!("{device:?}: (host, device) bytes {held:?}");
    assert!(
        host_after <= host_before + SLACK && device_after <= device_before,
        "{device:?}: {held:?}"
    );
}

#[test]
fn ten_thousand_training_steps_leave_memory_flat() {
    assert_flat(Device::flex());
    #[expect(deprecated, reason = "Burn has deprecated this backend")]
    assert_flat(Device::ndarray());
    assert_flat(Device::wgpu(DeviceKind::DefaultDevice));
}
