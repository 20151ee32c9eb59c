//! The memory that a call takes, on the host's heap or on a GPU.

use std::alloc::System;

use anyhow::{Context, Result};
use burn::tensor::Device;
use peakmem_alloc::{PeakMemAlloc, PeakMemAllocTrait};

#[global_allocator]
static HEAP: PeakMemAlloc<System> = PeakMemAlloc::system();

/// The most bytes that `work` holds at once, beyond what was held before.
pub fn peak_bytes<T>(work: impl FnOnce() -> T) -> usize {
    HEAP.reset_peak_memory();
    let _result = work();
    HEAP.get_peak_memory()
}

/// The bytes of every buffer that `work` takes, which is no less than its peak. Burn's pools hide
/// small buffers in large pages, but give a persistent buffer a page of its own size and keep it.
pub fn device_bytes<T: Send>(device: &Device, work: impl FnOnce() -> T + Send) -> Result<usize> {
    let reserved = || -> Result<u64> {
        device.sync()?;
        Ok(device.memory_pool_usage().context("the device reports no memory")?.bytes_reserved)
    };
    device.sync()?;
    device.memory_cleanup();
    let before = reserved()?;
    let _result = device.memory_persistent_allocations(work, |work| work());
    Ok(usize::try_from(reserved()?.saturating_sub(before))?)
}
