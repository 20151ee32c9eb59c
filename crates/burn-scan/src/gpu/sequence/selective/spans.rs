//! Cuts the sequences into spans, on the device, since only it knows the offsets.

use burn_core::tensor::{BoolStore, DType};
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::job::{Shape, broadcast};
use crate::call::{SelectiveSizes, Sequences};
use crate::gpu::device::limits::{Limits, cube_dim};
use crate::gpu::device::tensor::{buffer, matrix, scratch, sequence, types};
use crate::gpu::device::view::FlatView;
use crate::gpu::scan::offsets::{Segments, bind_segments};

/// The most steps in a span.
pub(super) const SPAN: usize = 128;
/// The steps that the backward pass holds in registers.
pub(super) const TILE: usize = 16;
/// The words in a row of the table. Row `n` has span `n`, and then the number of the span before seam `n`.
const FIELDS: usize = 8;

pub(super) struct Spans {
    pub count: usize,
    pub seams: usize,
    pub table: CubeTensor,
    /// For each seam, whether it is cut off from the one before it.
    pub restarts: CubeTensor,
}

/// The sequences and their spans. What follows the last offset is one of the sequences.
pub(super) fn count(sizes: &SelectiveSizes, is_packed: bool) -> [usize; 2] {
    match is_packed {
        true => [sizes.entries + 1, sizes.entries + 1 + sizes.len / SPAN],
        false => [sizes.batch, sizes.batch * sizes.len.div_ceil(SPAN)],
    }
}

/// Every sequence has a span, in scan order. With offsets, its last may be empty.
pub(super) fn plan(
    u: &CubeTensor,
    sizes: &SelectiveSizes,
    inputs: &Sequences<&CubeTensor>,
    reverse: bool,
    limits: Limits,
) -> Spans {
    let (segments, [offset, wide]) = bind_segments(inputs.offsets, sizes.batch, sizes.len);
    let [sequences, count] = count(sizes, inputs.offsets.is_some());
    let table = scratch(u, count * FIELDS, DType::U32);
    let seams = count - sequences;
    let restarts = matrix(u, [seams.max(1), 1], DType::Bool(BoolStore::U32));
    plan_spans::launch(
        &u.client,
        limits.grid_of_units(count),
        cube_dim(),
        segments,
        sequence(inputs.restarts.map(|mask| broadcast(mask, &sizes.of_restarts()))),
        buffer(&table),
        buffer(&restarts),
        count,
        sizes.entries,
        u32::from(reverse),
        inputs.offsets.is_some(),
        types([offset, wide, inputs.restarts.map_or(DType::U32, |mask| mask.dtype)]),
    );
    Spans { count, seams, table, restarts }
}

#[cube]
fn first_span<I: Numeric, W: Numeric>(
    segments: &Segments<I>,
    sequence: usize,
    #[comptime] packed: bool,
) -> usize {
    if packed {
        segments.start::<W>(sequence) / SPAN + sequence
    } else {
        (segments.len + comptime![SPAN - 1]) / SPAN * sequence
    }
}

#[cube(launch)]
fn plan_spans<I: Numeric, W: Numeric, M: Numeric>(
    segments: &Segments<I>,
    restarts: &Sequence<FlatView<M, Const<1>>>,
    table: &mut [u32],
    seam_restarts: &mut [u32],
    spans: usize,
    entries: usize,
    reverse: u32,
    #[comptime] packed: bool,
    #[define(I, W, M)] _types: [ElemType; 3],
) {
    let span = ABSOLUTE_POS;
    if span < spans {
        let mut sequence = 0usize;
        let mut high = segments.count - 1;
        while sequence < high {
            let middle = high - (high - sequence) / 2;
            if first_span::<I, W>(segments, middle, packed) <= span {
                sequence = middle;
            } else {
                high = middle - 1;
            }
        }
        let start = segments.start::<W>(sequence);
        let len = max(segments.start::<W>(sequence + 1), start) - start;
        let rank = span - first_span::<I, W>(segments, sequence, packed);
        let skipped = min(rank * SPAN, len);
        let steps = min(len - skipped, SPAN);
        let lowest = start + select(reverse == 1, len - skipped - steps, skipped);
        let is_last = span + 1 == first_span::<I, W>(segments, sequence + 1, packed);
        table[span * FIELDS] = lowest as u32;
        table[span * FIELDS + 1] = steps as u32;
        table[span * FIELDS + 2] = sequence as u32;
        table[span * FIELDS + 3] = ((start + skipped) / TILE + sequence) as u32;
        table[span * FIELDS + 4] = u32::cast_from(rank == 0);
        table[span * FIELDS + 5] = u32::cast_from(is_last);
        table[span * FIELDS + 6] = u32::cast_from(sequence < entries);
        if !is_last {
            let mut is_cut = rank == 0;
            if restarts.len().comptime() > 0 {
                for step in lowest..lowest + steps {
                    is_cut = is_cut || restarts[0usize].element(step) != M::from_int(0);
                }
            }
            let seam = span - sequence;
            table[seam * FIELDS + 7] = span as u32;
            seam_restarts[seam] = u32::cast_from(is_cut);
        }
    }
}

#[derive(CubeType)]
pub(super) struct Span {
    pub number: usize,
    /// Counted through the batch.
    lowest: usize,
    pub steps: usize,
    pub sequence: usize,
    /// The row of its first checkpoint.
    pub first_tile: usize,
    /// Of its sequence, in scan order.
    pub is_first: bool,
    pub is_last: bool,
    /// Whether its sequence has a state. What follows the last offset has none.
    pub is_entry: bool,
    reverse: bool,
}

#[cube]
impl Span {
    pub fn load(shape: &Shape, span: usize) -> Span {
        Span {
            number: span,
            lowest: shape.table[span * FIELDS] as usize,
            steps: shape.table[span * FIELDS + 1] as usize,
            sequence: shape.table[span * FIELDS + 2] as usize,
            first_tile: shape.table[span * FIELDS + 3] as usize,
            is_first: shape.table[span * FIELDS + 4] == 1,
            is_last: shape.table[span * FIELDS + 5] == 1,
            is_entry: shape.table[span * FIELDS + 6] == 1,
            reverse: shape.reverse == 1,
        }
    }

    /// The number of the span before a seam. Malformed offsets give some span that is not the last.
    pub fn before_seam(shape: &Shape, seam: usize) -> usize {
        min(shape.table[seam * FIELDS + 7] as usize, shape.spans - 2)
    }

    /// Whether a walk enters the sequence at this span.
    pub fn is_at_edge(&self, #[comptime] backward: bool) -> bool {
        if backward { self.is_last } else { self.is_first }
    }

    /// The step at a place in scan order, or the last step for any later place.
    pub fn step(&self, place: usize) -> usize {
        let inside = min(place, self.steps - 1);
        self.lowest + select(self.reverse, self.steps - 1 - inside, inside)
    }
}
