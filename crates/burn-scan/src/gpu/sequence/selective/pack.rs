//! Moves one round's states of the small tensors into the workspace, and their gradients out of it.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::job::{QUAD, Quad, SelectiveJob, Shape, broadcast, rows};
use super::spans::Span;
use crate::call::{LOWEST_RATE, SelectiveInputs};
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{bindable, buffer, element, sequence, types};
use crate::gpu::device::view::FlatView;

/// The most terms that one unit sums.
const TERMS: usize = 64;

pub(super) fn parameters(job: &SelectiveJob, first_state: usize) {
    let (a, b, c, restarts) =
        (job.inputs.a, job.inputs.b, job.inputs.c, job.inputs.sequences.restarts);
    let count = job.layout.end - job.layout.a;
    pack_parameters::launch(
        &a.client,
        job.limits.grid_of_units(count),
        cube_dim(),
        job.bind_shape(first_state),
        rows(a),
        rows(b),
        rows(c),
        sequence(restarts.map(|mask| broadcast(mask, &job.sizes.of_restarts()))),
        buffer(&job.workspace),
        count,
        types([
            a.dtype,
            b.dtype,
            c.dtype,
            restarts.map_or(DType::U32, |mask| mask.dtype),
            job.accumulator,
        ]),
    );
}

#[cube(launch)]
fn pack_parameters<G: Numeric, B: Numeric, C: Numeric, M: Numeric, A: Float>(
    shape: &Shape,
    a: &FlatView<G, Const<1>>,
    b: &FlatView<B, Const<1>>,
    c: &FlatView<C, Const<1>>,
    restarts: &Sequence<FlatView<M, Const<1>>>,
    workspace: &mut [A],
    count: usize,
    #[define(G, B, C, M, A)] _types: [ElemType; 5],
) {
    if ABSOLUTE_POS < count {
        let states = comptime![shape.states];
        let (row, state) = (ABSOLUTE_POS / states, ABSOLUTE_POS % states);
        let first_of_c = shape.channels + shape.size_of_b / states;
        let first_restart = first_of_c + shape.size_of_b / states;
        let mut value = A::from_int(0);
        if row >= first_restart {
            if restarts.len().comptime() > 0 {
                value = A::cast_from(restarts[0usize].element(row - first_restart));
            }
        } else if row < shape.channels {
            // A state that fills up the round has the last one's rate, so that a closed gate clears it too.
            let own = min(state, shape.all_states - shape.first_state - 1);
            let rate = A::cast_from(a.element(shape.flat_state(row, own)));
            value = select(rate < A::new(LOWEST_RATE), A::new(LOWEST_RATE), rate);
        } else if shape.has_state(state) {
            if row >= first_of_c {
                value = A::cast_from(c.element(shape.flat_state(row - first_of_c, state)));
            } else {
                value = A::cast_from(b.element(shape.flat_state(row - shape.channels, state)));
            }
        }
        workspace[shape.a + ABSOLUTE_POS] = value;
    }
}

/// Puts the initial states in the row of each sequence's first span, and the gradient of the last states
/// in that of its last span.
pub(super) fn edges(job: &SelectiveJob, first_state: usize) {
    for (edge, backward) in [(job.inputs.sequences.state, false), (job.inputs.of_last, true)] {
        let Some(edge) = edge.filter(|_| job.sizes.entries > 0) else { continue };
        pack_edge::launch(
            &edge.client,
            job.limits.grid_of_units(job.walkers()),
            cube_dim(),
            job.bind_shape(first_state),
            broadcast(edge, &job.sizes.of_states()),
            buffer(&job.workspace),
            backward,
            types([edge.dtype, job.accumulator]),
        );
    }
}

#[cube(launch)]
fn pack_edge<S: Numeric, A: Numeric>(
    shape: &Shape,
    edge: &FlatView<S, Const<1>>,
    workspace: &mut [Quad<A>],
    #[comptime] backward: bool,
    #[define(S, A)] _types: [ElemType; 2],
) {
    let (number, channel) = (ABSOLUTE_POS / shape.channels, ABSOLUTE_POS % shape.channels);
    if number < shape.spans {
        let span = Span::load(shape, number);
        if span.is_at_edge(backward) && span.is_entry {
            let row = span.sequence * shape.channels + channel;
            #[unroll]
            for quad in 0..comptime![shape.states / QUAD] {
                let mut states = Vector::new(A::from_int(0));
                #[unroll]
                for part in 0..QUAD {
                    if shape.has_state(quad * QUAD + part) {
                        let flat = shape.flat_state(row, quad * QUAD + part);
                        states.insert(part, A::cast_from(edge.element(flat)));
                    }
                }
                let place = shape.edges(backward) + shape.place(number, channel, quad * QUAD);
                workspace[place / QUAD] = states;
            }
        }
    }
}

