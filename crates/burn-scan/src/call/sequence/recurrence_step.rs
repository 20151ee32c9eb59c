//! A linear recurrence with its states, as a plain loop, for decoding a step of each sequence.

use burn_core::tensor::DType;
use serde::{Deserialize, Serialize};

use super::{Sequences, dtypes, named_inputs, require_mixable};
use crate::algebra::dtype::accumulator;
use crate::call::scan::offsets::count_segments;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Dims, Family, Gradients, Spec, broadcasts};

/// On a GPU each cube checks all the offsets, and one unit may have to take every step in turn.
const MAX_SEGMENTS: usize = 4096;

/// Gives every state, and each sequence's last.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecurrenceStepCall {
    pub dim: usize,
    pub reverse: bool,
    pub dtype: DType,
    pub inputs: RecurrenceInputs<()>,
}

named_inputs! { RecurrenceInputs { b, a; } }

impl RecurrenceStepCall {
    /// Checks a recurrence of any length, and describes its last states.
    pub fn describe_last(&self, inputs: &[Spec]) -> Result<Spec> {
        let RecurrenceInputs { b, a, sequences } = self.inputs.try_name(inputs)?;
        let rank = b.sizes().len();
        Dims::resolve(&[-1], rank)?;
        require!(self.dim < rank, "dim {} is out of range for a tensor of rank {rank}", self.dim);
        require!(
            broadcasts(a.sizes(), b.sizes()),
            "`a` of shape {:?} does not broadcast to `b` of shape {:?}",
            a.sizes(),
            b.sizes()
        );
        let floats = dtypes([("a", Some(a)), ("state", sequences.state)]);
        require_mixable(("b", b.dtype), floats.chain([("dtype", self.dtype)]))?;
        let mut last = Spec { shape: b.shape.clone(), dtype: accumulator(b.dtype, self.dtype) };
        let segments = sequences.offsets.map(|offsets| count_segments(offsets, b.shape[self.dim]));
        last.shape[self.dim] = segments.transpose()?.unwrap_or(1);
        sequences.check(&last, "`b` with the sequences on the scanned dim", Some(b.sizes()))?;
        Ok(last)
    }

    /// Whether there are steps, no more of them than states, and not too many of either.
    pub fn suits(&self, b: &Spec, last: &Spec) -> bool {
        let (steps, states) = (b.shape[self.dim], last.shape[self.dim]);
        !b.sizes().contains(&0) && steps <= states && states <= MAX_SEGMENTS
    }

    /// Row-major. With a single state in each lane, all the lanes lie side by side.
    pub fn order(&self, b: &Spec, last: &Spec) -> DimOrder {
        let mut order = DimOrder::row_major(b.sizes(), self.dim);
        if last.shape[self.dim] == 1 {
            (order.outer, order.inner) = (1, order.outer * order.inner);
        }
        order
    }
}

impl Family for RecurrenceStepCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let (last, b) = (self.describe_last(inputs)?, self.inputs.name(inputs).b);
        require!(self.suits(b, &last), "`b` of shape {:?} is not a decoding step", b.sizes());
        Ok(vec![Spec { shape: b.shape.clone(), dtype: self.dtype }, last])
    }

    fn backward(&self, _context: BackwardContext) -> Result<Gradients> {
        Err(Refusal("a tracked recurrence is a scan, and not this call".into()))
    }
}
