//! The gradients. A first pass keeps the states at the start of each tile. A second, from the last
//! tile to the first, computes one tile's states again and walks back through them.

use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::Zeroable;

use super::block::Block;
use super::forward::scan_tile;
use super::operands::{Operands, TILE, Task, Tile, Walk};
use crate::cpu::number::Accumulator;
use crate::cpu::parallel::{for_each_task, threads_for};
use crate::cpu::writer::Writer;
use crate::cpu::{scratch, vectorized};

/// What one task adds to the gradients that tasks share.
struct PartialSums<V> {
    /// By channel and state.
    a: Vec<V>,
    /// By step, from the sequence's lowest, and state.
    b: Vec<V>,
    c: Vec<V>,
}

/// A thread's blocks, one for each state unless it says otherwise.
struct Scratch<V> {
    a: Vec<Block<V>>,
    h: Vec<Block<V>>,
    /// The gradient of the states.
    g: Vec<Block<V>>,
    of_a: Vec<Block<V>>,
    of_a_in_tile: Vec<Block<V>>,
    /// For each step of a tile too: the gate, and the state before the step times that gate.
    gates: Vec<Block<V>>,
    decayed: Vec<Block<V>>,
}

pub(super) fn run<V: Accumulator>(operands: &Operands<V>, outputs: &[Writer<V>]) {
    let sums = Vec::from_iter((0..operands.tasks()).map(|_| OnceLock::new()));
    let scratch = || {
        let [a, h, g, of_a, of_a_in_tile] = [(); 5].map(|()| operands.zeros(1));
        let [gates, decayed] = [(); 2].map(|()| operands.zeros(TILE));
        Scratch { a, h, g, of_a, of_a_in_tile, gates, decayed }
    };
    operands.for_each_task(scratch, |scratch, task| {
        sums[task].get_or_init(|| scratch.run_task(operands, &operands.task(task), outputs));
    });
    let sums = Vec::from_iter(sums.into_iter().filter_map(OnceLock::into_inner));
    add_up(operands, &sums, outputs);
}

impl<V: Accumulator> Scratch<V> {
    fn run_task(
        &mut self,
        operands: &Operands<V>,
        task: &Task,
        outputs: &[Writer<V>],
    ) -> PartialSums<V> {
        let (steps, states) = (&operands.sequences[task.sequence], operands.sizes.states);
        let [b, c] = [(); 2].map(|()| scratch::zeroed(steps.len() * states));
        let mut sums =
            PartialSums { a: scratch::with_capacity(task.channels.len() * states), b, c };
        let mut checkpoints = operands.zeros(steps.len().div_ceil(TILE));
        for walk in task.blocks(operands) {
            walk.load_states(Some((&operands.a, 0)), &mut self.a);
            walk.load_initial(&mut self.h);
            for (places, checkpoint) in walk.tiles().zip(checkpoints.chunks_mut(states)) {
                checkpoint.copy_from_slice(&self.h);
                if places.end < steps.len() {
                    scan_tile(&walk, places, &self.a, &mut self.h);
                }
            }

            walk.load_states(Some(&operands.upstream[1]).zip(walk.entry()), &mut self.g);
            self.of_a.fill(Block::zeroed());
            for (places, checkpoint) in walk.tiles().zip(checkpoints.chunks_mut(states)).rev() {
                let gradients =
                    self.walk_back(&walk, places.clone(), checkpoint, &mut sums, steps.start);
                for (writer, tile) in outputs.iter().zip(&gradients) {
                    // SAFETY: each block of each sequence is one task's.
                    unsafe { walk.store(writer, places.clone(), tile) };
                }
            }
            sums.a.extend(walk.rows(&self.of_a));
            if let Some(of_initial) = outputs.get(5) {
                // SAFETY: as above.
                unsafe { walk.store_states(of_initial, &self.g) };
            }
        }
        sums
    }

