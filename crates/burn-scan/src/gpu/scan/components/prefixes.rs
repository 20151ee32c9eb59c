//! A unit's prefixes, one for each level of the tree.

use cubecl::prelude::*;

use super::operator::{ScanOp, State, combine, restarts};
use crate::algebra::tree::FAN_OUT;

/// The present value of a variable.
#[cube]
pub(crate) fn snapshot(state: State) -> State {
    intrinsic!(|scope| state.read_value(scope).into())
}

/// Adds the total of a span's `tile`th tile to the lowest of `levels`. A level that then has all of
/// its children is added to the next one and reset.
#[cube]
pub(crate) fn carry(
    levels: &mut Array<State>,
    total: State,
    tile: usize,
    identity: State,
    #[comptime] count: usize,
    #[comptime] op: ScanOp,
) {
    levels[0usize] = combine(levels[0usize], total, op);
    #[unroll]
    for level in 1..comptime![count.max(1)] {
        if (tile + 1).is_multiple_of(comptime![FAN_OUT.pow(level as u32)]) {
            levels[level] = combine(levels[level], levels[comptime![level - 1]], op);
            levels[comptime![level - 1]] = identity;
        }
    }
}

/// The prefixes as one, for an operator whose order is not fixed.
#[cube]
fn fold(prefixes: &Sequence<State>, identity: State, #[comptime] op: ScanOp) -> State {
    let levels = prefixes.len().comptime();
    let mut folded = identity;
    #[unroll]
    for level in 0..levels {
        folded = if comptime![level == 0] {
            prefixes[level]
        } else {
            combine(prefixes[level], folded, op)
        };
    }
    snapshot(folded)
}

/// Applies the prefixes to the states within a leaf.
#[cube]
pub(crate) fn prepend(
    prefixes: &Sequence<State>,
    locals: &Sequence<State>,
    identity: State,
    #[comptime] op: ScanOp,
) -> Sequence<State> {
    let mut states = Sequence::<State>::new();
    if comptime![op.operator.signature().fixed_order] {
        let within = within_segment(prefixes, identity, op);
        let levels = within.len().comptime();
        #[unroll]
        for step in 0..locals.len().comptime() {
            let mut state = locals[step];
            #[unroll]
            for level in 0..levels {
                // Nothing is added to the last sum.
                let op = comptime![if level + 1 < levels { op } else { op.unpinned() }];
                state = combine(within[level], state, comptime![op.unsegmented()]);
            }
            if op.segmented {
                state = select(restarts(locals[step], op), locals[step], state);
            }
            states.push(snapshot(state));
        }
    } else {
        let folded = fold(prefixes, identity, op);
        #[unroll]
        for step in 0..locals.len().comptime() {
            states.push(combine(folded, locals[step], op));
        }
    }
    states
}

/// The prefixes, with the identity for those above one that restarts. No step then has to test them.
#[cube]
fn within_segment(
    prefixes: &Sequence<State>,
    identity: State,
    #[comptime] op: ScanOp,
) -> Sequence<State> {
    let mut within = Sequence::<State>::new();
    let mut cut = false;
    #[unroll]
    for level in 0..prefixes.len().comptime() {
        if op.segmented {
            within.push(select(cut, identity, prefixes[level]));
            cut = cut || restarts(prefixes[level], op);
        } else {
            within.push(prefixes[level]);
        }
    }
    within
}

#[cube]
pub(crate) fn append(states: &mut Sequence<State>, more: &Sequence<State>) {
    #[unroll]
    for place in 0..more.len().comptime() {
        states.push(more[place]);
    }
}
