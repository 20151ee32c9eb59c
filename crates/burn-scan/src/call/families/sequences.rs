//! What the calls that carry a state from one piece of a sequence to the next have in common.

use burn_core::tensor::DType;
use serde::{Deserialize, Serialize};

use super::offsets::count_segments;
use super::{Call, broadcasts};
use crate::call::convert::sum_in_order;
use crate::call::refusal::{Result, require};
use crate::call::{BackwardContext, Gradients, Spec};

/// Which of the [`Sequences`] a call has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HasSequences {
    pub state: bool,
    pub offsets: bool,
    pub restarts: bool,
}

/// The optional inputs of a recurrence, in this order.
pub(crate) struct Sequences<'a, T> {
    pub state: Option<&'a T>,
    pub offsets: Option<&'a T>,
    /// A cut lies just below each marked index, and a state that crosses one becomes zero.
    pub restarts: Option<&'a T>,
}

impl HasSequences {
    /// Takes them from the front of `inputs`, unless there are too few.
    pub fn take<'a, T>(self, inputs: &mut &'a [T]) -> Option<Sequences<'a, T>> {
        let mut take = |is_present: bool| match is_present {
            true => inputs.split_off_first().map(Some),
            false => Some(None),
        };
        let (state, offsets) = (take(self.state)?, take(self.offsets)?);
        Some(Sequences { state, offsets, restarts: take(self.restarts)? })
    }
}

impl Sequences<'_, Spec> {
    /// How many segments of a lane of `len` steps have a state, if there are offsets.
    pub(super) fn segments(&self, len: usize) -> Result<Option<usize>> {
        self.offsets.map(|offsets| count_segments(offsets, len)).transpose()
    }

    /// Checks `state` against the `last` state, and `restarts` against the shape of the `steps`.
    pub(super) fn check(&self, last: &Spec, steps: &[usize]) -> Result<()> {
        let each = if self.offsets.is_some() { "segment of `offsets`" } else { "sequence" };
        require_state(self.state, last, &format!("one state for each {each}"))?;
        if let Some(restarts) = self.restarts {
            require!(
                restarts.dtype.is_bool(),
                "`restarts` has dtype {:?}, which is no Bool",
                restarts.dtype
            );
            require!(
                broadcasts(restarts.sizes(), steps),
                "`restarts` of shape {:?} does not broadcast to {steps:?}",
                restarts.sizes()
            );
        }
        Ok(())
    }
}

/// How many sequences of the `[batch, len, ..]` tensor `tokens` have a state.
pub(super) fn count_entries(
    offsets: Option<&Spec>,
    (name, tokens): (&str, &Spec),
) -> Result<usize> {
    let Some(offsets) = offsets else { return Ok(tokens.shape[0]) };
    require!(
        tokens.shape[0] == 1,
        "with `offsets` the batch must be 1, but `{name}` has shape {:?}",
        tokens.sizes()
    );
    count_segments(offsets, tokens.shape[1])
}

pub(super) fn require_state(state: Option<&Spec>, last: &Spec, layout: &str) -> Result<()> {
    if let Some(given) = state.map(Spec::sizes) {
        let wanted = last.sizes();
        require!(
            broadcasts(given, wanted),
            "`state` of shape {given:?} does not broadcast to {wanted:?}, which is {layout}"
        );
    }
    Ok(())
}

/// Each of the `upstream` gradients must have its output's shape, and a type that mixes with `first`.
pub(super) fn require_upstream<'a>(
    first: (&str, DType),
    upstream: impl IntoIterator<Item = &'a Spec>,
    outputs: &[Spec],
) -> Result<()> {
    for (given, output) in upstream.into_iter().zip(outputs) {
        require!(given.shape == output.shape, "{given:?} is no gradient of {output:?}");
        require_mixable(first, [("upstream", given.dtype)])?;
    }
    Ok(())
}

/// Runs the call that takes every input and then the gradient of each of the `outputs`, and finishes the
/// gradients that it gives.
pub(super) fn run_gradient(
    call: &Call,
    mut context: BackwardContext,
    outputs: [Spec; 2],
) -> Result<Gradients> {
    let upstream = context.take_all_upstream(outputs)?;
    let inputs = std::mem::take(&mut context.inputs).into_iter().flatten().chain(upstream);
    let gradients = (context.run)(call, inputs.collect())?.into_iter().enumerate();
    gradients.map(|(place, gradient)| sum_in_order(&context, place, gradient)).collect()
}

/// f16, bf16 and f32 may be mixed.
pub(crate) fn require_mixable<'a>(
    (first_name, first): (&str, DType),
    others: impl IntoIterator<Item = (&'a str, DType)>,
) -> Result<()> {
    require!(first.is_float(), "`{first_name}` has dtype {first:?}, which is no float");
    for (name, other) in others {
        require!(other.is_float(), "`{name}` has dtype {other:?}, which is no float");
        require!(
            (first == DType::F64) == (other == DType::F64),
            "`{name}` has dtype {other:?} but `{first_name}` has {first:?}, and F64 mixes with no other"
        );
    }
    Ok(())
}
