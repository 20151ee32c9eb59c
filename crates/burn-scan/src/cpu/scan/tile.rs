//! What a scan's kernel is given, and what it does with it.

use std::ops::Range;

use super::tree::{StateLayout, Tree};
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{MAX_INPUTS, MAX_OUTPUTS};
use crate::cpu::memory::grid::{Grid, OutputGrid};
use crate::cpu::simd::number::Accumulator;
use crate::cpu::simd::prefetch::Prefetch;

/// The operator's inputs, then the flags of a segment's first step, and then those of its last.
pub(super) const READ_OPERANDS: usize = MAX_INPUTS + 2;
pub(super) const HEAD: usize = MAX_INPUTS;
pub(super) const TAIL: usize = MAX_INPUTS + 1;

/// Some steps of several independent scans. Each scan has a column, called its *slot*, and each step
/// has a row, in scan order. A tile begins at the start of a leaf.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a, T> {
    /// An operand that the call does not have is all zeros.
    pub inputs: [Grid<'a, T>; READ_OPERANDS],
    /// An output may be the same memory as an input. With none, the tile is only totalled.
    pub outputs: [Option<OutputGrid<'a, T>>; MAX_OUTPUTS],
    /// The number of the first leaf, counted from where the tree was reset.
    pub first_leaf: usize,
    /// Where the tree keeps the first slot.
    pub first_slot: usize,
    /// Whether the scan is a plain loop, which reads the tree at the first leaf and never moves it on.
    pub is_loop: bool,
    /// The steps that one vector of slots takes before the next vector has its turn. It divides a leaf.
    pub band: usize,
}

impl<T: Accumulator> Tile<'_, T> {
    pub fn part(&self, steps: Range<usize>, slots: Range<usize>) -> Self {
        Self {
            inputs: self.inputs.map(|grid| grid.part(steps.clone(), slots.clone())),
            outputs: self.outputs.map(|grid| Some(grid?.part(steps.clone(), slots.clone()))),
            first_leaf: self.first_leaf + steps.start / FAN_OUT,
            ..*self
        }
    }
}

/// The only part of a scan that is compiled for each operator.
pub(super) trait Kernel<T: Accumulator>: Sync {
    fn layout(&self) -> StateLayout<T>;

    /// Scans a tile whose slots fill whole vectors, and moves the tree on past it.
    fn scan(&self, tile: &Tile<T>, tree: &mut Tree<T>, prefetch: &mut Prefetch);

    /// Adds the tree's current row to its levels, as the total of child number `child`.
    fn carry(&self, tree: &mut Tree<T>, child: usize);
}
