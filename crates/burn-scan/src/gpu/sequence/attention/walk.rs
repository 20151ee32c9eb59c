//! Takes a state, or its gradient, through a window of tokens.
//!
//! A unit holds a vector of columns for a run of keys. The units that hold the same columns are a team, which
//! adds up its products with `k` and `q` in shared memory.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::carry::Carry;
use super::gates::Deferred;
use super::job::{AttentionJob, Heads};
use super::shape::Shape;
use super::window::{ERROR, GRAD_O, GRAD_V, Schedule, Scratch, TILE, UPDATE, Windows};

use crate::gpu::arithmetic::opaque;
use crate::gpu::arithmetic::rounding::narrow_vector;
use crate::gpu::device::limits::{UNITS, cube_dim};
use crate::gpu::device::tensor::{FlatTensor, buffer, element, sequence, types};
use crate::gpu::device::view::FlatView;

/// The place of a state that is not stored.
const NOWHERE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    /// Writes `o`.
    Forward,
    /// Finds the states again for a backward pass.
    Replay,
    /// Goes from the last token to the first with the gradient of the state.
    Reverse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Config {
    shape: Shape,
    pass: Pass,
    has_gate: bool,
    has_beta: bool,
    is_filled: bool,
    by_slot: bool,
}

/// `output` is `o` in a forward pass, and otherwise the scratch. A piece that is not the last that is walked leaves its
/// state for the next if it `hands_on`.
pub(super) fn launch(
    job: &AttentionJob,
    pass: Pass,
    (windows, number): (&Windows, usize),
    hands_on: bool,
    carry: &Carry,
    output: &CubeTensor,
) {
    let (sizes, vector) = (job.sizes, job.shape.vector);
    let values = job.inputs.of_output.filter(|_| pass == Pass::Reverse).unwrap_or(job.inputs.v);
    let (heads, [q, k, gate, beta]) = job.bind_heads(pass != Pass::Replay, true);
    let (schedule, [offset, wide_offset]) = windows.bind(job);
    let first = carry.first.map_or(job.wide, |first| first.dtype);
    let (strips, by_slot) = (job.shape.strips(sizes.values), windows.walks_by_slot(job));
    let walkers = if by_slot { windows.slots } else { job.sequences() };
    let (has_gate, has_beta) = (job.inputs.log_decay.is_some(), job.inputs.beta.is_some());
    // SAFETY: a cube uses only the tokens within its sequence's bounds, which are clamped to the tensors, and
    // only the keys and columns that exist. The carry has room for every sequence that writes to it, and the
    // scratch for every slot and checkpoint.
    unsafe {
        walk::launch_unchecked(
            &output.client,
            job.limits.grid(walkers * sizes.value_heads * strips),
            cube_dim(),
            vector,
            heads,
            FlatTensor::rows(values, &sizes.of_tokens(sizes.values)).view(vector),
            StatesLaunch::new(
                sequence(
                    carry
                        .first
                        .map(|first| FlatTensor::rows(first, &sizes.of_states()).view(vector)),
                ),
                sizes.entries,
                carry.sequences,
                u32::from(hands_on),
            ),
            sequence(carry.last.as_ref().map(buffer)),
            buffer(output),
            windows.bind_scratch(&sizes, vector),
            schedule,
            number,
            strips,
            InputScalar::new(job.call.scale, element(job.wide)),
            Config {
                shape: job.shape,
                pass,
                has_gate,
                has_beta,
                is_filled: carry.is_filled,
                by_slot,
            },
            types([
                q,
                k,
                gate,
                beta,
                values.dtype,
                first,
                output.dtype,
                job.wide,
                offset,
                wide_offset,
            ]),
        );
    }
}

#[derive(CubeType, CubeLaunch)]
struct States<S: Numeric, N: Size> {
    first: Sequence<FlatView<S, N>>,
    /// The sequences that have a first state, and those that have a place in the carry.
    entries: usize,
    carried: usize,
    hands_on: u32,
}

