//! A direct tile whose lanes are runs of memory, in two passes. The first scans each leaf on its own
//! into the output, and the second prepends the leaf's ancestors.

use super::OperatorKernel;
use super::ancestors::Ancestors;
use super::block::States;
use super::transposed::LEAF;
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{MAX_FIELDS, Operator};
use crate::cpu::number::Accumulator;
use crate::cpu::scan::direct::{DirectTile, Strided};
use crate::cpu::scan::geometry::DIRECT_TILE;
use crate::cpu::scan::matrix::Matrix;
use crate::cpu::scan::registers::LEAVES;
use crate::cpu::vectorized;

/// Whether this is a tile of rows that are not better scanned side by side.
pub(super) fn suit<V: Copy>(tile: &DirectTile<V>) -> bool {
    // In a shorter lane, too many leaves are left over from the vectors, or the setting up shows.
    let long = if size_of::<V>() == 4 { 512 } else { 64 };
    tile.is_rows() && (tile.steps >= long || tile.lanes < LEAVES)
}

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    /// # Safety
    ///
    /// As for [`TileKernel::scan_direct`](super::TileKernel::scan_direct), on a tile of rows.
    pub(super) unsafe fn scan_rows(
        &self,
        tile: &DirectTile<V>,
        upper: &[Matrix<V>],
        totals: &mut Matrix<V>,
        writes: bool,
    ) {
        let leaf_totals = &mut [V::zeroed(); DIRECT_TILE / FAN_OUT][..tile.steps / FAN_OUT];
        for lane in (0..tile.lanes).map(|lane| tile.lane(lane)) {
            // SAFETY: these are the caller's elements.
            unsafe { self.scan_each_leaf(&lane, leaf_totals, writes) };
            if tile.levels > 0 {
                vectorized(
                    self.options.simd_level,
                    // SAFETY: these are the caller's elements, and the first pass is done.
                    #[inline(always)]
                    || unsafe {
                        self.join_leaves(lane.output, tile, leaf_totals, upper, totals, writes)
                    },
                );
            }
        }
    }

    /// The first pass, over one lane. Gives the total of each whole leaf.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan_rows`].
    unsafe fn scan_each_leaf(&self, tile: &DirectTile<V>, leaf_totals: &mut [V], writes: bool) {
        let (whole, rest) = (tile.steps / FAN_OUT, tile.steps % FAN_OUT);
        let mut done = 0;
        // SAFETY: these are the leaves of the caller's tile.
        unsafe {
            if const { size_of::<V>() == 4 } {
                done = whole - whole % LEAVES;
                self.scan_together(tile, leaf_totals.as_chunks_mut().0, writes);
            }
            for (leaf, total) in leaf_totals.iter_mut().enumerate().skip(done) {
                *total = self.scan_alone(tile, leaf, FAN_OUT, writes);
            }
            self.scan_alone(tile, whole, rest, writes);
        }
    }

    /// # Safety
    ///
    /// As for [`Self::scan_rows`], and the leaf must have this many steps.
    #[inline(always)]
    unsafe fn scan_alone(
        &self,
        tile: &DirectTile<V>,
        leaf: usize,
        steps: usize,
        writes: bool,
    ) -> V {
        let (mut local, exclusive) = (States::all(self.identity), self.options.exclusive);
        let [from, to] = [&tile.inputs[0], &tile.output].map(|side| side.at(0, leaf * FAN_OUT, 0));
        for offset in (0..steps as isize).map(|step| step * tile.output.step) {
            // SAFETY: the step is in the caller's tile.
            unsafe {
                let mut value = [from.offset(offset).read()];
                Self::scan_locally(&mut local, &mut value, exclusive);
                if writes {
                    to.offset(offset).write(value[0]);
                }
            }
        }
        local.get(0)[0]
    }

    /// The second pass, over the lane that begins at `output`.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan_rows`], after the first pass.
    #[inline(always)]
    unsafe fn join_leaves(
        &self,
        output: Strided<V>,
        tile: &DirectTile<V>,
        leaf_totals: &[V],
        upper: &[Matrix<V>],
        totals: &mut Matrix<V>,
        writes: bool,
    ) {
        let mut leaf = output.at(0, if output.step < 0 { FAN_OUT - 1 } else { 0 }, 0);
        let mut ancestors = self.ancestors::<1>(tile.levels, upper, 0);
        let mut total = States::all(self.identity);
        for node in leaf_totals.chunks(FAN_OUT) {
            for &leaf_total in node {
                if writes {
                    // SAFETY: the first pass has written this leaf.
                    unsafe { self.prepend_at::<FAN_OUT>(&ancestors, leaf) }
                }
                Self::pass_leaf(&mut ancestors, States::all([leaf_total; MAX_FIELDS]));
                leaf = leaf.wrapping_offset(output.step * LEAF);
            }
            if node.len() == FAN_OUT {
                total = self.pass_node(&mut ancestors);
            }
        }
        for step in (leaf_totals.len() * FAN_OUT..tile.steps).filter(|_| writes) {
            // SAFETY: the first pass has written this step.
            unsafe { self.prepend_at::<1>(&ancestors, output.at(0, step, 0)) }
        }
        Self::write(&total, totals, 0);
    }

    /// # Safety
    ///
    /// `N` states must lie at `states`, which no other thread uses.
    #[inline(always)]
    unsafe fn prepend_at<const N: usize>(&self, ancestors: &Ancestors<V, 1>, states: *mut V) {
        // SAFETY: the caller vouches for them.
        let values = unsafe { &mut *states.cast::<[V; N]>() };
        let mut states = States::of([&*values; _]);
        Self::prepend_ancestors(ancestors, &self.fold(ancestors), &mut states);
        *values = states.field(0);
    }
}