/// Writes the gradients of `a`, `b`, `c` and `initial`.
pub(super) fn gradients(
    job: &SelectiveJob,
    first_state: usize,
    outputs: &SelectiveInputs<&CubeTensor>,
) {
    let (sizes, states, client) = (&job.sizes, job.layout.states, &job.workspace.client);
    let unpack = |output: &CubeTensor, start: usize, rows: usize, strides: [usize; 2]| {
        unpack_gradient::launch(
            client,
            job.limits.grid_of_units(rows * states),
            cube_dim(),
            job.bind_shape(first_state),
            buffer(&job.workspace),
            buffer(output),
            start,
            rows,
            strides[0],
            strides[1],
            types([job.accumulator, output.dtype]),
        );
    };
    add_up(job, 0, sizes.channels * states, job.spans.count);
    unpack(outputs.a, 0, sizes.channels, [QUAD, sizes.channels * QUAD]);

    let (start, rows) = (job.layout.partial_sums, sizes.steps() * sizes.groups);
    add_up(job, start, 2 * rows * states, (job.layout.a - start) / (2 * rows * states));
    unpack(outputs.b, start, rows, [states, QUAD]);
    unpack(outputs.c, start + rows * states, rows, [states, QUAD]);

    if let Some(of_initial) = outputs.state {
        unpack_initial::launch(
            client,
            job.limits.grid_of_units(job.walkers() * states),
            cube_dim(),
            job.bind_shape(first_state),
            buffer(&job.workspace),
            buffer(&bindable(of_initial)),
            element(job.accumulator),
        );
    }
}

/// Adds `terms` runs of `size` elements into the first of them, in a tree.
fn add_up(job: &SelectiveJob, start: usize, size: usize, mut terms: usize) {
    let mut stride = size;
    while terms > 1 {
        add_terms::launch(
            &job.workspace.client,
            job.limits.grid_of_units(size * terms.div_ceil(TERMS)),
            cube_dim(),
            buffer(&job.workspace),
            start,
            size,
            stride,
            terms,
            element(job.accumulator),
        );
        (terms, stride) = (terms.div_ceil(TERMS), stride.saturating_mul(TERMS));
    }
}

#[cube(launch)]
fn add_terms<A: Numeric>(
    workspace: &mut [A],
    start: usize,
    size: usize,
    stride: usize,
    terms: usize,
    #[define(A)] _element: ElemType,
) {
    let first = ABSOLUTE_POS / size * TERMS;
    if first < terms {
        let own = start + ABSOLUTE_POS % size;
        let mut sum = A::from_int(0);
        for term in first..min(first + TERMS, terms) {
            sum += workspace[own + term * stride];
        }
        workspace[own + first * stride] = sum;
    }
}

#[cube(launch)]
fn unpack_gradient<A: Numeric, E: Numeric>(
    shape: &Shape,
    workspace: &[A],
    output: &mut [E],
    start: usize,
    rows: usize,
    row_stride: usize,
    quad_stride: usize,
    #[define(A, E)] _types: [ElemType; 2],
) {
    let (row, state) =
        (ABSOLUTE_POS / comptime![shape.states], ABSOLUTE_POS % comptime![shape.states]);
    if row < rows && shape.has_state(state) {
        let place = start + row * row_stride + state / QUAD * quad_stride + state % QUAD;
        output[shape.flat_state(row, state)] = narrow::<A, E>(workspace[place]);
    }
}

/// What a sequence's first span hands back is the gradient of its initial states.
#[cube(launch)]
fn unpack_initial<A: Numeric>(
    shape: &Shape,
    workspace: &[A],
    output: &mut [A],
    #[define(A)] _element: ElemType,
) {
    let (row, state) =
        (ABSOLUTE_POS / comptime![shape.states], ABSOLUTE_POS % comptime![shape.states]);
    let (number, channel) = (row / shape.channels, row % shape.channels);
    if number < shape.spans && shape.has_state(state) {
        let span = Span::load(shape, number);
        if span.is_first && span.is_entry {
            output[shape.flat_state(span.sequence * shape.channels + channel, state)] =
                workspace[shape.of_states + shape.place(number, channel, state)];
        }
    }
}
