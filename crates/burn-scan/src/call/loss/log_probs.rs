//! Chosen log-probabilities, the logarithm of the sum and the entropy, from the passes of the cross-entropy.
//!
//! With `gap = max - x`, and with `g` for each output's upstream gradient:
//!
//! ```text
//! sum      = Σ exp(-gap[j])
//! mean_gap = Σ exp(-gap[j]) * gap[j] / sum
//! entropy  = ln(sum) + mean_gap
//! gradient = exp(-gap[j]) / sum * (g_sum - Σ g_chosen + g_entropy * (gap[j] - mean_gap))
//! ```
//!
//! Each `g_chosen` is then added at its index. For a class that has most of the probability the two would cancel, so
//! that class's whole gradient is found from `rest`, which is the probability of all the others.

use burn_core::tensor::Shape;
use serde::{Deserialize, Serialize};

use super::STATISTICS;
use crate::algebra::dtype::{accumulator, is_integer};
use crate::call::family::wrong_count;
use crate::call::shared::refusal::{Result, require};
use crate::call::{
    BackwardContext, Dims, Family, Gradients, IndexRule, ReduceCall, Reduction, Saves, Spec,
};

/// The greatest logit is dominant if `rest` is below this, which no tie could round to.
pub(crate) const DOMINANT_BELOW: f32 = 0.4;
/// A wider gap is cut to this before it is multiplied by its exponential, which is 0 from here on.
pub(crate) const WIDEST_GAP: f32 = 1024.;

/// What an index names.
pub(crate) enum Pick {
    Ignored,
    Dominant,
    Other,
}

/// Takes the logits and the indices, both along the last dim. Gives the chosen log-probabilities, the logarithm of the
/// sum, the entropy, and the statistics. Those are `max`, `1 / sum`, `rest` and `mean_gap` for each row, and then each
/// index's [`Pick`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogProbsCall {
    pub rule: IndexRule,
    /// If this is set, the call also takes the statistics, and the gradient of each output that is marked here. It
    /// gives the gradient of the logits, and the values that must still be added to that at the indices.
    pub upstream: Option<[bool; 3]>,
}

impl LogProbsCall {
    /// The gradient of each output, among the `inputs` of a backward call.
    pub fn upstream<'a, T>(&self, inputs: &'a [T]) -> [Option<&'a T>; 3] {
        let mut given = inputs.iter().skip(3);
        self.upstream.unwrap_or_default().map(|is_given| is_given.then(|| given.next()).flatten())
    }
}

impl Family for LogProbsCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let ([logits, indices], rest) =
            inputs.split_first_chunk().ok_or_else(|| wrong_count(inputs))?;
        Dims::resolve(&[-1], logits.sizes().len())?;
        let last = logits.sizes().len() - 1;
        require!(logits.dtype.is_float(), "`logits` must be floats, not {:?}", logits.dtype);
        require!(is_integer(indices.dtype), "indices must be integers, not {:?}", indices.dtype);
        require!(
            indices.sizes().split_last().is_some_and(|(_, rows)| *rows == logits.sizes()[..last]),
            "{indices:?} does not match the rows of {logits:?}"
        );
        let dtype = accumulator(logits.dtype, logits.dtype);
        let (chosen, of_rows) =
            (Spec { dtype, ..indices.clone() }, Spec { dtype, ..logits.resized(last, 1) });
        require!(of_rows.bytes() == 0 || logits.shape[last] > 0, "`logits` has no classes");
        let len = (of_rows.bytes().saturating_mul(STATISTICS as u128))
            .saturating_add(chosen.bytes())
            / dtype.size() as u128;
        let statistics =
            Spec { shape: Shape::new([usize::try_from(len).unwrap_or(usize::MAX)]), dtype };
        let outputs = [chosen, of_rows.clone(), of_rows];
        let Some(given) = self.upstream else {
            return if rest.is_empty() {
                Ok([&outputs[..], &[statistics]].concat())
            } else {
                Err(wrong_count(inputs))
            };
        };
        let upstream =
            outputs.iter().zip(given).filter_map(|(output, is_given)| is_given.then_some(output));
        require!(
            [&statistics].into_iter().chain(upstream).eq(rest),
            "{rest:?} do not fit {outputs:?} and {statistics:?}"
        );
        Ok(vec![logits.clone(), Spec { dtype: logits.dtype, ..indices.clone() }])
    }

    fn may_reuse_input(&self) -> bool {
        self.upstream.is_some()
    }

    fn saves(&self, _inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: vec![0, 1], outputs: vec![3] }
    }

    fn backward(&self, context: BackwardContext) -> Result<Gradients> {
        require!(self.upstream.is_none(), "there is no second derivative");
        let (indices, dim) = (context.input(1)?, context.specs[0].sizes().len() - 1);
        let given = std::array::from_fn(|output| context.upstream[output].is_some());
        // Nothing here may go on holding the logits, or their gradient could not take their place.
        let inputs =
            context.inputs.into_iter().chain(context.outputs).chain(context.upstream).flatten();
        let mut results =
            (context.run)(&Self { upstream: Some(given), ..*self }.into(), inputs.collect())?;
        if given[0] {
            results.push(indices);
            let add =
                ReduceCall { reduction: Reduction::ADD, dim, rule: self.rule, winners: false };
            results = (context.run)(&add.into(), results)?;
        }
        Ok(vec![Some(results.swap_remove(0))])
    }
}
