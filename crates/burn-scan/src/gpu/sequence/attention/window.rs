//! Which tokens each launch takes.
//!
//! Only the device knows how long each packed sequence is, so the host plans from their total. The *tiles* of all
//! sequences are numbered in order, and cut into *blocks*. The blocks are dealt out to the *windows* in turn, and a
//! launch takes one window. A sequence has as many tiles in a window as have been dealt to it there. That is its
//! *piece*, and its pieces take its tokens in the order of the windows.
//!
//! Every window thus has the same number of *slots* for tiles, a long sequence advances a little in each, and a short
//! one takes part in only a few. A batch is planned in the same way.

use burn_core::tensor::DType;
use cubecl::prelude::*;

use super::job::AttentionJob;
use crate::call::AttentionSizes;
use crate::call::shared::refusal::{Refusal, Result};
use crate::gpu::device::limits::{Limits, UNITS};
use crate::gpu::scan::offsets::{Segments, bind_segments};

/// The tokens whose states one unit of the backward pass finds again in its registers.
pub(super) const TILE: usize = 8;

/// The rows of a token, for each value head. The third is the output's gradient times the scale.
pub(super) const UPDATE: usize = 0;
pub(super) const GRAD_V: usize = 1;
pub(super) const GRAD_O: usize = 2;
/// This holds `v - Dᵀk`, and later the terms of the gradient of `beta`.
pub(super) const ERROR: usize = 3;
pub(super) const ROWS: usize = 4;

/// The scratch of a backward pass is one buffer, because a kernel may have only eight. It begins with a *checkpoint*
/// for each block, through which a piece hands its state to the next and gets a gradient back. For each slot, there
/// follow the state before its tile and the gradient of the state after it, and then the rows of its tokens.
#[derive(Clone, Copy)]
pub(super) struct Windows {
    pub count: usize,
    block: usize,
    pub slots: usize,
    /// Where the slots' states and the rows begin in the scratch, and where it ends, in elements.
    first_tile: usize,
    pub first_row: usize,
    pub scratch_len: usize,
}

impl Windows {
    /// `count` windows, or fewer, with up to so many `blocks` in each.
    fn new(sizes: &AttentionSizes, count: usize, blocks: usize) -> Self {
        // This is `first_tile` past the last sequence, which may be the tokens after the last offset.
        let tiles = (sizes.batch * sizes.len + (TILE - 1) * (sizes.entries + 1)) / TILE;
        let block = tiles.div_ceil(count.saturating_mul(blocks));
        let slots = tiles.div_ceil(count * block) * block;
        let of_states =
            |count: usize| count.saturating_mul(sizes.value_heads * sizes.keys * sizes.values);
        let first_tile = of_states(if count > 1 { tiles.div_ceil(block) } else { 0 });
        let first_row = first_tile.saturating_add(of_states(2 * slots));
        let rows =
            (slots * TILE * ROWS).saturating_mul(sizes.value_heads * sizes.values.max(sizes.keys));
        Self {
            count: count.min(tiles.div_ceil(block)),
            block,
            slots,
            first_tile,
            first_row,
            scratch_len: first_row.saturating_add(rows),
        }
    }

    /// The most tokens in a piece. A unit's loops take more turns for each token if it stages several keys.
    fn longest_piece(sizes: &AttentionSizes, limits: Limits) -> usize {
        (limits.tuning.longest_window / sizes.keys.next_power_of_two().div_ceil(UNITS)).max(TILE)
    }

    pub fn of_forward_pass(sizes: &AttentionSizes, limits: Limits) -> Self {
        let tiles = sizes.batch * sizes.len + sizes.entries;
        Self::new(sizes, sizes.len.div_ceil(Self::longest_piece(sizes, limits)), tiles)
    }

    /// Fewer windows take fewer launches. The plan starts with as few as keep the slots' states to half the size of the
    /// inputs and their gradients, or else with the number that takes the least memory for sequences of one length.
    pub fn of_backward_pass(sizes: &AttentionSizes, wide: DType, limits: Limits) -> Result<Self> {
        let (tokens, sequences) = (sizes.batch * sizes.len, sizes.entries.max(1));
        let mean = tokens.div_ceil(sequences);
        let least = (mean / (2 * TILE)).isqrt().max(1);
        let affordable =
            mean * (sizes.keys / sizes.group() + sizes.values) / (2 * sizes.keys * sizes.values);
        let fewest = mean.div_ceil(TILE * affordable.max(least));

        let (room, longest) =
            (limits.addressable_elements(wide), Self::longest_piece(sizes, limits));
        let counts = std::iter::successors(Some(fewest), |&count| {
            (count < tokens + sequences).then_some(2 * count)
        });
        // Fewer blocks need fewer checkpoints, but leave fewer long sequences side by side.
        let plans = counts.flat_map(|count| {
            (0..=sequences.ilog2())
                .map(move |halvings| Self::new(sizes, count, sequences >> halvings))
        });
        let mut plans = plans.filter(|plan| tokens.min(plan.slots * TILE) <= longest);
        plans.clone().find(|plan| plan.scratch_len <= room).ok_or_else(|| {
            let least = plans.by_ref().map(|plan| plan.scratch_len).min().unwrap_or(0);
            Refusal(format!("the gradient needs scratch of {least} elements, and a buffer on this device holds at most {room}"))
        })
    }

