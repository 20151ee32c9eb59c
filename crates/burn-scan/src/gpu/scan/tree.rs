//! The levels of the summation tree, as a unit sees them.

use cubecl::prelude::*;

use super::leaf::Seat;
use super::operator::{Rule, State, combine};
use super::plan::Tiling;
use crate::gpu::limits::UNITS;
use crate::layout::FAN;

/// Shared memory through which a team's units learn each other's totals.
#[derive(CubeType)]
pub(super) struct Board {
    leaves: Shared<[State]>,
    groups: Shared<[State]>,
}

#[cube]
impl Board {
    pub fn new() -> Board {
        Board { leaves: Shared::new_slice(UNITS), groups: Shared::new_slice(FAN) }
    }

    /// Does the levels within a tile: appends their prefixes, and returns the tile's total.
    pub fn join(
        &mut self,
        seat: &Seat,
        leaf_total: State,
        identity: State,
        prefixes: &mut Sequence<State>,
        #[comptime] tiling: Tiling,
        #[comptime] rule: Rule,
    ) -> State {
        let rank = seat.leaf % FAN;
        let mut total = leaf_total;
        if comptime![tiling.leaves > 1] {
            let stride = comptime![if tiling.across { UNITS / tiling.leaves } else { 1 }];
            sync_cube();
            self.leaves[UNIT_POS as usize] = leaf_total;
            sync_cube();
            let eldest = UNIT_POS as usize - rank * stride;
            let count = comptime![tiling.leaves.min(FAN)];
            total = siblings(&self.leaves, eldest, rank, identity, prefixes, stride, count, rule);
        }
        if comptime![tiling.leaves > FAN] {
            let count = comptime![tiling.leaves / FAN];
            let eldest = seat.team_in_cube * count;
            if rank == 0 {
                self.groups[eldest + seat.leaf / FAN] = total;
            }
            sync_cube();
            total = siblings(
                &self.groups,
                eldest,
                seat.leaf / FAN,
                identity,
                prefixes,
                1usize,
                count,
                rule,
            );
        }
        total
    }
}

/// Appends the total of the siblings before `rank`, and returns that of all `count`. Every unit does
/// this for itself, which saves a barrier.
#[cube]
pub(super) fn siblings(
    totals: &Shared<[State]>,
    eldest: usize,
    rank: usize,
    identity: State,
    prefixes: &mut Sequence<State>,
    #[comptime] stride: usize,
    #[comptime] count: usize,
    #[comptime] rule: Rule,
) -> State {
    let mut running = identity;
    let mut before = identity;
    #[unroll]
    for sibling in 0..count {
        before = select(rank == sibling, running, before);
        running = combine(running, totals[eldest + sibling * stride], rule);
    }
    prefixes.push(fixed(before));
    running
}

/// The present value of a variable.
#[cube]
pub(super) fn fixed(state: State) -> State {
    intrinsic!(|scope| state.read_value(scope).into())
}

/// Adds the total of a span's `tile`th tile to the levels above, as an odometer adds one.
#[cube]
pub(super) fn carry(
    levels: &mut Array<State>,
    total: State,
    tile: usize,
    identity: State,
    #[comptime] count: usize,
    #[comptime] rule: Rule,
) {
    levels[0usize] = combine(levels[0usize], total, rule);
    #[unroll]
    for level in 1..comptime![count.max(1)] {
        if (tile + 1).is_multiple_of(comptime![FAN.pow(level as u32)]) {
            levels[level] = combine(levels[level], levels[comptime![level - 1]], rule);
            levels[comptime![level - 1]] = identity;
        }
    }
}

/// Applies the prefixes to the states within a leaf.
#[cube]
pub(super) fn prepend(
    prefixes: &Sequence<State>,
    locals: &Sequence<State>,
    identity: State,
    #[comptime] rule: Rule,
) -> Sequence<State> {
    let levels = prefixes.len().comptime();
    let fixed_order = comptime![rule.operator.signature().fixed_order];
    let mut folded = identity;
    if !fixed_order {
        #[unroll]
        for level in 0..levels {
            folded = combine(prefixes[level], folded, rule);
        }
    }
    let mut states = Sequence::<State>::new();
    #[unroll]
    for step in 0..locals.len().comptime() {
        let mut state = locals[step];
        if fixed_order {
            #[unroll]
            for level in 0..levels {
                state = combine(prefixes[level], state, rule);
            }
        } else {
            state = combine(folded, state, rule);
        }
        states.push(fixed(state));
    }
    states
}
