//! The kernel that walks spans, and the one that joins their totals.

use cubecl::prelude::*;

use super::leaf::{Extent, Seat};
use super::operator::{Rule, State, Step, combine, declare, finish, identity, lift};
use super::plan::{STAGE, Tiling};
use super::traced::{Accumulator, of_position};
use super::tree::{Board, carry, fixed, prepend};
use crate::gpu::tensor::Stream;
use crate::layout::FAN;
use crate::operators::MAX_INPUTS;

/// The tensors of a scan. One that is absent takes no binding.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Operands<I: Numeric, M: Numeric, O: Numeric, P: Numeric, N: Size> {
    pub inputs: Sequence<Stream<I, N>>,
    pub mask: Sequence<Stream<M, Const<1>>>,
    pub outputs: Sequence<Stream<O, N>>,
    pub positions: Sequence<Stream<P, N>>,
    pub exclusive: u32,
    /// Whether `finish` is given the state before its element.
    pub before: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Role {
    /// Write each span's total, and no output.
    pub totals: bool,
    /// The first input is the first output, and is bound once.
    pub in_place: bool,
    /// Which of the operator's outputs the first that is bound takes.
    pub first_output: usize,
}

#[cube(launch_unchecked)]
pub(super) fn walk<I: Numeric, M: Numeric, O: Numeric, P: Numeric, A: Numeric, N: Size, F: Size>(
    operands: &mut Operands<I, M, O, P, N>,
    far: &mut Sequence<Stream<A, F>>,
    extent: &Extent,
    lowest: InputScalar,
    highest: InputScalar,
    #[comptime] role: Role,
    #[comptime] tiling: Tiling,
    #[comptime] rule: Rule,
    #[define(I, M, O, P, A)] _types: [ElemType; 5],
) {
    declare::<A, F>();
    let identity = identity(lowest.get::<Accumulator>(), highest.get::<Accumulator>(), rule);
    let seat = Seat::new(extent, CUBE_POS, tiling);
    let mut stage =
        Shared::<[Accumulator]>::new_slice(comptime![if tiling.staged { STAGE } else { 1 }]);
    let mut board = Board::new();

    let near_levels = comptime![tiling.near_levels.max(1)];
    let mut near = Array::<State>::new(near_levels);
    #[unroll]
    for level in 0..near_levels {
        near[level] = identity;
    }
    let far_levels = comptime![if role.totals { 0 } else { tiling.far_levels }];
    let far_prefixes = read_far::<A, F>(&*far, extent, &seat, far_levels);

    for tile in 0..extent.tiles_per_span {
        let first_step =
            (seat.span * extent.tiles_per_span + tile) * comptime![tiling.leaves * tiling.steps];
        let steps = operands.load(&seat, first_step, &mut stage, role, tiling, rule);

        let mut locals = Sequence::<State>::new();
        let mut running = identity;
        #[unroll]
        for step in 0..tiling.steps {
            let after = combine(running, lift(&steps[step], rule), rule);
            locals.push(select(operands.before != 0, running, after));
            running = after;
        }
        let mut prefixes = Sequence::<State>::new();
        let total = board.join(&seat, running, identity, &mut prefixes, tiling, rule);

        if !role.totals {
            #[unroll]
            for level in 0..tiling.near_levels {
                prefixes.push(fixed(near[level]));
            }
            #[unroll]
            for level in 0..far_levels {
                prefixes.push(far_prefixes[level]);
            }
            let states = prepend(&prefixes, &locals, identity, rule);
            operands.store(
                &seat, first_step, &mut stage, &steps, &states, identity, role, tiling, rule,
            );
        }
        carry(&mut near, total, tile, identity, near_levels, rule);
    }
    if role.totals {
        let writes = seat.active && seat.leaf == 0;
        if writes {
            far.index_mut(0usize)
                .set(seat.team, Vector::cast_from(near[comptime![near_levels - 1]]));
        }
    }
}

/// The prefixes of the levels above a span. `far` holds one level after another, each indexed by
/// lane, node and column.
#[cube]
fn read_far<A: Numeric, F: Size>(
    far: &Sequence<Stream<A, F>>,
    extent: &Extent,
    seat: &Seat,
    #[comptime] levels: usize,
) -> Sequence<State> {
    let mut prefixes = Sequence::<State>::new();
    let mut level_start = 0usize;
    let mut nodes = extent.spans;
    let mut node = seat.span;
    #[unroll]
    for _level in 0..levels {
        let at = level_start + (seat.lane * nodes + node) * extent.inner + seat.column;
        prefixes.push(State::cast_from(far[0usize].vector(at)));
        level_start += extent.lanes * nodes * extent.inner;
        nodes = nodes.div_ceil(FAN);
        node /= FAN;
    }
    prefixes
}

