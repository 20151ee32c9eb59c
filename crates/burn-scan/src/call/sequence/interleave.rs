//! Interleaving tensors along a dim, and taking them apart again. Each is the other's gradient,
//! where slices would have a whole tensor for the gradient of every part.

use serde::{Deserialize, Serialize};

use crate::call::family::wrong_count;
use crate::call::shared::refusal::{Result, require};
use crate::call::{BackwardContext, Call, Dims, Family, Gradients, Spec};

const MAX_WAYS: usize = 64;

/// Takes the parts in index order and gives the whole, or if it `splits`, the reverse.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InterleaveCall {
    pub dim: usize,
    /// So many steps at each end of the whole are a part of their own, if there are any.
    pub ends: [usize; 2],
    /// The steps between those belong to this many parts in turn.
    pub ways: usize,
    pub splits: bool,
}

/// The steps of the whole that a part has.
#[derive(Clone, Copy)]
pub(crate) struct StridedSteps {
    pub first: usize,
    pub count: usize,
    pub stride: usize,
}

impl InterleaveCall {
    /// For a whole of `len` steps.
    pub fn parts(&self, len: usize) -> impl Iterator<Item = StridedSteps> {
        let Self { ends: [before, after], ways, .. } = *self;
        let end = |first: usize, count: usize| {
            (count > 0).then_some(StridedSteps { first, count, stride: 1 })
        };
        let count = (len - before - after) / ways;
        let middle =
            (0..ways).map(move |way| StridedSteps { first: before + way, count, stride: ways });
        end(0, before).into_iter().chain(middle).chain(end(len - after, after))
    }

    fn describe_parts(&self, whole: &Spec) -> Result<Vec<Spec>> {
        let len = whole.shape[self.dim];
        let middle = len.checked_sub(self.ends[0].saturating_add(self.ends[1]));
        require!(
            (1..=MAX_WAYS).contains(&self.ways)
                && middle.is_some_and(|steps| steps % self.ways == 0),
            "{len} steps do not fit {self:?}"
        );
        Ok(self.parts(len).map(|part| whole.resized(self.dim, part.count)).collect())
    }
}

impl Family for InterleaveCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let mut whole = inputs.first().ok_or_else(|| wrong_count(inputs))?.clone();
        let rank = whole.sizes().len();
        Dims::resolve(&[-1], rank)?;
        require!(self.dim < rank, "dim {} is out of range for a tensor of rank {rank}", self.dim);
        if self.splits {
            return if inputs.len() == 1 {
                self.describe_parts(&whole)
            } else {
                Err(wrong_count(inputs))
            };
        }
        let lengths = inputs.iter().filter_map(|input| input.sizes().get(self.dim).copied());
        whole.shape[self.dim] = lengths.fold(0, usize::saturating_add);
        require!(self.describe_parts(&whole)? == inputs, "{inputs:?} do not fit {self:?}");
        Ok(vec![whole])
    }

    fn backward(&self, context: BackwardContext) -> Result<Gradients> {
        let outputs = self.describe_outputs(&context.specs)?.into_iter().enumerate();
        let upstream = outputs.map(|(place, spec)| context.upstream_or_zeros(place, spec));
        let upstream = upstream.collect::<Result<_>>()?;
        let opposite = Call::Interleave(Self { splits: !self.splits, ..*self });
        Ok((context.run)(&opposite, upstream)?.into_iter().map(Some).collect())
    }
}
