//! The forward pass of a tensor whose tokens are adjacent in memory. A vector holds neighbouring tokens of one
//! channel, and `y` gets the same layout, so nothing is transposed. The sums have the same order.

use std::ops::Range;

use super::{Convolution, sigmoid};
use crate::call::{ConvolutionCall, ConvolutionSizes};
use crate::cpu::memory::scratch;
use crate::cpu::memory::writer::Writer;
use crate::cpu::parallel::for_each_range;
use crate::cpu::simd::block::Block;
use crate::cpu::simd::number::Accumulator;
use crate::cpu::simd::prefetch::{CACHE_LINE, Prefetch};
use crate::cpu::simd::vector::four;

/// A shorter sequence would leave too much of four vectors empty.
const SHORTEST: usize = 128;
/// The most tokens that are copied at a time.
const RUN: usize = 1024;

impl<T: Accumulator, V: Block<Element = T>> Convolution<'_, V> {
    pub(super) fn runs_along_tokens(&self, call: &ConvolutionCall) -> bool {
        let is_plain = !call.inputs.is_gradient() && call.inputs.offsets.is_none();
        is_plain && self.x.is_channels_first && self.sizes.len >= SHORTEST
    }

    pub(super) fn forward_along_tokens(&self, y: &Writer<T>) {
        let ConvolutionSizes { batch, len, channels, width, .. } = self.sizes;
        let (history, runs) = (width - 1, len.div_ceil(RUN));
        let scratch = || [RUN + history, RUN].map(scratch::zeroed::<T>);
        for_each_range(
            batch * channels * runs,
            len.min(RUN) * width,
            scratch,
            |[extended, sums], tasks| {
                for task in tasks {
                    let (row, first) = (task / runs, task % runs * RUN);
                    let (sequence, channel, count) =
                        (row / channels, row % channels, RUN.min(len - first));
                    let (of_state, of_x) =
                        extended[..history + count].split_at_mut(history.saturating_sub(first));
                    for (position, value) in (first..).zip(of_state.chunks_mut(1)) {
                        match &self.state {
                            Some(state) => state
                                .read((sequence * history + position) * channels + channel, value),
                            None => value.fill(T::zeroed()),
                        }
                    }
                    self.x.source.read(row * len + first.saturating_sub(history), of_x);
                    let later = row * len + first + RUN;
                    let ahead = [self.x.source.dense_memory(), Some(y.memory())].map(|memory| {
                        memory.map_or(0..0, |(origin, size)| {
                            origin + later * size..origin + (later + count) * size
                        })
                    });
                    self.convolve_run(
                        channel,
                        &ahead,
                        extended,
                        &mut sums[..count.next_multiple_of(4 * V::LEN)],
                    );
                    // SAFETY: each run of each channel is one task's.
                    unsafe { y.write(row * len + first, &sums[..count]) };
                }
            },
        );
    }

    /// Meanwhile it asks for the memory `ahead` in `x` and in `y`, which the copies would otherwise wait for.
    fn convolve_run(
        &self,
        channel: usize,
        ahead: &[Range<usize>; 2],
        extended: &[T],
        sums: &mut [T],
    ) {
        let (like, taps) =
            (self.like, &self.weight[channel * self.sizes.width..][..self.sizes.width]);
        let bias = self.bias.map_or(T::zeroed(), |bias| bias[channel]);
        like.vectorize(
            #[inline(always)]
            || {
                let mut ahead = [0, 1].map(|tensor| Prefetch::of(&ahead[tensor..=tensor]));
                for (first, to) in (0..).step_by(4 * V::LEN).zip(sums.chunks_exact_mut(4 * V::LEN))
                {
                    ahead.iter_mut().for_each(|ahead| ahead.lines(4 * size_of::<V>() / CACHE_LINE));
                    let mut sums = [like.splat(bias); 4];
                    for (&tap, inputs) in taps.iter().zip(extended[first..].windows(4 * V::LEN)) {
                        sums = four!(|part| like
                            .splat(tap)
                            .mul_add(like.load(&inputs[part * V::LEN..]), sums[part]));
                    }
                    for (sum, to) in sums.into_iter().zip(to.chunks_exact_mut(V::LEN)) {
                        if self.silu { sum.times(sigmoid(sum)) } else { sum }.store(to);
                    }
                }
            },
        );
    }
}
