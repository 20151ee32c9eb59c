//! The gradients. A first pass keeps the states at the start of each tile. A second, from the last
//! tile to the first, computes one tile's states again and walks back through them.

use std::ops::Range;

use super::forward::scan_tile;
use super::gates::{close, fastest, mend_slow_states};
use super::operands::{Operands, TILE, Task, Tile, Walk};
use crate::call::SelectiveInputs;
use crate::cpu::memory::scratch;
use crate::cpu::memory::writer::{RowWriter, Writer};
use crate::cpu::parallel::{for_each_piece, for_each_task, threads_for};
use crate::cpu::simd::block::Block;
use crate::cpu::simd::number::Accumulator;

type Outputs<'a, V> = SelectiveInputs<&'a Writer<'a, V>>;

/// What one task adds to the gradients that tasks share.
struct PartialSums<'a, V> {
    /// By channel and state.
    a: &'a mut [V],
    /// By step, from the task's lowest, and state.
    b: &'a mut [V],
    c: &'a mut [V],
}

/// A thread's blocks, one for each state unless it says otherwise.
struct Scratch<B> {
    a: Vec<B>,
    h: Vec<B>,
    /// The gradient of the states.
    g: Vec<B>,
    /// That gradient where the tile ends.
    g_at_end: Vec<B>,
    grad_a: Vec<B>,
    grad_a_in_tile: Vec<B>,
    /// For each step of a tile too: the gate, and the state before the step times that gate.
    gates: Vec<B>,
    decayed: Vec<B>,
}

pub(super) fn run<V: Accumulator, B: Block<Element = V>>(
    zero: B,
    operands: &Operands<V>,
    outputs: &Outputs<V>,
) {
    let (sizes, states) = (operands.sizes, operands.sizes.states);
    let of_steps = sizes.steps() * sizes.groups * operands.tasks_in_group();
    let mut sums = [operands.runs() * sizes.channels, of_steps, of_steps]
        .map(|rows| scratch::zeroed(rows * states));
    let mut rest = sums.each_mut().map(Vec::as_mut_slice);
    let tasks = (0..operands.tasks()).map(|number| {
        let task = operands.task(number);
        let rows = [task.channels.len(), operands.steps(&task).len(), operands.steps(&task).len()];
        let [a, b, c] =
            [0, 1, 2].map(|sum| rest[sum].split_off_mut(..rows[sum] * states).expect("room"));
        (task, PartialSums { a, b, c })
    });
    let scratch = || {
        let [a, h, g, g_at_end, grad_a, grad_a_in_tile] = [(); 6].map(|()| operands.zeros(zero, 1));
        let [gates, decayed] = [(); 2].map(|()| operands.zeros(zero, TILE));
        Scratch { a, h, g, g_at_end, grad_a, grad_a_in_tile, gates, decayed }
    };
    for_each_piece(tasks, operands.threads(), scratch, |scratch, _, (task, sums)| {
        let [of_steps, of_states] = operands.regions(&task);
        let parts = [
            (Some(outputs.u), of_steps.clone()),
            (Some(outputs.delta), of_steps),
            (outputs.state, of_states),
        ];
        // SAFETY: no two tasks have the same channel of the same sequence.
        let writers =
            parts.map(|(writer, region)| Some(unsafe { RowWriter::new((writer?, region)) }));
        scratch.run_task(zero, operands, &task, sums, writers);
    });
    add_up(operands, &sums, outputs);
}

impl<V: Accumulator, B: Block<Element = V>> Scratch<B> {
    fn run_task(
        &mut self,
        zero: B,
        operands: &Operands<V>,
        task: &Task,
        mut sums: PartialSums<V>,
        [of_u, of_delta, of_state]: [Option<RowWriter<V>>; 3],
    ) {
        let (steps, states) = (operands.steps(task), operands.sizes.states);
        let longest = operands.sequences[task.sequences.clone()].iter().map(Range::len).max();
        let mut checkpoints = operands.zeros(zero, longest.unwrap_or(0).div_ceil(TILE));
        for walk in task.blocks(zero, operands) {
            walk.load_rates(&mut self.a);
            walk.load_initial(&mut self.h);
            let tiles = walk.tiles().zip(checkpoints.chunks_mut(states));
            for ((places, checkpoint), later) in tiles.zip((0..walk.tiles().len()).rev()) {
                checkpoint.copy_from_slice(&self.h);
                if later > 0 {
                    scan_tile(&walk, places, &self.a, checkpoint, &mut self.h);
                }
            }

            walk.load_states(operands.of_last.as_ref().zip(walk.entry()), &mut self.g);
            self.grad_a.fill(zero);
            for (places, checkpoint) in walk.tiles().zip(checkpoints.chunks_mut(states)).rev() {
                let gradients =
                    self.walk_back(&walk, places.clone(), checkpoint, &mut sums, steps.start);
                for (writer, tile) in of_u.iter().chain(&of_delta).zip(&gradients) {
                    walk.store(writer, places.clone(), tile);
                }
            }
            let of_a = sums.a[(walk.channels.start - task.channels.start) * states..].iter_mut();
            of_a.zip(walk.rows(&self.grad_a)).for_each(|(total, part)| *total = total.plus(part));
            if let Some(grad_initial) = &of_state {
                walk.store_states(grad_initial, &self.g);
            }
        }
    }

