//! A tile in a thread's scratch memory.

use super::matrix::{Blocks, Matrix};
use crate::algebra::MAX_INPUTS;
use crate::cpu::number::Accumulator;
use crate::cpu::prefetch::Prefetch;

/// Slots and rows beyond the window hold stale values, on which no result depends.
pub(super) struct Tile<V> {
    /// The inputs, which the outputs then replace.
    pub values: [Matrix<V>; MAX_INPUTS],
    pub head: Matrix<V>,
    pub tail: Matrix<V>,
    /// The rows and slots in use.
    pub rows: usize,
    pub slots: usize,
    pub prefetch: Prefetch,
}

/// A tile borrowed for an inner loop.
pub(super) struct TileBlocks<'a, V> {
    pub values: [Blocks<'a, V>; MAX_INPUTS],
    pub head: Blocks<'a, V>,
    pub tail: Blocks<'a, V>,
    pub rows: usize,
}

impl<V: Accumulator> Tile<V> {
    #[inline(always)]
    pub fn blocks(&mut self) -> TileBlocks<'_, V> {
        let [first, second, third, fourth] = &mut self.values;
        TileBlocks {
            values: [first.blocks(), second.blocks(), third.blocks(), fourth.blocks()],
            head: self.head.blocks(),
            tail: self.tail.blocks(),
            rows: self.rows,
        }
    }
}
