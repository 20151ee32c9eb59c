//! The gradients of `q`, `k` and the gates, which are sums over a state's columns.
//!
//! Once the walks have found each token's rows, no element of a state depends on another. A unit therefore
//! takes one key of one tile, finds that key's states again, and sums over the columns by itself.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::job::{AttentionJob, Heads};
use super::window::{GRAD_O, GRAD_V, Scratch, TILE, UPDATE, Windows};
use crate::gpu::arithmetic::opaque::zero;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{buffer, types};

/// For each value head of each token, the sums are rows for `q`, `k` and the gates, in this order.
pub(super) const SUMS: usize = 3;

pub(super) fn launch(
    job: &AttentionJob,
    (windows, number): (&Windows, usize),
    slots: &CubeTensor,
    scratch: &CubeTensor,
    sums: &CubeTensor,
) {
    let (heads, [q, k, gate, beta]) = job.bind_heads(true, false);

    let units = windows.slots * job.sizes.value_heads * job.sizes.keys;
    // SAFETY: a unit reads only the tokens of its slot, and their places in the scratch. It
    // writes its own key's sums for those tokens.
    unsafe {
        sum_columns::launch_unchecked(
            &sums.client,
            job.limits.grid_of_units(units),
            cube_dim(),
            job.vector,
            heads,
            windows.bind_scratch(&job.sizes, job.vector),
            buffer(slots),
            number * windows.slots,
            windows.slots,
            buffer(scratch),
            buffer(sums),
            job.inputs.beta.is_some(),
            types([q, k, gate, beta, job.wide]),
        );
    }
}

#[cube]
fn dot<A: Float, N: Size>(mut sum: A, left: Vector<A, N>, right: Vector<A, N>) -> A {
    #[unroll]
    for slot in 0..N::value() {
        sum += left.extract(slot) * right.extract(slot);
    }
    sum
}

#[cube(launch_unchecked)]
fn sum_columns<Q: Numeric, K: Numeric, G: Numeric, B: Numeric, A: Float, N: Size>(
    heads: &Heads<Q, K, G, B>,
    places: &Scratch,
    slots: &[u32],
    first_slot: usize,
    slot_count: usize,
    scratch: &[Vector<A, N>],
    sums: &mut [A],
    #[comptime] has_beta: bool,
    #[define(Q, K, G, B, A)] _types: [ElemType; 5],
) {
    let (key, rest) = (ABSOLUTE_POS % heads.keys, ABSOLUTE_POS / heads.keys);
    let (value_head, slot) = (rest % heads.value_heads, rest / heads.value_heads);
    let listed = 2 * (first_slot + min(slot, slot_count - 1));
    if slot >= slot_count || slots[listed + 1] == 0 {
        terminate!();
    }
    // Places past the sequence's end load its last token, and are then skipped.
    let (first, last) = (slots[listed] as usize, slots[listed + 1] as usize - 1);
    let mut queries = Array::<A>::new(TILE);
    let mut keys = Array::<A>::new(TILE);
    let mut gates = Array::<A>::new(TILE);
    let mut totals = Array::<A>::new(comptime![SUMS * TILE]);
    #[unroll]
    for t in 0..TILE {
        let row = (first + min(t, last)) * heads.value_heads + value_head;
        queries[t] = heads.query::<A>(row, key);
        keys[t] = heads.key::<A>(row, key);
        gates[t] = heads.gate::<A>(row, key);
        #[unroll]
        for kind in 0..SUMS {
            totals[comptime![SUMS * t + kind]] = A::from_int(0);
        }
    }

    let before = places.state_of_tile(slot, value_head, false) + key * places.vectors;
    let after = places.state_of_tile(slot, value_head, true) + key * places.vectors;
    let first_item = slot * TILE * heads.value_heads + value_head;
    for turn in 0..places.vectors {
        // A compiler that saw through this would keep the address of each token's rows in registers.
        let column = turn ^ zero() as usize;
        let stride =
            (places.row(heads.value_heads, UPDATE) - places.row(0usize, UPDATE)) ^ (column - turn);
        let updates = places.row(first_item, UPDATE) + column;
        let (mut state, mut decayed) = (scratch[before + column], Array::<Vector<A, N>>::new(TILE));
        #[unroll]
        for t in 0..TILE {
            decayed[t] = decay::<A, N>(state, gates[t]);
            if t < last {
                let update = scratch[updates + t * stride];
                state = decayed[t] + Vector::new(keys[t]) * update;
            }
        }
        let mut gradient = scratch[after + column];
        #[unroll]
        for back in 0..TILE {
            let t = comptime![TILE - 1 - back];
            let (of_q, of_k, of_gate) =
                (comptime![SUMS * t], comptime![SUMS * t + 1], comptime![SUMS * t + 2]);
            if t <= last {
                let at = updates + t * stride;
                let update = scratch[at];
                let grad_o = scratch[at + comptime![GRAD_O - UPDATE] * places.vectors];
                totals[of_q] =
                    dot::<A, N>(totals[of_q], decayed[t] + Vector::new(keys[t]) * update, grad_o);
                gradient += Vector::new(queries[t]) * grad_o;
                totals[of_k] = dot::<A, N>(totals[of_k], gradient, update);
                if has_beta {
                    let grad_v = scratch[at + comptime![GRAD_V - UPDATE] * places.vectors];
                    totals[of_k] = dot::<A, N>(totals[of_k], -decayed[t], grad_v);
                    gradient -= Vector::new(keys[t]) * grad_v;
                }
                totals[of_gate] = dot::<A, N>(totals[of_gate], gradient, decayed[t]);
                gradient = decay::<A, N>(gradient, gates[t]);
            }
        }
    }
    #[unroll]
    for t in 0..TILE {
        let item = first_item + t * heads.value_heads;
        #[unroll]
        for kind in 0..SUMS {
            sums[(item * SUMS + kind) * heads.keys + key] = totals[comptime![SUMS * t + kind]];
        }
    }
}

/// A gate of zero also clears a NaN.
#[cube]
fn decay<A: Float, N: Size>(row: Vector<A, N>, gate: A) -> Vector<A, N> {
    select(gate == A::from_int(0), Vector::new(A::from_int(0)), row * Vector::new(gate))
}
