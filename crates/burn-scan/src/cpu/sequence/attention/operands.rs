//! A call's inputs, and the rows of them that belong to one value head of one sequence.

use std::ops::Range;

use fearless_simd::Level;

use super::matrix::Matrix;

use crate::call::shared::refusal::Result;
use crate::call::{AttentionCall, AttentionSizes};
use crate::cpu::View;
use crate::cpu::memory::scratch;
use crate::cpu::memory::view::Source;
use crate::cpu::memory::writer::{Region, RowWriter};
use crate::cpu::parallel::threads_for;
use crate::cpu::scan::offsets;
use crate::cpu::simd::block::Block;
use crate::cpu::simd::number::{Accumulator, Number};

/// The most tokens in a tile.
pub(super) const TILE: usize = 16;

/// A gate whose logarithm is below this is *closed*: it is zero even in f64.
const CLOSED: f32 = -746.;

pub(super) struct Operands<'a, T: Number> {
    pub sizes: AttentionSizes,
    /// Each one's tokens, counted through the batch.
    pub sequences: Vec<Range<usize>>,
    pub scale: T,
    pub state: Option<Source<'a, T>>,
    pub q: Source<'a, T>,
    pub k: Source<'a, T>,
    pub v: Source<'a, T>,
    pub log_decay: Option<Source<'a, T>>,
    has_closed_gate: bool,
    pub beta: Option<Source<'a, T>>,
    pub of_output: Option<Source<'a, T>>,
    pub of_last: Option<Source<'a, T>>,
}

impl<'a, T: Accumulator> Operands<'a, T> {
    pub fn new(call: &AttentionCall, inputs: &'a [View], simd_level: Level) -> Result<Self> {
        let (sizes, named) = (View::sizes_of(call, inputs)?, call.inputs.name(inputs));
        let whole = |view: &'a View| view.rows(view.spec.sizes(), simd_level);
        Ok(Self {
            sizes,
            sequences: offsets::sequences(named.offsets, [sizes.batch, sizes.len], simd_level)?,
            scale: call.scale.cast(),
            state: named.state.map(|state| state.rows(&sizes.of_states(), simd_level)),
            q: whole(named.q),
            k: whole(named.k),
            v: whole(named.v),
            log_decay: named
                .log_decay
                .map(|gate| gate.rows(&sizes.of_tokens(sizes.gates), simd_level)),
            has_closed_gate: named
                .log_decay
                .map(whole)
                .is_some_and(|gates| any_closed(&gates, 0..gates.elements)),
            beta: named.beta.map(|beta| beta.rows(&sizes.of_tokens(1), simd_level)),
            of_output: named.of_output.map(whole),
            of_last: named.of_last.map(whole),
        })
    }

    pub fn threads(&self) -> usize {
        threads_for(self.v.elements.saturating_mul(self.sizes.keys))
    }

    pub fn walks(&self) -> usize {
        self.sequences.len() * self.sizes.value_heads
    }

    /// Walks are numbered by sequence, and then by value head.
    pub fn walk(&self, number: usize) -> Walk<'_, T> {
        let (sequence, value_head) =
            (number / self.sizes.value_heads, number % self.sizes.value_heads);
        Walk {
            operands: self,
            tokens: self.sequences[sequence].clone(),
            head: value_head / self.sizes.group(),
            value_head,
            first_state_row: (sequence < self.sizes.entries).then_some(number * self.sizes.keys),
        }
    }
}

fn any_closed<T: Accumulator>(log_decay: &Source<T>, flats: Range<usize>) -> bool {
    const BLOCK: usize = 64;
    let (mut copy, closed) = ([T::zeroed(); BLOCK], T::of_f32(CLOSED));
    flats.clone().step_by(BLOCK).any(|flat| {
        let block = log_decay.borrow_or_read(flat, &mut copy[..BLOCK.min(flats.end - flat)]);
        block.iter().fold(false, |any, &gate| any | (gate < closed))
    })
}

/// One value head of one sequence.
pub(super) struct Walk<'a, T: Number> {
    pub operands: &'a Operands<'a, T>,
    pub tokens: Range<usize>,
    head: usize,
    value_head: usize,
    /// `None` for the tokens after the last offset, which have no entry in the states.
    first_state_row: Option<usize>,
}

impl<T: Accumulator> Walk<'_, T> {
    /// The tokens of each tile. A closed gate begins a tile, since only there can it clear a state that is not
    /// finite: the products within a tile would carry that past it.
    pub fn tiles(&self) -> Vec<Range<usize>> {
        let Operands { log_decay, has_closed_gate, sizes, .. } = self.operands;
        let gates = log_decay.as_ref().filter(|_| *has_closed_gate);
        let (mut start, len) = (self.tokens.start, self.tokens.len());
        let mut tiles =
            scratch::with_capacity(if gates.is_some() { len } else { len.div_ceil(TILE) });
        while start < self.tokens.end {
            let end = self.tokens.end.min(start + TILE);
            let closed = gates.and_then(|gates| {
                let first = |token: usize| self.rows(token).1 * sizes.gates;
                (start + 1..end)
                    .find(|&token| any_closed(gates, first(token)..first(token) + sizes.gates))
            });
            tiles.push(start..closed.unwrap_or(end));
            start = closed.unwrap_or(end);
        }
        tiles
    }

    /// A token's row in `q` and `k`, and its row in the tensors that have value heads.
    #[inline(always)]
    pub fn rows(&self, token: usize) -> (usize, usize) {
        let sizes = &self.operands.sizes;
        (token * sizes.heads + self.head, token * sizes.value_heads + self.value_head)
    }

    /// Reads this walk's entry of some states, or else zeros. `row` is scratch.
    pub fn load_state<V: Block<Element = T>>(
        &self,
        from: Option<&Source<T>>,
        state: &mut Matrix<V>,
        row: &mut [T],
    ) {
        let AttentionSizes { keys, values, .. } = self.operands.sizes;
        let Some((source, first)) = from.zip(self.first_state_row) else { return state.clear() };
        state.load(source, first, keys, &mut row[..values]);
    }

    pub fn store_state<V: Block<Element = T>>(
        &self,
        writer: &RowWriter<T>,
        state: &Matrix<V>,
        row: &mut [T],
    ) {
        for (key, number) in self.state_region().rows.enumerate() {
            state.copy_row(key, row);
            writer.write(number, row);
        }
    }

    /// Its part of the states, by key.
    pub fn state_region(&self) -> Region {
        let AttentionSizes { keys, values, .. } = self.operands.sizes;
        Region::of_groups(
            self.first_state_row.map_or(0..0, |first| first..first + keys),
            0..1,
            1,
            values,
        )
    }

    /// Its part of a tensor that has `width` numbers for each value head of each token.
    pub fn region(&self, width: usize) -> Region {
        let own = self.value_head..self.value_head + 1;
        Region::of_groups(self.tokens.clone(), own, self.operands.sizes.value_heads, width)
    }

    /// The part of `q` or `k` that it shares with the other walks of its head.
    pub fn head_region(&self) -> Region {
        let AttentionSizes { heads, keys, .. } = self.operands.sizes;
        Region::of_groups(self.tokens.clone(), self.head..self.head + 1, heads, keys)
    }
}
