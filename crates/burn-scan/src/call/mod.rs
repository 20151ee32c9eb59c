//! What the public functions ask of a backend, as plain data. It may use `algebra`.
//!
//! [`Call::outputs`] is the one gate before any kernel: the public functions and a remote server
//! both pass through it, and the kernels rely on what it checks.

mod backward;
mod convert;
mod dims;
mod families;
#[cfg(test)]
pub(crate) mod fixtures;
mod index_rule;
pub(crate) mod layout;
mod memory;
mod reduction;
pub(crate) mod refusal;
mod spec;

use burn_core::tensor::DType;

pub(crate) use backward::{BackwardContext, Gradients, Saves};
pub(crate) use convert::{
    cast, is_tracked, make_readable, position_dtype, reshape, settings, zeros,
};
pub(crate) use dims::{Dims, resolve_dim};
pub(crate) use families::*;
pub use index_rule::IndexError;
pub(crate) use index_rule::{Ignored, IndexRule};
#[cfg(feature = "_force")]
pub use memory::mark_fresh_memory;
pub(crate) use memory::{marker_of_fresh_memory, require_room};
pub use reduction::{Reduce, Reduction};
pub(crate) use spec::Spec;

use refusal::{Result, require};

impl Call {
    /// Checks the inputs and describes the outputs.
    pub fn outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        for input in inputs {
            require!(
                !matches!(input.dtype, DType::QFloat(_)),
                "a quantized tensor is not supported; call `dequantize()` on it first"
            );
        }
        let outputs = self.describe_outputs(inputs)?;
        for output in &outputs {
            require!(
                output.bytes() <= isize::MAX as u128,
                "an output of shape {:?} takes {} bytes, and at most {} can be addressed",
                output.sizes(),
                output.bytes(),
                isize::MAX
            );
        }
        Ok(outputs)
    }
}