    /// Takes `g` back through the tile that starts from the states `h`. Gives the gradients of `u`
    /// and of `delta`.
    fn walk_back(
        &mut self,
        walk: &Walk<B>,
        places: Range<usize>,
        h: &mut [B],
        sums: &mut PartialSums<V>,
        lowest_step: usize,
    ) -> [Tile<B>; 2] {
        let (zero, operands, states) = (walk.zero, walk.operands, h.len());
        let of_output = operands.of_output.as_ref().expect("a backward pass");
        let [u, delta, upstream] = [&operands.u, &operands.delta, of_output]
            .map(|source| walk.load(source, places.clone()));
        let [mut grad_u, mut grad_delta] = [[zero; TILE]; 2];
        let (a, g, grad_a) =
            (&self.a[..states], &mut self.g[..states], &mut self.grad_a_in_tile[..states]);
        grad_a.fill(zero);
        self.g_at_end.copy_from_slice(g);
        zero.vectorize(
            #[inline(always)]
            || {
                let (rates, mut rows_of_c) = ((a, fastest(a)), [&[][..]; TILE]);
                for (row, place) in places.clone().enumerate() {
                    let (step, delta, upstream) = (walk.step(place), delta[row], upstream[row]);
                    let (input, b) = (delta.times(u[row]), &step.b[..states]);
                    let gates = &mut self.gates[row * states..][..states];
                    let decayed = &mut self.decayed[row * states..][..states];
                    let grad_c =
                        &mut sums.c[(walk.index(place) - lowest_step) * states..][..states];
                    if step.cut_before {
                        h.fill(zero);
                    }
                    close(h, rates, delta);
                    for state in 0..states {
                        gates[state] = delta.times(a[state]).exponential();
                        decayed[state] = gates[state].times(h[state]);
                        h[state] = decayed[state].plus(input.times(zero.splat(b[state])));
                        grad_c[state] = grad_c[state].plus(h[state].times(upstream).sum());
                    }
                    if step.cut_after {
                        h.fill(zero);
                    }
                }
                for (row, place) in places.clone().enumerate().rev() {
                    let (step, delta, upstream) = (walk.step(place), delta[row], upstream[row]);
                    let (input, b, c) = (delta.times(u[row]), &step.b[..states], &step.c[..states]);
                    let gates = &self.gates[row * states..][..states];
                    let decayed = &self.decayed[row * states..][..states];
                    let grad_b =
                        &mut sums.b[(walk.index(place) - lowest_step) * states..][..states];
                    let [mut grad_input, mut through_gates] = [zero; 2];
                    if step.cut_after {
                        g.fill(zero);
                    }
                    for state in 0..states {
                        let grad_state = g[state].plus(upstream.times(zero.splat(c[state])));
                        let grad_exponent = grad_state.times(decayed[state]);
                        grad_b[state] = grad_b[state].plus(grad_state.times(input).sum());
                        grad_input = grad_input.plus(grad_state.times(zero.splat(b[state])));
                        through_gates = through_gates.plus(grad_exponent.times(a[state]));
                        grad_a[state] = grad_a[state].plus(grad_exponent.times(delta));
                        g[state] = grad_state.times(gates[state]);
                    }
                    close(g, rates, delta);
                    if step.cut_before {
                        g.fill(zero);
                    }
                    rows_of_c[row] = c;
                    grad_u[row] = grad_input.times(delta);
                    grad_delta[row] = through_gates.plus(grad_input.times(u[row]));
                }
                if walk.is_unbroken(places.clone()) {
                    mend_slow_states(
                        (a, &delta),
                        (0..places.len()).rev(),
                        (&self.g_at_end, g),
                        #[inline(always)]
                        |g, state, row, gate| {
                            gate.times(
                                g.plus(upstream[row].times(zero.splat(rows_of_c[row][state]))),
                            )
                        },
                    );
                }
                // A sum of tiles drifts less than one of steps.
                for (total, &part) in self.grad_a.iter_mut().zip(&*grad_a) {
                    *total = total.plus(part);
                }
            },
        );
        [grad_u, grad_delta]
    }
}

/// Writes the gradients of `a`, `b` and `c`, adding the tasks' parts in their order.
fn add_up<V: Accumulator>(
    operands: &Operands<V>,
    [of_a, of_b, of_c]: &[Vec<V>; 3],
    outputs: &Outputs<V>,
) {
    let (sizes, per_group) = (operands.sizes, operands.tasks_in_group());
    let add = |total: &mut [V], part: &[V]| {
        total.iter_mut().zip(part).for_each(|(total, &part)| *total = total.plus(part));
    };
    let mut grad_a = scratch::zeroed(sizes.channels * sizes.states);
    of_a.chunks(grad_a.len()).for_each(|part| add(&mut grad_a, part));
    // SAFETY: no other thread is at work.
    unsafe { outputs.a.write(0, &grad_a) };

    let threads = threads_for(operands.u.elements);
    let scratch = || scratch::zeroed(sizes.states);
    for_each_task(operands.tasks() / per_group, threads, scratch, |total: &mut Vec<V>, lane| {
        let task = operands.task(lane * per_group);
        let (steps, group) = (operands.steps(&task), task.group);
        let first = (steps.start * sizes.groups + group * steps.len()) * per_group;
        for (row, step) in (first..).zip(steps.clone()) {
            for (sums, output) in [(of_b, outputs.b), (of_c, outputs.c)] {
                total.fill(V::zeroed());
                (0..per_group).for_each(|part| {
                    add(total, &sums[(row + part * steps.len()) * sizes.states..])
                });
                // SAFETY: each group of each sequence is one task's here.
                unsafe { output.write((step * sizes.groups + group) * sizes.states, total) };
            }
        }
    });
}
