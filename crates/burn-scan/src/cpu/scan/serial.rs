//! Scans as a plain loop does, where that gives the tree's result and is faster: integers, in their
//! own type, and rows of floats that are too short to transpose.

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::direct::{DirectOperands, DirectTile};
use super::geometry::Geometry;
use super::matrix::BLOCK;
use super::registers::STEPS;
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{Element, Fields, MAX_INPUTS, Operator, Signature, WithOperator, fields};
use crate::call::ScanCall;
use crate::call::layout::{DimOrder, Lanes};
use crate::cpu::number::Arithmetic;
use crate::cpu::output::Output;
use crate::cpu::parallel::{for_each_range, threads_for};
use crate::cpu::{View, scratch, vectorized, with_type};

/// So many lanes hide the latency of a multiplication.
const SIDE_BY_SIDE: usize = 4;
/// The fewest adjacent columns that are scanned in a vector.
const FEWEST: usize = 8;
/// Steps are taken until they fill this much of the nearest cache, and then the next columns.
pub(super) const BAND_BYTES: usize = 8 << 10;
/// One thread's serial scan is about as fast as this many threads that share a lane.
const WORTH_THREADS: usize = 3;

/// Scans the lanes and returns true, unless they are better scanned in tiles.
pub(super) fn try_scan(
    call: &ScanCall,
    inputs: &[View],
    output: &Output,
    order: &DimOrder,
    lanes: &Lanes,
    simd_level: Level,
) -> bool {
    // Within a leaf, the tree is a loop. Vectors transpose 4 steps of 4 bytes.
    let suits = match call.dtype {
        DType::F32 => lanes.inner == 1 && lanes.len < STEPS,
        DType::F64 => lanes.inner == 1 && lanes.len <= FAN_OUT,
        dtype => !dtype.is_float(),
    };
    if !suits || inputs.len() > 1 || !has_loop(call.operator.signature()) {
        return false;
    }
    let threads = threads_for(lanes.elements());
    let geometry = &Geometry::of_whole_lanes(*lanes, call.reverse, SIDE_BY_SIDE, threads);
    if geometry.strips() * WORTH_THREADS < threads {
        return false;
    }
    with_type!(
        call.dtype,
        |T| DirectOperands::<T>::new(call, inputs, output, order)
            .map(|operands| scan(call, &operands, geometry, simd_level))
            .is_some(),
        DType::F32 => f32, DType::F64 => f64,
        DType::I8 => i8, DType::I16 => i16, DType::I32 => i32, DType::I64 => i64,
        DType::U8 => u8, DType::U16 => u16, DType::U32 => u32, DType::U64 => u64
    )
}

/// Sums, extremes and the products of integers, which have one input and one output.
const fn has_loop(signature: &Signature) -> bool {
    signature.integers && !signature.positions
}

fn scan<T: Arithmetic>(
    call: &ScanCall,
    operands: &DirectOperands<T>,
    geometry: &Geometry,
    simd_level: Level,
) {
    let options = Options { exclusive: call.exclusive, simd_level, range: T::range(T::DTYPE) };
    let scan_tile = call.operator.with(options);
    let states = || scratch::zeroed(geometry.width);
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
    range: [T; 2],
}

impl<T: Arithmetic> WithOperator for Options<T> {
    type Output = unsafe fn(&Self, &DirectTile<T>, &mut [T]);

    fn run<O: Operator>(self) -> Self::Output {
        // A constant condition, so that no loop is compiled for the other operators.
        if const { has_loop(&O::SIGNATURE) && O::SIGNATURE.takes(T::FLOAT) } {
            Self::scan_tile::<O>
        } else {
            unreachable!("this operator has no serial scan")
        }
    }
}

