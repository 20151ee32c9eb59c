//! The gradients of one round. A cube takes some channels of one group through a span, from its
//! last tile to its first. For each state in turn, a unit computes the tile's steps again from their
//! checkpoint and walks back through them, and the cube sums the gradients of `b` and `c`.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::job::{SelectiveJob, Shape, channels_in_cube, rows};
use super::spans::{Span, TILE};
use crate::call::{MAY_CLOSE, SelectiveInputs};
use crate::gpu::arithmetic::math::exp;
use crate::gpu::arithmetic::opaque::{opaque, zero as hidden_zero};
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::device::tensor::{buffer, types};
use crate::gpu::device::view::FlatView;

/// A row for `b` at each step of a tile, and then one for `c`.
const ROWS: usize = 2 * TILE;

pub(super) fn run(job: &SelectiveJob, first_state: usize, outputs: &SelectiveInputs<&CubeTensor>) {
    let (u, delta) = (job.inputs.u, job.inputs.delta);
    let upstream = job.inputs.of_output.expect("a backward pass");
    let units = channels_in_cube(job.accumulator);
    let cubes_in_group = job.sizes.channels_in_group().div_ceil(units);
    // SAFETY: a cube keeps to the steps, the row and the tiles of its span, and a unit to a channel of
    // its group.
    unsafe {
        walk_back::launch_unchecked(
            &u.client,
            job.limits.grid(job.spans.count * job.sizes.groups * cubes_in_group),
            CubeDim::new_1d(units as u32),
            job.bind_shape(first_state),
            rows(u),
            rows(delta),
            rows(upstream),
            buffer(&job.workspace),
            buffer(outputs.u),
            buffer(outputs.delta),
            cubes_in_group,
            units,
            types([
                u.dtype,
                delta.dtype,
                upstream.dtype,
                outputs.u.dtype,
                outputs.delta.dtype,
                job.accumulator,
            ]),
        );
    }
}

/// One channel's values at each step of a tile. Those past the span's end change no state.
#[derive(CubeType)]
struct Tile<A: Float> {
    delta: Array<A>,
    /// `delta * u`.
    input: Array<A>,
    upstream: Array<A>,
    of_input: Array<A>,
    /// The part of the gradient of `delta` that comes through the gates.
    through_gates: Array<A>,
    /// A bit for each step, set if the state becomes zero just before it, and one for the tile's end.
    cuts: u32,
}

#[cube]
fn unless_cut<A: Float>(
    value: A,
    cuts: u32,
    #[comptime] row: usize,
    #[comptime] has_restarts: bool,
) -> A {
    if has_restarts {
        select(cuts & comptime![1u32 << row] == 0, value, A::from_int(0))
    } else {
        value
    }
}

#[cube]
fn unless_closed<A: Float>(value: A, gate: A, #[comptime] may_close: bool) -> A {
    if may_close { select(gate == A::from_int(0), A::from_int(0), value) } else { value }
}

