//! The lowest level of the tree: the steps of a block of leaves, a row at a time.

use super::block::{Block, States};
use super::{OperatorKernel, Options};
use crate::algebra::{MAX_OUTPUTS, Operator, Segmented};
use crate::cpu::number::Accumulator;
use crate::cpu::prefetch::CACHE_LINE;
use crate::cpu::scan::matrix::{BLOCK, Matrix};
use crate::cpu::scan::tile::{Tile, TileBlocks};

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    /// The total of each leaf.
    #[inline(always)]
    pub(super) fn reduce_block(&self, tile: &TileBlocks<V>, at: usize) -> States<V> {
        let mut local = States::all(self.identity);
        for row in 0..tile.rows {
            Self::advance(&mut local, &Self::elements(tile, row, at), self.options.exclusive);
        }
        local
    }

    /// Scans each leaf, prepends the levels above it, and writes the outputs over the inputs.
    /// Returns the total of each leaf. With `before`, an output sees the state before its element.
    #[inline(always)]
    pub(super) fn scan_block<'a>(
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
                for (result, &value) in results.iter_mut().zip(&values).take(O::SIGNATURE.outputs) {
                    result[slot] = value;
                }
            }
            for (output, result) in results.iter().enumerate().take(O::SIGNATURE.outputs) {
                if output == 0 || output < outputs {
                    blocks.values[output].set(row, at, *result);
                }
            }
        }
        tile.prefetch = prefetch;
        local
    }
}