impl<T: Arithmetic> Options<T> {
    /// `states` is scratch for each column.
    ///
    /// # Safety
    ///
    /// No other thread may be using the tile's elements.
    unsafe fn scan_tile<O: Operator>(&self, tile: &DirectTile<T>, states: &mut [T]) {
        let Self { exclusive, range: [lowest, highest], .. } = *self;
        let identity = O::identity(lowest, highest);
        let (input, output, steps) = (tile.inputs[0], tile.output, tile.steps);
        let band = |[lane, first, column]: [usize; 3], steps: usize| Band {
            from: input.at(lane, first, column),
            to: output.at(lane, first, column),
            step: [input.step, output.step],
            lane: [input.lane, output.lane],
            steps,
            exclusive,
        };
        if T::FLOAT || tile.columns == 1 || tile.columns < FEWEST && tile.lanes >= SIDE_BY_SIDE {
            for column in 0..tile.columns {
                // SAFETY: this is a column of the caller's tile.
                unsafe { band([0, 0, column], steps).scan_lanes::<O>(tile.lanes, identity) }
            }
            return;
        }
        let states = &mut states[..tile.columns];
        let depth = (BAND_BYTES / size_of_val(states)).max(4);
        vectorized(
            self.simd_level,
            #[inline(always)]
            || {
                for lane in 0..tile.lanes {
                    for first in (0..steps).step_by(depth) {
                        let band = band([lane, first, 0], depth.min(steps - first));
                        let start = (first == 0).then_some(identity[0]);
                        // SAFETY: these are steps of the caller's tile, with a state for each column.
                        unsafe {
                            let done = band.scan_columns::<O, BLOCK>(start, states, 0);
                            let done = band.scan_columns::<O, FEWEST>(start, states, done);
                            band.scan_columns::<O, 1>(start, states, done);
                        }
                    }
                }
            },
        );
    }
}

/// Some steps of a tile. Each pair has the input's stride and the output's.
struct Band<T> {
    from: *const T,
    to: *mut T,
    step: [isize; 2],
    lane: [isize; 2],
    steps: usize,
    exclusive: bool,
}

impl<T: Arithmetic> Band<T> {
    /// # Safety
    ///
    /// The band must have so many lanes, which no other thread is using.
    #[inline(always)]
    unsafe fn scan_lanes<O: Operator>(&self, lanes: usize, identity: Fields<T>) {
        let together = lanes - lanes % SIDE_BY_SIDE;
        // SAFETY: passed on from the caller.
        unsafe {
            for first in (0..together).step_by(SIDE_BY_SIDE) {
                // The compiler would pack narrower states into one register, at a loss.
                if const { size_of::<T>() < 4 } {
                    self.scan_side_by_side::<O, i32, SIDE_BY_SIDE>(first, identity.map(T::cast));
                } else {
                    self.scan_side_by_side::<O, T, SIDE_BY_SIDE>(first, identity);
                }
            }
            for first in together..lanes {
                self.scan_side_by_side::<O, T, 1>(first, identity);
            }
        }
    }

    /// Computes in `V`, which holds every `T`.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan_lanes`], of `N` lanes from the `first` on.
    #[inline(always)]
    unsafe fn scan_side_by_side<O: Operator, V: Arithmetic, const N: usize>(
        &self,
        first: usize,
        identity: Fields<V>,
    ) {
        let mut states = [identity; N];
        for step in 0..self.steps as isize {
            for (lane, state) in (first as isize..).zip(&mut states) {
                let offset = |side: usize| step * self.step[side] + lane * self.lane[side];
                // SAFETY: the caller vouches for this element.
                unsafe {
                    let output = self.advance::<O, V>(state, (*self.from.offset(offset(0))).cast());
                    self.to.offset(offset(1)).write(output.cast());
                }
            }
        }
    }

    /// Scans the whole blocks of `N` columns after those that are `done`, and returns where they end.
    /// Each column begins from `start`, or without one from its state.
    ///
    /// # Safety
    ///
    /// The band must have an adjacent column for each state, which no other thread is using.
    #[inline(always)]
    unsafe fn scan_columns<O: Operator, const N: usize>(
        &self,
        start: Option<T>,
        states: &mut [T],
        mut done: usize,
    ) -> usize {
        for block in states[done..].as_chunks_mut::<N>().0 {
            let mut states = start.map_or(*block, |start| [start; N]);
            for step in 0..self.steps as isize {
                // SAFETY: the caller vouches for these elements.
                unsafe {
                    let values = self.from.offset(step * self.step[0]).add(done).cast::<[T; N]>();
                    let mut results = values.read();
                    for (result, state) in results.iter_mut().zip(&mut states) {
                        // An integer has no use for a second field.
                        let mut fields = fields([*state]);
                        *result = self.advance::<O, T>(&mut fields, *result);
                        *state = fields[0];
                    }
                    self.to.offset(step * self.step[1]).add(done).cast::<[T; N]>().write(results);
                }
            }
            (*block, done) = (states, done + N);
        }
        done
    }

    /// Combines an element into `state`, and gives its output.
    #[inline(always)]
    fn advance<O: Operator, V: Arithmetic>(&self, state: &mut Fields<V>, value: V) -> V {
        let (before, exclusive) = (*state, self.exclusive);
        let element = Element { inputs: [value; MAX_INPUTS], head: false, tail: false, exclusive };
        *state = O::combine(before, O::lift(&element));
        O::finish(if exclusive { before } else { *state }, &element)[0]
    }
}
