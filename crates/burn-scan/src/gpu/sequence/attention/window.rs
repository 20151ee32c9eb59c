//! The tokens that one launch takes of each sequence, and the scratch that a backward pass keeps for them.
//!
//! That scratch is one buffer, because a kernel may have only eight. It holds each sequence's state at the
//! start of every window. For the current window, it also holds the state before each tile, the gradient of
//! the state after each tile, and a few rows for each token.

use burn_core::tensor::DType;
use cubecl::prelude::*;

use super::job::AttentionJob;
use crate::call::shared::refusal::{Result, require};
use crate::gpu::device::limits::MAX_ELEMENTS;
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

pub(super) struct Windows {
    pub len: usize,
    /// Enough for a sequence that has every token of its row of the batch.
    pub count: usize,
    /// Where the tiles' states and the rows begin in the scratch, and where it ends, in elements.
    pub first_tile: usize,
    pub first_row: usize,
    pub scratch_len: usize,
}

impl Windows {
    pub fn of_forward_pass(job: &AttentionJob) -> Self {
        let len = job.limits.tuning.longest_window;
        Self {
            len,
            count: job.sizes.len.div_ceil(len),
            first_tile: 0,
            first_row: 0,
            scratch_len: 0,
        }
    }

    /// Longer windows take fewer launches. They are as long as keeps the tiles' states to half the size of
    /// the inputs and their gradients, but never shorter than the length that takes the least memory.
    pub fn of_backward_pass(job: &AttentionJob) -> Result<Self> {
        let (sizes, sequences) = (job.sizes, job.sequences());
        let (tokens, state) = (sizes.batch * sizes.len, sizes.keys * sizes.values);
        let least = (tokens / sequences / (2 * TILE)).isqrt().max(1);
        let affordable =
            tokens / sequences * (sizes.keys / sizes.group() + sizes.values) / (2 * state);
        let most = job.limits.tuning.longest_window.min(sizes.len).div_ceil(TILE);
        let plan = |tiles: usize| {
            let len = tiles * TILE;
            let of_states = |count: usize| count as u128 * (sizes.value_heads * state) as u128;
            let first_tile = of_states(tokens / len + sequences);
            let first_row = first_tile + of_states(2 * sequences * tiles);
            let rows = (sequences * len) as u128
                * (sizes.value_heads * ROWS * sizes.values.max(sizes.keys)) as u128;
            (len, [first_tile, first_row, first_row + rows])
        };
        let room =
            (job.limits.buffer_bytes / job.wide.size() as u64).min(MAX_ELEMENTS as u64).into();
        let mut plans = (least.min(most)..=affordable.max(least).min(most)).rev().map(plan);
        let (len, places) =
            plans.find(|(_, [.., end])| *end <= room).unwrap_or_else(|| plan(least.min(most)));
        require!(
            places[2] <= room,
            "the gradient needs scratch of {} elements, and a buffer on this device holds at most {room}",
            places[2]
        );
        let [first_tile, first_row, scratch_len] = places.map(|place| place as usize);
        Ok(Self { len, count: sizes.len.div_ceil(len), first_tile, first_row, scratch_len })
    }

    /// Also gives the types `I` and `W` of the offsets.
    pub fn bind<I: Numeric>(
        &self,
        job: &AttentionJob,
        number: usize,
    ) -> (WindowLaunch<I>, [DType; 2]) {
        let (segments, dtypes) = bind_segments(job.inputs.offsets, job.sizes.batch, job.sizes.len);
        let window = WindowLaunch::new(
            segments,
            number,
            self.len,
            job.sizes.value_heads,
            job.sizes.keys,
            job.sizes.values / job.vector,
            self.first_tile / job.vector,
            self.first_row / job.vector,
        );
        (window, dtypes)
    }
}

/// Places count vectors.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Window<I: Numeric> {
    pub segments: Segments<I>,
    pub number: usize,
    pub len: usize,
    pub value_heads: usize,
    pub keys: usize,
    /// In a row of a state.
    pub vectors: usize,
    first_tile: usize,
    first_row: usize,
}

#[cube]
impl<I: Numeric> Window<I> {
    /// A sequence's first token in this window, and how many it has from there to its end.
    pub fn tokens<W: Numeric>(&self, sequence: usize) -> (usize, usize) {
        let first = self.segments.start::<W>(sequence) + self.number * self.len;
        let end = self.segments.start::<W>(sequence + 1);
        (first, select(sequence < self.segments.count, max(first, end) - first, 0usize))
    }

    /// State number `slot`, in a list that has one for each value head.
    pub fn state(&self, slot: usize, value_head: usize) -> usize {
        (slot * self.value_heads + value_head) * self.keys * self.vectors
    }

    /// The state before the window that begins at token `first`. No two windows have the same slot.
    pub fn state_before(&self, sequence: usize, first: usize, value_head: usize) -> usize {
        self.state(first / self.len + sequence, value_head)
    }

    /// The state before a tile, or the gradient of the state after it.
    pub fn state_of_tile(
        &self,
        sequence: usize,
        tile: usize,
        value_head: usize,
        #[comptime] is_gradient: bool,
    ) -> usize {
        let slot = (sequence * (self.len / TILE) + tile) * 2 + comptime![usize::from(is_gradient)];
        self.first_tile + self.state(slot, value_head)
    }

    /// Counts the value heads of the window's tokens in all sequences.
    pub fn item(&self, sequence: usize, place: usize, value_head: usize) -> usize {
        (sequence * self.len + place) * self.value_heads + value_head
    }

    pub fn row(&self, item: usize, #[comptime] kind: usize) -> usize {
        self.first_row + (item * ROWS + kind) * self.vectors
    }
}
