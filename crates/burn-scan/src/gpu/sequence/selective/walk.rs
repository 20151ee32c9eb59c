//! The kernels in which a unit walks one channel of one span, with its states in registers.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::job::{QUAD, SelectiveJob, Shape, broadcast, rows};
use super::spans::{Span, TILE};
use crate::algebra::OperatorId;
use crate::call::{Dims, LOWEST_RATE, MAY_CLOSE, ScanCall, Spec};
use crate::gpu::arithmetic::math::exp;
use crate::gpu::arithmetic::opaque::zero;
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{bindable, buffer, matrix, sequence, types};
use crate::gpu::device::view::FlatView;
use crate::gpu::scan;

type Quad<A> = Vector<A, Const<QUAD>>;

/// The states that each span starts from, or if `backward`, their gradient at each span's end.
pub(super) fn starts(job: &SelectiveJob, first_state: usize, backward: bool) -> CubeTensor {
    let (values, edge) = match backward {
        true => (job.inputs.of_output.expect("a backward pass"), job.inputs.of_last),
        false => (job.inputs.u, job.inputs.sequences.state),
    };
    let (edge, delta) = (edge.filter(|_| job.sizes.entries > 0), job.inputs.delta);
    let size = [job.spans.count, job.sizes.channels * job.layout.states];
    let new = || matrix(values, size, job.accumulator);
    let (totals, gates) = (new(), job.spans.restarts.as_ref().map(|_| new()));
    // SAFETY: a unit writes its own states, if it has any, and reads only the steps of a span and an
    // entry that exists. A span that is not at its sequence's edge has a neighbour on that side.
    unsafe {
        total_spans::launch_unchecked(
            &values.client,
            job.limits.grid_of_units(job.walkers()),
            cube_dim(),
            job.bind_shape(first_state),
            rows(values),
            rows(delta),
            sequence(edge.map(|edge| broadcast(edge, &job.sizes.of_states()))),
            buffer(&job.workspace),
            buffer(&totals),
            sequence(gates.as_ref().map(buffer)),
            backward,
            types([
                values.dtype,
                delta.dtype,
                edge.map_or(DType::F32, |edge| edge.dtype),
                job.accumulator,
            ]),
        );
    }
    let Some((gates, restarts)) = gates.zip(job.spans.restarts.as_ref()) else {
        return totals;
    };
    let call = ScanCall {
        reverse: backward,
        ..ScanCall::new(OperatorId::LogGateRecurrence, Dims::only(0), job.accumulator)
    };
    let (spec, restarts) = (Spec::of(&totals), restarts[usize::from(backward)].clone());
    scan::run(&call, vec![totals, gates, restarts], &[spec], job.limits).swap_remove(0)
}

/// Writes `y`, or adds to that of earlier rounds, and writes the last states.
pub(super) fn scan(
    job: &SelectiveJob,
    first_state: usize,
    starts: &CubeTensor,
    outputs: &[CubeTensor],
) {
    let (u, delta) = (job.inputs.u, job.inputs.delta);
    // SAFETY: a unit keeps to its own channel, to the steps of its span and to an entry that exists.
    unsafe {
        output_spans::launch_unchecked(
            &u.client,
            job.limits.grid_of_units(job.walkers()),
            cube_dim(),
            job.bind_shape(first_state),
            rows(u),
            rows(delta),
            buffer(&job.workspace),
            buffer(starts),
            buffer(&outputs[0]),
            buffer(&bindable(&outputs[1])),
            types([u.dtype, delta.dtype, outputs[0].dtype, job.accumulator]),
        );
    }
}

/// Fills the parts of the workspace that the backward kernel starts from.
pub(super) fn save_checkpoints(job: &SelectiveJob, starts: &CubeTensor, gradients: &CubeTensor) {
    let (u, delta) = (job.inputs.u, job.inputs.delta);
    // SAFETY: a unit keeps to its own channel, and to the steps, the row and the tiles of its span.
    unsafe {
        checkpoint_tiles::launch_unchecked(
            &u.client,
            job.limits.grid_of_units(job.walkers()),
            cube_dim(),
            job.bind_shape(0),
            rows(u),
            rows(delta),
            buffer(starts),
            buffer(gradients),
            buffer(&job.workspace),
            types([u.dtype, delta.dtype, job.accumulator]),
        );
    }
}

/// One channel's part of `a`, and its states or their gradients.
#[derive(CubeType)]
struct Channel<A: Float> {
    index: usize,
    group: usize,
    a: Array<Quad<A>>,
    /// The greatest size of those rates.
    fastest: A,
    states: Array<Quad<A>>,
    #[cube(comptime)]
    quads: usize,
}