/// A unit's part of a state.
#[derive(CubeType)]
struct StateShare<A: Float, N: Size> {
    vectors: Array<Vector<A, N>>,
    /// The place of its first vector within a state, and the distance to the next.
    start: usize,
    pitch: usize,
    /// How many of its vectors exist.
    count: usize,
    #[cube(comptime)]
    len: usize,
}

#[cube]
impl<A: Float, N: Size> StateShare<A, N> {
    fn load<E: Numeric>(&mut self, from: &[Vector<E, N>], state: usize) {
        #[unroll]
        for key in 0..self.len {
            if key < self.count {
                self.vectors[key] = Vector::cast_from(from[state + self.start + key * self.pitch]);
            }
        }
    }

    fn store<E: Numeric>(&self, to: &mut [Vector<E, N>], state: usize) {
        #[unroll]
        for key in 0..self.len {
            if key < self.count {
                to[state + self.start + key * self.pitch] = Vector::cast_from(self.vectors[key]);
            }
        }
    }

    /// A gate of zero also clears a NaN. That is rare, so it has a branch of its own.
    fn decay(&mut self, gates: &Shared<[A]>, first: usize) {
        let (zero, mut least) = (A::from_int(0), A::from_int(1));
        #[unroll]
        for key in 0..self.len {
            least = min(least, gates[first + key]);
            self.vectors[key] *= Vector::new(gates[first + key]);
        }
        if least == zero {
            // A compiler that saw through this would keep every gate in a register, and spill.
            let first = first ^ opaque::zero() as usize;
            #[unroll]
            for key in 0..self.len {
                self.vectors[key] =
                    select(gates[first + key] == zero, Vector::new(zero), self.vectors[key]);
            }
        }
    }

    fn add_outer(&mut self, factors: &Shared<[A]>, first: usize, row: Vector<A, N>) {
        #[unroll]
        for key in 0..self.len {
            self.vectors[key] += Vector::new(factors[first + key]) * row;
        }
    }

    fn dot(&self, factors: &Shared<[A]>, first: usize) -> Vector<A, N> {
        let mut sum = Vector::new(A::from_int(0));
        #[unroll]
        for key in 0..self.len {
            sum += Vector::new(factors[first + key]) * self.vectors[key];
        }
        sum
    }
}

#[cube]
fn team_sum<A: Float, N: Size>(
    sums: &Shared<[Vector<A, N>]>,
    #[comptime] team: usize,
) -> Vector<A, N> {
    let teams = comptime![UNITS / team];
    let mut total = sums[UNIT_POS as usize % teams];
    #[unroll]
    for member in 1..team {
        total += sums[UNIT_POS as usize % teams + comptime![member * teams]];
    }
    total
}

/// `values` is `v`, or in reverse the gradient of `o`.
#[cube(launch_unchecked)]
#[allow(clippy::collapsible_if, reason = "only an `if` of its own is decided at compile time")]
fn walk<
    Q: Numeric,
    K: Numeric,
    G: Numeric,
    B: Numeric,
    V: Numeric,
    S: Numeric,
    O: Numeric,
    A: Float,
    I: Numeric,
    W: Numeric,
    N: Size,
