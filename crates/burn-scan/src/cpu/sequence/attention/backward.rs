//! The gradients. A first pass keeps the state at the start of each span of tiles. A second goes from the
//! last span to the first, finds the states of its tiles again, and walks back through them.

use std::ops::Range;

use super::matrix::Matrix;
use super::operands::{Operands, Walk};
use super::tile::Tile;
use super::tile_gradient::TileGradient;
use crate::call::{AttentionInputs, AttentionSizes};
use crate::cpu::memory::scratch;
use crate::cpu::memory::writer::{Region, RowWriter, Writer};
use crate::cpu::parallel::{for_each_piece, for_each_task};
use crate::cpu::simd::block::Block;
use crate::cpu::simd::number::Accumulator;

type Outputs<'a, T> = AttentionInputs<RowWriter<'a, T>>;

/// The gradients of `q` and of `k` at each token of a sequence, summed over some value heads of one head.
type HeadSums<T> = [T];

struct Scratch<V: Block> {
    tile: Tile<V>,
    gradient: TileGradient<V>,
    state: Matrix<V>,
    grad_state: Matrix<V>,
    /// The states at the start of each span, and of each tile in one span.
    spans: Vec<Matrix<V>>,
    tiles: Vec<Matrix<V>>,
}

pub(super) fn run<T: Accumulator, V: Block<Element = T>>(
    like: V,
    operands: &Operands<T>,
    given: AttentionInputs<()>,
    writers: &[Writer<T>],
) {
    let (sizes, group) = (operands.sizes, operands.sizes.group());
    // A task sums the gradients of `q` and `k` over a run of value heads, which keeps those sums smaller than
    // `v`. The run does not depend on the threads, so no bit does.
    let run = (2 * sizes.keys).div_ceil(sizes.values).min(group);
    let (heads, tasks_in_head) = (operands.walks() / group, group.div_ceil(run));
    let of_token = if group > 1 { 2 * sizes.keys } else { 0 };
    let mut sums =
        scratch::zeroed(sizes.batch * sizes.len * sizes.heads * tasks_in_head * of_token);
    let mut rest = &mut sums[..];
    let pieces = (0..heads * tasks_in_head).map(|task| {
        let tokens = operands.sequences[task / tasks_in_head / sizes.heads].len();
        rest.split_off_mut(..tokens * of_token).expect("room for each task")
    });
    let state = || Matrix::zeros(like, sizes.keys, sizes.values);
    let scratch = || Scratch {
        tile: Tile::new(like, operands),
        gradient: TileGradient::new(like, operands),
        state: state(),
        grad_state: state(),
        spans: Vec::new(),
        tiles: Vec::new(),
    };
    for_each_piece(pieces, operands.threads(), scratch, |scratch, task, own| {
        let (head, first) = (task / tasks_in_head, task % tasks_in_head * run);
        for value_head in first..group.min(first + run) {
            let own = (group > 1).then_some(&mut *own);
            let walk = operands.walk(head * group + value_head);
            let mut of_head = walk.head_region();
            if group > 1 {
                of_head = Region { rows: 0..0, ..of_head };
            }
            let regions = [
                given.state.map(|()| walk.state_region()),
                Some(of_head.clone()),
                Some(of_head),
                Some(walk.region(sizes.values)),
                given.log_decay.map(|()| walk.region(sizes.gates)),
                given.beta.map(|()| walk.region(1)),
            ];
            let parts = writers.iter().zip(regions.into_iter().flatten());
            // SAFETY: no two walks have the same value head of the same sequence, and a walk has rows of a head
            // only if no other shares that head.
            let outputs = given.name(parts.map(|part| unsafe { RowWriter::new(part) }));
            scratch.walk_back(&walk, &outputs, own);
        }
    });

    let row = || scratch::zeroed::<T>(sizes.keys);
    for_each_task(if group > 1 { heads } else { 0 }, operands.threads(), row, |total, head| {
        let walk = operands.walk(head * group);
        let AttentionInputs { q, k, .. } = given.name(writers);
        // SAFETY: each head of each sequence is one task's here.
        let outputs = [q, k].map(|writer| unsafe { RowWriter::new((writer, walk.head_region())) });
        let (len, start) = (walk.tokens.len(), walk.tokens.start);
        let parts =
            &sums[(start * sizes.heads + head % sizes.heads * len) * tasks_in_head * of_token..];
        for (place, token) in walk.tokens.clone().enumerate() {
            for (row, writer) in (2 * place..).zip(&outputs) {
                total.fill(T::zeroed());
                for part in parts.chunks(len * of_token).take(tasks_in_head) {
                    add(total, &part[row * sizes.keys..]);
                }
                writer.write(token, total);
            }
        }
    });
}

