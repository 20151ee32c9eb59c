//! Mamba's selective scan (Gu and Dao, arXiv 2312.00752), and its gradient.

use burn_core::tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use super::sequences::{
    HasSequences, Sequences, count_entries, require_mixable, require_upstream, run_gradient,
};
use super::{Call, Family, wrong_count};
use crate::algebra::dtype::accumulator;
use crate::call::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Gradients, Saves, Spec};

/// Takes the [`SelectiveInputs`], and gives `y` and the last states.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SelectiveCall {
    pub reverse: bool,
    /// Of `y`.
    pub dtype: DType,
    pub has: HasSequences,
    /// If this is set, the call also takes the gradients of both outputs, and gives that of each float
    /// input. That of `state` has the shape and the type of the last states.
    pub gradient: bool,
}

/// The inputs by name, in their order.
pub(crate) struct SelectiveInputs<'a, T> {
    pub u: &'a T,
    pub delta: &'a T,
    pub a: &'a T,
    pub b: &'a T,
    pub c: &'a T,
    pub sequences: Sequences<'a, T>,
    /// The gradients of `y` and of the last states, or else nothing.
    pub upstream: &'a [T],
}

/// The sizes of a call that has been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SelectiveSizes {
    pub batch: usize,
    pub len: usize,
    pub channels: usize,
    pub states: usize,
    pub groups: usize,
    /// The sequences that have a state: the batch's, or the segments between the offsets.
    pub entries: usize,
}

impl SelectiveSizes {
    pub fn steps(&self) -> usize {
        self.batch * self.len
    }

    pub fn channels_in_group(&self) -> usize {
        self.channels / self.groups
    }

    pub fn of_states(&self) -> [usize; 3] {
        [self.entries, self.channels, self.states]
    }

    /// The shape that a mask of restarts broadcasts to.
    pub fn of_restarts(&self) -> [usize; 3] {
        [self.batch, self.len, 1]
    }
}

impl SelectiveCall {
    pub fn name<'a, T>(&self, inputs: &'a [T]) -> Option<SelectiveInputs<'a, T>> {
        let ([u, delta, a, b, c], mut rest) = inputs.split_first_chunk()?;
        let sequences = self.has.take(&mut rest)?;
        let named = SelectiveInputs { u, delta, a, b, c, sequences, upstream: rest };
        (rest.len() == if self.gradient { 2 } else { 0 }).then_some(named)
    }

    /// Checks a scan of any size, even an empty one, and describes `y` and the last states.
    pub fn describe_scan(&self, inputs: &[Spec]) -> Result<(SelectiveSizes, [Spec; 2])> {
        let SelectiveInputs { u, delta, a, b, c, sequences, .. } =
            self.name(inputs).ok_or_else(|| wrong_count(inputs))?;
        let values = [u, delta, a, b, c];
        let [u, delta, a, b, c] = values.map(Spec::sizes);
        let (&[batch, len, channels], &[_, states], &[_, _, width]) = (u, a, b) else {
            return Err(Refusal(format!(
                "`u`, `a` and `b` cannot have shapes {u:?}, {a:?} and {b:?}"
            )));
        };
        require!(delta == u, "`delta` has shape {delta:?} but `u` has {u:?}");
        require!(
            a[0] == channels && states > 0,
            "`a` of shape {a:?} must have a row of states for each of the {channels} channels of `u`"
        );
        require!(
            b[..2] == u[..2] && width > 0 && width.is_multiple_of(states),
            "`b` of shape {b:?} must be [{batch}, {len}, groups * {states}]"
        );
        require!(c == b, "`c` has shape {c:?} but `b` has {b:?}");
        let groups = width / states;
        require!(
            channels.is_multiple_of(groups),
            "{channels} channels cannot be shared equally between the {groups} groups of `b`"
        );
        let floats = ["u", "delta", "a", "b", "c"]
            .into_iter()
            .zip(values)
            .chain(Some("state").zip(sequences.state));
        let dtypes = floats.map(|(name, input)| (name, input.dtype));
        require_mixable(("u", values[0].dtype), dtypes.chain([("dtype", self.dtype)]))?;

        let entries = count_entries(sequences.offsets, ("u", values[0]))?;
        let sizes = SelectiveSizes { batch, len, channels, states, groups, entries };
        let y = Spec { shape: values[0].shape.clone(), dtype: self.dtype };
        let last =
            Spec { shape: Shape::new(sizes.of_states()), dtype: accumulator(y.dtype, y.dtype) };
        sequences.check(&last, &sizes.of_restarts())?;
        Ok((sizes, [y, last]))
    }
}

impl Family for SelectiveCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let (_, outputs) = self.describe_scan(inputs)?;
        require!(!inputs[0].sizes().contains(&0), "`u` has no elements");
        if !self.gradient {
            return Ok(outputs.into());
        }
        let SelectiveInputs { u, delta, a, b, c, sequences, upstream } =
            self.name(inputs).ok_or_else(|| wrong_count(inputs))?;
        require_upstream(("u", u.dtype), upstream, &outputs)?;
        let state = sequences.state.and(Some(&outputs[1]));
        Ok([u, delta, a, b, c].into_iter().chain(state).cloned().collect())
    }

    fn may_reuse_input(&self) -> bool {
        false
    }

    fn hands_on_state(&self) -> bool {
        !self.gradient
    }

    /// No state is saved. The kernels compute them again, a few steps at a time.
    fn saves(&self, inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: (0..inputs.len()).collect(), outputs: Vec::new() }
    }

    fn backward(&self, context: BackwardContext) -> Result<Gradients> {
        require!(!self.gradient, "there is no second derivative");
        let (_, outputs) = self.describe_scan(&context.specs)?;
        run_gradient(&Call::Selective(Self { gradient: true, ..*self }), context, outputs)
    }
}
