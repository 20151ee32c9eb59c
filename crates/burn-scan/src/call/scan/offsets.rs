//! Segment offsets, turned into a mask.

use burn_core::tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use crate::algebra::dtype::is_integer;
use crate::call::family::wrong_count;
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Family, Gradients, Spec};

/// Takes the offsets, and gives a mask of `len` elements that is true where a scan starts afresh.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OffsetsCall {
    pub len: usize,
    pub dtype: DType,
    /// Whether the lowest index of each segment is marked. If not, no chunk marks it either.
    pub marks_segments: bool,
    /// Marks every so many elements.
    pub chunk: Option<usize>,
    /// Chunks are counted from the lowest index of each segment, and not from that of the lane.
    pub chunks_follow_segments: bool,
}

impl OffsetsCall {
    /// The size of a chunk, which is the whole lane's if there are none.
    pub fn chunk_size(&self) -> usize {
        self.chunk.map_or(self.len, |chunk| chunk.min(self.len)).max(1)
    }
}

impl Family for OffsetsCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let Self { len, dtype, chunk, .. } = *self;
        let [offsets] = inputs else {
            return Err(wrong_count(inputs));
        };
        count_segments(offsets, len)?;
        require!(chunk != Some(0), "chunks must have 1 element or more");
        require!(dtype.is_bool(), "a mask cannot have dtype {dtype:?}");
        Ok(vec![Spec { shape: Shape::new([len]), dtype }])
    }

    fn backward(&self, _context: BackwardContext) -> Result<Gradients> {
        Err(Refusal("offsets have no gradient".into()))
    }
}

/// How many segments lie between the offsets of a lane of `len` elements.
pub(crate) fn count_segments(offsets: &Spec, len: usize) -> Result<usize> {
    require!(
        is_integer(offsets.dtype) && matches!(offsets.sizes(), [count] if *count > 0),
        "offsets must be a list of integers from 0 to {len}, but have shape {:?} and dtype {:?}",
        offsets.sizes(),
        offsets.dtype
    );
    Ok(offsets.shape[0] - 1)
}
