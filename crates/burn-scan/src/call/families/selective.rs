//! Mamba's selective scan (Gu and Dao, arXiv 2312.00752), and its gradient.

use burn_core::backend::DispatchTensor;
use burn_core::tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use super::sequences::{Sequences, count_entries, require_mixable, require_upstream};
use super::{Call, Family};
use crate::algebra::dtype::accumulator;
use crate::call::convert::sum_to;
use crate::call::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Gradients, Saves, Spec};

const NAMES: [&str; 5] = ["u", "delta", "a", "b", "c"];

/// Takes `u`, `delta`, `a`, `b`, `c` and the [`Sequences`]. Gives `y` and the last states.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SelectiveCall {
    pub reverse: bool,
    /// Of `y`.
    pub dtype: DType,
    /// The call then takes the gradients of both outputs after `c`, and gives that of each float
    /// input. That of `state` has the shape and the type of the last states.
    pub gradient: bool,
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
    /// The place of the first of the [`Sequences`].
    pub fn required_inputs(&self) -> usize {
        NAMES.len() + if self.gradient { 2 } else { 0 }
    }

    /// Checks a scan of any size, even an empty one, and describes `y` and the last states.
    pub fn describe_scan(&self, inputs: &[Spec]) -> Result<(SelectiveSizes, [Spec; 2])> {
        let (values, sequences) = match self.gradient {
            true => Sequences::split::<7>(inputs).map(|(all, rest)| (&all[..NAMES.len()], rest))?,
            false => Sequences::split::<5>(inputs).map(|(all, rest)| (&all[..], rest))?,
        };
        let [u, delta, a, b, c] = std::array::from_fn(|place| values[place].sizes());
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
        let floats = NAMES.into_iter().zip(values).chain(Some("state").zip(sequences.state));
        let dtypes = floats.map(|(name, input)| (name, input.dtype));
        require_mixable(("u", values[0].dtype), dtypes.chain([("dtype", self.dtype)]))?;

        let entries = count_entries(sequences.offsets, ("u", &values[0]))?;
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
        let (values, upstream) = inputs.split_at(NAMES.len());
        require_upstream(("u", inputs[0].dtype), upstream, &outputs)?;
        let state = Sequences::of(&upstream[2..], |input| input.dtype).state;
        Ok(values.iter().chain(state.and(Some(&outputs[1]))).cloned().collect())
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

    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        require!(!self.gradient, "there is no second derivative");
        let (_, outputs) = self.describe_scan(&context.specs)?;
        let inputs = (0..context.specs.len()).map(|input| context.input(input));
        let mut inputs: Vec<DispatchTensor> = inputs.collect::<Result<_>>()?;
        inputs.splice(NAMES.len()..NAMES.len(), context.take_all_upstream(outputs)?);
        let gradients = (context.run)(&Call::Selective(Self { gradient: true, ..*self }), inputs)?;
        let inputs = context.specs.iter().zip(context.wanted);
        let finish = |(gradient, (spec, wanted)): (DispatchTensor, (&Spec, bool))| {
            wanted.then(|| sum_to(gradient, spec)).transpose()
        };
        gradients.into_iter().zip(inputs).map(finish).collect()
    }
}
