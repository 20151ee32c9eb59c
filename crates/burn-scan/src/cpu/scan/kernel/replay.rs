//! Totals and scans the leaves of a tile for an operator that [has a gain](crate::algebra::Signature::has_gain).
//! The levels above a leaf give the running state that it starts from, and a loop takes it from there.

use super::block::States;
use super::{OperatorKernel, Options};
use crate::algebra::{MAX_OUTPUTS, Operator, Segmented, SegmentedDraft};
use crate::cpu::number::Accumulator;
use crate::cpu::prefetch::CACHE_LINE;
use crate::cpu::scan::matrix::{BLOCK, Matrix};
use crate::cpu::scan::tile::{Tile, TileBlocks};
use crate::cpu::vectorized;

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    #[inline(always)]
    pub(super) fn reduce_from_drafts(&self, tile: &TileBlocks<V>, at: usize) -> States<V> {
        let [a, b, c, d, e, f] = Segmented::<O, SEGMENTED>::blank_draft(V::zeroed());
        let mut drafts = [[a; BLOCK], [b; BLOCK], [c; BLOCK], [d; BLOCK], [e; BLOCK], [f; BLOCK]];
        for row in 0..tile.rows {
            let elements = Self::elements(tile, row, at);
            for slot in 0..BLOCK {
                let element = Self::element(&elements, slot, self.options.exclusive);
                let draft =
                    Segmented::<O, SEGMENTED>::draft_step(draft_at(&drafts, slot), &element);
                for (field, value) in drafts.iter_mut().zip(draft) {
                    field[slot] = value;
                }
            }
        }
        let (mut totals, mut failed) = (States::all(self.identity), [V::zeroed(); BLOCK]);
        for (slot, failed) in failed.iter_mut().enumerate() {
            let (total, has_failed) =
                Segmented::<O, SEGMENTED>::draft_total(draft_at(&drafts, slot));
            totals.set(slot, total, Self::FIELDS);
            *failed = total[0].flag(has_failed);
        }
        if failed.iter().fold(false, |any, flag| any | !flag.is_zero()) {
            // Only the failed drafts are replaced, so that no leaf's bits depend on its neighbours.
            let exact = self.combine_rows(tile, at);
            for slot in (0..BLOCK).filter(|&slot| !failed[slot].is_zero()) {
                totals.set(slot, exact.get(slot), Self::FIELDS);
            }
        }
        totals
    }

    /// Replaces the tile's inputs with its outputs, given each level's prefixes from the lowest up.
    pub(super) fn replay_leaves(&self, tile: &mut Tile<V>, prefixes: &[Matrix<V>]) {
        vectorized(
            self.options.simd_level,
            #[inline(always)]
            || {
                for at in (0..tile.slots).step_by(BLOCK) {
                    self.replay_block(tile, prefixes, at);
                }
            },
        );
    }

    #[inline(always)]
    fn replay_block(&self, tile: &mut Tile<V>, prefixes: &[Matrix<V>], at: usize) {
        let Options { exclusive, outputs, .. } = self.options;
        let (identity, before) = (self.identity, O::SIGNATURE.needs_state_before || exclusive);
        let mut prefetch = tile.prefetch;
        let mut blocks = tile.blocks();

        let (mut start, first) = (States::<V>::all(identity), Self::elements(&blocks, 0, at));
        for slot in 0..BLOCK {
            let element = Self::element(&first, slot, exclusive);
            start.set(slot, Segmented::<O, SEGMENTED>::start(identity, &element), Self::FIELDS);
        }
        let mut running = start;
        for level in prefixes.iter().rev() {
            let totals = Self::read::<BLOCK>(level, at);
            for slot in 0..BLOCK {
                let state = Segmented::<O, SEGMENTED>::pass(
                    running.get(slot),
                    totals.get(slot),
                    start.get(slot),
                );
                running.set(slot, state, Self::FIELDS);
            }
        }

        for row in 0..blocks.rows {
            prefetch.lines(BLOCK * size_of::<V>() / CACHE_LINE);
            let elements = Self::elements(&blocks, row, at);
            let mut results = [[identity[0]; BLOCK]; MAX_OUTPUTS];
            for slot in 0..BLOCK {
                let (element, start) = (Self::element(&elements, slot, exclusive), start.get(slot));
                let mut seen = running.get(slot);
                let after = Segmented::<O, SEGMENTED>::step(seen, &element, start);
                running.set(slot, after, Self::FIELDS);
                for (seen, after) in seen.iter_mut().zip(after) {
                    *seen = V::choose(before, *seen, after);
                }
                let values = Segmented::<O, SEGMENTED>::finish(seen, &element, before, start);
                Self::keep_outputs(&mut results, slot, values);
            }
            Self::store_outputs(&mut blocks, row, at, &results, outputs);
        }
        tile.prefetch = prefetch;
    }
}

#[inline(always)]
fn draft_at<V: Copy>(
    [a, b, c, d, e, f]: &SegmentedDraft<[V; BLOCK]>,
    slot: usize,
) -> SegmentedDraft<V> {
    [a[slot], b[slot], c[slot], d[slot], e[slot], f[slot]]
}