#[cube]
impl<A: Float> Tile<A> {
    /// Takes one state forward from `checkpoint`, and then its `gradient` back. `staged` has that
    /// state's `b` and `c` from `first` on, and this unit's `terms` are `stride` apart. Gives the
    /// gradients of the checkpoint and of `a`.
    #[allow(clippy::too_many_arguments)]
    fn walk(
        &mut self,
        a: A,
        checkpoint: A,
        gradient: A,
        staged: &Shared<[A]>,
        first: usize,
        terms: &mut Shared<[A]>,
        #[comptime] stride: usize,
        #[comptime] has_restarts: bool,
        #[comptime] may_close: bool,
    ) -> (A, A) {
        let unit = UNIT_POS as usize;
        let mut before = Array::<A>::new(TILE);
        // Bits that were tested once for all the states would each take a register.
        let cuts = self.cuts | (first as u32 & hidden_zero());
        let mut h = checkpoint;
        #[unroll]
        for row in 0..TILE {
            before[row] = unless_cut::<A>(h, cuts, row, has_restarts);
            let gate = exp::<A>(self.delta[row] * a);
            before[row] = unless_closed::<A>(before[row], gate, may_close);
            h = gate * before[row] + self.input[row] * staged[first + row];
            terms[(TILE + row) * stride + unit] = h * self.upstream[row];
        }
        // The gates and `b` take fewer registers if the compiler does not see that it has had them.
        let (a, first) = (opaque::<A>(a), first + hidden_zero() as usize);
        let cuts = cuts ^ hidden_zero();
        let mut g = unless_cut::<A>(gradient, cuts, TILE, has_restarts);
        let mut of_a = A::from_int(0);
        #[unroll]
        for done in 0..TILE {
            let row = comptime![TILE - 1 - done];
            g += self.upstream[row] * staged[first + TILE + row];
            terms[row * stride + unit] = g * self.input[row];
            self.of_input[row] += g * staged[first + row];
            let gate = exp::<A>(self.delta[row] * a);
            g = unless_closed::<A>(g * gate, gate, may_close);
            let of_exponent = g * before[row];
            self.through_gates[row] += of_exponent * a;
            of_a += of_exponent * self.delta[row];
            g = unless_cut::<A>(g, cuts, row, has_restarts);
        }
        (g, of_a)
    }
}

/// The sum of a row of terms, in four chains that can overlap.
#[cube]
fn sum_row<A: Float>(terms: &Shared<[A]>, first: usize, #[comptime] units: usize) -> A {
    let mut sums = Vector::<A, Const<4>>::new(A::from_int(0));
    for start in range_stepped(first, first + units, 8usize) {
        #[unroll]
        for term in 0..8usize {
            sums.insert(term % 4, sums.extract(term % 4) + terms[start + term]);
        }
    }
    (sums.extract(0usize) + sums.extract(1usize)) + (sums.extract(2usize) + sums.extract(3usize))
}

