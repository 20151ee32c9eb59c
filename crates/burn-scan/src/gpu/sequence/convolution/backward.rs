//! The gradients, from that of the weighted sums.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::forward;
use super::job::{ConvolutionJob, Extended, Layout, load_tap, whole};
use crate::call::shared::layout::DimOrder;

use crate::call::{ConvolutionInputs, Spec};
use crate::gpu::arithmetic::rounding::narrow_vector;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{buffer, output, sequence, types};
use crate::gpu::device::view::FlatView;

pub(super) fn run(job: &ConvolutionJob, gradients: &ConvolutionInputs<&CubeTensor>) {
    let (of_y, of_last) = (job.inputs.of_output.expect("a backward pass"), job.inputs.of_last);
    let weight = job.inputs.weight;
    let mut of_sums = of_y.clone();
    if job.silu {
        let spec = Spec { dtype: job.wide, ..Spec::of(of_y) };

        of_sums = output(of_y, &spec, &DimOrder::rows(spec.sizes()));
        forward::launch(job, &of_sums, None);
    }

    let (layout, [offset, wide_offset]) = job.bind_layout();
    let of_state = gradients.state.filter(|_| job.state_rows() > 0);
    let rows = job.sizes.tokens() + of_state.map_or(0, |_| job.state_rows());
    grad_rows::launch(
        &of_y.client,
        job.limits.grid_of_units(rows * job.vectors()),
        cube_dim(),
        job.vector,
        layout,
        whole(weight).view(1),
        whole(&of_sums).view(job.vector),
        sequence(job.states(of_last).map(|of_last| of_last.view(job.vector))),
        buffer(gradients.x),
        sequence(of_state.map(buffer)),
        types([
            weight.dtype,
            of_sums.dtype,
            of_last.unwrap_or(of_y).dtype,
            gradients.x.dtype,
            job.wide,
            offset,
            wide_offset,
        ]),
    );

    let ((layout, _), (extended, [x, state])) = (job.bind_layout(), job.bind_extended());
    grad_taps::launch(
        &of_y.client,
        job.limits.grid_of_units(job.sizes.spans() * (job.sizes.width + 1) * job.vectors()),
        cube_dim(),
        job.vector,
        layout,
        extended,
        whole(&of_sums).view(job.vector),
        buffer(gradients.weight),
        sequence(gradients.bias.map(buffer)),
        job.sizes.span(),
        types([x, state, of_sums.dtype, job.wide, offset, wide_offset]),
    );
}

/// A unit has a vector of one row of an extended sequence. The rows of `x` come first, and then the states'.
#[cube(launch)]
fn grad_rows<
    E: Numeric,
    U: Numeric,
    L: Numeric,
    X: Numeric,
    A: Float,
    I: Numeric,
    W: Numeric,
    N: Size,
>(
    layout: &Layout<I>,
    weight: &FlatView<E, Const<1>>,
    of_sums: &FlatView<U, N>,
    of_last: &Sequence<FlatView<L, N>>,
    of_x: &mut [Vector<X, N>],
    of_state: &mut Sequence<Box<[Vector<A, N>]>>,
    #[define(E, U, L, X, A, I, W)] _types: [ElemType; 7],
) {
    let (row, column) = (ABSOLUTE_POS / layout.vectors, ABSOLUTE_POS % layout.vectors);
    let is_token = row < layout.tokens;
    let (state_row, history) = (max(row, layout.tokens) - layout.tokens, layout.history);
    if !is_token && state_row >= layout.entries * history {
        terminate!();
    }
    let mut sequence = state_row / max(history, 1usize);
    if is_token {
        sequence = layout.segments.find::<W>(row);
    }
    let own = layout.of_entry::<W>(sequence);
    let position = select(
        is_token,
        max(row, own.start) - own.start + history,
        state_row % max(history, 1usize),
    );
    let len = own.end - own.start;

    let mut sum = Vector::new(A::from_int(0));
    for tap in 0..history + 1 {
        if tap <= position && position - tap < len {
            let gradient = of_sums.vector((own.start + position - tap) * layout.vectors + column);
            sum +=
                load_tap::<E, A, N>(weight, history + 1, tap, column) * Vector::cast_from(gradient);
        }
    }
    if of_last.len().comptime() > 0 {
        let kept = position - len;
        if position >= len && kept < history && sequence < layout.entries {
            sum += Vector::cast_from(
                of_last[0usize].vector((sequence * history + kept) * layout.vectors + column),
            );
        }
    }
    if is_token {
        of_x[ABSOLUTE_POS] = narrow_vector::<A, X, N>(sum);
    } else if of_state.len().comptime() > 0 {
        of_state.index_mut(0usize)[state_row * layout.vectors + column] = sum;
    }
}

/// A unit sums a span's terms for a vector of one column of the weight, or after the last, of the bias.
#[cube(launch)]
fn grad_taps<X: Numeric, S: Numeric, U: Numeric, A: Float, I: Numeric, W: Numeric, N: Size>(
    layout: &Layout<I>,
    extended: &Extended<X, S, N>,
    of_sums: &FlatView<U, N>,
    of_weight: &mut [A],
    of_bias: &mut Sequence<Box<[Vector<A, N>]>>,
    span_len: usize,
    #[define(X, S, U, A, I, W)] _types: [ElemType; 6],
) {
    let (row, column, width) =
        (ABSOLUTE_POS / layout.vectors, ABSOLUTE_POS % layout.vectors, layout.history + 1);
    let (span, tap) = (row / (width + 1), row % (width + 1));
    if span * span_len >= layout.tokens {
        terminate!();
    }
    let (mut sequence, mut start, mut end) = (0usize.runtime(), 0usize.runtime(), 0usize.runtime());
    let mut sum = Vector::new(A::from_int(0));
    for token in span * span_len..min((span + 1) * span_len, layout.tokens) {
        if token >= end {
            let own = layout.of_token::<W>(token);
            sequence = own.sequence;
            start = own.start;
            end = own.end;
        }
        let mut term = Vector::<A, N>::cast_from(of_sums.vector(token * layout.vectors + column));
        if tap < width {
            term *= extended.load::<A, I>(layout, sequence, start, token - start + tap, column);
        }
        sum += term;
    }
    let at = span * layout.vectors + column;
    if tap < width {
        #[unroll]
        for slot in 0..N::value() {
            of_weight[(at * N::value() + slot) * width + tap] = sum.extract(slot);
        }
    } else if of_bias.len().comptime() > 0 {
        of_bias.index_mut(0usize)[at] = sum;
    }
}
