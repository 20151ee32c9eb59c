//! The positions of the true elements in each lane of a mask.

use burn_core::tensor::DType;
use serde::{Deserialize, Serialize};

use crate::call::family::wrong_count;
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Dims, Family, Gradients, Spec};

/// Takes a mask. Gives each lane's first `size` positions, padded with -1, and its count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NonzeroCall {
    pub dim: usize,
    pub size: usize,
    pub dtype: DType,
}

impl Family for NonzeroCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let (Self { dim, size, dtype }, [mask]) = (*self, inputs) else {
            return Err(wrong_count(inputs));
        };
        Dims::resolve(&[dim.try_into().unwrap_or(isize::MAX)], mask.sizes().len())?;
        require!(mask.dtype.is_bool(), "`mask` has dtype {:?}, which is no Bool", mask.dtype);
        require!(
            dtype == DType::I64 || dtype == DType::I32 && mask.shape[dim] <= i32::MAX as usize,
            "positions of dtype {dtype:?} cannot count a lane of {} elements",
            mask.shape[dim]
        );
        let resized = |len: usize| {
            let mut spec = Spec { dtype, ..mask.clone() };
            spec.shape[dim] = len;
            spec
        };
        Ok(vec![resized(size), resized(1)])
    }

    fn backward(&self, _context: BackwardContext) -> Result<Gradients> {
        Err(Refusal("positions have no gradient".into()))
    }
}
