//! The gradient of the logits, which takes their place where it can.

use bytemuck::Zeroable;

use super::{BLOCK, Loss};
use crate::algebra::Value;
use crate::call::STATISTICS;
use crate::call::layout::DimOrder;
use crate::call::refusal::Result;
use crate::cpu::convert::convert;
use crate::cpu::number::Number;
use crate::cpu::output::{Finished, Output, Start};
use crate::cpu::scratch;
use crate::cpu::vector::Vector;

/// All that the gradient of a row's logits depends on.
#[derive(Clone, Copy)]
struct Row<V> {
    max: V,
    inverse_sum: V,
    share: V,
    upstream: V,
}

impl<V: Value> Row<V> {
    /// `own` is the probability that the label has beyond its share, or zero for any other class.
    #[inline(always)]
    fn gradient(self, x: V, own: V) -> V {
        let probability = x.minus(self.max).exponential().times(self.inverse_sum);
        let is_masked = x.equals(x.constant(f32::NEG_INFINITY));
        let wanted = V::choose(is_masked, own, own.plus(self.share));
        probability.minus(wanted).times(self.upstream)
    }
}

impl Loss<'_> {
    /// `Stored` is the type of the logits.
    pub(super) fn backward<Stored: Number, V: Vector>(self, like: V) -> Result<Vec<Finished>> {
        let Self { call, inputs, specs, labels, simd_level } = self;
        let (order, classes) = (DimOrder::rows(specs[0].sizes()), specs[0].shape[1]);
        let [statistics, upstream] =
            [2, 3].map(|place| inputs[place].list::<V::Element>(simd_level).to_dense());
        let (statistics, count) = statistics.as_chunks::<STATISTICS>();
        let upstream = |row: usize| match count {
            [count] => upstream[0].divided_by(*count),
            _ => upstream[row],
        };
        let own: V::Element = (1. - call.smoothing).cast();

        // `block` has the logits from `flat` on, which may belong to several rows.
        let differentiate = |flat: usize, mut block: &mut [V::Element]| {
            let (mut row, mut first) = (flat / classes, flat % classes);
            while !block.is_empty() {
                let logits;
                (logits, block) = block.split_at_mut(block.len().min(classes - first));
                let ([max, inverse_sum, share], upstream) = (statistics[row], upstream(row));
                match labels[row] {
                    Some(label) if !upstream.is_zero() => {
                        let row = Row { max, inverse_sum, share, upstream };
                        overwrite(like, row, logits, label.wrapping_sub(first), own);
                    }
                    _ => logits.fill(Zeroable::zeroed()),
                }
                (row, first) = (row + 1, 0);
            }
        };
        let logits = inputs[0].bits::<Stored>(&order, simd_level);
        let (output, start) = match Output::over(&inputs[0], &specs[0], &order) {
            Some(output) => (output, Start::Ready),
            None => (Output::new(&specs[0], &order)?, Start::Copy(&logits)),
        };
        let is_narrow = Stored::DTYPE != V::Element::DTYPE;
        let widened = || scratch::zeroed::<V::Element>(if is_narrow { BLOCK } else { 0 });
        let output = output.in_blocks(&start, BLOCK, widened, |widened, flat, block| {
            if !is_narrow {
                return differentiate(flat, bytemuck::cast_slice_mut(block));
            }
            let widened = &mut widened[..block.len()];
            convert(simd_level, block, widened);
            differentiate(flat, widened);
            convert(simd_level, widened, block);
        });
        Ok(vec![output.finish()])
    }
}

/// Replaces some logits of one row by their gradients. `label` may lie beyond them.
fn overwrite<V: Vector>(
    like: V,
    row: Row<V::Element>,
    logits: &mut [V::Element],
    label: usize,
    own: V::Element,
) {
    like.vectorize(
        #[inline(always)]
        || {
            let of_label = logits.get(label).map(
                #[inline(always)]
                |&x| row.gradient(x, own),
            );
            let (zero, Row { max, inverse_sum, share, upstream }) = (V::Element::zeroed(), row);
            let wide = Row {
                max: like.splat(max),
                inverse_sum: like.splat(inverse_sum),
                share: like.splat(share),
                upstream: like.splat(upstream),
            };
            let mut vectors = logits.chunks_exact_mut(V::LEN);
            for vector in &mut vectors {
                wide.gradient(like.load(vector), like.splat(zero)).store(vector);
            }
            for x in vectors.into_remainder() {
                *x = row.gradient(*x, zero);
            }
            if let Some(gradient) = of_label {
                logits[label] = gradient;
            }
        },
    );
}
