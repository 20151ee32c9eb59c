//! The devices under test, and the dtypes that each must have.

use burn::tensor::{DType, Device};

/// Each device turns on the marking of fresh memory, so that an element that is never written shows.
pub fn flex() -> Device {
    burn_scan::force::mark_fresh_memory();
    Device::flex()
}

#[expect(deprecated, reason = "Burn has deprecated this backend")]
pub fn ndarray() -> Device {
    burn_scan::force::mark_fresh_memory();
    Device::ndarray()
}

#[cfg(not(feature = "gpu-no-fusion"))]
pub const NOT_BUILT: &str = "run the GPU's tests with `--features gpu`";

#[cfg(not(feature = "gpu-no-fusion"))]
pub fn wgpu() -> Device {
    panic!("{NOT_BUILT}")
}

#[cfg(feature = "gpu-no-fusion")]
pub fn wgpu() -> Device {
    use std::sync::LazyLock;

    use burn::tensor::DeviceKind;

    static DEVICE: LazyLock<Option<Device>> = LazyLock::new(|| {
        let open = || {
            let device = Device::wgpu(DeviceKind::DefaultDevice);
            device.sync().ok().map(|()| device)
        };
        std::panic::catch_unwind(open).ok().flatten()
    });
    burn_scan::force::mark_fresh_memory();
    DEVICE.clone().expect(
        "wgpu found no adapter. Without a GPU, install lavapipe: \
         `apt-get install mesa-vulkan-drivers` on Debian and Ubuntu",
    )
}

pub fn is_gpu(device: &Device) -> bool {
    *device != flex() && *device != ndarray()
}

pub const FLOATS: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::BF16];
pub const INTEGERS: [DType; 8] = {
    use DType::*;
    [I8, I16, I32, I64, U8, U16, U32, U64]
};

/// Those of `dtypes` that the device has. Each of the others is named, and must be refused.
pub fn supported(device: &Device, dtypes: &[DType]) -> Vec<DType> {
    let (present, absent): (Vec<DType>, Vec<DType>) =
        dtypes.iter().partition(|&&dtype| device.supports_dtype(dtype));
    for dtype in absent {
        assert!(*device != flex(), "flex has every dtype");
        println!("{device:?} has no {dtype:?}");
        let scan = burn_scan::Scan::along(0).dtype(dtype);
        super::assert_refused(&[&format!("dtype {dtype:?} is not supported on device")], || {
            if dtype.is_float() {
                drop(burn_scan::cumsum(super::floats::<1>([1.], device), scan));
            } else {
                drop(burn_scan::cumsum(super::ints::<1>([1], device), scan));
            }
        });
    }
    present
}
