//! The kernels in which a unit walks one channel of one span, with its states in registers.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::job::{QUAD, Quad, SelectiveJob, Shape, rows};
use super::spans::{Span, TILE};
use crate::algebra::OperatorId;
use crate::call::{Dims, LOWEST_RATE, MAY_CLOSE, ScanCall, Spec};
use crate::gpu::arithmetic::math::exp;
use crate::gpu::arithmetic::opaque::zero;
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{bindable, buffer, matrix, scratch, types};
use crate::gpu::device::view::FlatView;
use crate::gpu::scan;

/// The states at each seam, or if `backward` their gradient.
pub(super) fn seams(job: &SelectiveJob, first_state: usize, backward: bool) -> CubeTensor {
    let (seams, delta) = (job.spans.seams, job.inputs.delta);
    if seams == 0 {
        // A kernel cannot bind an empty buffer.
        return scratch(delta, QUAD, job.accumulator);
    }
    let values = match backward {
        true => job.inputs.of_output.expect("a backward pass"),
        false => job.inputs.u,
    };
    let size = [seams, job.sizes.channels * job.layout.states];
    let [totals, gates] = [(); 2].map(|()| matrix(values, size, job.accumulator));
    // SAFETY: a unit writes its own states, if it has any, and reads only the steps and the row of a span.
    unsafe {
        total_spans::launch_unchecked(
            &values.client,
            job.limits.grid_of_units(seams * job.sizes.channels),
            cube_dim(),
            job.bind_shape(first_state),
            rows(values),
            rows(delta),
            buffer(&job.workspace),
            buffer(&totals),
            buffer(&gates),
            seams,
            backward,
            types([values.dtype, delta.dtype, job.accumulator]),
        );
    }
    let call = ScanCall {
        reverse: backward,
        ..ScanCall::new(OperatorId::LogGateRecurrence, Dims::only(0), job.accumulator)
    };
    let (spec, restarts) = (Spec::of(&totals), job.spans.restarts.clone());
    scan::run(&call, vec![totals, gates, restarts], &[spec], job.limits).swap_remove(0)
}

/// Writes `y`, or adds to that of earlier rounds, and writes the last states.
pub(super) fn scan(
    job: &SelectiveJob,
    first_state: usize,
    seams: &CubeTensor,
    outputs: &[CubeTensor],
) {
    let (u, delta) = (job.inputs.u, job.inputs.delta);
    // SAFETY: a unit keeps to its own channel, to its span and to an entry that exists. A span that is
    // not at its sequence's edge has a seam on that side.
    unsafe {
        output_spans::launch_unchecked(
            &u.client,
            job.limits.grid_of_units(job.walkers()),
            cube_dim(),
            job.bind_shape(first_state),
            rows(u),
            rows(delta),
            buffer(&job.workspace),
            buffer(seams),
            buffer(&outputs[0]),
            buffer(&bindable(&outputs[1])),
            types([u.dtype, delta.dtype, outputs[0].dtype, job.accumulator]),
        );
    }
}

