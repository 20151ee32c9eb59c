//! The pass that finds the gradient of the logits, which takes their place where it can.

use std::ops::Range;

use burn_core::tensor::DType;
use bytemuck::Zeroable;
use half::{bf16, f16};

use super::{BLOCK, FEW_CLASSES, Pass, padded, weight, with_sums};
use crate::algebra::Value;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{Sums, WIDEST_GAP};
use crate::cpu::View;
use crate::cpu::memory::convert::convert;
use crate::cpu::memory::output::{Finished, Output, Start};
use crate::cpu::memory::scratch;
use crate::cpu::memory::view::Source;
use crate::cpu::simd::float_bits::FloatBits;
use crate::cpu::simd::number::{Accumulator, Number};
use crate::cpu::simd::prefetch::{CACHE_LINE, Prefetch};
use crate::cpu::simd::vector::{F32x16, F64x4, Vector, four, with_vectors};

/// All that the gradient of a row's logits depends on:
///
/// 1. Its greatest logit.
/// 2. The factor of each logit's [`weight`].
/// 3. What smoothing takes from each class that is not masked, or what the entropy adds to that factor for a gap of 1.
/// 4. The gradient of the label, or for the entropy that of the greatest logits.
///
/// If the last three are zero, so is the gradient, whatever the logits are.
type Coefficients<T> = [T; 4];

impl Pass<'_> {
    /// `A` is the type that the logits are computed in.
    pub(super) fn differentiate<A: Accumulator>(
        self,
        view: &View,
        rows: &[Coefficients<A>],
    ) -> Result<Finished> {
        with_vectors!(self.simd_level, |simd| match view.spec.dtype {
            DType::F64 =>
                self.in_blocks::<f64, _>(view, F64x4::zeros(simd), bytemuck::cast_slice(rows)),
            DType::F16 =>
                self.in_blocks::<f16, _>(view, F32x16::zeros(simd), bytemuck::cast_slice(rows)),
            DType::BF16 =>
                self.in_blocks::<bf16, _>(view, F32x16::zeros(simd), bytemuck::cast_slice(rows)),
            _ => self.in_blocks::<f32, _>(view, F32x16::zeros(simd), bytemuck::cast_slice(rows)),
        })
    }

    /// `Stored` is the type of the logits.
    fn in_blocks<Stored: Number, V: Vector + FloatBits>(
        self,
        view: &View,
        like: V,
        rows: &[Coefficients<V::Element>],
    ) -> Result<Finished> {
        let (Self { classes, simd_level, .. }, spec) = (self, &view.spec);
        let order = DimOrder::rows(spec.sizes());
        let reused = Output::over(view, spec, &order);
        let logits = reused.is_none().then(|| view.bits::<Stored>(&order, simd_level));
        let output = reused.map_or_else(|| Output::new(spec, &order), Ok)?;
        let start = logits.as_ref().map_or(Start::Ready, Start::Copy);
        let (is_narrow, are_few) = (Stored::DTYPE != V::Element::DTYPE, classes <= FEW_CLASSES);
        // The coefficients of few classes share the cache with their block.
        let most = if are_few { BLOCK / 4 } else { BLOCK };
        let lengths =
            [if is_narrow { most } else { 0 }, if are_few { 4 * (most + V::LEN) } else { 0 }];
        let scratch = || lengths.map(scratch::zeroed::<V::Element>);
        let output = output.in_blocks(&start, most, scratch, |[widened, spread], flat, block| {
            let (end, input) =
                (block.as_ptr_range().end.addr(), logits.as_ref().and_then(Source::dense_memory));
            let input_end = input.map_or(end, |(start, size)| start + (flat + block.len()) * size);
            let next = &[input_end, end].map(|end| end..end + most * size_of::<Stored>());
            if !is_narrow {
                return self.of_block(
                    like,
                    rows,
                    flat,
                    bytemuck::cast_slice_mut(block),
                    spread,
                    next,
                );
            }
            let widened = &mut widened[..block.len()];
            convert(simd_level, block, widened);
            self.of_block(like, rows, flat, widened, spread, next);
            convert(simd_level, widened, block);
        });
        Ok(output.finish())
    }

    /// Replaces the logits from `flat` on by their gradients, and meanwhile asks for the `next` addresses. With few
    /// classes, the rows' coefficients are first `spread` out, so that a vector can cover several rows.
    fn of_block<V: Vector + FloatBits>(
        &self,
        like: V,
        rows: &[Coefficients<V::Element>],
        flat: usize,
        block: &mut [V::Element],
        spread: &mut [V::Element],
        next: &[Range<usize>; 2],
    ) {
        let (classes, end, pitch) = (self.classes, flat + block.len(), spread.len() / 4);
        let mut ahead = [0, 1].map(|tensor| Prefetch::of(&next[tensor..=tensor]));
        let pieces = (flat / classes..end.div_ceil(classes)).map(|row| {
            (row, (row * classes).saturating_sub(flat)..end.min((row + 1) * classes) - flat)
        });
        like.vectorize(
            #[inline(always)]
            || {
                if pitch > 0 {
                    for (row, piece) in pieces.clone() {
                        // A vector that overruns its row is written over by the next row's.
                        for at in piece.step_by(V::LEN) {
                            four!(|place| like
                                .splat(rows[row][place])
                                .store(&mut spread[place * pitch + at..]));
                        }
                    }
                    overwrite(
                        like,
                        block,
                        self.sums,
                        &mut ahead,
                        #[inline(always)]
                        |at| four!(|place| like.load(&spread[place * pitch + at..])),
                    );
                }
                for (row, piece) in pieces {
                    let (coefficients, logits) = (rows[row], &mut block[piece.clone()]);
                    if coefficients[1..].iter().all(|coefficient| coefficient.is_zero()) {
                        logits.fill(Zeroable::zeroed());
                        continue;
                    }
                    if pitch == 0 {
                        let splats = four!(|place| like.splat(coefficients[place]));
                        overwrite(
                            like,
                            logits,
                            self.sums,
                            &mut ahead,
                            #[inline(always)]
                            |_| splats,
                        );
                    }
                    if let Some(gradient) = logits
                        .get_mut(self.label(row).wrapping_sub(flat + piece.start - row * classes))
                    {
                        *gradient = coefficients[3];
                    }
                }
            },
        );
    }
}