#[cube]
impl<A: Float> Channel<A> {
    fn new(shape: &Shape, workspace: &[Quad<A>]) -> Channel<A> {
        let (index, quads) = (ABSOLUTE_POS % shape.channels, comptime![shape.states / QUAD]);
        let mut a = Array::<Quad<A>>::new(quads);
        let mut states = Array::<Quad<A>>::new(quads);
        let mut fastest = A::from_int(0);
        #[unroll]
        for quad in 0..quads {
            a[quad] = workspace[shape.a / QUAD + index * quads + quad];
            #[unroll]
            for part in 0..QUAD {
                fastest = max(fastest, a[quad].extract(part).abs());
            }
            states[quad] = Vector::new(A::from_int(0));
        }
        Channel::<A> { index, group: index / shape.channels_in_group, a, fastest, states, quads }
    }

    /// Where a quad of this channel lies in a row of states, in quads.
    fn place(&self, shape: &Shape, row: usize, quad: usize) -> usize {
        (row * comptime![self.quads] + quad) * shape.channels + self.index
    }

    fn load(&mut self, shape: &Shape, from: &[Quad<A>], row: usize) {
        #[unroll]
        for quad in 0..comptime![self.quads] {
            let place = self.place(shape, row, quad);
            self.states[quad] = from[place];
        }
    }

    /// `start` counts elements.
    fn store(&self, shape: &Shape, to: &mut [Quad<A>], start: usize, row: usize) {
        #[unroll]
        for quad in 0..comptime![self.quads] {
            to[start / QUAD + self.place(shape, row, quad)] = self.states[quad];
        }
    }

    fn gates(&self, quad: usize, delta: A) -> Quad<A> {
        let mut gates = self.a[quad];
        #[unroll]
        for part in 0..QUAD {
            gates.insert(part, exp::<A>(delta * gates.extract(part)));
        }
        gates
    }

    /// Clears the states whose gates are zero.
    fn close(&mut self, delta: A) {
        if delta.abs() * self.fastest > A::new(MAY_CLOSE) {
            #[unroll]
            for quad in 0..comptime![self.quads] {
                let zeros = Vector::new(A::from_int(0));
                self.states[quad] =
                    select_many(self.gates(quad, delta).equal(&zeros), zeros, self.states[quad]);
            }
        }
    }

    fn clear_if(&mut self, is_cut: bool) {
        #[unroll]
        for quad in 0..comptime![self.quads] {
            self.states[quad] = select(is_cut, Vector::new(A::from_int(0)), self.states[quad]);
        }
    }

    /// Takes the states through a step, or if `backward` their gradients back through it, where
    /// `value` is `u` or the gradient of `y`. Gives `y`, and whether the step has a cut.
    fn advance(
        &mut self,
        shape: &Shape,
        workspace: &[Quad<A>],
        step: usize,
        delta: A,
        value: A,
        #[comptime] backward: bool,
    ) -> (A, bool) {
        let has_restarts = comptime![shape.has_restarts];
        let meets_cut_first = shape.reverse == comptime![backward as u32];
        let mut is_cut = false;
        if has_restarts {
            is_cut =
                workspace[shape.row_of_restarts(step) / QUAD].extract(0usize) != A::from_int(0);
            self.clear_if(is_cut && meets_cut_first);
        }
        let b = shape.row_of_b(step, self.group) / QUAD;
        let c = b + shape.size_of_b / QUAD;
        let mut y = A::from_int(0);
        if !backward {
            self.close(delta);
        }
        #[unroll]
        for quad in 0..comptime![self.quads] {
            let gates = self.gates(quad, delta);
            if backward {
                self.states[quad] =
                    gates * (self.states[quad] + workspace[c + quad] * Vector::new(value));
            } else {
                self.states[quad] =
                    gates * self.states[quad] + workspace[b + quad] * Vector::new(delta * value);
                let terms = self.states[quad] * workspace[c + quad];
                #[unroll]
                for part in 0..QUAD {
                    y += terms.extract(part);
                }
            }
        }
        if backward {
            self.close(delta);
        }
        if has_restarts {
            self.clear_if(is_cut && !meets_cut_first);
        }
        (y, is_cut)
    }
}

