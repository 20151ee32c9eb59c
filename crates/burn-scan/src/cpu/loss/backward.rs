//! The gradient of the logits, which takes their place where it can.

use bytemuck::Zeroable;

use super::{BLOCK, Loss, padded, weight};
use crate::algebra::Value;
use crate::call::STATISTICS;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::cpu::memory::convert::convert;
use crate::cpu::memory::output::{Finished, Output, Start};
use crate::cpu::memory::scratch;
use crate::cpu::memory::view::Source;
use crate::cpu::simd::float_bits::FloatBits;
use crate::cpu::simd::number::Number;
use crate::cpu::simd::prefetch::{CACHE_LINE, Prefetch};
use crate::cpu::simd::vector::Vector;

/// All that the gradient of a row's logits depends on.
#[derive(Clone, Copy)]
struct Row<T> {
    statistics: [T; STATISTICS],
    upstream: T,
}

impl Loss<'_> {
    /// `Stored` is the type of the logits.
    pub(super) fn backward<Stored: Number, V: Vector + FloatBits>(
        self,
        like: V,
    ) -> Result<Vec<Finished>> {
        let Self { inputs, specs, labels, simd_level, .. } = self;
        let (order, classes) = (DimOrder::rows(specs[0].sizes()), labels.classes);
        let [statistics, upstream] =
            [2, 3].map(|place| inputs[place].list::<V::Element>(simd_level).to_dense());
        let (statistics, count) = statistics.as_chunks::<STATISTICS>();
        let upstream = |row: usize| match count {
            [count] => upstream[0].divided_by(*count),
            _ => upstream[row],
        };

        let reused = Output::over(&inputs[0], &specs[0], &order);
        let logits = reused.is_none().then(|| inputs[0].bits::<Stored>(&order, simd_level));

        // `block` has the logits from `flat` on, which may belong to several rows. `end` is the address at
        // which their gradients end.
        let differentiate = |flat: usize, mut block: &mut [V::Element], end: usize| {
            let input_end = logits
                .as_ref()
                .and_then(Source::dense_memory)
                .map_or(end, |(start, size)| start + (flat + block.len()) * size);
            let next = [input_end, end].map(|end| end..end + BLOCK * size_of::<Stored>());
            let mut ahead = [0, 1].map(|tensor| Prefetch::of(&next[tensor..=tensor]));
            let (mut row, mut first) = (flat / classes, flat % classes);
            while !block.is_empty() {
                let logits;
                (logits, block) = block.split_at_mut(block.len().min(classes - first));
                let upstream = upstream(row);
                match labels.get(row) {
                    Some(label) if !upstream.is_zero() => {
                        let row = Row { statistics: statistics[row], upstream };
                        overwrite(like, row, logits, label.wrapping_sub(first), &mut ahead);
                    }
                    _ => logits.fill(Zeroable::zeroed()),
                }
                (row, first) = (row + 1, 0);
            }
        };
        let output = reused.map_or_else(|| Output::new(&specs[0], &order), Ok)?;
        let start = logits.as_ref().map_or(Start::Ready, Start::Copy);
        let is_narrow = Stored::DTYPE != V::Element::DTYPE;
        let widened = || scratch::zeroed::<V::Element>(if is_narrow { BLOCK } else { 0 });
        let output = output.in_blocks(&start, BLOCK, widened, |widened, flat, block| {
            let end = block.as_ptr_range().end.addr();
            if !is_narrow {
                return differentiate(flat, bytemuck::cast_slice_mut(block), end);
            }
            let widened = &mut widened[..block.len()];
            convert(simd_level, block, widened);
            differentiate(flat, widened, end);
            convert(simd_level, widened, block);
        });
        Ok(vec![output.finish()])
    }
}

/// Replaces some logits of one row by their gradients. `label` may lie beyond them. Meanwhile it asks for the
/// next block of the input and of the output.
fn overwrite<V: Vector + FloatBits>(
    like: V,
    Row { statistics: [max, inverse_sum, share, of_label], upstream }: Row<V::Element>,
    logits: &mut [V::Element],
    label: usize,
    ahead: &mut [Prefetch; 2],
) {
    like.vectorize(
        #[inline(always)]
        || {
            let (max, smooths) = (like.splat(max), !share.is_zero());
            let scale = like.splat(inverse_sum.times(upstream));
            let smoothed = like.splat(share.times(upstream));
            let smoothed = smooths.then_some(smoothed);
            let mut vectors = logits.chunks_exact_mut(V::LEN);
            let [mut input, mut output] = *ahead;
            for vector in &mut vectors {
                input.lines(size_of::<V>().div_ceil(CACHE_LINE));
                output.lines(size_of::<V>().div_ceil(CACHE_LINE));
                gradient(like.load(vector), max, scale, smoothed).store(vector);
            }
            *ahead = [input, output];
            let rest = vectors.into_remainder();
            if !rest.is_empty() {
                let last = [gradient(padded(like, rest), max, scale, smoothed).into_array()];
                rest.copy_from_slice(&bytemuck::cast_slice(&last)[..rest.len()]);
            }
            if let Some(gradient) = logits.get_mut(label) {
                *gradient = of_label.times(upstream);
            }
        },
    );
}

/// The gradient of a logit that is not the label's. Smoothing takes `smoothed` from each one that is not masked.
#[inline(always)]
fn gradient<V: Vector + FloatBits>(x: V, max: V, scale: V, smoothed: Option<V>) -> V {
    let plain = weight(x, max).times(scale);
    let Some(smoothed) = smoothed else { return plain };
    V::choose(x.equals(x.constant(f32::NEG_INFINITY)), plain, plain.minus(smoothed))
}
