//! The arithmetic on a tile: the only part of the traversal that is compiled for each operator.
//!
//! A matrix of states has a row for each field.

mod ancestors;
mod block;
mod columns;
mod leaves;
mod replay;
mod rows;
mod siblings;
mod step;
mod transposed;
mod wide;

use std::marker::PhantomData;

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::direct::DirectTile;
use super::geometry::DIRECT_TILE;
use super::matrix::{BLOCK, Matrix};
use super::registers::LEAVES;
use super::tile::Tile;
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{Operator, Segmented, State, WithOperator};
use crate::call::ScanCall;
use crate::call::layout::Lanes;
use crate::cpu::number::Accumulator;
use crate::cpu::vectorized;

pub(super) trait TileKernel<V>: Sync {
    /// The identity's fields.
    fn identity(&self) -> &[V];

    /// Sets each slot of `totals` to the total of its leaf.
    fn reduce_leaves(&self, tile: &mut Tile<V>, totals: &mut Matrix<V>);

    /// Does one level of the tree for each run of `leaves` among the first `slots`. Gives each slot
    /// the total of its node's earlier siblings, and leaves each parent's total in its first slot.
    fn scan_siblings(
        &self,
        level: usize,
        leaves: usize,
        slots: usize,
        totals: &mut Matrix<V>,
        prefixes: &mut Matrix<V>,
    );

    /// Combines `later` into `running`.
    fn accumulate(&self, running: &mut Matrix<V>, later: &Matrix<V>, slots: usize);

    /// Replaces the tile's inputs with its outputs, given each level's prefixes from the lowest up.
    /// Also totals the leaves, if asked.
    fn scan_leaves(
        &self,
        tile: &mut Tile<V>,
        prefixes: &[Matrix<V>],
        totals: Option<&mut Matrix<V>>,
    );

    /// Whether [`Self::scan_direct`] serves these lanes, and is the faster way.
    fn prefers_direct(&self, lanes: &Lanes) -> bool;

    /// Totals each column of a whole tile in the first of `states`; the others are scratch. If it
    /// `writes`, also scans the tile, given the prefixes of the levels above it.
    ///
    /// # Safety
    ///
    /// No other thread may be writing the tile's elements, nor reading them if it `writes`.
    unsafe fn scan_direct(
        &self,
        tile: &DirectTile<V>,
        upper: &[Matrix<V>],
        states: [&mut Matrix<V>; 3],
        writes: bool,
    );
}

/// The kernel of a call whose first input has type `stored`.
pub(super) fn for_call<V: Accumulator>(
    call: &ScanCall,
    stored: DType,
    segmented: bool,
    simd_level: Level,
) -> Box<dyn TileKernel<V>> {
    let ScanCall { exclusive, outputs, .. } = *call;
    call.operator.with(Options {
        range: V::range(stored),
        exclusive,
        outputs,
        segmented,
        simd_level,
    })
}

#[derive(Clone, Copy)]
struct Options<V> {
    range: [V; 2],
    exclusive: bool,
    outputs: usize,
    segmented: bool,
    simd_level: Level,
}

impl<V: Accumulator> WithOperator for Options<V> {
    type Output = Box<dyn TileKernel<V>>;

    fn run<O: Operator>(self) -> Self::Output {
        // A constant condition, so that no kernel is compiled for what was refused.
        if const { !O::SIGNATURE.takes(V::FLOAT) } {
            unreachable!("this type was refused before the kernel ran")
        } else if self.segmented {
            Box::new(OperatorKernel::<O, V, true>::new(self))
        } else {
            Box::new(OperatorKernel::<O, V, false>::new(self))
        }
    }
}