    /// Whether a walk has cubes for each slot, and not for each sequence. An empty sequence then has none.
    pub fn walks_by_slot(&self, job: &AttentionJob) -> bool {
        self.count > 1 && self.slots < job.sequences()
    }

    /// For vectors of so many columns.
    pub fn bind_scratch(&self, sizes: &AttentionSizes, vector: usize) -> ScratchLaunch {
        ScratchLaunch::new(
            sizes.value_heads,
            sizes.keys,
            sizes.values / vector,
            self.first_tile / vector,
            self.first_row / vector,
        )
    }

    /// Also gives the types `I` and `W` of the offsets.
    pub fn bind<I: Numeric>(&self, job: &AttentionJob) -> (ScheduleLaunch<I>, [DType; 2]) {
        let (segments, dtypes) = bind_segments(job.inputs.offsets, job.sizes.batch, job.sizes.len);
        (ScheduleLaunch::new(segments, self.count, self.block, self.slots), dtypes)
    }
}

/// The kernels' side of the [`Windows`]. Even malformed offsets give tokens, slots and checkpoints that exist.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Schedule<I: Numeric> {
    segments: Segments<I>,
    pub windows: usize,
    block: usize,
    pub slots: usize,
}

/// A sequence's part of one window.
#[derive(CubeType)]
pub(super) struct Piece {
    pub first_token: usize,
    pub tokens: usize,
    pub first_slot: usize,
    /// The checkpoint before this piece. The one after it is the next.
    pub checkpoint: usize,
    pub is_first: bool,
    pub is_last: bool,
}

#[cube]
impl<I: Numeric> Schedule<I> {
    /// This leaves each sequence enough tiles, wherever it starts, and at most one to spare.
    fn first_tile<W: Numeric>(&self, sequence: usize) -> usize {
        (self.segments.start::<W>(sequence) + comptime![TILE - 1] * sequence) / TILE
    }

    /// The sequence that has the tile in a slot, or the last sequence for a slot that is left over.
    pub fn sequence_in<W: Numeric>(&self, window: usize, slot: usize) -> usize {
        let tile = (slot / self.block * self.windows + window) * self.block + slot % self.block;
        let mut low = 0usize;
        let mut high = self.segments.count - 1;
        while low < high {
            let middle = high - (high - low) / 2;
            if self.first_tile::<W>(middle) <= tile {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        low
    }

    /// How many of the first `items` are dealt to the windows before `window`, in runs of `run`.
    fn dealt_before(&self, items: usize, window: usize, run: usize) -> usize {
        let turn = run * self.windows;
        items / turn * window * run + min(items % turn, window * run)
    }

    /// It has no tokens for a number past the last sequence.
    pub fn piece<W: Numeric>(&self, window: usize, sequence: usize) -> Piece {
        let own = min(sequence, self.segments.count - 1);
        let (start, first) = (self.segments.start::<W>(own), self.first_tile::<W>(own));
        let len =
            select(own == sequence, max(self.segments.start::<W>(own + 1), start) - start, 0usize);
        let end = first + len.div_ceil(TILE);
        let (before, through) = (
            self.dealt_before(first, window, self.block),
            self.dealt_before(first, window + 1, self.block),
        );
        let done = min((self.dealt_before(end, window, self.block) - before) * TILE, len);
        let after = min((self.dealt_before(end, window + 1, self.block) - through) * TILE, len);
        // A sequence has a checkpoint for each of its blocks but the first, and a piece in each window that has any.
        let (first_block, end_block) = (first / self.block, end.div_ceil(self.block));
        let earlier = self.dealt_before(end_block, window, 1usize)
            - self.dealt_before(first_block, window, 1usize);
        Piece {
            first_token: start + done,
            tokens: after - done,
            first_slot: through - before,
            checkpoint: first_block + min(earlier, window),
            is_first: done == 0,
            is_last: after == len,
        }
    }
}

/// Places in the scratch, and in any list of states. They count vectors.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Scratch {
    pub value_heads: usize,
    keys: usize,
    /// In a row of a state.
    pub vectors: usize,
    first_tile: usize,
    first_row: usize,
}

#[cube]
impl Scratch {
    /// State `number`, in a list that has one for each value head.
    pub fn state(&self, number: usize, value_head: usize) -> usize {
        (number * self.value_heads + value_head) * self.keys * self.vectors
    }

    /// The state before a slot's tile, or the gradient of the state after it.
    pub fn state_of_tile(
        &self,
        slot: usize,
        value_head: usize,
        #[comptime] is_gradient: bool,
    ) -> usize {
        self.first_tile + self.state(slot * 2 + comptime![usize::from(is_gradient)], value_head)
    }

    /// An `item` counts the value heads of all the tokens in the slots.
    pub fn row(&self, item: usize, #[comptime] kind: usize) -> usize {
        self.first_row + (item * ROWS + kind) * self.vectors
    }
}
