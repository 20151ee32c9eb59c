//! What is read for each element of a scan, and where its results go.

use std::ops::Range;

use fearless_simd::Level;

use super::geometry::Window;
use super::tile::{HEAD, READ_OPERANDS, TAIL};
use crate::call::ScanCall;
use crate::call::shared::layout::{DimOrder, Lanes};
use crate::cpu::View;
use crate::cpu::memory::grid::Grid;
use crate::cpu::memory::output::Output;
use crate::cpu::memory::view::Source;
use crate::cpu::memory::writer::Writer;
use crate::cpu::simd::number::Accumulator;

pub(super) struct Operands<'a, V> {
    /// In the order of a [`Tile`](super::tile::Tile)'s inputs.
    pub inputs: [Option<Reader<'a, V>>; READ_OPERANDS],
    pub outputs: Vec<Writer<'a, V>>,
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
        let tensors =
            values.map(|(input, view)| Reader::Tensor(shifted(view, call.input_shift(input))));
        let mask = |steps: isize| views.iter().find(is_mask).map(|mask| shifted(mask, steps));
        let [to_head, to_tail] = call.mask_shifts();
        let writer =
            |(place, output): (usize, &'a Output)| match signature.is_position_output(place) {
                true => Writer::of_positions(output, call.position_dtype, simd_level),
                false => Writer::new(output, call.dtype, simd_level),
            };
        let mut readers = tensors.chain(signature.positions.then_some(Reader::Positions)).fuse();
        let mut inputs = std::array::from_fn(|_| readers.next());
        inputs[HEAD] = mask(to_head).map(Reader::Tensor);
        inputs[TAIL] = signature
            .reads_ahead
            .map(|_| Reader::TailFlags { mask: mask(to_tail), reverse: call.reverse });
        Self { inputs, outputs: outputs.iter().enumerate().map(writer).collect(), simd_level }
    }

    /// Lists the memory that a window takes in the dense inputs. The window may lie beyond the tensors.
    pub fn list_addresses(&self, window: &Window, addresses: &mut Vec<Range<usize>>) {
        for memory in self.dense_inputs() {
            window.list_addresses(memory, addresses);
        }
    }

    /// The same in the outputs that are no input. A transposition stores to eight runs in turn, which the
    /// hardware does not prefetch.
    pub fn list_new_outputs(&self, window: &Window, addresses: &mut Vec<Range<usize>>) {
        let reused = self.dense_inputs().next();
        for memory in
            self.outputs.iter().map(Writer::memory).filter(|&memory| Some(memory) != reused)
        {
            window.list_addresses(memory, addresses);
        }
    }

    fn dense_inputs(&self) -> impl Iterator<Item = (usize, usize)> {
        self.inputs[..HEAD].iter().filter_map(|reader| match reader {
            Some(Reader::Tensor(Shifted { source, .. })) => source.dense_memory(),
            _ => None,
        })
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
    /// The window where it lies, if it needs no copy.
    pub fn grid(&self, window: &Window) -> Option<Grid<'_, V>> {
        let Self::Tensor(Shifted { source, shift }) = self else { return None };
        let first = window.first.checked_add_signed(*shift).filter(|_| window.is_whole())?;
        source.grid(first, window.size(), window.pitch)
    }

    /// Whether every element of the window is known to be zero.
    pub fn is_zero_in(&self, window: &Window) -> bool {
        matches!(self, Self::TailFlags { mask: None, .. }) && !window.ends_lane
    }

    /// Copies the window's runs, one after another.
    pub fn read_window(&self, lanes: &Lanes, window: &Window, to: &mut [V]) {
        window.pieces().for_each(|(flat, piece)| self.read(lanes, flat, &mut to[piece]));
    }

    /// Reads part of one step, or whole steps, from `flat` on.
    fn read(&self, lanes: &Lanes, flat: usize, to: &mut [V]) {
        match self {
            Self::Tensor(tensor) => tensor.read(flat, to),
            Self::Positions => write_positions(lanes, flat / lanes.inner % lanes.row_len, to),
            Self::TailFlags { mask, reverse } => {
                match mask {
                    Some(mask) => mask.read(flat, to),
                    None => to.fill(V::of_i64(0)),
                }
                let into_lane = (flat / lanes.inner % lanes.row_len - lanes.first) % lanes.len;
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
