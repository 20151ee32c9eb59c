//! Working memory. A `Vec` that cannot be allocated aborts the process; these panic instead.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use bytemuck::Zeroable;

use crate::cpu::simd::prefetch::CACHE_LINE;

/// Zeros, which for a long list the system provides a page at a time as they are touched.
pub(crate) fn zeroed<T: Zeroable>(len: usize) -> Vec<T> {
    bytemuck::try_zeroed_vec(len).unwrap_or_else(|()| out_of_memory::<T>(len))
}

/// An empty list with room for `len` values.
pub(crate) fn with_capacity<T>(len: usize) -> Vec<T> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).unwrap_or_else(|_| out_of_memory::<T>(len));
    values
}

pub(crate) fn collected<T>(items: impl ExactSizeIterator<Item = T>) -> Vec<T> {
    let mut values = with_capacity(items.len());
    values.extend(items);
    values
}

/// A list of `len` results of `value`.
pub(crate) fn filled<T>(len: usize, value: impl FnMut() -> T) -> Vec<T> {
    collected(std::iter::repeat_with(value).take(len))
}

pub(crate) fn fill_with_zeros<T: Zeroable + Copy>(memory: &mut [MaybeUninit<T>]) -> &mut [T] {
    memory.fill(MaybeUninit::new(T::zeroed()));
    // SAFETY: every element was just written.
    unsafe { memory.assume_init_mut() }
}

/// A list that begins on a cache line, so that no vector in it straddles two.
pub(crate) struct Aligned<T> {
    values: Vec<T>,
    start: usize,
}

impl<T: Zeroable> Aligned<T> {
    pub fn zeroed(len: usize) -> Self {
        let slack = if len == 0 { 0 } else { CACHE_LINE / size_of::<T>() };
        let mut values: Vec<T> = zeroed(len + slack);
        let start = values.as_ptr().align_offset(CACHE_LINE).min(slack);
        values.truncate(start + len);
        Self { values, start }
    }

    /// The first `len` values. If the list is shorter, it is replaced by zeros.
    pub fn grown_to(&mut self, len: usize) -> &mut [T] {
        if self.len() < len {
            *self = Self::zeroed(len);
        }
        &mut self[..len]
    }
}

impl<T: Zeroable + Copy> Clone for Aligned<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::zeroed(self.len());
        copy.copy_from_slice(self);
        copy
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.values[self.start..]
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values[self.start..]
    }
}

#[cold]
fn out_of_memory<T>(len: usize) -> ! {
    let bytes = len as u128 * size_of::<T>() as u128;
    panic!("burn_scan: scratch of {bytes} bytes is more than this machine will allocate")
}
