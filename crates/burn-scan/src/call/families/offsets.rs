//! Segment offsets, turned into a mask.

use burn_core::tensor::{DType, Shape};

use super::{Family, wrong_count};
use crate::algebra::dtype::is_integer;
use crate::call::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Gradients, Saves, Spec, wire};

const WIRE_MARK_OFFSETS: u64 = 1;
const WIRE_MARK_CHUNKS: u64 = 8;

/// Takes the offsets, and gives a mask of `len` elements that is true where a segment begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct OffsetsCall {
    pub len: usize,
    pub dtype: DType,
    /// Also marks every so many elements within each segment.
    pub chunk: Option<usize>,
}

impl Family for OffsetsCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let Self { len, dtype, chunk } = *self;
        let [offsets] = inputs else {
            return Err(wrong_count(inputs));
        };
        count_segments(offsets, len)?;
        require!(chunk != Some(0), "chunks must have 1 element or more");
        require!(dtype.is_bool(), "a mask cannot have dtype {dtype:?}");
        Ok(vec![Spec { shape: Shape::new([len]), dtype }])
    }

    fn may_reuse_input(&self) -> bool {
        false
    }

    fn encode(&self) -> Vec<u64> {
        let (len, dtype) = (self.len as u64, wire::dtype_id(self.dtype));
        match self.chunk {
            None => vec![WIRE_MARK_OFFSETS, len, dtype],
            Some(chunk) => vec![WIRE_MARK_CHUNKS, len, dtype, chunk as u64],
        }
    }

    fn decode(words: &[u64]) -> Option<Self> {
        let (len, dtype, chunk) = match *words {
            [WIRE_MARK_OFFSETS, len, dtype] => (len, dtype, None),
            [WIRE_MARK_CHUNKS, len, dtype, chunk] => (len, dtype, Some(wire::size(chunk)?)),
            _ => return None,
        };
        Some(Self { len: wire::size(len)?, dtype: wire::dtype(dtype)?, chunk })
    }

    fn saves(&self, _inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves::default()
    }

    fn backward(&self, _context: BackwardContext) -> Result<Gradients> {
        Err(Refusal("offsets have no gradient".into()))
    }
}

/// How many segments lie between the offsets of a lane of `len` elements.
pub(super) fn count_segments(offsets: &Spec, len: usize) -> Result<usize> {
    require!(
        is_integer(offsets.dtype) && matches!(offsets.sizes(), [count] if *count > 0),
        "offsets must be a list of integers from 0 to {len}, but have shape {:?} and dtype {:?}",
        offsets.sizes(),
        offsets.dtype
    );
    Ok(offsets.shape[0] - 1)
}
