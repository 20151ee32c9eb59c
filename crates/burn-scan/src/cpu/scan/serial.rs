//! Scans with a plain loop in the tensor's own type, where that gives the tree's result. Integers wrap,
//! so for them every order does.

use std::marker::PhantomData;

use burn_core::tensor::DType;
use fearless_simd::Level;

use crate::algebra::{Element, MAX_INPUTS, Operator, Signature, WithOperator, fields};
use crate::call::ScanCall;
use crate::call::shared::layout::{DimOrder, Lanes};
use crate::cpu::memory::output::{Output, Start};
use crate::cpu::memory::scratch;
use crate::cpu::parallel::for_each_range;
use crate::cpu::simd::number::Arithmetic;
use crate::cpu::{View, vectorized, with_type};

/// A new output is copied from the input and then scanned in place, this many bytes at a time.
const PIECE_BYTES: usize = 8 << 10;

pub(super) struct SerialScan<'a> {
    pub call: &'a ScanCall,
    pub input: &'a View<'a>,
    pub output: &'a Output<'a>,
    pub order: &'a DimOrder,
    pub lanes: Lanes,
    /// The most columns that one thread scans together.
    pub width: usize,
    pub simd_level: Level,
}

impl SerialScan<'_> {
    pub fn run(&self) {
        with_type!(
            self.call.dtype,
            |T| self.run_as::<T>(),
            DType::F32 => f32, DType::F64 => f64,
            DType::I8 => i8, DType::I16 => i16, DType::I32 => i32, DType::I64 => i64,
            DType::U8 => u8, DType::U16 => u16, DType::U32 => u32, DType::U64 => u64
        );
    }

    fn run_as<T: Arithmetic>(&self) {
        let Self { call, output, lanes, width, simd_level, .. } = *self;
        let (Lanes { count, len, inner, .. }, across) = (lanes, lanes.inner.div_ceil(width));
        let source = self.input.bits::<T>(self.order, simd_level);
        // An output that begins with values is the input itself.
        let start = if output.is_initialised() { Start::Ready } else { Start::Copy(&source) };
        let scan_piece = call.operator.with(LoopOf::<T>(PhantomData));
        // A piece is one run of memory: several whole lanes, some whole steps, or a part of one step.
        let fitting = if across > 1 { 1 } else { (PIECE_BYTES / size_of::<T>() / inner).max(1) };
        let lanes_in_piece = if lanes.abut() { (fitting / len).max(1) } else { 1 };
        let states = || scratch::zeroed::<T>(width + 1);
        for_each_range(count * across, len * width, states, |states, strips| {
            for strip in strips.clone().step_by(lanes_in_piece) {
                let (lane, column) = (strip / across, strip % across * width);
                let columns = width.min(inner - column);
                for done in (0..len).step_by(fitting) {
                    let steps = fitting.min(len - done);
                    let step =
                        lanes.start(lane) + if call.reverse { len - done - steps } else { done };
                    let (flat, lane_len) = (step * inner + column, steps * columns);
                    let elements = lanes_in_piece.min(strips.end - strip) * lane_len;
                    // SAFETY: the piece lies within the strips of this range, which overlap no others.
                    let piece = unsafe { output.started(flat, elements, &start) };
                    scan_piece(
                        call,
                        piece,
                        lane_len,
                        &mut states[..=columns],
                        done == 0,
                        simd_level,
                    );
                }
            }
        });
    }
}

/// Sums, products, maxima and minima, which have one input and one output.
pub(super) const fn has_loop(signature: &Signature) -> bool {
    (signature.integers || signature.may_loop) && signature.element_inputs() == 1
}

struct LoopOf<T>(PhantomData<T>);

impl<T: Arithmetic> WithOperator for LoopOf<T> {
    type Output = fn(&ScanCall, &mut [T], usize, &mut [T], bool, Level);

    fn run<O: Operator>(self) -> Self::Output {
        // A constant condition, so that no loop is compiled for the other operators.
        if const { has_loop(&O::SIGNATURE) && O::SIGNATURE.takes(T::FLOAT) } {
            scan_piece::<O, T>
        } else {
            unreachable!("the planner takes another path for this operator")
        }
    }
}

/// Scans `lane_len` elements of each lane of a piece. Unless the piece `begins` its lanes, `states` has the
/// running state of each column, and then the second field that a product of floats needs.
fn scan_piece<O: Operator, T: Arithmetic>(
    call: &ScanCall,
    piece: &mut [T],
    lane_len: usize,
    states: &mut [T],
    begins: bool,
    simd_level: Level,
) {
    let ([lowest, highest], ScanCall { reverse, exclusive, .. }) = (T::range(T::DTYPE), *call);
    let identity = O::identity(lowest, highest);
    // A state is a pair and not an array, which the compiler would pack into one register at a loss.
    let advance = move |(first, second): &mut (T, T), value: &mut T| {
        let element = Element { inputs: [*value; MAX_INPUTS], head: false, tail: false, exclusive };
        let before = fields([*first, *second]);
        let after = O::step(before, &element);
        (*first, *second) = (after[0], after[1]);
        *value =
            if exclusive { O::finish(before, &element)[0] } else { O::finish(after, &element)[0] };
    };
    let (states, second) = states.split_at_mut(states.len() - 1);
    let columns = states.len();
    if let [first] = states {
        for lane in piece.chunks_exact_mut(lane_len) {
            let mut state = if begins { (identity[0], identity[1]) } else { (*first, second[0]) };
            match reverse {
                true => lane.iter_mut().rev().for_each(|value| advance(&mut state, value)),
                false => lane.iter_mut().for_each(|value| advance(&mut state, value)),
            }
            (*first, second[0]) = state;
        }
    } else if const { T::FLOAT } {
        unreachable!("floats take this path only in rows")
    } else {
        vectorized(
            simd_level,
            #[inline(always)]
            || {
                for lane in piece.chunks_exact_mut(lane_len) {
                    if begins {
                        states.fill(identity[0]);
                    }
                    let mut steps = lane.chunks_exact_mut(columns);
                    while let Some(step) = if reverse { steps.next_back() } else { steps.next() } {
                        for (kept, value) in states.iter_mut().zip(step) {
                            let mut state = (*kept, *kept);
                            advance(&mut state, value);
                            *kept = state.0;
                        }
                    }
                }
            },
        );
    }
}