/// Turns one level of `far` from totals into prefixes, and writes the totals of the next, which
/// follows it. A unit takes the children of one parent.
#[cube(launch_unchecked)]
pub(super) fn join_far<A: Numeric, F: Size>(
    far: &mut [Vector<A, F>],
    level_start: usize,
    nodes: usize,
    extent: &Extent,
    lowest: InputScalar,
    highest: InputScalar,
    #[comptime] rule: Rule,
    #[define(A)] _accumulator: ElemType,
) {
    declare::<A, F>();
    let parents = nodes.div_ceil(FAN);
    if ABSOLUTE_POS < extent.lanes * parents * extent.inner {
        let column = ABSOLUTE_POS % extent.inner;
        let eldest = ABSOLUTE_POS / extent.inner % parents * FAN;
        let lane = ABSOLUTE_POS / extent.inner / parents;
        let mut running = identity(lowest.get::<Accumulator>(), highest.get::<Accumulator>(), rule);
        for node in eldest..min(eldest + FAN, nodes) {
            let at = level_start + (lane * nodes + node) * extent.inner + column;
            let total = State::cast_from(far[at]);
            far[at] = Vector::cast_from(running);
            running = combine(running, total, rule);
        }
        far[level_start + extent.lanes * nodes * extent.inner + ABSOLUTE_POS] =
            Vector::cast_from(running);
    }
}

#[cube]
impl<I: Numeric, M: Numeric, O: Numeric, P: Numeric, N: Size> Operands<I, M, O, P, N> {
    /// This unit's leaf of the tile that starts at step `tile`.
    fn load(
        &self,
        seat: &Seat,
        tile: usize,
        stage: &mut Shared<[Accumulator]>,
        #[comptime] role: Role,
        #[comptime] tiling: Tiling,
        #[comptime] rule: Rule,
    ) -> Sequence<Step> {
        let signature = comptime![rule.operator.signature()];
        let exclusive = self.exclusive != 0;
        let mut leaves = Sequence::<Sequence<Accumulator>>::new();
        if role.in_place {
            leaves.push(seat.load::<O, N>(&self.outputs[0usize], tile, 0usize, stage, tiling));
        }
        #[unroll]
        for bound in 0..self.inputs.len().comptime() {
            let reads_ahead =
                comptime![signature.reads_ahead == Some(bound + usize::from(role.in_place))];
            let mut ahead = 0usize;
            if reads_ahead {
                ahead = select(exclusive, 0usize, 1usize);
            }
            leaves.push(seat.load::<I, N>(&self.inputs[bound], tile, ahead, stage, tiling));
        }
        let given = leaves.len().comptime();

        let start = seat.start(tile, tiling);
        let mut steps = Sequence::<Step>::new();
        #[unroll]
        for step in 0..tiling.steps {
            let mut inputs = Sequence::<Accumulator>::new();
            #[unroll]
            for input in 0..MAX_INPUTS {
                if comptime![input < given] {
                    inputs.push(leaves[input][step]);
                } else if comptime![signature.positions && input == 1] {
                    inputs.push(of_position(seat.position(start + step) as i32));
                } else {
                    inputs.push(Accumulator::from_int(0));
                }
            }
            steps.push(Step {
                inputs,
                first: self.cut_before(seat, start + step),
                last: start + step + 1 >= seat.len || self.cut_before(seat, start + step + 1),
                exclusive,
            });
        }
        steps
    }

    /// Whether a segment begins at `step`. At step 0 the answer does not matter.
    fn cut_before(&self, seat: &Seat, step: usize) -> bool {
        if self.mask.len().comptime() == 0 {
            false.runtime()
        } else {
            // The mask marks a segment's lowest index, which a reverse scan has just left.
            let marked = select(seat.reverse, max(step, 1usize) - 1, step);
            self.mask[0usize].element(seat.flat(marked)) != M::from_int(0)
        }
    }

    #[expect(clippy::too_many_arguments, reason = "a kernel's state is passed by hand")]
    fn store(
        &mut self,
        seat: &Seat,
        tile: usize,
        stage: &mut Shared<[Accumulator]>,
        steps: &Sequence<Step>,
        states: &Sequence<State>,
        identity: State,
        #[comptime] role: Role,
        #[comptime] tiling: Tiling,
        #[comptime] rule: Rule,
    ) {
        let mut results = Sequence::<Sequence<Accumulator>>::new();
        #[unroll]
        for step in 0..tiling.steps {
            results.push(finish(states[step], &steps[step], self.before != 0, identity, rule));
        }
        let outputs = self.outputs.len().comptime();
        #[unroll]
        for bound in 0..outputs {
            let values = column(&results, comptime![role.first_output + bound]);
            seat.store::<O, N>(self.outputs.index_mut(bound), &values, tile, stage, false, tiling);
        }
        if self.positions.len().comptime() > 0 {
            let values = column(&results, 1usize);
            seat.store::<P, N>(
                self.positions.index_mut(0usize),
                &values,
                tile,
                stage,
                true,
                tiling,
            );
        }
    }
}

#[cube]
fn column(
    results: &Sequence<Sequence<Accumulator>>,
    #[comptime] output: usize,
) -> Sequence<Accumulator> {
    let mut values = Sequence::<Accumulator>::new();
    #[unroll]
    for step in 0..results.len().comptime() {
        values.push(results[step][output]);
    }
    values
}
