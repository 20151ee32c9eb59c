//! The tests' allocator, which measures memory and can refuse it. Use it in a process of the test's own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use burn::tensor::Device;
use peakmem_alloc::{PeakMemAlloc, PeakMemAllocTrait};

use super::devices::is_gpu;

pub const ONE_THREAD: [(&str, &str); 2] = [("RAYON_NUM_THREADS", "1"), ("RUST_BACKTRACE", "0")];

/// A smaller block is never refused, because even a panic needs some.
const LARGE_BLOCK: usize = 32 << 10;

thread_local! {
    /// How many more bytes this thread may have in large blocks, if there is a limit.
    static ROOM: Cell<Option<usize>> = const { Cell::new(None) };
    /// By how much the last block that was refused was too large.
    static SHORTFALL: Cell<usize> = const { Cell::new(0) };
}

struct Rationed;

// SAFETY: every block comes from the system's allocator and goes back to it, and null is a valid refusal.
unsafe impl GlobalAlloc for Rationed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        if is_granted(layout) { unsafe { System.alloc(layout) } } else { std::ptr::null_mut() }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        if is_granted(layout) {
            unsafe { System.alloc_zeroed(layout) }
        } else {
            std::ptr::null_mut()
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Some(room) = room_for(layout) {
            ROOM.set(Some(room + layout.size()));
        }
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

fn room_for(layout: Layout) -> Option<usize> {
    ROOM.get().filter(|_| layout.size() >= LARGE_BLOCK)
}

fn is_granted(layout: Layout) -> bool {
    // The list in which the harness keeps a panic's message must be able to grow.
    let Some(room) = room_for(layout).filter(|_| !std::thread::panicking()) else { return true };
    match room.checked_sub(layout.size()) {
        Some(left) => ROOM.set(Some(left)),
        None => SHORTFALL.set(layout.size() - room),
    }
    room >= layout.size()
}

#[global_allocator]
static HEAP: PeakMemAlloc<Rationed> = PeakMemAlloc::new(Rationed);

/// Gives `call` no room, and then each time just enough for the block that it was refused, until it succeeds.
/// Each panic must name a size.
pub fn assert_never_aborts<I, O>(
    case: &dyn std::fmt::Debug,
    prepare: impl Fn() -> I,
    call: impl Fn(I) -> O,
) {
    // An abort ends the process, so this is all that tells which case it was.
    eprintln!("{case:?}");
    let mut room = 0;
    loop {
        let input = prepare();
        ROOM.set(Some(room));
        let outcome = catch_unwind(AssertUnwindSafe(|| drop(call(input))));
        ROOM.set(None);
        let Err(panic) = outcome else { return };
        let message = panic.downcast_ref::<String>();
        assert!(message.is_some_and(|message| message.contains(" bytes")), "{case:?}: {message:?}");
        assert!(SHORTFALL.get() > 0, "{case:?} was refused nothing");
        room += SHORTFALL.take();
    }
}

/// The most bytes that `call` holds on the CPU, or those of all the buffers that it takes on a GPU.
pub fn bytes_taken<I: Send, O: Send>(
    device: &Device,
    prepare: impl Fn() -> I,
    call: impl Fn(I) -> O + Sync,
) -> usize {
    if !is_gpu(device) {
        let input = prepare();
        HEAP.reset_peak_memory();
        let _output = call(input);
        return HEAP.get_peak_memory();
    }
    let reserved = || {
        device.sync().expect("a working device");
        device.memory_pool_usage().expect("a report of memory").bytes_reserved
    };
    let input = prepare();
    device.sync().expect("a working device");
    device.memory_cleanup();
    let before = reserved();
    // A pool hides small buffers in large pages, but gives a persistent one a page of its own size.
    let _output = device.memory_persistent_allocations(input, |input| {
        let output = call(input);
        device.sync().expect("a working device");
        output
    });
    (reserved() - before) as usize
}