/// Gives each span the total of the span that the walk takes before it, and the logarithms of that one's
/// gates. A span at its sequence's edge gets the states there instead, so an inclusive scan gives what
/// each starts from.
#[cube(launch_unchecked)]
fn total_spans<X: Numeric, T: Numeric, S: Numeric, A: Float>(
    shape: &Shape,
    values: &FlatView<X, Const<1>>,
    deltas: &FlatView<T, Const<1>>,
    edge: &Sequence<FlatView<S, Const<1>>>,
    workspace: &[Quad<A>],
    totals: &mut [Quad<A>],
    gates: &mut Sequence<Box<[Quad<A>]>>,
    #[comptime] backward: bool,
    #[define(X, T, S, A)] _types: [ElemType; 4],
) {
    let mut number = ABSOLUTE_POS / shape.channels;
    if number < shape.spans {
        let (own, quads) = (Span::load(shape, number), comptime![shape.states / QUAD]);
        let mut channel = Channel::<A>::new(shape, workspace);
        let mut is_cut = if backward { own.is_last } else { own.is_first };
        if edge.len().comptime() > 0 {
            let row = own.sequence * shape.channels + channel.index;
            if is_cut && own.sequence < shape.entries {
                #[unroll]
                for quad in 0..quads {
                    let mut states = Vector::new(A::from_int(0));
                    #[unroll]
                    for part in 0..QUAD {
                        if shape.has_state(quad * QUAD + part) {
                            let flat = shape.flat_state(row, quad * QUAD + part);
                            states.insert(part, A::cast_from(edge[0usize].element(flat)));
                        }
                    }
                    channel.states[quad] = states;
                }
            }
        }
        if gates.len().comptime() > 0 {
            let mut elapsed = A::from_int(0);
            let (mut least, mut greatest) = (A::from_int(0), A::from_int(0));
            if !is_cut {
                let span = Span::load(shape, if backward { number + 1 } else { number - 1 });
                for done in 0..span.steps {
                    let step = span.step(if backward { span.steps - 1 - done } else { done });
                    let flat = step * shape.channels + channel.index;
                    let (delta, value) =
                        (A::cast_from(deltas.element(flat)), A::cast_from(values.element(flat)));
                    let (_, has_cut) =
                        channel.advance(shape, workspace, step, delta, value, backward);
                    elapsed += delta;
                    least = min(least, delta);
                    greatest = max(greatest, delta);
                    is_cut = is_cut || has_cut;
                }
            }
            // A compiler that saw through this would keep the place in a register during the loop, and spill.
            number = (ABSOLUTE_POS ^ zero() as usize) / shape.channels;
            #[unroll]
            for quad in 0..quads {
                // The scan keeps an exponent, so a gate of zero has to be told apart from a small product.
                let zeros = Vector::new(A::from_int(0));
                let is_closed =
                    min(channel.gates(quad, least), channel.gates(quad, greatest)).equal(&zeros);
                let logarithms = select_many(
                    is_closed,
                    Vector::new(A::new(LOWEST_RATE)),
                    channel.a[quad] * Vector::new(elapsed),
                );
                gates.index_mut(0usize)[channel.place(shape, number, quad)] =
                    select(is_cut, zeros, logarithms);
            }
        }
        channel.store(shape, totals, 0usize, number);
    }
}

#[cube(launch_unchecked)]
fn output_spans<U: Numeric, T: Numeric, Y: Numeric, A: Float>(
    shape: &Shape,
    u: &FlatView<U, Const<1>>,
    deltas: &FlatView<T, Const<1>>,
    workspace: &[Quad<A>],
    starts: &[Quad<A>],
    y: &mut [Y],
    last: &mut [A],
    #[define(U, T, Y, A)] _types: [ElemType; 4],
) {
    let number = ABSOLUTE_POS / shape.channels;
    if number < shape.spans {
        let span = Span::load(shape, number);
        let mut channel = Channel::<A>::new(shape, workspace);
        channel.load(shape, starts, number);
        for place in 0..span.steps {
            let step = span.step(place);
            let flat = step * shape.channels + channel.index;
            let (delta, value) =
                (A::cast_from(deltas.element(flat)), A::cast_from(u.element(flat)));
            let mut earlier = A::from_int(0);
            if shape.first_state > 0 {
                earlier = A::cast_from(y[flat]);
            }
            let (sum, _) = channel.advance(shape, workspace, step, delta, value, false);
            y[flat] = narrow::<A, Y>(earlier + sum);
        }
        if span.is_last && span.sequence < shape.entries {
            let row = span.sequence * shape.channels + channel.index;
            #[unroll]
            for state in 0..comptime![shape.states] {
                if shape.has_state(state) {
                    last[shape.flat_state(row, state)] =
                        channel.states[state / QUAD].extract(state % QUAD);
                }
            }
        }
    }
}

#[cube(launch_unchecked)]
fn checkpoint_tiles<U: Numeric, T: Numeric, A: Float>(
    shape: &Shape,
    u: &FlatView<U, Const<1>>,
    deltas: &FlatView<T, Const<1>>,
    starts: &[Quad<A>],
    gradients: &[Quad<A>],
    workspace: &mut [Quad<A>],
    #[define(U, T, A)] _types: [ElemType; 3],
) {
    let number = ABSOLUTE_POS / shape.channels;
    if number < shape.spans {
        let span = Span::load(shape, number);
        let mut channel = Channel::<A>::new(shape, &*workspace);
        // The gradient of `a` starts from zeros.
        channel.store(shape, workspace, 0usize, number);
        channel.load(shape, gradients, number);
        channel.store(shape, workspace, shape.of_states, number);
        channel.load(shape, starts, number);
        for place in 0..span.steps {
            if place % TILE == 0 {
                channel.store(shape, workspace, shape.checkpoints, span.first_tile + place / TILE);
            }
            let step = span.step(place);
            let flat = step * shape.channels + channel.index;
            let (delta, value) =
                (A::cast_from(deltas.element(flat)), A::cast_from(u.element(flat)));
            channel.advance(shape, &*workspace, step, delta, value, false);
        }
    }
}
