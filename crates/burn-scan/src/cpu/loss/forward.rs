//! The pass that summarises each row.

use burn_core::tensor::DType;
use bytemuck::Zeroable;

use super::summary::{Summary, lowest};
use super::{BLOCK, FEW_CLASSES, Pass, padded, with_sums};
use crate::algebra::Value;
use crate::call::Sums;
use crate::cpu::View;
use crate::cpu::memory::scratch;
use crate::cpu::parallel::{for_each_piece, items_per_task, threads_for};
use crate::cpu::simd::block::WIDEST;
use crate::cpu::simd::float_bits::FloatBits;
use crate::cpu::simd::number::Number;
use crate::cpu::simd::prefetch::{CACHE_LINE, Prefetch};
use crate::cpu::simd::vector::{F32x16, F64x4, Vector, four, with_vectors};

/// The most logits of a row that one thread takes. This is fixed, so the bits never depend on threads.
const PART: usize = 16 * BLOCK;

impl Pass<'_> {
    /// A summary of each row. That of an ignored row means nothing.
    pub(super) fn summaries(self, view: &View) -> Vec<Summary> {
        // An exponential is a long chain of steps. Sixteen slots fill two registers, whose chains overlap.
        with_vectors!(self.simd_level, |simd| match view.spec.dtype {
            DType::F64 => self.summarise(view, F64x4::zeros(simd)),
            _ => self.summarise(view, F32x16::zeros(simd)),
        })
    }

    fn summarise<V: Vector + FloatBits>(self, view: &View, like: V) -> Vec<Summary> {
        let Self { rows, classes, sums, simd_level, .. } = self;
        let (logits, parts) =
            (view.rows::<V::Element>(view.spec.sizes(), simd_level), classes.div_ceil(PART));
        let mut summaries = scratch::filled(rows * parts, || Summary::below(f64::MIN));
        let batch = items_per_task(rows * parts, classes.min(PART));
        let copy = || scratch::zeroed::<V::Element>(BLOCK.min(V::LEN * classes));
        for_each_piece(
            summaries.chunks_mut(batch),
            threads_for(rows * classes),
            copy,
            |copy, task, summaries| {
                if classes <= FEW_CLASSES {
                    for (summaries, row) in
                        summaries.chunks_mut(V::LEN).zip((task * batch..).step_by(V::LEN))
                    {
                        let block = logits
                            .borrow_or_read(row * classes, &mut copy[..summaries.len() * classes]);
                        self.side_by_side(like, block, row, summaries);
                    }
                    return;
                }
                for (summary, number) in summaries.iter_mut().zip(task * batch..) {
                    let (row, part, label) =
                        (number / parts, number % parts, self.label(number / parts));
                    let starts = (part * PART..classes.min((part + 1) * PART)).step_by(BLOCK);
                    for start in starts.take_while(|_| label != classes) {
                        let block = logits.borrow_or_read(
                            row * classes + start,
                            &mut copy[..BLOCK.min(classes - start)],
                        );
                        *summary = summary
                            .merge(of_block(like, block, label.wrapping_sub(start), sums), sums);
                    }
                }
            },
        );
        for row in (0..rows).take_while(|_| parts > 1) {
            let of_parts = summaries[row * parts..][..parts].iter();
            summaries[row] =
                of_parts.fold(Summary::below(f64::MIN), |whole, part| whole.merge(*part, sums));
        }
        summaries.truncate(rows);
        summaries
    }

    /// Summarises the short rows of a `block`, from row `first` on, each in a slot of its own.
    fn side_by_side<V: Vector + FloatBits>(
        &self,
        like: V,
        block: &[V::Element],
        first: usize,
        summaries: &mut [Summary],
    ) {
        like.vectorize(
            #[inline(always)]
            || {
                let (mut columns, mut labels) =
                    ([[V::Element::zeroed(); WIDEST]; FEW_CLASSES], [V::Element::zeroed(); WIDEST]);
                for (slot, row) in block.chunks_exact(self.classes).enumerate().take(WIDEST) {
                    labels[slot] = Number::of_i64(self.label(first + slot) as i64);
                    columns.iter_mut().zip(row).for_each(|(column, &x)| column[slot] = x);
                }
                let (columns, labels, mut max) =
                    (&columns[..self.classes], like.load(&labels), lowest(like));
                for column in columns {
                    max = max.greater(like.load(column));
                }
                let mut all = Summary::below(max);
                for (class, column) in columns.iter().enumerate() {
                    all.add(
                        like.load(column),
                        Some(labels.equals(like.constant(class as f32))),
                        self.sums,
                    );
                }
                for (slot, summary) in summaries.iter_mut().enumerate() {
                    *summary = all.reduced(
                        #[inline(always)]
                        |field, _| bytemuck::cast_slice(&[field.into_array()])[slot],
                    );
                }
            },
        );
    }
}

/// The number of each slot.
#[inline(always)]
fn slots<V: Vector>(like: V) -> V {
    like.load(&std::array::from_fn::<_, WIDEST, _>(|slot| Number::of_i64(slot as i64)))
}

/// Joins a vector's slots in a tree.
#[inline(always)]
fn fold_slots<V: Vector>(vector: V, join: fn(V::Element, V::Element) -> V::Element) -> V::Element {
    let mut array = vector.into_array();
    let slots: &mut [V::Element] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut array));
    four!(|level| for slot in 0..V::LEN >> (level + 1) {
        slots[slot] = join(slots[slot], slots[slot + (V::LEN >> (level + 1))]);
    });
    slots[0]
}

/// `label` may lie beyond the `block`.
fn of_block<V: Vector + FloatBits>(
    like: V,
    block: &[V::Element],
    label: usize,
    sums: Sums,
) -> Summary {
    like.vectorize(
        #[inline(always)]
        || {
            let (whole, rest) = block.split_at(block.len() / V::LEN * V::LEN);
            // The last vector is filled up with masked classes, which change nothing.
            let last = padded(like, rest);
            // A NaN may be passed over here, but it reaches the sum.
            let mut max = lowest(like).greater(last);
            for vector in whole.chunks_exact(V::LEN) {
                max = max.greater(like.load(vector));
            }
            let mut summary = Summary::below(like.splat(fold_slots(max, Vector::greater)));

            // The logits that follow this block in memory are usually the next.
            let end = block.as_ptr_range().end.addr();
            let next = end..end + size_of_val(block);
            let mut ahead = Prefetch::of(std::slice::from_ref(&next));
            // Only the vector that has the label, and the last, are searched for it.
            let (before, after) = whole.split_at((label / V::LEN * V::LEN).min(whole.len()));
            let (with_label, after) = after.split_at(V::LEN.min(after.len()));
            for part in [before, after] {
                with_sums!(sums, |sums| for vector in part.chunks_exact(V::LEN) {
                    ahead.lines(size_of::<V>().div_ceil(CACHE_LINE));
                    summary.add(like.load(vector), None, sums);
                });
            }
            let label = like
                .constant(if label < block.len() { label as f32 } else { -1. })
                .minus(slots(like));
            if !with_label.is_empty() {
                summary.add(
                    like.load(with_label),
                    Some(label.equals(like.constant(before.len() as f32))),
                    sums,
                );
            }
            summary.add(last, Some(label.equals(like.constant(whole.len() as f32))), sums);
            summary.reduced(
                #[inline(always)]
                |field, is_max| {
                    fold_slots(field, if is_max { Vector::greater } else { Value::plus })
                },
            )
        },
    )
}
