//! A direct tile, a few columns at a time from its first step to its last.

use super::OperatorKernel;
use super::block::States;
use super::step::{Leaf, Place};
use crate::algebra::Operator;
use crate::algebra::tree::FAN_OUT;
use crate::cpu::number::Accumulator;
use crate::cpu::scan::direct::DirectTile;
use crate::cpu::scan::matrix::Matrix;
use crate::cpu::scan::registers::{LEAVES, STEPS, Shuffles, with_shuffles};
use crate::cpu::{inlined, vectorized};

/// The fewest adjacent columns that are scanned in a vector.
pub(super) const FEWEST: usize = 4;

/// The arguments of [`TileKernel::scan_direct`](super::TileKernel::scan_direct).
struct Job<'a, V> {
    tile: DirectTile<V>,
    upper: &'a [Matrix<V>],
    totals: &'a mut Matrix<V>,
    writes: bool,
    /// The columns before this one are scanned.
    done: usize,
}

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    /// # Safety
    ///
    /// As for [`TileKernel::scan_direct`](super::TileKernel::scan_direct).
    pub(super) unsafe fn scan_columns(
        &self,
        tile: &DirectTile<V>,
        upper: &[Matrix<V>],
        totals: &mut Matrix<V>,
        writes: bool,
    ) {
        // SAFETY: passed on from the caller, and no column is scanned twice.
        unsafe {
            let job = &mut Job { tile: *tile, upper, totals, writes, done: 0 };
            self.scan_blocks::<LEAVES, false>(job);
            self.scan_blocks::<FEWEST, false>(job);
            // The last columns are too few for a vector, which takes one of several lanes instead.
            // Lanes that share a tile are whole, so they need no totals and are always written.
            if job.done < tile.columns && tile.lanes >= LEAVES {
                (job.tile, job.done) = (tile.transposed(job.done), 0);
                if const { size_of::<V>() == 4 } && tile.is_rows() {
                    self.scan_rows_side_by_side(job);
                }
                self.scan_blocks::<LEAVES, true>(job);
            }
            self.scan_blocks::<1, true>(job);
        }
    }

    /// Scans the whole blocks of `N` columns that are left.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan_columns`]. Columns must be adjacent unless `STRIDED`.
    unsafe fn scan_blocks<const N: usize, const STRIDED: bool>(&self, job: &mut Job<V>) {
        if job.tile.columns - job.done >= N {
            vectorized(
                self.options.simd_level,
                #[inline(always)]
                || {
                    // SAFETY: passed on from the caller.
                    unsafe { self.for_each_block::<N, STRIDED>(job, NoRuns) }
                },
            );
        }
    }

    /// # Safety
    ///
    /// As for [`Self::scan_columns`], where the columns are rows of elements of 4 bytes.
    unsafe fn scan_rows_side_by_side(&self, job: &mut Job<V>) {
        // SAFETY: passed on from the caller.
        with_shuffles!(self.options.simd_level, |shuffles| unsafe {
            self.for_each_block::<LEAVES, true>(job, shuffles)
        })
    }

    /// # Safety
    ///
    /// As for [`Self::scan_blocks`], and as `runs` needs.
    #[inline(always)]
    unsafe fn for_each_block<const N: usize, const STRIDED: bool>(
        &self,
        job: &mut Job<V>,
        runs: impl Runs<N>,
    ) {
        // Copies, which the writes cannot be thought to change.
        let Job { tile, upper, writes, done, .. } = *job;
        let (identity, exclusive) = (self.identity, self.options.exclusive);
        let blocks = (tile.columns - done) / N;
        for lane in 0..tile.lanes {
            for column in (0..blocks).map(|block| done + block * N) {
                let mut ancestors = self.ancestors::<N>(tile.levels, upper, column);
                let mut total = States::all(identity);
                for number in 0..tile.steps.div_ceil(FAN_OUT) {
                    let (local, folded) = (States::all(identity), self.fold(&ancestors));
                    let mut leaf = Leaf {
                        local,
                        prepend: inlined(
                            #[inline(always)]
                            |states: &mut States<V, N>| {
                                Self::prepend_ancestors(&ancestors, &folded, states)
                            },
                        ),
                        identity,
                        exclusive,
                        writes,
                    };
                    let (first, end) = (number * FAN_OUT, tile.steps.min((number + 1) * FAN_OUT));
                    // SAFETY: these are steps of a block of the caller's tile.
                    unsafe {
                        let first = runs.scan::<O, V, SEGMENTED>(
                            &tile,
                            [lane, first, column],
                            end,
                            &mut leaf,
                        );
                        for step in first..end {
                            Self::scan_step::<N, STRIDED>(&tile, [lane, step, column], &mut leaf);
                        }
                    }
                    total = leaf.local;
                    if tile.levels > 0 {
                        Self::pass_leaf(&mut ancestors, total);
                        if number % FAN_OUT == FAN_OUT - 1 {
                            total = self.pass_node(&mut ancestors);
                        }
                    }
                }
                if !upper.is_empty() {
                    Self::write(&total, job.totals, column);
                }
            }
        }
        job.done += blocks * N;
    }
}

/// A way to take several steps of `N` columns at once.
trait Runs<const N: usize>: Copy {
    /// Scans some of the steps from `place` to `end`, and returns the first that it has left.
    ///
    /// # Safety
    ///
    /// As for [`OperatorKernel::scan_four_steps`], if it takes any.
    #[inline(always)]
    unsafe fn scan<O: Operator, V: Accumulator, const SEGMENTED: bool>(
        self,
        _tile: &DirectTile<V>,
        [_, step, _]: Place,
        _end: usize,
        _leaf: &mut Leaf<V, N, impl Fn(&mut States<V, N>)>,
    ) -> usize {
        step
    }
}

#[derive(Clone, Copy)]
struct NoRuns;

impl<const N: usize> Runs<N> for NoRuns {}

impl<S: Shuffles> Runs<LEAVES> for S {
    #[inline(always)]
    unsafe fn scan<O: Operator, V: Accumulator, const SEGMENTED: bool>(
        self,
        tile: &DirectTile<V>,
        [lane, mut step, column]: Place,
        end: usize,
        leaf: &mut Leaf<V, LEAVES, impl Fn(&mut States<V, LEAVES>)>,
    ) -> usize {
        while step + STEPS <= end {
            // SAFETY: passed on from the caller.
            unsafe {
                OperatorKernel::<O, V, SEGMENTED>::scan_four_steps(
                    self,
                    tile,
                    [lane, step, column],
                    leaf,
                )
            };
            step += STEPS;
        }
        step
    }
}