/// Fills the parts of the workspace that the backward kernel starts from.
pub(super) fn save_checkpoints(job: &SelectiveJob, seams: &CubeTensor, of_seams: &CubeTensor) {
    let (u, delta) = (job.inputs.u, job.inputs.delta);
    // SAFETY: a unit keeps to its own channel, and to the steps, the rows, the tiles and the seams of its span.
    unsafe {
        checkpoint_tiles::launch_unchecked(
            &u.client,
            job.limits.grid_of_units(job.walkers()),
            cube_dim(),
            job.bind_shape(0),
            rows(u),
            rows(delta),
            buffer(seams),
            buffer(of_seams),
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
        let states = Array::<Quad<A>>::new(quads);
        let mut fastest = A::from_int(0);
        #[unroll]
        for quad in 0..quads {
            a[quad] = workspace[shape.a / QUAD + index * quads + quad];
            #[unroll]
            for part in 0..QUAD {
                fastest = max(fastest, a[quad].extract(part).abs());
            }
        }
        Channel::<A> { index, group: index / shape.channels_in_group, a, fastest, states, quads }
    }

    /// Where a quad of this channel lies in a row of states, in quads.
    fn place(&self, shape: &Shape, row: usize, quad: usize) -> usize {
        (row * comptime![self.quads] + quad) * shape.channels + self.index
    }

    /// `start` counts elements, here and in `store`.
    fn load(&mut self, shape: &Shape, from: &[Quad<A>], start: usize, row: usize) {
        #[unroll]
        for quad in 0..comptime![self.quads] {
            let place = self.place(shape, row, quad);
            self.states[quad] = from[start / QUAD + place];
        }
    }

    /// Takes what the call gives at the sequence's edge if the walk begins there, or else zeros.
    fn load_edge(
        &mut self,
        shape: &Shape,
        workspace: &[Quad<A>],
        span: &Span,
        #[comptime] backward: bool,
    ) {
        let is_given = if backward { shape.has_of_last } else { shape.has_initial };
        self.clear();
        if span.is_at_edge(backward) && span.is_entry && is_given == 1 {
            self.load(shape, workspace, shape.edges(backward), span.number);
        }
    }

    /// Takes what a walk of the span begins with.
    fn enter(
        &mut self,
        shape: &Shape,
        workspace: &[Quad<A>],
        seams: &[Quad<A>],
        span: &Span,
        #[comptime] backward: bool,
    ) {
        self.load_edge(shape, workspace, span, backward);
        if !span.is_at_edge(backward) {
            let seam = span.number - span.sequence - comptime![usize::from(!backward)];
            self.load(shape, seams, 0usize, seam);
        }
    }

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

    fn clear(&mut self) {
        #[unroll]
        for quad in 0..comptime![self.quads] {
            self.states[quad] = Vector::new(A::from_int(0));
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

/// The number of this unit's span or seam. A compiler that saw through this would keep what follows from
/// it in registers during the walk, and spill.
#[cube]
fn row_after_walk(shape: &Shape) -> usize {
    (ABSOLUTE_POS ^ zero() as usize) / shape.channels
}

/// Gives each seam the total of the span that the walk takes before it, and the logarithms of that one's
/// gates. The total includes the states at the sequence's edge, so an inclusive scan gives those at the seam.
#[cube(launch_unchecked)]
fn total_spans<X: Numeric, T: Numeric, A: Float>(
    shape: &Shape,
    values: &FlatView<X, Const<1>>,
    deltas: &FlatView<T, Const<1>>,
    workspace: &[Quad<A>],
    totals: &mut [Quad<A>],
    gates: &mut [Quad<A>],
    seams: usize,
    #[comptime] backward: bool,
    #[define(X, T, A)] _types: [ElemType; 3],
) {
    if ABSOLUTE_POS / shape.channels < seams {
        let before = Span::before_seam(shape, ABSOLUTE_POS / shape.channels);
        let span = Span::load(shape, before + comptime![usize::from(backward)]);
        let mut channel = Channel::<A>::new(shape, workspace);
        channel.load_edge(shape, workspace, &span, backward);
        let mut elapsed = A::from_int(0);
        let (mut least, mut greatest) = (A::from_int(0), A::from_int(0));
        for done in 0..span.steps {
            let step = span.step(if backward { span.steps - 1 - done } else { done });
            let flat = step * shape.channels + channel.index;
            let (delta, value) =
                (A::cast_from(deltas.element(flat)), A::cast_from(values.element(flat)));
            let (_, has_cut) = channel.advance(shape, workspace, step, delta, value, backward);
            // Nothing passes a cut, so the gates need only be free of any NaN from before it.
            elapsed = select(has_cut, A::from_int(0), elapsed + delta);
            least = min(least, delta);
            greatest = max(greatest, delta);
        }
        let seam = row_after_walk(shape);
        #[unroll]
        for quad in 0..comptime![shape.states / QUAD] {
            // The scan keeps an exponent, so a gate of zero has to be told apart from a small product.
            let zeros = Vector::new(A::from_int(0));
            let is_closed =
                min(channel.gates(quad, least), channel.gates(quad, greatest)).equal(&zeros);
            gates[channel.place(shape, seam, quad)] = select_many(
                is_closed,
                Vector::new(A::new(LOWEST_RATE)),
                channel.a[quad] * Vector::new(elapsed),
            );
        }
        channel.store(shape, totals, 0usize, seam);
    }
}

#[cube(launch_unchecked)]
fn output_spans<U: Numeric, T: Numeric, Y: Numeric, A: Float>(
    shape: &Shape,
    u: &FlatView<U, Const<1>>,
    deltas: &FlatView<T, Const<1>>,
    workspace: &[Quad<A>],
    seams: &[Quad<A>],
    y: &mut [Y],
    last: &mut [A],
    #[define(U, T, Y, A)] _types: [ElemType; 4],
) {
    let number = ABSOLUTE_POS / shape.channels;
    if number < shape.spans {
        let span = Span::load(shape, number);
        let mut channel = Channel::<A>::new(shape, workspace);
        channel.enter(shape, workspace, seams, &span, false);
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
        let span = Span::load(shape, row_after_walk(shape));
        if span.is_last && span.is_entry {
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
    seams: &[Quad<A>],
    of_seams: &[Quad<A>],
    workspace: &mut [Quad<A>],
    #[define(U, T, A)] _types: [ElemType; 3],
) {
    let number = ABSOLUTE_POS / shape.channels;
    if number < shape.spans {
        let span = Span::load(shape, number);
        let mut channel = Channel::<A>::new(shape, &*workspace);
        channel.enter(shape, &*workspace, of_seams, &span, true);
        channel.store(shape, workspace, shape.of_states, number);
        channel.enter(shape, &*workspace, seams, &span, false);
        // The gradient of `a` starts from zeros, where the initial states were.
        #[unroll]
        for quad in 0..comptime![shape.states / QUAD] {
            workspace[channel.place(shape, number, quad)] = Vector::new(A::from_int(0));
        }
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
