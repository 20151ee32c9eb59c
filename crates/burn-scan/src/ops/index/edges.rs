//! Reading rows and reducing them into others, in one call.

use burn_core::backend::DispatchTensor;
use burn_core::tensor::{Int, Tensor};

use crate::backends::run_one;
use crate::call::shared::refusal::or_panic;
use crate::call::{EdgePass, EdgesCall, IndexRule, Reduce, is_tracked};
use crate::ops::given_once;

/// Which rows [`gather_reduce`] reads, and which rows it reduces them into.
#[derive(Clone, Debug)]
#[must_use]
pub struct Edges {
    sources: Tensor<1, Int>,
    /// The offsets, for bags.
    targets: Tensor<1, Int>,
    /// Bags have none, since their offsets say how many they are.
    rows: Option<usize>,
    weights: Option<DispatchTensor>,
    rule: IndexRule,
}

impl Edges {
    /// Edge `e` leads from row `sources[e]` of the input to row `targets[e]` of an output that has `rows` rows. The
    /// edges may come in any order, and may repeat.
    pub fn new(sources: Tensor<1, Int>, targets: Tensor<1, Int>, rows: usize) -> Self {
        Self { sources, targets, rows: Some(rows), weights: None, rule: IndexRule::default() }
    }

    /// Embedding bags: row `i` of the output is made of the rows `ids[offsets[i]..offsets[i + 1]]`.
    ///
    /// The offsets start at 0, never fall, and end with the end of the last bag, as those of
    /// [a scan](crate::Scan::offsets) do. Ids from there on are in no bag, and are never read.
    pub fn bags(ids: Tensor<1, Int>, offsets: Tensor<1, Int>) -> Self {
        Self { rows: None, ..Self::new(ids, offsets, 0) }
    }

    /// Multiplies each edge's row by a weight, which has the dtype of `x`. The weights are `[edges]`, or
    /// `[edges, heads]` for an `x` of `[nodes, heads, ..]`.
    #[track_caller]
    pub fn weights<const W: usize>(self, weights: impl Into<Option<Tensor<W>>>) -> Self {
        let weights = weights.into().map(Tensor::into_dispatch);
        Self { weights: given_once("Edges::weights", self.weights, weights), ..self }
    }

    /// Drops each edge whose source is `index`, whatever its target and its weight are. It then counts in no mean.
    /// No edge is dropped for its target. Up to eight can be ignored, and a ninth panics.
    #[track_caller]
    pub fn ignore(self, index: i64) -> Self {
        let ignored = or_panic("Edges::ignore", self.rule.ignored.with(index));
        Self { rule: IndexRule { ignored, ..self.rule }, ..self }
    }
}

/// Reads rows of `x` along dim 0, weights them, and [reduces](Reduce) them into the rows of a new tensor. For a sum,
/// `y[targets[e]] += weights[e] * x[sources[e]]`.
///
/// That is a sparse matrix product, a graph's message passing, and an embedding bag. A row that no edge enters is 0.
/// Sources and targets follow [the index rule](crate#indices).
///
/// In f32 and f64, the result and the gradient of `x` have the bits of [`index_select`](crate::index_select), a
/// product, and [`index_reduce`](crate::index_reduce) into zeros that take no part. f16 and bf16 are multiplied and
/// summed in f32, and rounded once.
///
/// # Gradient
///
/// For `x`, the same sum along the reversed edges. For a weight, the dot product of its source's row and its
/// target's upstream gradient. In `Max`, `Min` and `Last` an edge takes part only in the columns that it has won.
///
/// # Memory
///
/// A few words for each edge, and never a row for each. A tracked `Max`, `Min` or `Last` keeps 4 bytes for each
/// element of the output. The CPU sums halves into an f32 output, and if there are over twice as many edges as rows
/// it copies an `x` that is a half or is not row-major. A GPU also takes partial sums for one edge in 63.
///
/// # Panics
///
/// If the shapes or the dtypes do not fit, if there are about 2^31 edges or rows, on a bad index or bad offsets on a
/// CPU backend, and on what [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{Edges, Reduce, gather_reduce};
///
/// let device = Device::flex();
/// let table = Tensor::<2>::from_floats([[1., 0.], [3., 4.]], &device);
/// let bags = Edges::bags(Tensor::from_ints([0, 1, -1, 1], &device), Tensor::from_ints([0, 3, 3, 4], &device));
/// let means = gather_reduce(table, bags.ignore(-1), Reduce::Mean);
/// assert_eq!(means.into_data(), [[2f32, 2.], [0., 0.], [3., 4.]].into());
/// ```
#[track_caller]
#[must_use]
pub fn gather_reduce<const D: usize>(x: Tensor<D>, edges: Edges, reduce: Reduce) -> Tensor<D> {
    let Edges { sources, targets, rows, weights, rule } = edges;
    let (bags, weighted) = (rows.is_none(), weights.is_some());
    let rows = rows.unwrap_or(targets.dims()[0].saturating_sub(1));
    let mut inputs = vec![x.into_dispatch(), sources.into_dispatch(), targets.into_dispatch()];
    inputs.extend(weights);
    let pass = EdgePass::Forward { winners: reduce.selects() && inputs.iter().any(is_tracked) };
    let call = EdgesCall { pass, reduce, rows, rule, bags, weighted };
    Tensor::from_dispatch(or_panic("gather_reduce", run_one(&call.into(), inputs)))
}
