//! A direct tile of one leaf, a whole step at a time. Going down a few columns instead would stall
//! on rows that are a multiple of 4 KiB apart.

use super::OperatorKernel;
use super::block::States;
use super::step::Leaf;
use crate::algebra::{MAX_FIELDS, Operator};
use crate::cpu::number::Accumulator;
use crate::cpu::scan::direct::DirectTile;
use crate::cpu::scan::matrix::{BLOCK, Matrix};
use crate::cpu::{inlined, vectorized};

/// The most levels that a lane can have.
const LEVELS: usize = 16;

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    /// Scans the whole blocks of columns, and returns where they end.
    ///
    /// # Safety
    ///
    /// As for [`TileKernel::scan_direct`](super::TileKernel::scan_direct).
    pub(super) unsafe fn scan_wide(
        &self,
        tile: &DirectTile<V>,
        upper: &[Matrix<V>],
        [totals, folded]: [&mut Matrix<V>; 2],
        writes: bool,
    ) -> usize {
        let (identity, exclusive, blocks) =
            (self.identity, self.options.exclusive, tile.columns / BLOCK);
        vectorized(
            self.options.simd_level,
            #[inline(always)]
            || {
                // A copy, which the writes cannot be thought to change.
                let tile = &{ *tile };
                let mut levels: [&[[V; BLOCK]]; LEVELS] = [&[]; LEVELS];
                for (level, matrix) in levels.iter_mut().zip(upper) {
                    *level = matrix.row(0).as_chunks().0;
                }
                let levels = &levels[..if Self::FIXED_ORDER { upper.len() } else { 0 }];
                let is_folded = !Self::FIXED_ORDER && !upper.is_empty();
                for column in (0..blocks).map(|block| block * BLOCK).filter(|_| is_folded) {
                    Self::write(
                        &self.fold::<BLOCK>(&self.ancestors(0, upper, column)),
                        folded,
                        column,
                    );
                }
                let (mut totals, folded) =
                    (Self::in_blocks(totals, blocks), Self::in_blocks(folded, blocks));
                for (lane, step) in
                    (0..tile.lanes).flat_map(|lane| (0..tile.steps).map(move |step| (lane, step)))
                {
                    for block in 0..blocks {
                        let local = match step {
                            0 => States::all(identity),
                            _ => Self::block_of(&totals, block),
                        };
                        let prepend = inlined(
                            #[inline(always)]
                            |states: &mut States<V>| {
                                if is_folded {
                                    return Self::prepend(&Self::block_of(&folded, block), states);
                                }
                                for level in levels {
                                    Self::prepend(&States::of([&level[block]; _]), states);
                                }
                            },
                        );
                        let leaf = &mut Leaf { local, prepend, identity, exclusive, writes };
                        // SAFETY: the block is in the caller's tile.
                        unsafe {
                            Self::scan_step::<BLOCK, false>(tile, [lane, step, block * BLOCK], leaf)
                        };
                        for (field, totals) in totals.iter_mut().enumerate().take(Self::FIELDS) {
                            totals[block] = leaf.local.field(field);
                        }
                    }
                }
            },
        );
        blocks * BLOCK
    }

    /// Each field, cut to length so that a loop over the blocks needs no checks.
    #[inline(always)]
    fn in_blocks(matrix: &mut Matrix<V>, blocks: usize) -> [&mut [[V; BLOCK]]; MAX_FIELDS] {
        let [first, second, third] = matrix.rows_mut();
        let len = |field: usize| if field < Self::FIELDS { blocks } else { 0 };
        [
            &mut first.as_chunks_mut().0[..len(0)],
            &mut second.as_chunks_mut().0[..len(1)],
            &mut third.as_chunks_mut().0[..len(2)],
        ]
    }

    #[inline(always)]
    fn block_of(fields: &[&mut [[V; BLOCK]]; MAX_FIELDS], block: usize) -> States<V, BLOCK> {
        let field = |field: usize| &fields[field.min(Self::FIELDS - 1)][block];
        States::of([field(0), field(1), field(2), field(0)])
    }
}
