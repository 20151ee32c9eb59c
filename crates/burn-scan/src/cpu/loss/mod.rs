//! The cross-entropy and the log-probabilities, which share their two passes over the logits. Each pass takes a row a
//! block at a time, so that it reads memory only once.

mod backward;
pub(super) mod cross_entropy;
mod forward;
pub(super) mod log_probs;
mod summary;

use fearless_simd::Level;

use super::View;
use super::simd::float_bits::FloatBits;
use super::simd::math;
use super::simd::vector::Vector;
use crate::call::Sums;

/// The logits in a block, which stays in the nearest cache.
const BLOCK: usize = 4096;
/// With up to so many classes, a vector holds several rows.
const FEW_CLASSES: usize = 32;

/// A pass over the logits, whose rows lie along their last dim.
#[derive(Clone, Copy)]
struct Pass<'a> {
    rows: usize,
    classes: usize,
    /// Each row's class, or `classes` if the row is ignored. It is empty if the rows have no labels.
    labels: &'a [usize],
    sums: Sums,
    simd_level: Level,
}

impl Pass<'_> {
    fn new(logits: &View, sums: Sums, simd_level: Level) -> Self {
        let (&classes, rows) = logits.spec.sizes().split_last().expect("a dim of classes");
        Self { rows: rows.iter().product(), classes, labels: &[], sums, simd_level }
    }

    /// Without labels, this is no class, and is not that of an ignored row.
    #[inline(always)]
    fn label(&self, row: usize) -> usize {
        self.labels.get(row).copied().unwrap_or(usize::MAX)
    }
}

/// Evaluates `$body` with `$constant` as a constant that equals `$sums`, so that no loop in it tests which they are.
macro_rules! with_sums {
    ($sums:expr, |$constant:ident| $body:expr) => {
        $crate::cpu::loss::with_sums!($sums, $constant, $body, Plain Smoothing Entropy)
    };
    ($sums:expr, $constant:ident, $body:expr, $($name:ident)+) => {
        match $sums { $(Sums::$name => { let $constant = Sums::$name; $body })+ }
    };
}
use with_sums;

/// The weight of a logit `x` in the softmax, relative to that of `max`.
#[inline(always)]
fn weight<V: Vector + FloatBits>(x: V, max: V) -> V {
    if const { size_of::<V::Element>() == 4 } {
        math::exp_of_minus(max.minus(x))
    } else {
        x.minus(max).exponential()
    }
}

/// At most as many logits as a vector holds, followed by masked ones.
#[inline(always)]
fn padded<V: Vector>(like: V, logits: &[V::Element]) -> V {
    like.constant(f32::NEG_INFINITY).with_first(logits)
}
