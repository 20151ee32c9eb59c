//! Totals and scans a leaf of an operator that [has a gain](crate::algebra::Signature::has_gain).

use cubecl::prelude::*;

use super::config::KernelConfig;
use super::leaf::Leaf;
use super::operator::{
    KernelElement, State, combine, draft_total, finish, lift, pass, start, step,
};
use super::prefixes::snapshot;
use super::traced::Accumulator;
use crate::gpu::arithmetic::opaque::zero;

/// The leaf's total. Only a unit whose draft fails combines its elements one by one.
#[cube]
pub(crate) fn reduce(leaf: &Leaf, identity: State, #[comptime] config: KernelConfig) -> State {
    let (op, len) = (comptime![config.op], comptime![config.tiling.leaf_len]);
    let mut elements = Sequence::<KernelElement>::new();
    #[unroll]
    for place in 0..len {
        elements.push(leaf.element(place));
    }
    let (drafted, has_failed) = draft_total(&elements, len, op);
    let mut total = select(has_failed, identity, drafted);
    // A bit for each step, or none. No compiler can count a loop over them, and so unroll it.
    let again = select(has_failed, comptime![(1u32 << len) - 1] ^ zero(), 0u32);
    let mut bit = 1u32;
    while again & bit != 0 {
        total = combine(total, lift(&leaf.element_at(bit), op), op);
        bit <<= 1;
    }
    snapshot(total)
}

/// The outputs of each step. The `prefixes`, lowest first, give the running state that the leaf starts
/// from, and a loop takes it from there.
#[cube]
pub(crate) fn scan(
    leaf: &Leaf,
    prefixes: &Sequence<State>,
    identity: State,
    #[comptime] config: KernelConfig,
) -> Sequence<Sequence<Accumulator>> {
    let (op, levels) = (comptime![config.op], prefixes.len().comptime());
    let first = start(identity, &leaf.element(0usize), op);
    let mut running = first;
    #[unroll]
    for done in 0..levels {
        running = pass(running, prefixes[comptime![levels - 1 - done]], first, op);
    }
    let mut steps = Sequence::<Sequence<Accumulator>>::new();
    #[unroll]
    for place in 0..config.tiling.leaf_len {
        let element = leaf.element(place);
        let after = step(running, &element, first, op);
        let seen = select(leaf.before, snapshot(running), after);
        steps.push(finish(seen, &element, leaf.before, first, op));
        running = after;
    }
    steps
}
