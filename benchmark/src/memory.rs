//! The memory that a call takes, on the host's heap or on a GPU.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

use anyhow::{Context, Result};
use burn::tensor::Device;

/// Off while anything is timed.
static COUNTING: AtomicBool = AtomicBool::new(false);
static HELD: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

/// The most bytes that `work` holds at once, beyond what was held before.
pub fn peak_bytes<T>(work: impl FnOnce() -> T) -> usize {
    HELD.store(0, Relaxed);
    PEAK.store(0, Relaxed);
    COUNTING.store(true, Relaxed);
    let _result = work();
    COUNTING.store(false, Relaxed);
    PEAK.load(Relaxed) as usize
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

fn count(bytes: isize) {
    if COUNTING.load(Relaxed) {
        PEAK.fetch_max(HELD.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every method hands its arguments to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.realloc(memory, layout, size) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}