>(
    heads: &Heads<Q, K, G, B>,
    values: &FlatView<V, N>,
    states: &States<S, N>,
    carry: &mut Sequence<Box<[Vector<A, N>]>>,
    output: &mut [Vector<O, N>],
    places: &Scratch,
    schedule: &Schedule<I>,
    window: usize,
    strips: usize,
    scale: InputScalar,
    #[comptime] config: Config,
    #[define(Q, K, G, B, V, S, O, A, I, W)] _types: [ElemType; 10],
) {
    let (team, own_keys) = (comptime![config.shape.team], comptime![config.shape.keys_in_unit]);
    let (staged, padded_keys) = (comptime![config.shape.staged_tokens], comptime![team * own_keys]);
    let is_forward = comptime![config.pass == Pass::Forward];
    let is_replay = comptime![config.pass == Pass::Replay];
    let is_reverse = comptime![config.pass == Pass::Reverse];

    let (unit, teams, zero) = (UNIT_POS as usize, comptime![UNITS / team], A::from_int(0));
    let (walker, value_head) =
        (CUBE_POS / strips / heads.value_heads, CUBE_POS / strips % heads.value_heads);
    let (first_key, first_column) = (unit / teams * own_keys, CUBE_POS % strips * teams);
    let column = first_column + unit % teams;

    // WGSL allows barriers only in a loop whose bound it knows to be the same for every unit.
    let mut found = Shared::<[u32]>::new_slice(4usize);
    if unit == 0 {
        let sequence =
            if config.by_slot { schedule.sequence_in::<W>(window, walker) } else { walker };
        let piece = schedule.piece::<W>(window, sequence);
        // Of a piece's slots, the first takes all of it.
        found[0usize] =
            select(config.by_slot && piece.first_slot != walker, 0u32, piece.tokens as u32);
        found[1usize] = sequence as u32;
        // Where the state goes at the end, if anywhere. Kept in registers, these would make the kernel spill.
        let ends = if is_reverse { piece.is_first } else { piece.is_last };
        let checkpoint = places.state(piece.checkpoint + comptime![is_replay as usize], value_head);
        let is_carried = (is_forward || ends) && sequence < states.carried;
        found[2usize] = select(!ends && states.hands_on == 1, checkpoint as u32, NOWHERE);
        found[3usize] = select(is_carried, places.state(sequence, value_head) as u32, NOWHERE);
    }
    let count = workgroup_uniform_load(&found[0usize]) as usize;
    // An empty sequence hands its first state on in window 0, unless the carry has that already.
    let carries = comptime![carry.len()];
    let passes_through = comptime![carries > 0 && !config.is_filled];
    if count == 0 && (comptime![!passes_through] || window > 0) {
        terminate!();
    }
    let sequence = found[1usize] as usize;
    let piece = schedule.piece::<W>(window, sequence);
    let (first, first_slot) = (piece.first_token, piece.first_slot);
    let begins = if is_reverse { piece.is_last } else { piece.is_first };
    let is_used = column < places.vectors && (count > 0 || (piece.is_first && piece.is_last));
    let is_leader = first_key == 0 && is_used;

    let mut state = StateShare::<A, N> {
        vectors: Array::new(own_keys),
        start: first_key * places.vectors + column,
        pitch: places.vectors,
        count: select(is_used, max(heads.keys, first_key) - first_key, 0usize),
        len: own_keys,
    };
    #[unroll]
    for key in 0..own_keys {
        state.vectors[key] = Vector::new(zero);
    }
    let (entry, has_entry) = (places.state(sequence, value_head), sequence < states.entries);
    if comptime![!is_forward] {
        if !begins {
            state.load::<O>(
                &*output,
                places.state(piece.checkpoint + comptime![is_reverse as usize], value_head),
            );
        }
    }
    if carry.len().comptime() > 0 {
        if select(begins, config.is_filled && has_entry, is_forward) {
            state.load::<A>(&carry[0usize], entry);
        }
    }
    if states.first.len().comptime() > 0 {
        #[unroll]
        for key in 0..own_keys {
            if begins && has_entry && key < state.count {
                state.vectors[key] = Vector::cast_from(
                    states.first[0usize].vector(entry + state.start + key * state.pitch),
                );
            }
        }
    }

    let mut queries = Shared::<[A]>::new_slice(comptime![staged * padded_keys]);
    let written = comptime![config.shape.written_keys];
    let mut keys = Shared::<[A]>::new_slice(comptime![written + staged * padded_keys]);
    let mut gates = Shared::<[A]>::new_slice(comptime![staged * padded_keys]);
    let mut rows = Shared::<[Vector<A, N>]>::new_slice(comptime![staged * teams]);
    let mut betas = Shared::<[A]>::new_slice(staged);
    let mut key_sums = Shared::<[Vector<A, N>]>::new_slice(UNITS);
    let mut query_sums = Shared::<[Vector<A, N>]>::new_slice(UNITS);
    let mut deferred =
        Deferred::<A>::new(config.shape, config.has_beta, comptime![!is_forward], is_reverse);

    for step in 0..count {
        if step % staged == 0 {
            for at in range_stepped(unit, comptime![staged * padded_keys], UNITS) {
                let (ahead, key) = (min(step + at / padded_keys, count - 1), at % padded_keys);
                let place = if is_reverse { count - 1 - ahead } else { ahead };
                let (row, inside) =
                    ((first + place) * heads.value_heads + value_head, min(key, heads.keys - 1));
                keys[at] = select(key == inside, heads.key::<A>(row, inside), zero);

                if !is_replay {
                    queries[at] = select(key == inside, heads.query::<A>(row, inside), zero);
                }
                if config.has_gate {
                    gates[at] = heads.log_decay::<A>(row, inside);
                }
            }
            for at in range_stepped(unit, comptime![staged * teams], UNITS) {
                let ahead = min(step + at / teams, count - 1);
                let row = (first + if is_reverse { count - 1 - ahead } else { ahead })
                    * heads.value_heads
                    + value_head;
                rows[at] = Vector::cast_from(values.vector(
                    row * places.vectors + min(first_column + at % teams, places.vectors - 1),
                ));
                if config.has_beta {
                    if at % teams == 0 {
                        betas[at / teams] = heads.beta::<A>(row);
                    }
                }
            }
            sync_cube();
            if config.has_gate {
                deferred.apply(&mut queries, &mut keys, &mut gates, step, count);
                sync_cube();
            }
        }
        let place = if is_reverse { count - 1 - step } else { step };
        let own = step % staged * padded_keys + first_key;
        let item = (first_slot * TILE + place) * heads.value_heads + value_head;
        let mut value = rows[step % staged * teams + unit % teams];

        if is_reverse {
            if step == 0 || place % TILE == TILE - 1 {
                state.store::<O>(
                    output,
                    places.state_of_tile(first_slot + place / TILE, value_head, true),
                );
            }
            value *= Vector::new(scale.get::<A>());
            state.add_outer(&queries, own, value);
            key_sums[unit] = state.dot(&keys, own);
            sync_cube();
            let grad_update = team_sum::<A, N>(&key_sums, team);
            let mut grad_v = grad_update;
            if config.has_beta {
                grad_v *= Vector::new(betas[step % staged]);
                state.add_outer(&keys, written + own, -grad_v);
            }
            if config.has_gate {
                state.decay(&gates, own);
            }
            if is_leader {
                output[places.row(item, GRAD_O) + column] = Vector::cast_from(value);
                output[places.row(item, GRAD_V) + column] = Vector::cast_from(grad_v);
                output[places.row(item, ERROR) + column] *= Vector::cast_from(grad_update);
            }
            sync_cube();
        } else {
            if is_replay && place % TILE == 0 {
                state.store::<O>(
                    output,
                    places.state_of_tile(first_slot + place / TILE, value_head, false),
                );
            }
            if config.has_gate {
                state.decay(&gates, own);
            }
            let mut update = value;
            if config.has_beta {
                key_sums[unit] = state.dot(&keys, own);
            }
            // This also keeps the last token's `query_sums` until the leaders have read them.
            sync_cube();
            if config.has_beta {
                value -= team_sum::<A, N>(&key_sums, team);
                update = value * Vector::new(betas[step % staged]);
            }
            state.add_outer(&keys, written + own, update);
            if is_forward {
                query_sums[unit] = state.dot(&queries, own);
            }
            sync_cube();
            if is_leader {
                if is_forward {
                    let o = team_sum::<A, N>(&query_sums, team) * Vector::new(scale.get::<A>());
                    let row = (first + place) * heads.value_heads + value_head;
                    output[row * places.vectors + column] = narrow_vector::<A, O, N>(o);
                } else {
                    output[places.row(item, UPDATE) + column] = Vector::cast_from(update);
                    output[places.row(item, ERROR) + column] = Vector::cast_from(value);
                }
            }
        }
    }

    if comptime![!is_forward] {
        if found[2usize] != NOWHERE {
            state.store::<O>(output, found[2usize] as usize);
        }
    }
    if carry.len().comptime() > 0 {
        if found[3usize] != NOWHERE {
            state.store::<A>(carry.index_mut(0usize), found[3usize] as usize);
        }
    }
}