    /// Takes `g` back through the tile that starts from the states `h`. Gives the gradients of `u`
    /// and of `delta`.
    fn walk_back(
        &mut self,
        walk: &Walk<V>,
        places: Range<usize>,
        h: &mut [Block<V>],
        sums: &mut PartialSums<V>,
        lowest_step: usize,
    ) -> [Tile<V>; 2] {
        let (operands, states) = (walk.operands, h.len());
        let [u, delta, upstream] = [&operands.u, &operands.delta, &operands.upstream[0]]
            .map(|source| walk.load(source, places.clone()));
        let [mut of_u, mut of_delta] = [Tile::zeroed(); 2];
        let (a, g, of_a) =
            (&self.a[..states], &mut self.g[..states], &mut self.of_a_in_tile[..states]);
        of_a.fill(Block::zeroed());
        vectorized(
            operands.simd_level,
            #[inline(always)]
            || {
                for (row, place) in places.clone().enumerate() {
                    let (step, delta, upstream) = (walk.step(place), delta[row], upstream[row]);
                    let (input, b) = (delta * u[row], &step.b[..states]);
                    let gates = &mut self.gates[row * states..][..states];
                    let decayed = &mut self.decayed[row * states..][..states];
                    let of_c = &mut sums.c[(walk.index(place) - lowest_step) * states..][..states];
                    if step.cut_before {
                        h.fill(Block::zeroed());
                    }
                    for state in 0..states {
                        gates[state] = (delta * a[state]).exp();
                        decayed[state] = gates[state] * h[state];
                        h[state] = decayed[state] + input * b[state];
                        of_c[state] = of_c[state].plus((h[state] * upstream).sum());
                    }
                    if step.cut_after {
                        h.fill(Block::zeroed());
                    }
                }
                for (row, place) in places.enumerate().rev() {
                    let (step, delta, upstream) = (walk.step(place), delta[row], upstream[row]);
                    let (input, b, c) = (delta * u[row], &step.b[..states], &step.c[..states]);
                    let gates = &self.gates[row * states..][..states];
                    let decayed = &self.decayed[row * states..][..states];
                    let of_b = &mut sums.b[(walk.index(place) - lowest_step) * states..][..states];
                    let [mut of_input, mut through_gates] = [Block::zeroed(); 2];
                    if step.cut_after {
                        g.fill(Block::zeroed());
                    }
                    for state in 0..states {
                        let of_state = g[state] + upstream * c[state];
                        let of_exponent = of_state * decayed[state];
                        of_b[state] = of_b[state].plus((of_state * input).sum());
                        of_input += of_state * b[state];
                        through_gates += of_exponent * a[state];
                        of_a[state] += of_exponent * delta;
                        g[state] = of_state * gates[state];
                    }
                    if step.cut_before {
                        g.fill(Block::zeroed());
                    }
                    of_u[row] = of_input * delta;
                    of_delta[row] = through_gates + of_input * u[row];
                }
                // A sum of tiles drifts less than one of steps.
                self.of_a.iter_mut().zip(&*of_a).for_each(|(total, &part)| *total += part);
            },
        );
        [of_u, of_delta]
    }
}

/// Writes the gradients of `a`, `b` and `c`, adding the tasks' parts in their order.
fn add_up<V: Accumulator>(operands: &Operands<V>, sums: &[PartialSums<V>], outputs: &[Writer<V>]) {
    let (sizes, per_group) = (operands.sizes, operands.tasks_in_group());
    let add = |total: &mut [V], part: &[V]| {
        total.iter_mut().zip(part).for_each(|(total, &part)| *total = total.plus(part));
    };
    let mut of_a = scratch::zeroed(sizes.channels * sizes.states);
    for (task, sums) in sums.iter().enumerate() {
        add(&mut of_a[operands.task(task).channels.start * sizes.states..], &sums.a);
    }
    // SAFETY: no other thread is at work.
    unsafe { outputs[2].write(0, &of_a) };

    let threads = threads_for(operands.u.elements);
    let scratch = || scratch::zeroed(sizes.states);
    for_each_task(sums.len() / per_group, threads, scratch, |total: &mut Vec<V>, lane| {
        let Task { sequence, group, .. } = operands.task(lane * per_group);
        for (row, step) in operands.sequences[sequence].clone().enumerate() {
            for (of_c, output) in [(false, &outputs[3]), (true, &outputs[4])] {
                total.fill(V::zeroed());
                for sums in &sums[lane * per_group..][..per_group] {
                    add(total, &if of_c { &sums.c } else { &sums.b }[row * sizes.states..]);
                }
                // SAFETY: each group of each sequence is one task's here.
                unsafe { output.write((step * sizes.groups + group) * sizes.states, total) };
            }
        }
    });
}
