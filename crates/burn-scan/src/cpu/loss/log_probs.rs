//! The work on each row that gives log-probabilities, around the two passes over the logits.

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::Pass;
use super::summary::Summary;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{DOMINANT_BELOW, LogProbsCall, Pick, STATISTICS, Spec, Sums};
use crate::cpu::View;
use crate::cpu::memory::output::{Finished, Output};
use crate::cpu::memory::scratch;
use crate::cpu::memory::writer::narrowed;
use crate::cpu::simd::number::{Accumulator, Number};

pub(crate) fn run(
    call: &LogProbsCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let run = match (call.upstream, inputs[0].spec.dtype) {
        (None, DType::F64) => forward::<f64>,
        (None, _) => forward::<f32>,
        (_, DType::F64) => backward::<f64>,
        _ => backward::<f32>,
    };
    run(call, Pass::new(&inputs[0], Sums::Entropy, simd_level), inputs, specs)
}

fn forward<A: Accumulator>(
    call: &LogProbsCall,
    pass: Pass,
    inputs: &[View],
    specs: &[Spec],
) -> Result<Vec<Finished>> {
    let (Pass { rows, classes, simd_level, .. }, view) = (pass, &inputs[0]);
    let outputs = specs.iter().map(|spec| Output::zeroed(spec, &DimOrder::rows(spec.sizes())));
    let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
    let [chosen, log_sums, entropies, statistics] =
        outputs.first_chunk_mut().expect("four").each_mut().map(Output::elements_mut::<A>);
    let (statistics, picks) = statistics.split_at_mut(rows * STATISTICS);
    let (source, count) =
        (view.rows::<A>(view.spec.sizes(), simd_level), chosen.len() / rows.max(1));
    let mut indices = inputs[1].integers(simd_level).enumerate();
    for (row, Summary { max, others, own, gaps, .. }) in
        pass.summaries(view).into_iter().enumerate()
    {
        let (excess, is_masked) = (others + (own - 1.), others + own == 0.);
        let (log_sum, inverse_sum) =
            (excess.ln_1p(), if is_masked { 0. } else { (1. + excess).recip() });
        let (rest, mean_gap) = (excess * inverse_sum, gaps * inverse_sum);
        (log_sums[row], entropies[row]) =
            ((max + log_sum).cast(), if is_masked { 0. } else { log_sum + mean_gap }.cast());
        statistics.as_chunks_mut().0[row] = [max, inverse_sum, rest, mean_gap].map(Number::cast);
        for (position, index) in indices.by_ref().take(count) {
            let Some(class) = call.rule.resolve(index, position, classes)? else { continue };
            let gap = max - source.row(row * classes + class, &mut [A::zeroed()])[0].cast::<f64>();
            let pick = if gap == 0. && rest < f64::from(DOMINANT_BELOW) {
                Pick::Dominant
            } else {
                Pick::Other
            };
            (chosen[position], picks[position]) = ((-gap - log_sum).cast(), A::of_i64(pick as i64));
        }
    }
    Ok(outputs.into_iter().map(Output::finish).collect())
}

fn backward<A: Accumulator>(
    call: &LogProbsCall,
    pass: Pass,
    inputs: &[View],
    specs: &[Spec],
) -> Result<Vec<Finished>> {
    let dense = |view| View::rows::<A>(view, view.spec.sizes(), pass.simd_level).to_dense();
    let (statistics, [of_chosen, of_log_sums, of_entropies]) =
        (dense(&inputs[2]), call.upstream(inputs).map(|view| view.map(dense)));
    let (statistics, picks) = statistics.split_at(pass.rows * STATISTICS);
    let order = DimOrder::rows(specs[1].sizes());
    let mut output = Output::zeroed(&Spec { dtype: A::DTYPE, ..specs[1].clone() }, &order)?;
    let (added, count) = (output.elements_mut::<A>(), picks.len() / pass.rows.max(1));
    let coefficients = statistics.as_chunks().0.iter().enumerate().map(|(row, statistics)| {
        let [max, inverse_sum, rest, mean_gap] = statistics.map(Number::cast::<f64>);
        let [of_log_sum, of_entropy] = [&of_log_sums, &of_entropies]
            .map(|given| given.as_ref().map_or(0., |given| given[row].cast::<f64>()));
        let (mut of_dominant, mut of_others) = (0., 0.);
        for (at, &upstream) in
            of_chosen.iter().flat_map(|given| (row * count..).zip(&given[row * count..][..count]))
        {
            if picks[at] == A::of_i64(Pick::Dominant as i64) {
                of_dominant += upstream.cast::<f64>();
            } else if picks[at] == A::of_i64(Pick::Other as i64) {
                (of_others, added[at]) = (of_others + upstream.cast::<f64>(), upstream);
            }
        }
        if [of_log_sum, of_entropy, of_dominant, of_others] == [0.; 4] {
            return [A::zeroed(); 4];
        }
        let shared = inverse_sum * (of_log_sum - of_entropy * mean_gap - of_others);
        [
            max,
            shared - inverse_sum * of_dominant,
            inverse_sum * of_entropy,
            shared + rest * of_dominant,
        ]
        .map(Number::cast)
    });
    let gradient = pass.differentiate(&inputs[0], &scratch::collected(coefficients))?;
    Ok(vec![gradient, narrowed::<A>(output, &specs[1], None, &order, pass.simd_level)?])
}
