//! Searching sorted lanes.

use burn_core::tensor::DType;
use serde::{Deserialize, Serialize};

use crate::algebra::dtype::is_integer;
use crate::call::family::wrong_count;
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Dims, Family, Gradients, Spec, broadcasts};

/// Takes the sorted lanes, along the last dim, and the values to look for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SearchCall {
    /// Whether elements that equal a value are counted, beside those below it.
    pub counts_equal: bool,
    pub dtype: DType,
}

impl Family for SearchCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let [sorted, values] = inputs else {
            return Err(wrong_count(inputs));
        };
        Dims::resolve(&[-1], values.sizes().len())?;
        let last = values.sizes().len() - 1;
        require!(
            sorted.sizes().len() == last + 1
                && broadcasts(&sorted.sizes()[..last], &values.sizes()[..last]),
            "`sorted` of shape {:?} does not broadcast to `values` of shape {:?} on every dim but the last",
            sorted.sizes(),
            values.sizes()
        );
        require!(
            sorted.dtype == values.dtype,
            "`values` has dtype {:?} but `sorted` has {:?}",
            values.dtype,
            sorted.dtype
        );
        require!(
            sorted.dtype.is_float() || is_integer(sorted.dtype),
            "dtype {:?} cannot be searched",
            sorted.dtype
        );
        let (len, dtype) = (sorted.shape[last], self.dtype);
        require!(
            dtype == DType::I64 || (dtype == DType::I32 && len <= i32::MAX as usize),
            "positions in a lane of {len} elements cannot have dtype {dtype:?}"
        );
        Ok(vec![Spec { shape: values.shape.clone(), dtype }])
    }

    fn backward(&self, _context: BackwardContext) -> Result<Gradients> {
        Err(Refusal("positions have no gradient".into()))
    }
}
