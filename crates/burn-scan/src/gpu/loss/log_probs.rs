//! The work on each row that gives log-probabilities, around the two passes over the logits.
//!
//! Before the backward pass, one launch turns each row's statistics and upstream gradients into *coefficients*: the
//! greatest logit, the factor of each exponential, what a gap of 1 adds to that factor, and the greatest logit's gradient.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::Pass;
use super::forward::Rows;
use super::summary::{COUNT, Fields, GAPS, MAX, SUM};
use crate::call::shared::layout::DimOrder;
use crate::call::{DOMINANT_BELOW, LogProbsCall, Pick, STATISTICS, Spec, Sums};
use crate::gpu::arithmetic::float_bits::{infinity, not_a_number};
use crate::gpu::arithmetic::math::ln_1p;
use crate::gpu::arithmetic::opaque::{is_nan, opaque};
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::device::limits::{Limits, cube_dim};
use crate::gpu::device::tensor::{
    FlatTensor, bindable, buffer, output, scratch, sequence, sizes, types,
};
use crate::gpu::device::view::FlatView;

pub(crate) fn run(
    call: &LogProbsCall,
    inputs: &[CubeTensor],
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let pass =
        Pass { inputs, sums: Sums::Entropy, smoothing: 0., rule: call.rule, per_row: true, limits };
    let new = |spec: &Spec| output(&inputs[0], spec, &DimOrder::rows(spec.sizes()));
    let [rows, _] = pass.sizes();
    if call.upstream.is_none() || rows == 0 {
        let outputs = Vec::from_iter(specs.iter().map(new));
        if rows > 0 {
            pass.summarise(&[&bindable(&outputs[0]), &outputs[1], &outputs[2], &outputs[3]]);
        }
        return outputs;
    }
    let (added, coefficients) =
        (new(&specs[1]), scratch(&inputs[2], rows * STATISTICS, inputs[2].dtype));
    let upstream = call.upstream(inputs).map(|given| given.map(bindable));
    let bind = |output: usize| {
        upstream[output].as_ref().map(|given| FlatTensor::rows(given, sizes(given)).view(1))
    };
    find_coefficients::launch(
        &added.client,
        limits.grid_of_units(rows),
        cube_dim(),
        FlatTensor::list(&inputs[2]).view(1),
        sequence(bind(0)),
        sequence(bind(1)),
        sequence(bind(2)),
        buffer(&coefficients),
        buffer(&bindable(&added)),
        rows,
        specs[1].shape.num_elements() / rows,
        types([added.dtype, coefficients.dtype]),
    );
    vec![pass.differentiate([&coefficients; 2]), added]
}

/// Writes all four `outputs` of a row from the summary of its logits.
#[cube]
pub(super) fn finish<E: Numeric, A: Float, I: Numeric, W: Numeric, N: Size>(
    whole: Vector<A, Fields>,
    rows: &Rows<E, I, N>,
    row: usize,
    outputs: &mut Sequence<Box<[A]>>,
) {
    let (zero, one, nan) = (A::from_int(0), A::from_int(1), not_a_number::<A>());
    let (greatest, others, classes) = (whole.extract(MAX), whole.extract(SUM), rows.labels.rows);
    let is_spoilt = is_nan::<A>(others);
    let is_masked = !is_spoilt && whole.extract(COUNT) == zero;
    let excess = max(opaque::<A>(whole.extract(COUNT) - one) + others, zero);
    let log_sum = select(is_spoilt, nan, ln_1p::<A>(excess));
    let inverse_sum = select(is_spoilt, nan, select(is_masked, zero, one / (one + excess)));
    let (rest, mean_gap) = (excess * inverse_sum, whole.extract(GAPS) * inverse_sum);
    outputs.index_mut(1usize)[row] = select(is_masked, -infinity::<A>(), greatest + log_sum);
    outputs.index_mut(2usize)[row] = log_sum + mean_gap;
    let statistics = outputs.index_mut(3usize);
    statistics[row * STATISTICS] = greatest;
    statistics[row * STATISTICS + 1] = inverse_sum;
    statistics[row * STATISTICS + 2] = rest;
    statistics[row * STATISTICS + 3] = mean_gap;
    for at in row * rows.targets_in_row..(row + 1) * rows.targets_in_row {
        let class = rows.labels.key::<I, W>(rows.targets.element(at));
        let gap = greatest
            - A::cast_from(rows.logits.element(row * rows.pitch + min(class, classes - 1)));
        let chosen = select(class > classes || is_masked, nan, -opaque::<A>(gap) - log_sum);
        outputs.index_mut(0usize)[at] = select(class == classes, zero, chosen);
        let is_dominant = class < classes && gap == zero && rest < A::new(DOMINANT_BELOW);
        let pick = select(is_dominant, A::from_int(DOMINANT), A::from_int(OTHER));
        outputs.index_mut(3usize)[rows.count * STATISTICS + at] =
            select(class == classes, A::from_int(IGNORED), pick);
    }
}

const IGNORED: i64 = Pick::Ignored as i64;
const DOMINANT: i64 = Pick::Dominant as i64;
const OTHER: i64 = Pick::Other as i64;

/// `added` gets the upstream gradient of each index whose class is not dominant.
#[cube(launch)]
#[allow(clippy::needless_range_loop, reason = "a kernel has no iterators")]
fn find_coefficients<E: Numeric, A: Float>(
    statistics: &FlatView<A, Const<1>>,
    of_chosen: &Sequence<FlatView<A, Const<1>>>,
    of_log_sums: &Sequence<FlatView<A, Const<1>>>,
    of_entropies: &Sequence<FlatView<A, Const<1>>>,
    coefficients: &mut [A],
    added: &mut [E],
    rows: usize,
    indices_in_row: usize,
    #[define(E, A)] _types: [ElemType; 2],
) {
    let (row, zero) = (ABSOLUTE_POS, A::from_int(0));
    if row < rows {
        let (mut of_dominant, mut of_others) = (zero, zero);
        for at in row * indices_in_row..(row + 1) * indices_in_row {
            let (pick, upstream) =
                (statistics.element(rows * STATISTICS + at), element_or_zero::<A>(of_chosen, at));
            let of_other = select(pick == A::from_int(OTHER), upstream, zero);
            of_dominant += select(pick == A::from_int(DOMINANT), upstream, zero);
            of_others += of_other;
            added[at] = narrow::<A, E>(of_other);
        }
        let (of_log_sum, of_entropy) =
            (element_or_zero::<A>(of_log_sums, row), element_or_zero::<A>(of_entropies, row));
        let is_unused =
            of_log_sum == zero && of_entropy == zero && of_dominant == zero && of_others == zero;
        let (first, inverse_sum) = (row * STATISTICS, statistics.element(row * STATISTICS + 1));
        let shared =
            inverse_sum * (of_log_sum - of_entropy * statistics.element(first + 3) - of_others);
        coefficients[first] = statistics.element(first);
        coefficients[first + 1] = select(is_unused, zero, shared - inverse_sum * of_dominant);
        coefficients[first + 2] = select(is_unused, zero, inverse_sum * of_entropy);
        coefficients[first + 3] =
            select(is_unused, zero, shared + statistics.element(first + 2) * of_dominant);
    }
}

#[cube]
fn element_or_zero<A: Float>(given: &Sequence<FlatView<A, Const<1>>>, at: usize) -> A {
    if given.len().comptime() > 0 { given[0usize].element(at) } else { A::from_int(0) }
}