fn add<T: Accumulator>(total: &mut [T], part: &[T]) {
    total.iter_mut().zip(part).for_each(|(total, &part)| *total = total.plus(part));
}

impl<T: Accumulator, V: Block<Element = T>> Scratch<V> {
    fn walk_back(
        &mut self,
        walk: &Walk<T>,
        outputs: &Outputs<T>,
        mut sums: Option<&mut HeadSums<T>>,
    ) {
        let (operands, tokens) = (walk.operands, walk.tiles());
        let tiles = tokens.len();
        let upstream = operands.of_output.as_ref().expect("a backward pass");
        let span = tiles_in_span(operands, tiles);
        for (states, count) in [(&mut self.spans, tiles.div_ceil(span)), (&mut self.tiles, span)] {
            if states.len() < count {
                states.clear();
                *states = scratch::filled(count, || self.state.clone());
            }
        }
        walk.load_state(operands.state.as_ref(), &mut self.state, &mut self.tile.row);
        walk.load_state(operands.of_last.as_ref(), &mut self.grad_state, &mut self.tile.row);

        let firsts = (0..tiles).step_by(span);
        for first in firsts.clone() {
            self.spans[first / span].copy_from(&self.state);
            if first + span < tiles {
                tokens[first..first + span].iter().for_each(|tokens| self.advance(walk, tokens));
            }
        }
        for first in firsts.rev() {
            let numbers = first..tiles.min(first + span);
            self.state.copy_from(&self.spans[first / span]);
            for number in numbers.clone() {
                self.tiles[number - first].copy_from(&self.state);
                if number + 1 < numbers.end {
                    self.advance(walk, &tokens[number]);
                }
            }
            for number in numbers.rev() {
                let (tile, state, tokens) =
                    (&mut self.tile, &mut self.tiles[number - first], &tokens[number]);
                tile.load(walk, tokens.clone(), true);
                tile.forget(state);
                tile.read(state, false);
                for (token, probe) in tokens.clone().zip(tile.first_query..) {
                    let row =
                        upstream.row(walk.rows(token).1, &mut tile.row[..operands.sizes.values]);
                    self.gradient.seen.set_row(probe, row);
                }
                self.gradient.find(tile, state, &mut self.grad_state);
                tile.forget(&mut self.grad_state);
                self.store(walk, tokens.clone(), outputs, sums.as_deref_mut());
            }
        }
        if let Some(writer) = &outputs.state {
            walk.store_state(writer, &self.grad_state, &mut self.tile.row);
        }
    }

    fn advance(&mut self, walk: &Walk<T>, tokens: &Range<usize>) {
        self.tile.load(walk, tokens.clone(), false);
        self.tile.forget(&mut self.state);
        self.tile.read(&self.state, false);
        self.tile.advance(&mut self.state);
    }

    fn store(
        &mut self,
        walk: &Walk<T>,
        tokens: Range<usize>,
        outputs: &Outputs<T>,
        mut sums: Option<&mut HeadSums<T>>,
    ) {
        let AttentionSizes { keys, gates, .. } = walk.operands.sizes;
        let (gradient, row) = (&self.gradient, &mut self.tile.row);
        for (place, token) in tokens.enumerate() {
            let scaled = [
                (&gradient.queries, &outputs.q, Some(walk.operands.scale)),
                (&gradient.keys, &outputs.k, None),
            ];
            for (sum, (matrix, writer, scale)) in (2 * (token - walk.tokens.start)..).zip(scaled) {
                matrix.copy_row(place, row);
                if let Some(scale) = scale {
                    row.iter_mut().for_each(|value| *value = value.times(scale));
                }
                match &mut sums {
                    Some(sums) => add(&mut sums[sum * keys..][..keys], row),
                    None => writer.write(token, row),
                }
            }
            gradient.updates.copy_row(place, row);
            outputs.v.write(token, row);
            if let Some(writer) = &outputs.log_decay {
                gradient.gates.copy_row(place, row);
                if gates < keys {
                    row[0] = gradient.gates.sum_of_row(place);
                }
                writer.write(token, row);
            }
            if let Some(writer) = &outputs.beta {
                writer.write(token, &gradient.betas[place..]);
            }
        }
    }
}

/// A sequence is one span if the states of its tiles take less than this thread's share of the inputs. That
/// saves a pass, and changes no result. Otherwise there are as many spans as tiles in a span.
fn tiles_in_span<T: Accumulator>(operands: &Operands<T>, tiles: usize) -> usize {
    let inputs = operands.q.elements + operands.k.elements + operands.v.elements;
    let states = (tiles * operands.sizes.keys).saturating_mul(operands.sizes.values);
    let threads = operands.threads().min(operands.walks());
    if states <= 2 * inputs / threads { tiles } else { tiles.isqrt() }.max(1)
}