#[cube(launch_unchecked)]
fn walk_back<U: Numeric, T: Numeric, Y: Numeric, OU: Numeric, OT: Numeric, A: Float>(
    shape: &Shape,
    u: &FlatView<U, Const<1>>,
    deltas: &FlatView<T, Const<1>>,
    upstream: &FlatView<Y, Const<1>>,
    workspace: &mut [A],
    of_u: &mut [OU],
    of_delta: &mut [OT],
    cubes_in_group: usize,
    #[comptime] units: usize,
    #[define(U, T, Y, OU, OT, A)] _types: [ElemType; 6],
) {
    let (unit, zero) = (UNIT_POS as usize, A::from_int(0));
    let (states, has_restarts) = (comptime![shape.states], comptime![shape.has_restarts]);
    // The odd stride keeps the rows in different banks.
    let stride = comptime![units + 1];
    let mut terms = Shared::<[A]>::new_slice(comptime![ROWS * stride]);
    let mut staged = Shared::<[A]>::new_slice(comptime![states * ROWS]);
    let mut shared_steps = Shared::<[u32]>::new_slice(1usize);

    let (lane, share) = (CUBE_POS / cubes_in_group, CUBE_POS % cubes_in_group);
    let (number, group) = (lane / shape.groups, lane % shape.groups);
    if number < shape.spans {
        let span = Span::load(shape, number);
        let has_channel = share * units + unit < shape.channels_in_group;
        let channel =
            group * shape.channels_in_group + select(has_channel, share * units + unit, 0usize);
        // WGSL allows barriers only in a loop whose count it knows to be the whole cube's.
        if unit == 0 {
            shared_steps[0usize] = span.steps as u32;
        }
        let tiles =
            (workgroup_uniform_load(&shared_steps[0usize]) as usize + comptime![TILE - 1]) / TILE;
        for done in 0..tiles {
            let start = (tiles - 1 - done) * TILE;
            // The unit of each row stages it, and later sums it.
            let has_row = unit < ROWS && start + unit % TILE < span.steps;
            let own_row = shape.row_of_b(span.step(start + unit % TILE), group)
                + unit / TILE % 2 * shape.size_of_b;
            if unit < ROWS {
                #[unroll]
                for state in 0..states {
                    staged[state * ROWS + unit] = select(has_row, workspace[own_row + state], zero);
                }
            }
            let mut tile = Tile::<A> {
                delta: Array::<A>::new(TILE),
                input: Array::<A>::new(TILE),
                upstream: Array::<A>::new(TILE),
                of_input: Array::<A>::new(TILE),
                through_gates: Array::<A>::new(TILE),
                cuts: 0u32,
            };
            let (mut cuts, mut longest) = (0u32.runtime(), A::from_int(0));
            #[unroll]
            for row in 0..TILE {
                let (step, is_step) = (span.step(start + row), start + row < span.steps);
                let (flat, counts) = (step * shape.channels + channel, is_step && has_channel);
                let delta = A::cast_from(deltas.element(flat));
                tile.delta[row] = select(counts, delta, zero);
                longest = max(longest, tile.delta[row].abs());
                tile.input[row] = select(counts, delta * A::cast_from(u.element(flat)), zero);
                tile.upstream[row] = select(counts, A::cast_from(upstream.element(flat)), zero);
                tile.of_input[row] = zero;
                tile.through_gates[row] = zero;
                if has_restarts {
                    let is_cut = is_step && workspace[shape.row_of_restarts(step)] != zero;
                    cuts |= select(is_cut, comptime![1u32 << row], 0u32);
                }
            }
            // In reverse, a cut comes after the marked step.
            tile.cuts = cuts << shape.reverse;
            sync_cube();

            for state in 0..min(shape.all_states - shape.first_state, states) {
                let own = shape.place(number, channel, state);
                let checkpoint =
                    shape.checkpoints + shape.place(span.first_tile + start / TILE, channel, state);
                let a = workspace[shape.a + channel * states + state];
                let h = select(has_channel, workspace[checkpoint], zero);
                let mut gradient = select(has_channel, workspace[shape.of_states + own], zero);
                let mut of_a = A::from_int(0);
                // One of these two runs. CubeCL cannot compare two Booleans in SPIR-V.
                let is_fast = longest * a.abs() > A::new(MAY_CLOSE);
                #[unroll]
                for way in 0..2usize {
                    let may_close = comptime![way == 1];
                    let runs = if may_close { is_fast } else { !is_fast };
                    if runs {
                        let (of_state, of_rate) = tile.walk(
                            a,
                            h,
                            gradient,
                            &staged,
                            state * ROWS,
                            &mut terms,
                            stride,
                            has_restarts,
                            may_close,
                        );
                        gradient = of_state;
                        of_a = of_rate;
                    }
                }
                if has_channel {
                    workspace[shape.of_states + own] = gradient;
                    workspace[own] += of_a;
                }
                sync_cube();
                if has_row {
                    let place = shape.partial_sums + share * 2 * shape.size_of_b + own_row
                        - shape.b
                        + state;
                    workspace[place] = sum_row::<A>(&terms, unit * stride, units);
                }
                sync_cube();
            }

            // Or else the loads' addresses would stay in registers until here.
            let start = start + hidden_zero() as usize;
            #[unroll]
            for row in 0..TILE {
                if has_channel && start + row < span.steps {
                    let flat = span.step(start + row) * shape.channels + channel;
                    let mut for_u = tile.of_input[row] * tile.delta[row];
                    let mut for_delta = tile.through_gates[row]
                        + tile.of_input[row] * A::cast_from(u.element(flat));
                    if shape.first_state > 0 {
                        for_u += A::cast_from(of_u[flat]);
                        for_delta += A::cast_from(of_delta[flat]);
                    }
                    of_u[flat] = narrow::<A, OU>(for_u);
                    of_delta[flat] = narrow::<A, OT>(for_delta);
                }
            }
        }
    }
}
