//! Rows of values, one for each slot of a tile.

use crate::cpu::number::Number;
use crate::cpu::prefetch::CACHE_LINE;
use crate::cpu::scratch;

/// Slots that are computed together: enough vectors to hide the latency of an addition.
pub(super) const BLOCK: usize = 32;

pub(super) struct Matrix<V> {
    values: Vec<V>,
    /// The first value that begins a cache line.
    start: usize,
    pitch: usize,
}

impl<V: Number> Matrix<V> {
    pub fn new(rows: usize, pitch: usize) -> Self {
        let slack = CACHE_LINE / size_of::<V>();
        let values: Vec<V> = scratch::zeroed(rows * pitch + slack);
        let start = values.as_ptr().align_offset(CACHE_LINE).min(slack);
        Self { values, start, pitch }
    }

    /// Any number of rows that are all the same zeros.
    pub fn zeros(slots: usize) -> Self {
        Self { pitch: 0, ..Self::new(1, slots) }
    }

    /// For what a kernel never reads.
    pub fn unused() -> Self {
        Self { values: Vec::new(), start: 0, pitch: 0 }
    }

    /// The values from the start of `row` to the end of the matrix.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[V] {
        &self.values[self.start + row * self.pitch..]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [V] {
        &mut self.values[self.start + row * self.pitch..]
    }

    #[inline(always)]
    pub fn blocks(&mut self) -> Blocks<'_, V> {
        Blocks { values: &mut self.values[self.start..], pitch: self.pitch }
    }

    /// The first `N` rows, of which those that do not exist are cut short.
    #[inline(always)]
    pub fn rows_mut<const N: usize>(&mut self) -> [&mut [V]; N] {
        let mut rows = self.values[self.start..].chunks_mut(self.pitch);
        std::array::from_fn(|_| rows.next().unwrap_or_default())
    }

    #[inline(always)]
    pub fn block<const N: usize>(&self, row: usize, slot: usize) -> &[V; N] {
        self.row(row)[slot..].first_chunk().expect("a whole block")
    }

    /// Where the first row begins, once it is known to have whole blocks of `slots`.
    pub fn address(&self, slots: usize) -> *const V {
        self.row(0)[..slots.next_multiple_of(BLOCK)].as_ptr()
    }

    pub fn address_mut(&mut self, slots: usize) -> *mut V {
        self.row_mut(0)[..slots.next_multiple_of(BLOCK)].as_mut_ptr()
    }

    /// Sets each row to one of `values`.
    pub fn fill(&mut self, values: &[V]) {
        let pitch = self.pitch;
        for (row, &value) in values.iter().enumerate() {
            self.row_mut(row)[..pitch].fill(value);
        }
    }

    pub fn copy_from(&mut self, other: &Self) {
        let len = self.values.len() - CACHE_LINE / size_of::<V>();
        self.row_mut(0)[..len].copy_from_slice(&other.row(0)[..len]);
    }
}

impl<V: Number> Clone for Matrix<V> {
    fn clone(&self) -> Self {
        let len = self.values.len() - CACHE_LINE / size_of::<V>();
        let mut copy = Self { pitch: self.pitch, ..Self::new(1, len) };
        copy.copy_from(self);
        copy
    }
}

/// A matrix borrowed for an inner loop, which can then keep its bounds in registers.
pub(super) struct Blocks<'a, V> {
    values: &'a mut [V],
    pitch: usize,
}

impl<V> Blocks<'_, V> {
    #[inline(always)]
    pub fn get(&self, row: usize, slot: usize) -> &[V; BLOCK] {
        self.values[row * self.pitch + slot..].first_chunk().expect("a whole block")
    }

    #[inline(always)]
    pub fn set<const N: usize>(&mut self, row: usize, slot: usize, block: [V; N]) {
        *self.values[row * self.pitch + slot..].first_chunk_mut().expect("a whole block") = block;
    }
}
