//! Scans as a plain loop does, where that is faster than the tree and its result is allowed: integers in
//! their own type, rows of floats that are no longer than a leaf, and products and recurrences.

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::direct::{DirectOperands, DirectTile};
use super::geometry::Geometry;
use super::matrix::BLOCK;
use super::registers::STEPS;
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{Element, Fields, Operator, Signature, WithOperator, fields};
use crate::call::ScanCall;
use crate::call::layout::{DimOrder, Lanes};
use crate::cpu::number::Arithmetic;
use crate::cpu::output::Output;
use crate::cpu::parallel::{for_each_range, threads_for};
use crate::cpu::{View, inlined, scratch, vectorized, with_type};

/// So many lanes hide the latency of a multiplication.
const SIDE_BY_SIDE: usize = 4;
/// The fewest adjacent columns that are scanned in a whole vector.
const FEWEST: usize = 8;
/// Steps are taken until they fill this much of the nearest cache, and then the next columns.
const BAND_BYTES: usize = 8 << 10;
/// One thread's serial scan is about as fast as this many threads that share a lane.
const WORTH_THREADS: usize = 3;
/// On one thread, a product or a recurrence is no slower as a loop, even in a single lane. A few lanes
/// longer than this are worth sharing among threads, which only the tree can do.
const LONGEST_LOOP: usize = 1 << 18;

