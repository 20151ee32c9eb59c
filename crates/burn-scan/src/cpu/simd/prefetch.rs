//! Asks for memory before it is needed. Nothing is read through an address, so it need not be valid.

use std::ops::Range;

pub(crate) const CACHE_LINE: usize = 64;
/// How many rows ahead a loop over indices asks for, to cover the wait for memory.
pub(crate) const ROWS_AHEAD: usize = 16;

#[inline(always)]
fn line(address: usize) {
    line_into::<false>(address);
}

#[inline(always)]
fn line_into<const NEAREST_CACHE: bool>(address: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        let prefetch =
            if NEAREST_CACHE { _mm_prefetch::<_MM_HINT_T0> } else { _mm_prefetch::<_MM_HINT_T1> };
        // SAFETY: a prefetch is only a hint, and never faults.
        unsafe { prefetch(std::ptr::without_provenance(address)) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Both ends of a row. The hardware follows on through a long one.
#[inline(always)]
pub(crate) fn row<T>(table: &[T], row: usize, width: usize) {
    let start = table.as_ptr().wrapping_add(row * width);
    line(start.addr());
    if width > 1 {
        line(start.wrapping_add(width - 1).addr());
    }
}

/// A row that is about to be read, up to where the hardware would take over.
#[inline(always)]
pub(crate) fn whole_row<T>(table: &[T], row: usize, width: usize) {
    let start = table.as_ptr().wrapping_add(row * width).addr();
    let (mut at, end) = (
        start / CACHE_LINE * CACHE_LINE,
        start.wrapping_add((width * size_of::<T>()).min(16 * CACHE_LINE)),
    );
    while at < end {
        line_into::<true>(at);
        at += CACHE_LINE;
    }
}

/// The memory of the next tile, which is asked for a little at a time while this tile is computed.
///
/// The hardware only prefetches while a tile is being loaded, and would idle for the rest.
#[derive(Clone, Copy, Default)]
pub(crate) struct Prefetch<'a> {
    next: usize,
    end: usize,
    later: &'a [Range<usize>],
}

impl<'a> Prefetch<'a> {
    pub fn of(addresses: &'a [Range<usize>]) -> Self {
        Self { next: 0, end: 0, later: addresses }
    }

    /// Asks for the next few cache lines.
    #[inline(always)]
    pub fn lines(&mut self, count: usize) {
        if self.next >= self.end {
            let [run, later @ ..] = self.later else { return };
            *self = Self { next: run.start, end: run.end, later };
        }
        for place in 0..count {
            line(self.next.wrapping_add(place * CACHE_LINE));
        }
        self.next = self.next.wrapping_add(count * CACHE_LINE);
    }
}
