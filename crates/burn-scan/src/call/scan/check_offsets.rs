//! Refusing bad offsets for a result that no single kernel of ours has computed.

use serde::{Deserialize, Serialize};

use super::offsets::count_segments;
use crate::call::family::wrong_count;
use crate::call::shared::refusal::Result;
use crate::call::{BackwardContext, Call, Family, Gradients, Saves, Spec};

/// Takes a result and the offsets of a lane of `len` steps, and gives that result back. If the offsets
/// are bad, the CPU refuses the call and a GPU poisons the result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CheckOffsetsCall {
    pub len: usize,
}

impl Family for CheckOffsetsCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let [result, offsets] = inputs else {
            return Err(wrong_count(inputs));
        };
        count_segments(offsets, self.len)?;
        Ok(vec![result.clone()])
    }

    fn may_reuse_input(&self) -> bool {
        true
    }

    fn saves(&self, _inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: vec![1], outputs: Vec::new() }
    }

    /// The gradient is poisoned with the result.
    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        let inputs = vec![context.take_upstream(0)?, context.input(1)?];
        Ok(vec![(context.run)(&Call::CheckOffsets(*self), inputs)?.pop()])
    }
}