/// Scans the lanes and returns true, unless they are better scanned in tiles.
pub(super) fn try_scan(
    call: &ScanCall,
    inputs: &[View],
    output: &Output,
    order: &DimOrder,
    lanes: &Lanes,
    simd_level: Level,
) -> bool {
    let (signature, threads) = (call.operator.signature(), threads_for(lanes.elements()));
    let geometry = &Geometry::of_whole_lanes(*lanes, call.reverse, SIDE_BY_SIDE, threads);
    let is_busy = geometry.strips() * WORTH_THREADS >= threads;
    let suits = match call.dtype {
        // A loop rounds differently from the tree. The choice therefore depends on the shape alone,
        // so that no bit depends on the threads.
        DType::F32 | DType::F64 if signature.has_gain => {
            lanes.len <= LONGEST_LOOP || lanes.inner >= FEWEST / 2 || lanes.count >= FEWEST
        }
        // Within a leaf, the tree is a loop. Vectors transpose 4 steps of 4 bytes.
        DType::F32 => is_busy && lanes.inner == 1 && lanes.len < STEPS,
        DType::F64 => is_busy && lanes.inner == 1 && lanes.len <= FAN_OUT,
        dtype => is_busy && !dtype.is_float(),
    };
    if !suits || !has_loop(signature) {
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

/// The forward passes of sums, extremes without positions, products and the recurrence.
const fn has_loop(signature: &Signature) -> bool {
    (signature.integers || signature.has_gain)
        && !signature.positions
        && !signature.needs_state_before
}

fn scan<T: Arithmetic>(
    call: &ScanCall,
    operands: &DirectOperands<T>,
    geometry: &Geometry,
    simd_level: Level,
) {
    let options = Options { exclusive: call.exclusive, simd_level, range: T::range(T::DTYPE) };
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
    /// `states` is scratch for two fields of each column.
    ///
    /// # Safety
    ///
    /// No other thread may be using the tile's elements.
    unsafe fn scan_tile<O: Operator>(&self, tile: &DirectTile<T>, states: &mut [T]) {
        let Self { exclusive, range: [lowest, highest], .. } = *self;
        // A copy, so that the compiler knows that no store aliases it.
        let scan = Loop { tile: *tile, exclusive, identity: O::identity(lowest, highest) };
        // Other floats come here only in rows.
        if const { T::FLOAT && !O::SIGNATURE.has_gain }
            || tile.columns == 1
            || !O::SIGNATURE.has_gain && tile.columns < FEWEST && tile.lanes >= SIDE_BY_SIDE
        {
            // SAFETY: these are the columns of the caller's tile.
            return (0..tile.columns).for_each(|column| unsafe { scan.scan_lanes::<O>(column) });
        }
        let (first, second) = states[..2 * tile.columns].split_at_mut(tile.columns);
        let depth = (BAND_BYTES / size_of_val(first)).max(4);
        vectorized(
            self.simd_level,
            #[inline(always)]
            || {
                for lane in 0..tile.lanes {
                    for step in (0..tile.steps).step_by(depth) {
                        let band = Band { lane, steps: [step, tile.steps.min(step + depth)] };
                        // SAFETY: these are steps of the caller's tile, with a state for each column.
                        unsafe { scan.scan_band::<O>(band, [first, second]) }
                    }
                }
            },
        );
    }
}

struct Loop<T> {
    tile: DirectTile<T>,
    exclusive: bool,
    identity: Fields<T>,
}

/// The two fields of the running states of `N` slots, which are lanes or columns.
type Running<V, const N: usize> = [[V; N]; 2];

/// Some steps of one lane: the first, and the one after the last.
#[derive(Clone, Copy)]
struct Band {
    lane: usize,
    steps: [usize; 2],
}

impl<T: Arithmetic> Loop<T> {
    /// Scans one column of every lane.
    ///
    /// # Safety
    ///
    /// The tile must have that column, which no other thread is using.
    #[inline(always)]
    unsafe fn scan_lanes<O: Operator>(&self, column: usize) {
        let together = self.tile.lanes - self.tile.lanes % SIDE_BY_SIDE;
        // SAFETY: passed on from the caller.
        unsafe {
            for first in (0..together).step_by(SIDE_BY_SIDE) {
                // The compiler would pack narrower states into one register, at a loss.
                if const { size_of::<T>() < 4 } {
                    self.scan_side_by_side::<O, i32, SIDE_BY_SIDE>(first, column);
                } else {
                    self.scan_side_by_side::<O, T, SIDE_BY_SIDE>(first, column);
                }
            }
            for first in together..self.tile.lanes {
                self.scan_side_by_side::<O, T, 1>(first, column);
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
        column: usize,
    ) {
        // SAFETY: the caller vouches for these elements.
        let element = inlined(
            #[inline(always)]
            |step: usize, lane: usize| unsafe {
                self.element::<O, V, 1>([first + lane, step, column], 0)
            },
        );
        let mut states = self.start::<O, V, N>(inlined(
            #[inline(always)]
            |lane| element(0, lane),
        ));
        for step in 0..self.tile.steps {
            let results = self.advance::<O, V, N>(
                &mut states,
                inlined(
                    #[inline(always)]
                    |lane| element(step, lane),
                ),
            );
            for (lane, result) in (first..).zip(results) {
                // SAFETY: as above.
                unsafe { self.tile.output.at(lane, step, column).write(result.cast()) };
            }
        }
    }

    /// Scans every column of a band, in the widest blocks that fit.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan_columns`].
    #[inline(always)]
    unsafe fn scan_band<O: Operator>(&self, band: Band, [first, second]: [&mut [T]; 2]) {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut done = self.scan_columns::<O, BLOCK>(band, [first, second], 0);
            // Each step of a gain waits long for the last, so even a few columns are worth taking together.
            if const { O::SIGNATURE.has_gain } {
                done = self.scan_columns::<O, { 2 * FEWEST }>(band, [first, second], done);
            }
            done = self.scan_columns::<O, FEWEST>(band, [first, second], done);
            if const { O::SIGNATURE.has_gain } {
                done = self.scan_columns::<O, 4>(band, [first, second], done);
                done = self.scan_columns::<O, 3>(band, [first, second], done);
                done = self.scan_columns::<O, 2>(band, [first, second], done);
            }
            self.scan_columns::<O, 1>(band, [first, second], done);
        }
    }

    /// Scans the whole blocks of `N` columns after those that are `done`, and returns where they end.
    /// Their running states wait in `kept` from one band to the next.
    ///
    /// # Safety
    ///
    /// The band must have an adjacent column for each state, which no other thread is using.
    #[inline(always)]
    unsafe fn scan_columns<O: Operator, const N: usize>(
        &self,
        Band { lane, steps: [first_step, end] }: Band,
        kept: [&mut [T]; 2],
        mut done: usize,
    ) -> usize {
        let [first, second] = kept.map(|field| field[done..].as_chunks_mut::<N>().0);
        for (kept_first, kept_second) in first.iter_mut().zip(second) {
            // SAFETY: the caller vouches for these elements.
            let element = inlined(
                #[inline(always)]
                |step: usize, slot: usize| unsafe {
                    self.element::<O, T, N>([lane, step, done], slot)
                },
            );
            let mut states = match first_step {
                0 => self.start::<O, T, N>(inlined(
                    #[inline(always)]
                    |slot| element(0, slot),
                )),
                _ => [*kept_first, *kept_second],
            };
            for step in first_step..end {
                let results = self.advance::<O, T, N>(
                    &mut states,
                    inlined(
                        #[inline(always)]
                        |slot| element(step, slot),
                    ),
                );
                // SAFETY: as above.
                unsafe { self.tile.output.at(lane, step, done).cast::<[T; N]>().write(results) };
            }
            *kept_first = states[0];
            if const { O::SIGNATURE.has_gain } {
                *kept_second = states[1];
            }
            done += N;
        }
        done
    }

    /// One `slot` of the block of `N` adjacent columns at a lane, a step and a column.
    ///
    /// # Safety
    ///
    /// That block must be in the tile.
    #[inline(always)]
    unsafe fn element<O: Operator, V: Arithmetic, const N: usize>(
        &self,
        [lane, step, column]: [usize; 3],
        slot: usize,
    ) -> Element<V> {
        let mut inputs = [V::zeroed(); _];
        for (value, input) in
            inputs.iter_mut().zip(&self.tile.inputs).take(O::SIGNATURE.inputs.len())
        {
            // SAFETY: the caller vouches for the block. An input that is left out has a block of zeros.
            *value = unsafe { (*input.at(lane, step, column).cast::<[T; N]>())[slot].cast() };
        }
        Element { inputs, head: false, tail: false, exclusive: self.exclusive }
    }

    /// The running states before the first `element` of each of `N` slots.
    #[inline(always)]
    fn start<O: Operator, V: Arithmetic, const N: usize>(
        &self,
        element: impl Fn(usize) -> Element<V>,
    ) -> Running<V, N> {
        let (identity, mut states) = (self.identity.map(T::cast::<V>), [[V::zeroed(); N]; 2]);
        let [first, second] = &mut states;
        for slot in 0..N {
            [first[slot], second[slot], ..] = O::start(identity, &element(slot));
        }
        states
    }

    /// Takes the running states through an `element` of each slot, and gives their outputs.
    #[inline(always)]
    fn advance<O: Operator, V: Arithmetic, const N: usize>(
        &self,
        [first, second]: &mut Running<V, N>,
        element: impl Fn(usize) -> Element<V>,
    ) -> [V; N] {
        let mut results = *first;
        if const { O::SIGNATURE.has_gain && N <= FEWEST } {
            // Handling special values would double the time for which each step waits for the last. More
            // slots hide that wait.
            let (mut after, mut is_finite) = (*first, true);
            for (slot, after) in after.iter_mut().enumerate() {
                *after = O::plain_step(*after, &element(slot));
                is_finite &= !after.minus(*after).is_nan();
            }
            if is_finite {
                *first = after;
                return if self.exclusive { results } else { after };
            }
            std::hint::cold_path();
        }
        for (slot, result) in results.iter_mut().enumerate() {
            let (before, element) = (fields([first[slot], second[slot]]), element(slot));
            let after = O::step(before, &element);
            [first[slot], second[slot], ..] = after;
            *result = O::finish(if self.exclusive { before } else { after }, &element)[0];
        }
        results
    }
}
