//! Reads a `[batch, len, channels]` tensor as rows of channels, whichever of its last two dims is dense.

use std::ops::Range;

use fearless_simd::Level;

use crate::call::shared::layout::DimOrder;
use crate::cpu::View;
use crate::cpu::memory::grid::{Grid, OutputGrid};
use crate::cpu::memory::scratch::Aligned;
use crate::cpu::memory::view::Source;
use crate::cpu::simd::number::Accumulator;
use crate::cpu::simd::prefetch::Prefetch;
use crate::cpu::simd::transpose::Transposition;

pub(super) struct Tokens<'a, T> {
    pub source: Source<'a, T>,
    /// Whether `source` is in the order `[batch, channels, len]`, as a transposed tensor is in memory.
    pub is_channels_first: bool,
    len: usize,
    channels: usize,
    simd_level: Level,
}

impl<'a, T: Accumulator> Tokens<'a, T> {
    pub fn new(view: &'a View, simd_level: Level) -> Self {
        let sizes = view.spec.sizes();
        let (len, channels) = (sizes[1], sizes[2]);
        let is_channels_first = view.strides[1] == 1 && len > 1 && channels > 1;
        let order =
            DimOrder::row_major(sizes, 1).with_lanes_apart(if is_channels_first { 1 } else { 2 });
        Self {
            source: view.source(&order, sizes, simd_level),
            is_channels_first,
            len,
            channels,
            simd_level,
        }
    }

    /// Copies some `tokens` of one sequence, counted through the batch, to rows of `pitch` elements.
    pub fn read(
        &self,
        tokens: Range<usize>,
        channels: Range<usize>,
        (to, pitch): (&mut [T], usize),
        stage: &mut Aligned<T>,
    ) {
        if !self.is_channels_first || tokens.is_empty() {
            for (token, row) in tokens.zip(to.chunks_exact_mut(pitch)) {
                self.source
                    .read(token * self.channels + channels.start, &mut row[..channels.len()]);
            }
            return;
        }
        let first = (tokens.start / self.len * self.channels + channels.start) * self.len
            + tokens.start % self.len;
        let size = [channels.len(), tokens.len()];
        let runs = self.source.grid(first, size, self.len as isize).unwrap_or_else(|| {
            let stage = stage.grown_to(channels.len() * tokens.len());
            for (run, flat) in stage.chunks_exact_mut(tokens.len()).zip((first..).step_by(self.len))
            {
                self.source.read(flat, run);
            }
            Grid::of(stage, size, tokens.len())
        });
        let rows = OutputGrid::both(to, [tokens.len(), pitch], pitch).1;
        Transposition::IntoTile(runs, rows).run(self.simd_level, &mut Prefetch::of(&[]));
    }
}
