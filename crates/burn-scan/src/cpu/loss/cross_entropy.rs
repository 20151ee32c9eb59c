//! The cross-entropy's own work on each row, around the two passes over the logits.

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::Pass;
use super::summary::Summary;
use crate::algebra::Value;
use crate::algebra::dtype::MEAN_SCALE;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{CrossEntropyCall, STATISTICS, Spec, bad_label};
use crate::cpu::View;
use crate::cpu::memory::output::{Finished, Output};
use crate::cpu::memory::scratch;
use crate::cpu::parallel::{for_each_piece, items_per_task, threads_for};
use crate::cpu::simd::number::{Accumulator, Number};

/// A row's logarithm takes about as long as so many logits.
const WORK_OF_ROW: usize = 16;

pub(crate) fn run(
    call: &CrossEntropyCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let (pass, rule) = (Pass::new(&inputs[0], call.sums(), simd_level), call.rule());
    let mut labels = scratch::with_capacity(pass.rows);
    for (position, label) in inputs[1].integers(simd_level).enumerate() {
        labels.push(
            rule.resolve(label, position, pass.classes).map_err(bad_label)?.unwrap_or(pass.classes),
        );
    }
    let pass = Pass { labels: &labels, ..pass };
    match (call.gradient, inputs[0].spec.dtype) {
        (false, DType::F64) => forward::<f64>(call, pass, &inputs[0], specs),
        (false, _) => forward::<f32>(call, pass, &inputs[0], specs),
        (true, DType::F64) => backward::<f64>(pass, inputs),
        (true, _) => backward::<f32>(pass, inputs),
    }
}

fn forward<A: Accumulator>(
    call: &CrossEntropyCall,
    pass: Pass,
    view: &View,
    specs: &[Spec],
) -> Result<Vec<Finished>> {
    let Pass { rows, classes, labels, .. } = pass;
    let output = |spec: &Spec| Output::zeroed(spec, &DimOrder::rows(spec.sizes()));
    let (mut loss, mut statistics, summaries) =
        (output(&specs[0])?, output(&specs[1])?, pass.summaries(view));
    let (saved, count) = statistics.elements_mut::<A>().split_at_mut(rows * STATISTICS);
    let mut terms = scratch::zeroed::<A>(if call.per_row { 0 } else { rows });
    let losses = if call.per_row { loss.elements_mut() } else { &mut terms[..] };
    let batch = items_per_task(rows, WORK_OF_ROW);
    let pieces = losses.chunks_mut(batch).zip(saved.as_chunks_mut().0.chunks_mut(batch));
    for_each_piece(
        pieces,
        threads_for(rows * WORK_OF_ROW),
        || (),
        |(), task, (losses, saved)| {
            for ((row, loss), saved) in (task * batch..).zip(losses).zip(saved) {
                if labels[row] < classes {
                    let (value, statistics) = finish(summaries[row], call.smoothing);
                    (*loss, *saved) = (value.cast(), statistics.map(Number::cast));
                }
            }
        },
    );
    if let [count] = count {
        let counted = labels.iter().filter(|&&label| label < classes).count() as f64;
        let share = counted.max(1.).recip();
        let mean = terms.iter().fold(0., |mean, term| mean + term.cast::<f64>() * share);
        (loss.elements_mut::<A>()[0], *count) = (mean.cast(), counted.cast());
    }
    Ok(vec![loss.finish(), statistics.finish()])
}

/// The loss and the statistics of a whole row.
fn finish(summary: Summary, smoothing: f64) -> (f64, [f64; STATISTICS]) {
    let Summary { max, others, own, gaps, unmasked, chosen } = summary;
    let sum = if others + own > 0. { others + own } else { f64::NAN };
    let (share, inverse_sum) =
        (if smoothing > 0. { smoothing / unmasked } else { 0. }, sum.recip());
    let (logarithm, of_label) = if others < own / 16. {
        (others.ln_1p(), smoothing - share - others * inverse_sum)
    } else {
        let share = if chosen == f64::NEG_INFINITY { 0. } else { share };
        (sum.ln(), own * inverse_sum - (1. - smoothing) - share)
    };
    let gap = (1. - smoothing).times_or_zero(max - chosen);
    (logarithm + gap + share * gaps / f64::from(MEAN_SCALE), [max, inverse_sum, share, of_label])
}

fn backward<A: Accumulator>(pass: Pass, inputs: &[View]) -> Result<Vec<Finished>> {
    let [statistics, upstream] =
        [2, 3].map(|place| inputs[place].list::<A>(pass.simd_level).to_dense());
    let (statistics, count) = statistics.as_chunks::<STATISTICS>();
    let of_mean = count.first().map(|&count| upstream[0].divided_by(count));
    let coefficients =
        statistics.iter().enumerate().map(|(row, &[max, inverse_sum, share, of_label])| {
            match of_mean.unwrap_or_else(|| upstream[row]) {
                upstream if upstream.is_zero() || pass.labels[row] == pass.classes => {
                    [A::zeroed(); 4]
                }
                upstream => [
                    max,
                    inverse_sum.times(upstream),
                    share.times(upstream),
                    of_label.times(upstream),
                ],
            }
        });
    Ok(vec![pass.differentiate(&inputs[0], &scratch::collected(coefficients))?])
}
