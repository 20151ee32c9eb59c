//! The lowest level of the tree: the steps of a block of leaves, a row at a time.

use super::block::{Block, States};
use super::{OperatorKernel, Options};
use crate::algebra::{MAX_OUTPUTS, Operator, Segmented};
use crate::cpu::number::Accumulator;
use crate::cpu::prefetch::CACHE_LINE;
use crate::cpu::scan::matrix::{BLOCK, Matrix};
use crate::cpu::scan::tile::{Tile, TileBlocks};
use crate::cpu::vectorized;

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    /// The total of each leaf.
    #[inline(always)]
    pub(super) fn reduce_block(&self, tile: &TileBlocks<V>, at: usize) -> States<V> {
        if const { O::SIGNATURE.has_gain } {
            self.reduce_from_drafts(tile, at)
        } else {
            self.combine_rows(tile, at)
        }
    }

    #[inline(always)]
    pub(super) fn combine_rows(&self, tile: &TileBlocks<V>, at: usize) -> States<V> {
        let mut local = States::all(self.identity);
        for row in 0..tile.rows {
            Self::advance(&mut local, &Self::elements(tile, row, at), self.options.exclusive);
        }
        local
    }

    /// [`TileKernel::scan_leaves`](super::TileKernel::scan_leaves) for an operator without a gain.
    pub(super) fn prepend_to_leaves(
        &self,
        tile: &mut Tile<V>,
        prefixes: &[Matrix<V>],
        mut totals: Option<&mut Matrix<V>>,
    ) {
        let mut levels = Vec::with_capacity(prefixes.len());
        vectorized(
            self.options.simd_level,
            #[inline(always)]
            || {
                let before = O::SIGNATURE.needs_state_before || self.options.exclusive;
                for at in (0..tile.slots).step_by(BLOCK) {
                    // A constant `before` gains a twentieth without segments, and nothing with them.
                    let local = if const { SEGMENTED || O::SIGNATURE.needs_state_before } {
                        self.scan_block(tile, prefixes, &mut levels, at, before)
                    } else if before {
                        self.scan_block(tile, prefixes, &mut levels, at, true)
                    } else {
                        self.scan_block(tile, prefixes, &mut levels, at, false)
                    };
                    if let Some(totals) = &mut totals {
                        Self::write(&local, totals, at);
                    }
                }
            },
        );
    }

    /// Scans each leaf, prepends the levels above it, and writes the outputs over the inputs.
    /// Returns the total of each leaf. With `before`, an output sees the state before its element.
    #[inline(always)]
    fn scan_block<'a>(
        &self,
        tile: &mut Tile<V>,
        prefixes: &'a [Matrix<V>],
        levels: &mut Vec<Block<'a, V>>,
        at: usize,
        before: bool,
    ) -> States<V> {
        let Options { exclusive, outputs, .. } = self.options;
        let identity = self.identity;
        levels.clear();
        for level in prefixes {
            levels.push(Self::fields(level, at));
        }
        // Where the order is free, the levels are combined once rather than for each step.
        let mut folded = States::<V>::all(identity);
        if !Self::FIXED_ORDER {
            for &level in &*levels {
                Self::prepend(&States::of(level), &mut folded);
            }
        }
        let (mut local, mut prefetch) = (States::all(identity), tile.prefetch);
        let (mut blocks, levels) = (tile.blocks(), &levels[..]);
        for row in 0..blocks.rows {
            prefetch.lines(BLOCK * size_of::<V>() / CACHE_LINE);
            let elements = Self::elements(&blocks, row, at);
            let mut seen = local;
            Self::advance(&mut local, &elements, exclusive);
            if !before {
                seen = local;
            }
            if Self::FIXED_ORDER {
                for &level in levels {
                    Self::prepend(&States::of(level), &mut seen);
                }
            } else {
                Self::prepend(&folded, &mut seen);
            }
            let mut results = [[identity[0]; BLOCK]; MAX_OUTPUTS];
            for slot in 0..BLOCK {
                let element = Self::element(&elements, slot, exclusive);
                let values =
                    Segmented::<O, SEGMENTED>::finish(seen.get(slot), &element, before, identity);
                Self::keep_outputs(&mut results, slot, values);
            }
            Self::store_outputs(&mut blocks, row, at, &results, outputs);
        }
        tile.prefetch = prefetch;
        local
    }
}
