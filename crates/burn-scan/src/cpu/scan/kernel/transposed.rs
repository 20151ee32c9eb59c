//! Scans leaves that are runs of memory, each on its own, eight at a time in vectors.

use super::OperatorKernel;
use super::block::{Elements, States};
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{MAX_INPUTS, Operator};
use crate::cpu::number::Accumulator;
use crate::cpu::prefetch;
use crate::cpu::scan::direct::DirectTile;
use crate::cpu::scan::registers::{LEAVES, STEPS, Shuffles, with_shuffles};

pub(super) const LEAF: isize = FAN_OUT as isize;

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    /// Replaces one step of `N` leaves with their outputs.
    #[inline(always)]
    pub(super) fn scan_locally<const N: usize>(
        local: &mut States<V, N>,
        step: &mut [V; N],
        exclusive: bool,
    ) {
        let before = local.field(0);
        let elements = Elements::without_flags([&*step; MAX_INPUTS]);
        Self::advance(local, &elements, exclusive);
        *step = if exclusive { before } else { local.field(0) };
    }

    /// Scans and totals as many of the tile's first leaves as there are `totals`.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan_rows`]. Elements must have 4 bytes, and the first lane so many leaves.
    pub(super) unsafe fn scan_together(
        &self,
        tile: &DirectTile<V>,
        totals: &mut [[V; LEAVES]],
        writes: bool,
    ) {
        // SAFETY: passed on from the caller.
        with_shuffles!(self.options.simd_level, |shuffles| unsafe {
            self.scan_with(shuffles, tile, totals, writes)
        })
    }

    /// Constant options keep the steps in registers, and free those that the addresses would need.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan_together`].
    #[inline(always)]
    unsafe fn scan_with<S: Shuffles>(
        &self,
        shuffles: S,
        tile: &DirectTile<V>,
        totals: &mut [[V; LEAVES]],
        writes: bool,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            match (tile.output.step < 0, self.options.exclusive) {
                (false, false) => {
                    self.scan_eights::<S, false, false>(shuffles, tile, totals, writes)
                }
                (false, true) => self.scan_eights::<S, false, true>(shuffles, tile, totals, writes),
                (true, false) => self.scan_eights::<S, true, false>(shuffles, tile, totals, writes),
                (true, true) => self.scan_eights::<S, true, true>(shuffles, tile, totals, writes),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::scan_together`].
    #[inline(always)]
    unsafe fn scan_eights<S: Shuffles, const REVERSE: bool, const EXCLUSIVE: bool>(
        &self,
        shuffles: S,
        tile: &DirectTile<V>,
        totals: &mut [[V; LEAVES]],
        writes: bool,
    ) {
        let (stride, lowest) = if REVERSE { (-LEAF, FAN_OUT - 1) } else { (LEAF, 0) };
        let (from, to) = (tile.inputs[0].at(0, lowest, 0), tile.output.at(0, lowest, 0));
        let (identity, ahead) = (States::all(self.identity), tile.inputs[0].ahead);
        for (eight, totals) in (0..).zip(totals) {
            let (mut local, first) = (identity, eight * LEAVES as isize * stride);
            for quarter in 0..FAN_OUT / STEPS {
                prefetch::lines::<V, { 2 * FAN_OUT }>(
                    from.wrapping_offset(first + ahead + 2 * quarter as isize * stride),
                );
                let at = first
                    + (STEPS * if REVERSE { FAN_OUT / STEPS - 1 - quarter } else { quarter })
                        as isize;
                // SAFETY: these are steps of the caller's leaves.
                let mut steps = unsafe { shuffles.load(from.offset(at), stride) };
                for step in 0..STEPS {
                    let step = &mut steps[if REVERSE { STEPS - 1 - step } else { step }];
                    Self::scan_locally(&mut local, step, EXCLUSIVE);
                }
                if writes {
                    // SAFETY: these are steps of the caller's leaves.
                    unsafe { shuffles.store(steps, to.offset(at), stride) }
                }
            }
            *totals = local.field(0);
        }
    }
}
