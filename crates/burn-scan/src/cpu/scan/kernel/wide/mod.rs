//! A direct tile of many columns, a few whole steps at a time. Going down a few columns instead would
//! stall on rows that are a multiple of 4 KiB apart.

mod block;
mod states;

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::Simd;

use super::OperatorKernel;
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{Operator, State};
use crate::cpu::number::Accumulator;
use crate::cpu::scan::direct::DirectTile;
use crate::cpu::scan::matrix::Matrix;
use crate::cpu::vector::{Floats, with_vectors};
use block::VECTORS;
use states::StateRows;

/// The most levels that a lane can have.
const LEVELS: usize = 16;

/// The states that a tile is scanned with.
struct Scratch<'a> {
    /// The levels above a leaf, from the lowest up. The first is the total of the tile's leaves so far.
    levels: &'a [StateRows],
    /// The total of a leaf's steps so far.
    local: StateRows,
    /// All the levels combined.
    folded: StateRows,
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
        [totals, local, folded]: [&mut Matrix<V>; 3],
        writes: bool,
    ) {
        let mut levels = [totals.addresses_mut(Self::FIELDS, tile.columns); LEVELS];
        for (rows, matrix) in levels[1..].iter_mut().zip(upper) {
            *rows = matrix.addresses(Self::FIELDS, tile.columns);
        }
        let is_one_leaf = tile.steps <= FAN_OUT && upper.is_empty();
        let [local, folded] = [local, folded].map(|matrix| match is_one_leaf {
            true => levels[0],
            false => matrix.addresses_mut(Self::FIELDS, tile.columns),
        });
        let scratch = Scratch { levels: &levels[..=upper.len()], local, folded };
        let options = Options { exclusive: self.options.exclusive, writes, is_one_leaf };
        // SAFETY: passed on from the caller, and each matrix was found to have the columns.
        with_vectors!(self.options.simd_level, |simd| unsafe {
            self.scan_with_vectors(simd, tile, options, scratch)
        })
    }

    /// # Safety
    ///
    /// As for [`WideScan::scan`].
    #[inline(always)]
    unsafe fn scan_with_vectors<S: Simd>(
        &self,
        simd: S,
        tile: &DirectTile<V>,
        options: Options,
        scratch: Scratch,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            if const { size_of::<V>() == 4 } {
                WideScan::<O, S, S::f32s>::new(simd, tile, self.identity, options).scan(scratch)
            } else {
                WideScan::<O, S, S::f64s>::new(simd, tile, self.identity, options).scan(scratch)
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Options {
    exclusive: bool,
    writes: bool,
    /// The lane is, so that nothing reads its total.
    is_one_leaf: bool,
}

/// Holds copies, which the writes cannot be thought to change.
struct WideScan<O, S: Simd, F: Floats<S>> {
    simd: S,
    tile: DirectTile<F::Element>,
    identity: State<F>,
    options: Options,
    operator: PhantomData<O>,
}

impl<O: Operator, S: Simd, F: Floats<S>> WideScan<O, S, F> {
    const FIELDS: usize = O::SIGNATURE.fields;

    #[inline(always)]
    fn new<V: Accumulator>(
        simd: S,
        tile: &DirectTile<V>,
        [first, second, third]: State<V>,
        options: Options,
    ) -> Self {
        let identity = [
            F::splat(simd, first.cast()),
            F::splat(simd, second.cast()),
            F::splat(simd, third.cast()),
        ];
        Self { simd, tile: tile.retyped(), identity, options, operator: PhantomData }
    }

    /// # Safety
    ///
    /// As for [`OperatorKernel::scan_wide`], and the scratch must have whole blocks of the columns.
    #[inline(always)]
    unsafe fn scan(&self, Scratch { levels, local, folded }: Scratch) {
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
                            self.prepend_rows(rest, lowest, &folded[0]);
                            &folded[..]
                        }
                        levels => levels,
                    };
                    // As many steps at a time as the registers hold.
                    if const { Self::FIELDS == 1 } {
                        self.scan_steps::<4>(lane, steps, &local, prefixes);
                    } else {
                        self.scan_steps::<2>(lane, steps, &local, prefixes);
                    }
                    self.scan_steps::<1>(lane, steps, &local, prefixes);
                    if first > 0 {
                        self.prepend_rows(&[total], &local, &total);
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
        local: &StateRows,
        prefixes: &[StateRows],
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
