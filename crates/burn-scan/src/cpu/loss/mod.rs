//! The cross-entropy. Each pass takes a row a block at a time, so that it reads memory only once.

mod backward;
mod forward;

use burn_core::tensor::DType;
use fearless_simd::Level;
use half::{bf16, f16};

use super::View;
use super::memory::output::Finished;
use super::memory::scratch;
use super::simd::float_bits::FloatBits;
use super::simd::math;
use super::simd::vector::{F32x16, F64x4, Vector, with_vectors};
use crate::call::shared::refusal::{Refusal, Result};
use crate::call::{CrossEntropyCall, IndexError, Spec};

/// The logits in a block, which stays in the nearest cache.
const BLOCK: usize = 4096;

pub(super) fn run(
    call: &CrossEntropyCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let logits = &inputs[0];
    let labels = &Labels::check(call, &inputs[1], logits.spec.shape[1], simd_level)?;
    let loss = Loss { call, inputs, specs, labels, simd_level };
    // An exponential is a long chain of steps. Sixteen slots fill two registers, whose chains overlap.
    with_vectors!(simd_level, |simd| match (call.gradient, logits.spec.dtype) {
        (false, DType::F64) => loss.forward(F64x4::zeros(simd)),
        (false, _) => loss.forward(F32x16::zeros(simd)),
        (true, DType::F64) => loss.backward::<f64, _>(F64x4::zeros(simd)),
        (true, DType::F16) => loss.backward::<f16, _>(F32x16::zeros(simd)),
        (true, DType::BF16) => loss.backward::<bf16, _>(F32x16::zeros(simd)),
        (true, _) => loss.backward::<f32, _>(F32x16::zeros(simd)),
    })
}

/// A call whose labels have been checked.
#[derive(Clone, Copy)]
struct Loss<'a> {
    call: &'a CrossEntropyCall,
    inputs: &'a [View<'a>],
    specs: &'a [Spec],
    labels: &'a Labels,
    simd_level: Level,
}

/// The weight of a logit `x` in the softmax, relative to that of `max`.
#[inline(always)]
fn weight<V: Vector + FloatBits>(x: V, max: V) -> V {
    if const { size_of::<V::Element>() == 4 } {
        math::exp_of_minus(max.minus(x))
    } else {
        x.minus(max).exponential()
    }
}

/// Fewer logits than a vector holds, followed by masked ones.
#[inline(always)]
fn padded<V: Vector>(like: V, logits: &[V::Element]) -> V {
    like.constant(f32::NEG_INFINITY).with_first(logits)
}

struct Labels {
    /// An ignored row has `classes` here.
    of_rows: Vec<usize>,
    classes: usize,
}

impl Labels {
    fn check(
        call: &CrossEntropyCall,
        targets: &View,
        classes: usize,
        simd_level: Level,
    ) -> Result<Self> {
        let given = targets.list::<i64>(simd_level).to_dense();
        let (mut of_rows, is_signed) =
            (scratch::with_capacity(given.len()), targets.spec.dtype.is_int());
        let rule = call.rule();
        for (position, &label) in given.iter().enumerate() {
            let label = if is_signed { label.into() } else { (label as u64).into() };
            of_rows
                .push(rule.resolve(label, position, classes).map_err(refuse)?.unwrap_or(classes));
        }
        Ok(Self { of_rows, classes })
    }

    /// A row's class, or `None` if the row is ignored.
    fn get(&self, row: usize) -> Option<usize> {
        Some(self.of_rows[row]).filter(|&label| label < self.classes)
    }
}

fn refuse(error: IndexError) -> Refusal {
    let (fault, label) = (error.without_advice(), error.index);
    Refusal(format!("{fault}. To skip its rows, pass `CrossEntropy::new().ignore({label})`"))
}
