//! Products and recurrences as a plain loop, which needs no gains of groups and so is faster than the
//! tree. Each step waits for the last, so several lanes or columns are taken side by side.

mod columns;
mod rows;
mod running;

use std::marker::PhantomData;

use burn_core::tensor::DType;
use fearless_simd::{Level, Simd};

use super::direct::{DirectOperands, DirectTile};
use super::geometry::Geometry;
use super::registers::LEAVES;
use crate::algebra::{Operator, Signature, WithOperator};
use crate::call::ScanCall;
use crate::call::layout::{DimOrder, Lanes};
use crate::cpu::number::Arithmetic;
use crate::cpu::output::Output;
use crate::cpu::parallel::{for_each_range, threads_for};
use crate::cpu::vector::with_vectors;
use crate::cpu::{View, scratch, with_type};

/// On one thread, a loop is no slower than the tree even in a single lane. A few lanes that are longer
/// than this are worth sharing among threads, which only the tree can do.
const LONGEST_LOOP: usize = 1 << 18;
/// So many columns, or so many lanes, keep a loop ahead at any length.
const ENOUGH_COLUMNS: usize = 4;
const ENOUGH_LANES: usize = 8;

/// Scans the lanes and returns true, unless they are better scanned in tiles.
pub(super) fn try_scan(
    call: &ScanCall,
    inputs: &[View],
    output: &Output,
    order: &DimOrder,
    lanes: &Lanes,
    simd_level: Level,
) -> bool {
    // A loop rounds differently from the tree, so the choice must not depend on the threads.
    let suits =
        lanes.len <= LONGEST_LOOP || lanes.inner >= ENOUGH_COLUMNS || lanes.count >= ENOUGH_LANES;
    let has_kernel =
        has_loop(call.operator.signature()) && matches!(call.dtype, DType::F32 | DType::F64);
    if !suits || !has_kernel {
        return false;
    }
    let threads = threads_for(lanes.elements());
    let geometry = &Geometry::of_whole_lanes(*lanes, call.reverse, LEAVES, threads);
    with_type!(
        call.dtype,
        |T| DirectOperands::<T>::new(call, inputs, output, order)
            .map(|operands| scan(call, &operands, geometry, simd_level))
            .is_some(),
        DType::F32 => f32, DType::F64 => f64
    )
}

/// The forward passes.
const fn has_loop(signature: &Signature) -> bool {
    signature.has_gain && !signature.needs_state_before
}

fn scan<T: Arithmetic>(
    call: &ScanCall,
    operands: &DirectOperands<T>,
    geometry: &Geometry,
    simd_level: Level,
) {
    let options = Options { exclusive: call.exclusive, simd_level, float: PhantomData };
    let scan_tile = call.operator.with(options);
    let states = || scratch::zeroed(2 * geometry.width);
    for_each_range(geometry.strips(), geometry.strip_size(), states, |states, strips| {
        for window in strips.map(|strip| geometry.window(strip, 0)) {
            for tile in operands.tiles(geometry, &window, 1) {
                // SAFETY: strips do not overlap, and each is in one range.
                unsafe { scan_tile(&options, &tile, states) }
            }
        }
    });
}

#[derive(Clone, Copy)]
struct Options<T> {
    exclusive: bool,
    simd_level: Level,
    float: PhantomData<T>,
}

impl<T: Arithmetic> WithOperator for Options<T> {
    type Output = unsafe fn(&Self, &DirectTile<T>, &mut [T]);

    fn run<O: Operator>(self) -> Self::Output {
        // A constant condition, so that no loop is compiled for the other operators.
        if const { has_loop(&O::SIGNATURE) } {
            Self::scan_tile::<O>
        } else {
            unreachable!("this operator has no loop")
        }
    }
}

impl<T: Arithmetic> Options<T> {
    /// `states` is scratch for two fields of each column.
    ///
    /// # Safety
    ///
    /// No other thread may be using the tile's elements.
    unsafe fn scan_tile<O: Operator>(&self, tile: &DirectTile<T>, states: &mut [T]) {
        // SAFETY: passed on from the caller.
        unsafe {
            if tile.columns == 1 {
                rows::scan::<O, T>(tile, self.exclusive, self.simd_level);
            } else {
                with_vectors!(self.simd_level, |simd| self
                    .scan_columns::<O, _>(simd, tile, states));
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::scan_tile`].
    #[inline(always)]
    unsafe fn scan_columns<O: Operator, S: Simd>(
        &self,
        simd: S,
        tile: &DirectTile<T>,
        states: &mut [T],
    ) {
        let exclusive = self.exclusive;
        // SAFETY: passed on from the caller.
        unsafe {
            if const { size_of::<T>() == 4 } {
                let states = bytemuck::cast_slice_mut(states);
                columns::scan::<O, S, S::f32s>(simd, tile.retyped(), exclusive, states);
            } else {
                let states = bytemuck::cast_slice_mut(states);
                columns::scan::<O, S, S::f64s>(simd, tile.retyped(), exclusive, states);
            }
        }
    }
}
