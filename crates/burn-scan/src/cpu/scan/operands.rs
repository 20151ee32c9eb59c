//! What is read for each element of a scan, and where its results go.

use fearless_simd::Level;

use crate::call::ScanCall;
use crate::call::layout::{DimOrder, Lanes};
use crate::cpu::View;
use crate::cpu::number::Accumulator;
use crate::cpu::output::Output;
use crate::cpu::view::Source;
use crate::cpu::writer::Writer;

pub(super) struct Operands<'a, V> {
    pub inputs: Vec<Reader<'a, V>>,
    pub head: Option<Reader<'a, V>>,
    pub tail: Option<Reader<'a, V>>,
    pub outputs: Vec<Writer<'a, V>>,
    /// Of the operator, which reads those that the call leaves out as zeros.
    pub declared_inputs: usize,
    pub simd_level: Level,
}

impl<'a, V: Accumulator> Operands<'a, V> {
    pub fn new(
        call: &ScanCall,
        views: &'a [View],
        outputs: &'a [Output],
        order: &DimOrder,
        simd_level: Level,
    ) -> Self {
        let signature = call.operator.signature();
        let shifted = |view: &'a View, steps: isize| Shifted {
            source: view.source(order, views[0].spec.sizes(), simd_level),
            shift: steps * order.inner as isize,
        };
        let is_mask = |view: &&View| view.spec.dtype.is_bool();
        let values = views.iter().filter(|view| !is_mask(view)).enumerate();
        let inputs =
            values.map(|(input, view)| Reader::Tensor(shifted(view, call.input_shift(input))));
        let mask = |steps: isize| views.iter().find(is_mask).map(|mask| shifted(mask, steps));
        let [to_head, to_tail] = call.mask_shifts();
        let writer =
            |(place, output): (usize, &'a Output)| match signature.is_position_output(place) {
                true => Writer::of_positions(output, call.position_dtype, simd_level),
                false => Writer::new(output, call.dtype, simd_level),
            };
        Self {
            inputs: inputs.chain(signature.positions.then_some(Reader::Positions)).collect(),
            head: mask(to_head).map(Reader::Tensor),
            tail: signature
                .reads_ahead
                .map(|_| Reader::TailFlags { mask: mask(to_tail), reverse: call.reverse }),
            outputs: outputs.iter().enumerate().map(writer).collect(),
            declared_inputs: signature.inputs.len(),
            simd_level,
        }
    }
}

/// A tensor read `shift` elements further on. What that takes from another lane is never used.
pub(super) struct Shifted<'a, V> {
    source: Source<'a, V>,
    shift: isize,
}

impl<V: Accumulator> Shifted<'_, V> {
    fn read(&self, flat: usize, to: &mut [V]) {
        let inside = |flat: usize| flat.saturating_add_signed(self.shift).min(self.source.elements);
        let (start, end) = (inside(flat), inside(flat + to.len()));
        let skipped = if start == 0 { to.len() - end } else { 0 };
        self.source.read(start, &mut to[skipped..][..end - start]);
    }
}

pub(super) enum Reader<'a, V> {
    Tensor(Shifted<'a, V>),
    Positions,
    /// Not zero where a segment or the lane ends in scan order.
    TailFlags {
        mask: Option<Shifted<'a, V>>,
        reverse: bool,
    },
}

impl<V: Accumulator> Reader<'_, V> {
    pub fn borrow(&self, flat: usize, count: usize) -> Option<&[V]> {
        match self {
            Self::Tensor(Shifted { source, shift }) => {
                let start = flat.checked_add_signed(*shift)?;
                (start + count <= source.elements).then(|| source.borrow(start, count))?
            }
            _ => None,
        }
    }

    /// The address of a dense tensor, and the size of its elements.
    pub fn dense_memory(&self) -> Option<(usize, usize)> {
        match self {
            Self::Tensor(tensor) => tensor.source.dense_memory(),
            _ => None,
        }
    }

    /// Reads part of one step, or whole steps, from `flat` on, which is in `lane`.
    pub fn read(&self, lanes: &Lanes, lane: usize, flat: usize, to: &mut [V]) {
        match self {
            Self::Tensor(tensor) => tensor.read(flat, to),
            Self::Positions => write_positions(lanes, flat / lanes.inner % lanes.row_len, to),
            Self::TailFlags { mask, reverse } => {
                match mask {
                    Some(mask) => mask.read(flat, to),
                    None => to.fill(V::of_i64(0)),
                }
                let into_lane = flat / lanes.inner - lanes.start(lane);
                let end = if *reverse { 0 } else { lanes.len - 1 };
                let to_end = (end + lanes.len - into_lane) % lanes.len;
                for step in to.chunks_mut(lanes.inner).skip(to_end).step_by(lanes.len) {
                    step.fill(V::of_i64(1));
                }
            }
        }
    }
}

fn write_positions<V: Accumulator>(lanes: &Lanes, mut first: usize, mut to: &mut [V]) {
    while !to.is_empty() {
        let in_row;
        (in_row, to) = to.split_at_mut(to.len().min((lanes.row_len - first) * lanes.inner));
        let position = |step: usize| V::of_position(first as i32 + step as i32);
        // Apart, so that the commonest case vectorises.
        if lanes.inner == 1 {
            in_row.iter_mut().enumerate().for_each(|(step, value)| *value = position(step));
        } else {
            in_row
                .chunks_mut(lanes.inner)
                .enumerate()
                .for_each(|(step, row)| row.fill(position(step)));
        }
        first = 0;
    }
}
