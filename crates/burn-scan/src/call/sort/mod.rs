//! The first elements of each lane in sorted order, with their positions.
//!
//! Every kernel sorts by an unsigned *key* that has the order of the element, and then by position. No two of
//! those pairs are equal, so any algorithm gives the same, stable result.

pub(super) mod nonzero;
pub(super) mod search;

use burn_core::tensor::DType;
use serde::{Deserialize, Serialize};

use crate::algebra::dtype::is_integer;
use crate::call::family::wrong_count;
use crate::call::shared::refusal::{Result, require};
use crate::call::{
    BackwardContext, Call, Dims, Family, Gradients, IndexAction, IndexCall, IndexRule, Saves, Spec,
};

/// Takes a tensor, and gives the first `k` values along its last dim, and their positions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SortCall {
    pub k: usize,
    pub descending: bool,
    pub position_dtype: DType,
}

impl Family for SortCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let [x] = inputs else {
            return Err(wrong_count(inputs));
        };
        Dims::resolve(&[-1], x.sizes().len())?;
        let (last, Self { k, position_dtype, .. }) = (x.sizes().len() - 1, *self);
        let len = x.shape[last];
        require!(x.dtype.is_float() || is_integer(x.dtype), "dtype {:?} cannot be sorted", x.dtype);
        require!(k <= len, "`k` is {k}, but the dim has only {len} elements");
        require!(
            len <= i32::MAX as usize,
            "a lane of {len} elements is too long to sort: the most is {}",
            i32::MAX
        );
        require!(
            matches!(position_dtype, DType::I32 | DType::I64),
            "positions cannot have dtype {position_dtype:?}"
        );
        let values = x.resized(last, k);
        Ok(vec![values.clone(), Spec { dtype: position_dtype, ..values }])
    }

    fn saves(&self, _inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: Vec::new(), outputs: vec![1] }
    }

    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        let dim = context.specs[0].sizes().len() - 1;
        let action = IndexAction::AddToZeros { len: context.specs[0].shape[dim] };
        let inputs =
            [context.take_upstream(0)?].into_iter().chain(context.outputs.into_iter().flatten());
        let call = Call::Index(IndexCall { action, dim, rule: IndexRule::default() });
        Ok(vec![(context.run)(&call, inputs.collect())?.pop()])
    }
}
