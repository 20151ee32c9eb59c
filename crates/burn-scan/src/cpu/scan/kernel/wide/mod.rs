//! A direct tile of many columns, a few whole steps at a time. Going down a few columns instead would
//! stall on rows that are a multiple of 4 KiB apart.

mod block;

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::Simd;

use super::OperatorKernel;
use crate::algebra::Operator;
use crate::algebra::tree::FAN_OUT;
use crate::cpu::number::Accumulator;
use crate::cpu::scan::direct::DirectTile;
use crate::cpu::scan::matrix::Matrix;
use crate::cpu::vector::{Floats, Vector, with_vectors};
use block::VECTORS;

/// The most levels that a lane can have.
const LEVELS: usize = 16;

/// Where the states of a tile's columns begin.
type StateRow<V> = *mut V;

/// The states that a tile is scanned with.
struct Scratch<'a, V> {
    /// The levels above a leaf, from the lowest up. The first is the total of the tile's leaves so far.
    levels: &'a [StateRow<V>],
    /// The total of a leaf's steps so far.
    local: StateRow<V>,
    /// All the levels combined.
    folded: StateRow<V>,
}

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    /// # Safety
    ///
    /// As for [`TileKernel::scan_direct`](super::TileKernel::scan_direct). The tile must have at most
    /// one level, and a [`BLOCK`](super::BLOCK) of columns or more.
    pub(super) unsafe fn scan_wide(
        &self,
        tile: &DirectTile<V>,
        upper: &[Matrix<V>],
        states: [&mut Matrix<V>; 3],
        writes: bool,
    ) {
        let is_one_leaf = tile.steps <= FAN_OUT && upper.is_empty();
        let options = Options { exclusive: self.options.exclusive, writes, is_one_leaf };
        let identity = self.identity[0];
        // SAFETY: passed on from the caller.
        with_vectors!(self.options.simd_level, |simd| unsafe {
            scan_with_vectors::<O, _, V>(simd, tile, identity, options, upper, states)
        })
    }
}

/// # Safety
///
/// As for [`OperatorKernel::scan_wide`].
#[inline(always)]
unsafe fn scan_with_vectors<O: Operator, S: Simd, V: Accumulator>(
    simd: S,
    tile: &DirectTile<V>,
    identity: V,
    options: Options,
    upper: &[Matrix<V>],
    states: [&mut Matrix<V>; 3],
) {
    // SAFETY: passed on from the caller.
    unsafe {
        if const { size_of::<V>() == 4 } {
            WideScan::<O, S, S::f32s>::new(simd, tile, identity, options).scan_with(upper, states)
        } else {
            WideScan::<O, S, S::f64s>::new(simd, tile, identity, options).scan_with(upper, states)
        }
    }
}

#[derive(Clone, Copy)]
struct Options {
    exclusive: bool,
    writes: bool,
    /// True if the lane has at most 16 steps. Its total is then never stored.
    is_one_leaf: bool,
}

/// Holds copies, so that the compiler knows that no store aliases them.
struct WideScan<O, S: Simd, F: Floats<S>> {
    simd: S,
    tile: DirectTile<F::Element>,
    identity: Vector<S, F>,
    options: Options,
    operator: PhantomData<O>,
}

impl<O: Operator, S: Simd, F: Floats<S>> WideScan<O, S, F> {
    #[inline(always)]
    fn new<V: Accumulator>(simd: S, tile: &DirectTile<V>, identity: V, options: Options) -> Self {
        let identity = Vector::splat(simd, identity.cast());
        Self { simd, tile: tile.retyped(), identity, options, operator: PhantomData }
    }

    /// # Safety
    ///
    /// As for [`OperatorKernel::scan_wide`].
    #[inline(always)]
    unsafe fn scan_with<V: Accumulator>(
        &self,
        upper: &[Matrix<V>],
        [totals, local, folded]: [&mut Matrix<V>; 3],
    ) {
        let columns = self.tile.columns;
        let mut levels = [totals.address_mut(columns).cast(); LEVELS];
        for (row, matrix) in levels[1..].iter_mut().zip(upper) {
            *row = matrix.address(columns).cast_mut().cast();
        }
        let [local, folded] = [local, folded].map(|matrix| match self.options.is_one_leaf {
            true => levels[0],
            false => matrix.address_mut(columns).cast(),
        });
        // SAFETY: passed on from the caller, and each matrix was found to have the columns.
        unsafe { self.scan(Scratch { levels: &levels[..=upper.len()], local, folded }) }
    }

    /// # Safety
    ///
    /// As for [`OperatorKernel::scan_wide`], and the scratch must have whole blocks of the columns.
    #[inline(always)]
    unsafe fn scan(&self, Scratch { levels, local, folded }: Scratch<F::Element>) {
        let (total, folded) = (levels[0], [folded]);
        for lane in 0..self.tile.lanes {
            for first in (0..self.tile.steps).step_by(FAN_OUT) {
                let (local, above) =
                    if first == 0 { (total, &levels[1..]) } else { (local, levels) };
                let steps = &mut (first..self.tile.steps.min(first + FAN_OUT));
                // SAFETY: passed on from the caller, and these are the steps of one leaf.
                unsafe {
                    let prefixes = match above {
                        _ if !self.options.writes => &[],
                        // Where the order is free, the levels are combined once, not for each step.
                        [lowest, rest @ ..] if !O::SIGNATURE.fixed_order && !rest.is_empty() => {
                            self.prepend_rows(rest, *lowest, folded[0]);
                            &folded[..]
                        }
                        levels => levels,
                    };
                    // As many steps at a time as the registers hold.
                    self.scan_steps::<4>(lane, steps, local, prefixes);
                    self.scan_steps::<1>(lane, steps, local, prefixes);
                    if first > 0 {
                        self.prepend_rows(&[total], local, total);
                    }
                }
            }
        }
    }

    /// Takes `N` of the `steps` at a time, and leaves the rest.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan`], and the steps must be the last of a leaf.
    #[inline(always)]
    unsafe fn scan_steps<const N: usize>(
        &self,
        lane: usize,
        steps: &mut Range<usize>,
        local: StateRow<F::Element>,
        prefixes: &[StateRow<F::Element>],
    ) {
        let last = self.tile.columns - VECTORS * F::LEN;
        while steps.len() >= N {
            let at = |column: usize| [lane, steps.start, column];
            let kept = (steps.len() > N || !self.options.is_one_leaf).then_some(local);
            // The last block may overlap the one before it, so it is read first and written last.
            // SAFETY: passed on from the caller.
            unsafe {
                let held = self.scan_block::<N>(at(last), local, prefixes);
                let mut column = 0;
                while column < last {
                    self.write(at(column), kept, self.scan_block::<N>(at(column), local, prefixes));
                    column += VECTORS * F::LEN;
                }
                self.write(at(last), kept, held);
            }
            steps.start += N;
        }
    }
}