/// Replaces some logits by their gradients, given the `coefficients` of the vector at each place.
#[inline(always)]
fn overwrite<V: Vector + FloatBits>(
    like: V,
    logits: &mut [V::Element],
    sums: Sums,
    ahead: &mut [Prefetch; 2],
    coefficients: impl Fn(usize) -> Coefficients<V>,
) {
    let (whole, rest) = logits.split_at_mut(logits.len() / V::LEN * V::LEN);
    let [mut input, mut output] = *ahead;
    with_sums!(sums, |sums| for (place, vector) in whole.chunks_exact_mut(V::LEN).enumerate() {
        input.lines(size_of::<V>().div_ceil(CACHE_LINE));
        output.lines(size_of::<V>().div_ceil(CACHE_LINE));
        gradient(like.load(vector), coefficients(place * V::LEN), sums).store(vector);
    });
    *ahead = [input, output];
    if !rest.is_empty() {
        let last = [gradient(padded(like, rest), coefficients(whole.len()), sums).into_array()];
        rest.copy_from_slice(&bytemuck::cast_slice(&last)[..rest.len()]);
    }
}

/// The gradient of a logit that is not the label's.
#[inline(always)]
fn gradient<V: Vector + FloatBits>(
    x: V,
    [max, scale, extra, of_greatest]: Coefficients<V>,
    sums: Sums,
) -> V {
    let (weight, gap) = (weight(x, max), max.minus(x));
    match sums {
        Sums::Plain => weight.times(scale),
        Sums::Smoothing => weight.times(scale).minus(V::choose(
            x.equals(x.constant(f32::NEG_INFINITY)),
            x.constant(0.),
            extra,
        )),
        Sums::Entropy => {
            let scale = scale.plus(extra.times(gap.least(x.constant(WIDEST_GAP))));
            V::choose(gap.is_zero(), of_greatest, weight.times(scale))
        }
    }
}
