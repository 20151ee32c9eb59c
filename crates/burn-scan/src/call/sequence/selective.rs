//! Mamba's selective scan (Gu and Dao, arXiv 2312.00752), and its gradient.

use burn_core::tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use super::{SequenceModel, Sequences, named_inputs, require_mixable};
use crate::algebra::dtype::accumulator;
use crate::call::Spec;
use crate::call::shared::refusal::{Refusal, Result, require};

/// The kernels raise any `a` to this. It closes every gate that `-inf` does.
pub(crate) const LOWEST_RATE: f32 = -1e38;

/// No gate is zero unless the size of its logarithm is over this. A gate of zero must also clear a NaN, which
/// costs a choice for each state, so the kernels branch on this first.
pub(crate) const MAY_CLOSE: f32 = 80.;

/// Gives `y` and the last states.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SelectiveCall {
    pub reverse: bool,
    /// Of `y`.
    pub dtype: DType,
    pub inputs: SelectiveInputs<()>,
}

named_inputs! { SelectiveInputs { u, delta, a, b, c; } }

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

impl SequenceModel for SelectiveCall {
    type Sizes = SelectiveSizes;

    fn sequences(&mut self) -> &mut Sequences<()> {
        &mut self.inputs.sequences
    }

    fn describe_forward(&self, inputs: &[Spec]) -> Result<(SelectiveSizes, [Spec; 2])> {
        let SelectiveInputs { u, delta, a, b, c, sequences } = self.inputs.try_name(inputs)?;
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

        let entries = sequences.count_entries(("u", values[0]))?;
        let sizes = SelectiveSizes { batch, len, channels, states, groups, entries };
        let y = Spec { shape: values[0].shape.clone(), dtype: self.dtype };
        let last =
            Spec { shape: Shape::new(sizes.of_states()), dtype: accumulator(y.dtype, y.dtype) };
        sequences.check(&last, "[sequences, channels, states]", Some(&sizes.of_restarts()))?;
        Ok((sizes, [y, last]))
    }

    fn describe_gradients(&self, inputs: &[Spec], _: SelectiveSizes, _: DType) -> Vec<Spec> {
        let SelectiveInputs { u, delta, a, b, c, .. } = self.inputs.name(inputs);
        [u, delta, a, b, c].map(Spec::clone).into()
    }
}