struct OperatorKernel<O, V, const SEGMENTED: bool> {
    options: Options<V>,
    identity: State<V>,
    operator: PhantomData<fn() -> O>,
}

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    const FIELDS: usize = Segmented::<O, SEGMENTED>::FIELDS;
    /// Sums and extremes of floats, which have so little arithmetic that copying a tile would show.
    const DIRECT: bool =
        !SEGMENTED && V::FLOAT && O::SIGNATURE.integers && O::SIGNATURE.fields == 1;
    /// Rows take two passes, between which a state waits in the output.
    const SCANS_ROWS: bool = Self::DIRECT && O::SIGNATURE.fixed_order;

    fn new(options: Options<V>) -> Self {
        let identity = Segmented::<O, SEGMENTED>::identity(options.range[0], options.range[1]);
        Self { options, identity, operator: PhantomData }
    }

    #[inline(always)]
    fn combine(earlier: State<V>, later: State<V>) -> State<V> {
        Segmented::<O, SEGMENTED>::combine(earlier, later)
    }
}

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> TileKernel<V>
    for OperatorKernel<O, V, SEGMENTED>
{
    fn identity(&self) -> &[V] {
        &self.identity[..Self::FIELDS]
    }

    fn reduce_leaves(&self, tile: &mut Tile<V>, totals: &mut Matrix<V>) {
        vectorized(
            self.options.simd_level,
            #[inline(always)]
            || {
                let (slots, tile) = (tile.slots, tile.blocks());
                for at in (0..slots).step_by(BLOCK) {
                    let local = self.reduce_block(&tile, at);
                    Self::write(&local, totals, at);
                }
            },
        );
    }

    fn scan_siblings(
        &self,
        level: usize,
        leaves: usize,
        slots: usize,
        totals: &mut Matrix<V>,
        prefixes: &mut Matrix<V>,
    ) {
        vectorized(
            self.options.simd_level,
            #[inline(always)]
            || match level {
                0 => self.scan_nodes::<1>(leaves, slots, totals, prefixes),
                _ => self.scan_nodes::<FAN_OUT>(leaves, slots, totals, prefixes),
            },
        );
    }

    fn accumulate(&self, running: &mut Matrix<V>, later: &Matrix<V>, slots: usize) {
        vectorized(
            self.options.simd_level,
            #[inline(always)]
            || {
                for at in (0..slots).step_by(BLOCK) {
                    let mut states = Self::read::<BLOCK>(later, at);
                    Self::prepend(&Self::read::<BLOCK>(running, at), &mut states);
                    Self::write(&states, running, at);
                }
            },
        );
    }

    fn scan_leaves(
        &self,
        tile: &mut Tile<V>,
        prefixes: &[Matrix<V>],
        totals: Option<&mut Matrix<V>>,
    ) {
        if const { O::SIGNATURE.has_gain } {
            if let Some(totals) = totals {
                self.reduce_leaves(tile, totals);
            }
            self.replay_leaves(tile, prefixes);
        } else {
            self.prepend_to_leaves(tile, prefixes, totals);
        }
    }

    fn prefers_direct(&self, lanes: &Lanes) -> bool {
        let Lanes { count, len, inner, per_row, .. } = *lanes;
        let fills_vectors = inner % columns::FEWEST * 3 <= inner;
        let side_by_side = if per_row == 1 || lanes.abut() { count } else { per_row };
        let has_many_lanes = side_by_side >= LEAVES && len * inner <= DIRECT_TILE;
        // A copied tile pads each lane to whole leaves, and then moves the lanes one by one.
        let is_padded =
            len < 8 * FAN_OUT && !(lanes.abut() && len.is_multiple_of(len.min(FAN_OUT)));
        // Rows that are a multiple of 4 KiB apart would evict each other from the cache.
        let is_shuffled = inner == 1 && size_of::<V>() == 4 && !len.is_multiple_of(1024);
        Self::DIRECT
            && (fills_vectors
                || has_many_lanes && (is_padded || is_shuffled)
                || Self::SCANS_ROWS && inner == 1)
    }

    unsafe fn scan_direct(
        &self,
        tile: &DirectTile<V>,
        upper: &[Matrix<V>],
        states: [&mut Matrix<V>; 3],
        writes: bool,
    ) {
        // Constant conditions, so that nothing is compiled for the other operators.
        if const { Self::SCANS_ROWS } && rows::suit(tile) {
            // SAFETY: passed on from the caller.
            unsafe { self.scan_rows(tile, upper, states[0], writes) }
        } else if const { Self::DIRECT } && tile.columns >= BLOCK {
            // SAFETY: passed on from the caller. So wide a tile has one level at most.
            unsafe { self.scan_wide(tile, upper, states, writes) }
        } else if const { Self::DIRECT } {
            // SAFETY: passed on from the caller.
            unsafe { self.scan_columns(tile, upper, states[0], writes) }
        } else {
            unreachable!("this operator prefers no direct tile")
        }
    }
}
