//! Reading at indices, and the gradients that are found at indices.

pub(super) mod edges;
pub(super) mod parts;
pub(super) mod reduce;
pub(super) mod reduction;
pub(super) mod rule;

use burn_core::tensor::DType;
use serde::{Deserialize, Serialize};

use crate::algebra::dtype::is_integer;
use crate::call::family::wrong_count;
use crate::call::shared::refusal::{Result, require};
use crate::call::{BackwardContext, Call, Dims, Family, Gradients, IndexRule, Saves, Spec};

/// The indices come last. Those of rank 1 name whole slices along `dim`; otherwise there is one for
/// each value. For a tensor of rank 1 the two are the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexCall {
    pub action: IndexAction,
    pub dim: usize,
    pub rule: IndexRule,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum IndexAction {
    /// Takes a table and indices.
    Read,
    /// The gradient of a read. Takes values and indices, and adds into zeros with `len` slices along the dim.
    AddToZeros { len: usize },
    /// Takes a table, a reduction's [winners](super::family::ReduceCall::winners) and indices. Reads zero
    /// where another value has won.
    ReadWon,
}

impl Family for IndexCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let output = match (self.action, inputs) {
            (IndexAction::Read, [table, indices]) => self.selection(table, indices)?,
            (IndexAction::ReadWon, [table, winners, indices]) => {
                let expected = Spec { dtype: DType::I32, ..table.clone() };
                require!(*winners == expected, "the winners are {winners:?}, not {expected:?}");
                self.selection(table, indices)?
            }
            (IndexAction::AddToZeros { len }, [values, indices]) => {
                let table = self.resized(values, len)?;
                self.check_values(&table, values, indices)?;
                require!(!table.dtype.is_bool(), "Bool tensors cannot be added");
                table
            }
            _ => return Err(wrong_count(inputs)),
        };
        Ok(vec![output])
    }

    fn saves(&self, inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: vec![inputs.len() - 1], outputs: Vec::new() }
    }

    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        require!(self.action == IndexAction::Read, "there is no second derivative");
        let action = IndexAction::AddToZeros { len: context.specs[0].shape[self.dim] };
        let inputs = vec![context.take_upstream(0)?, context.input(1)?];
        Ok(vec![(context.run)(&Call::Index(Self { action, ..*self }), inputs)?.pop()])
    }
}

impl IndexCall {
    /// Refuses `values` that are not like what `indices` pick out of `table`.
    pub(super) fn check_values(&self, table: &Spec, values: &Spec, indices: &Spec) -> Result<()> {
        let expected = self.selection(table, indices)?;
        require!(
            values.shape == expected.shape,
            "`values` has shape {:?}, but these indices along dim {} of {:?} need {:?}",
            values.sizes(),
            self.dim,
            table.sizes(),
            expected.sizes()
        );
        require!(
            values.dtype == table.dtype,
            "`values` has dtype {:?} but `x` has {:?}",
            values.dtype,
            table.dtype
        );
        Ok(())
    }

    /// What `indices` pick out of `table`.
    fn selection(&self, table: &Spec, indices: &Spec) -> Result<Spec> {
        require!(is_integer(indices.dtype), "indices must be integers, not {:?}", indices.dtype);
        if let [count] = *indices.sizes() {
            return self.resized(table, count);
        }
        let count = indices.sizes().get(self.dim).copied().unwrap_or(0);
        let selection = self.resized(table, count)?;
        require!(
            indices.shape == selection.shape,
            "`indices` of shape {:?} must match `x` of shape {:?} on every dim but {}",
            indices.sizes(),
            table.sizes(),
            self.dim
        );
        Ok(selection)
    }

    fn resized(&self, spec: &Spec, len: usize) -> Result<Spec> {
        Dims::resolve(&[self.dim.try_into().unwrap_or(isize::MAX)], spec.sizes().len())?;
        Ok(spec.resized(self.dim, len))
    }
}
