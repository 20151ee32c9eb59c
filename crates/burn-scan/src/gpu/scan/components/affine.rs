//! Scans a leaf of an [affine](crate::algebra::Signature::affine) operator.
//!
//! The guards of its products would be over half of the kernel, so a leaf is first scanned without
//! them. Only a unit that meets a NaN scans it again, in a loop.

use cubecl::prelude::*;

use super::config::KernelConfig;
use super::leaf::{Leaf, pick};
use super::operator::{KernelElement, ScanOp, State, combine, finish, lift};
use super::prefixes::snapshot;
use super::traced::Accumulator;
use crate::gpu::opaque::{is_nan, zero};

/// The leaf's total.
#[cube]
pub(crate) fn reduce(leaf: &Leaf, identity: State, #[comptime] config: KernelConfig) -> State {
    let (op, plain) = (comptime![config.op], comptime![config.op.unguarded()]);
    let len = comptime![config.tiling.leaf_len];
    let mut total = identity;
    #[unroll]
    for step in 0..len {
        total = combine(total, lift(&leaf.element(step), plain), plain);
    }
    let undefined = is_nan::<Accumulator>(total.extract(0usize) + total.extract(1usize));
    total = select(undefined, identity, total);
    let again = steps_if(undefined, len);
    let mut step = 0u32;
    while again >> step != 0 {
        total = combine(total, lift(&leaf.element_at(step), op), op);
        step += 1;
    }
    snapshot(total)
}

/// The steps of each output that is bound, when `prefix` comes before the leaf.
#[cube]
pub(crate) fn scan(
    leaf: &Leaf,
    prefix: State,
    identity: State,
    #[comptime] config: KernelConfig,
) -> Sequence<Sequence<Accumulator>> {
    let (bindings, len) = (comptime![config.bindings], comptime![config.tiling.leaf_len]);
    let plain = comptime![config.op.unguarded()];
    let mut results = Array::<Accumulator>::new(comptime![bindings.outputs * len]);
    let mut state = prefix;
    // NaN if any result is.
    let mut sum = Accumulator::from_int(0);
    #[unroll]
    for step in 0..len {
        let (after, outputs) = advance(state, &leaf.element(step), leaf.before, identity, plain);
        state = after;
        #[unroll]
        for bound in 0..bindings.outputs {
            let result = outputs[comptime![bindings.first_output + bound]];
            results[comptime![bound * len + step]] = result;
            sum += result;
        }
    }

    let again = steps_if(is_nan::<Accumulator>(sum), len);
    let mut step = 0u32;
    state = prefix;
    while again >> step != 0 {
        let element = leaf.element_at(step);
        let (after, outputs) = advance(state, &element, leaf.before, identity, config.op);
        state = after;
        #[unroll]
        for bound in 0..bindings.outputs {
            let row = rows(&results, bindings.outputs, len);
            let (unguarded, guarded) =
                (pick(&row[bound], step), outputs[comptime![bindings.first_output + bound]]);
            // A compiler may round this loop differently, and another segment's NaN must change no bit.
            let result = select(is_nan::<Accumulator>(unguarded), guarded, unguarded);
            #[unroll]
            for place in 0..len {
                results[comptime![bound * len + place]] =
                    select(step == comptime![place as u32], result, row[bound][place]);
            }
        }
        step += 1;
    }
    rows(&results, bindings.outputs, len)
}

/// A bit for each step, or none. No compiler can count a loop over them, and so unroll it.
#[cube]
fn steps_if(wanted: bool, #[comptime] len: usize) -> u32 {
    select(wanted, comptime![(1u32 << len) - 1] ^ zero(), 0u32)
}

/// The state after `element`, and its outputs.
#[cube]
fn advance(
    state: State,
    element: &KernelElement,
    before: bool,
    identity: State,
    #[comptime] op: ScanOp,
) -> (State, Sequence<Accumulator>) {
    let after = combine(state, lift(element, op), op);
    (after, finish(select(before, state, after), element, before, identity, op))
}

#[cube]
fn rows(
    values: &Array<Accumulator>,
    #[comptime] count: usize,
    #[comptime] len: usize,
) -> Sequence<Sequence<Accumulator>> {
    let mut rows = Sequence::<Sequence<Accumulator>>::new();
    #[unroll]
    for row in 0..count {
        let mut steps = Sequence::<Accumulator>::new();
        #[unroll]
        for step in 0..len {
            steps.push(values[comptime![row * len + step]]);
        }
        rows.push(steps);
    }
    rows
}
