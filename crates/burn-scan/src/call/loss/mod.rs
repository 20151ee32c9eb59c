//! The softmax cross-entropy of rows of logits, and its gradient.
//!
//! The forward call saves four *statistics* of each row, from which the backward call finds every
//! element's gradient without another reduction. With `x` for the logits and `t` for the row's label:
//!
//! ```text
//! sum      = Σ exp(x[j] - max)
//! loss     = ln(sum) + (1 - smoothing) * (max - x[t]) + share * Σ (max - x[j])
//! gradient = upstream * (exp(x[j] - max) / sum - (1 - smoothing) * [j = t] - share)
//! ```
//!
//! `share` is `smoothing` divided by the number of classes that are not masked. The masked ones take no
//! part in its sum, nor in its term of the gradient. A logit is only ever subtracted from `max`, because
//! `max + ln(sum)` would lose the digits of the logarithm when the logits are large.
//!
//! The label's own term is kept out of the sum until the end. If it is nearly all of the sum, the loss and the
//! label's gradient are found from the other terms, which adding 1 would round away.

pub(super) mod linear;
pub(super) mod log_probs;
mod rows;

use burn_core::tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use crate::algebra::dtype::{accumulator, is_integer};
use crate::call::family::wrong_count;
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{
    BackwardContext, Call, Family, Gradients, Ignored, IndexError, IndexRule, Saves, Spec,
};

/// A row's statistics are `max`, `1 / sum`, `share`, and the label's gradient for an upstream one of 1. For a
/// mean, the number of rows that count follows the last row's.
pub(crate) const STATISTICS: usize = 4;

/// What a pass over the logits sums beside their exponentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sums {
    Plain,
    Smoothing,
    /// For [`log_probs`], which has no label. The terms of the greatest logits are kept out of the sum instead.
    Entropy,
}

pub(crate) fn bad_label(error: IndexError) -> Refusal {
    let (fault, label) = (error.without_advice(), error.index);
    Refusal(format!("{fault}. To skip its rows, pass `CrossEntropy::new().ignore({label})`"))
}

/// Takes the logits and the targets, and gives the loss and the statistics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CrossEntropyCall {
    pub ignored: Ignored,
    pub smoothing: f64,
    pub per_row: bool,
    /// If this is set, the call also takes the statistics and the loss's gradient, and gives the gradient
    /// of the logits.
    pub gradient: bool,
}

impl CrossEntropyCall {
    pub fn rule(&self) -> IndexRule {
        IndexRule { ignored: self.ignored, ..IndexRule::default() }
    }

    pub fn sums(&self) -> Sums {
        if self.smoothing > 0. { Sums::Smoothing } else { Sums::Plain }
    }

    fn describe_forward(&self, logits: &Spec, targets: &Spec) -> Result<Vec<Spec>> {
        require!(
            matches!((logits.sizes(), targets.sizes()), ([rows, _], [labels]) if rows == labels),
            "`logits` of shape {:?} and `targets` of shape {:?} must be [rows, classes] and [rows]",
            logits.sizes(),
            targets.sizes()
        );
        let (rows, classes) = (logits.shape[0], logits.shape[1]);
        require!(rows == 0 || classes > 0, "`logits` of shape {:?} has no classes", logits.sizes());
        require!(logits.dtype.is_float(), "`logits` must be floats, not {:?}", logits.dtype);
        require!(is_integer(targets.dtype), "`targets` must be integers, not {:?}", targets.dtype);
        require!(
            (0. ..=1.).contains(&self.smoothing),
            "`smoothing` must lie in [0, 1], but it is {}",
            self.smoothing
        );
        let dtype: DType = accumulator(logits.dtype, logits.dtype);
        let list = |len: usize| Spec { shape: Shape::new([len]), dtype };
        let statistics = rows.saturating_mul(STATISTICS).saturating_add(usize::from(!self.per_row));
        Ok(vec![list(if self.per_row { rows } else { 1 }), list(statistics)])
    }
}

impl Family for CrossEntropyCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        match (self.gradient, inputs) {
            (false, [logits, targets]) => self.describe_forward(logits, targets),
            (true, [logits, targets, statistics, upstream]) => {
                let expected = self.describe_forward(logits, targets)?;
                require!(
                    expected.iter().eq([upstream, statistics]),
                    "the loss and its statistics are {expected:?}, not {upstream:?} and {statistics:?}"
                );
                Ok(vec![logits.clone()])
            }
            _ => Err(wrong_count(inputs)),
        }
    }

    fn may_reuse_input(&self) -> bool {
        self.gradient
    }

    fn saves(&self, _inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: vec![0, 1], outputs: vec![1] }
    }

    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        require!(!self.gradient, "there is no second derivative");
        let upstream = context.take_upstream(0)?;
        // Nothing here may go on holding the logits, or their gradient could not take their place.
        let saved = context.inputs.into_iter().chain(context.outputs).flatten();
        let call = Call::CrossEntropy(Self { gradient: true, ..*self });
        Ok(vec![(context.run)(&call, saved.chain([upstream]).collect())?.pop()])
    }
}
