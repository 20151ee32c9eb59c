//! Asks for memory before it is needed. Nothing is read through an address, so it need not be valid.

pub(super) const CACHE_LINE: usize = 64;
/// How many rows ahead a loop over indices asks for, to cover the wait for memory.
pub(super) const ROWS_AHEAD: usize = 16;

#[inline(always)]
fn line(address: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: a prefetch is only a hint, and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address)) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// `N` elements.
#[inline(always)]
pub(super) fn lines<T, const N: usize>(first: *const T) {
    for offset in (0..size_of::<[T; N]>()).step_by(CACHE_LINE) {
        line(first.addr().wrapping_add(offset));
    }
}

/// Both ends of a row. The hardware follows on through a long one.
#[inline(always)]
pub(super) fn row<T>(table: &[T], row: usize, width: usize) {
    let start = table.as_ptr().wrapping_add(row * width);
    line(start.addr());
    if width > 1 {
        line(start.wrapping_add(width - 1).addr());
    }
}

/// The next tile's memory, a little at a time while this one is computed.
///
/// The hardware only prefetches while a tile is being loaded, and would idle for the rest.
#[derive(Clone, Copy, Default)]
pub(super) struct Prefetch {
    next: usize,
    end: usize,
}

impl Prefetch {
    pub fn new(start: usize, bytes: usize) -> Self {
        Self { next: start, end: start.wrapping_add(bytes) }
    }

    #[inline(always)]
    pub fn lines(&mut self, count: usize) {
        if self.next < self.end {
            for place in 0..count {
                line(self.next + place * CACHE_LINE);
            }
            self.next += count * CACHE_LINE;
        }
    }
}
