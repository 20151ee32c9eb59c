//! Reading and adding at indices.

use burn_core::backend::DispatchTensor;
use burn_core::tensor::DType;

use super::{Call, Family, wrong_count};
use crate::algebra::dtype::is_integer;
use crate::call::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Dims, Gradients, Saves, Spec, wire};

const WIRE_READ: u64 = 2;
const WIRE_ADD: u64 = 3;
const WIRE_ADD_TO_ZEROS: u64 = 4;
const WIRE_READ_WON: u64 = 5;

/// The indices come last. Those of rank 1 name whole slices along `dim`; otherwise there is one for
/// each value. For a tensor of rank 1 the two are the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct IndexCall {
    pub action: IndexAction,
    pub dim: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IndexAction {
    /// Takes a table and indices.
    Read,
    /// Takes a table, values and indices.
    Add,
    /// Takes values and indices, and adds into zeros with `len` slices along the dim.
    AddToZeros { len: usize },
    /// Takes a table, a reduction's [winners](super::ReduceCall::winners) and indices. Reads zero
    /// where another value has won.
    ReadWon,
}

impl Family for IndexCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let (table, values, indices) = match (self.action, inputs) {
            (IndexAction::Read, [table, indices]) => {
                return Ok(vec![self.selection(table, indices)?]);
            }
            (IndexAction::ReadWon, [table, winners, indices]) => {
                let expected = Spec { dtype: DType::I32, ..table.clone() };
                require!(*winners == expected, "the winners are {winners:?}, not {expected:?}");
                return Ok(vec![self.selection(table, indices)?]);
            }
            (IndexAction::Add, [table, values, indices]) => (table.clone(), values, indices),
            (IndexAction::AddToZeros { len }, [values, indices]) => {
                (self.resized(values, len)?, values, indices)
            }
            _ => return Err(wrong_count(inputs)),
        };
        self.check_values(&table, values, indices)?;
        require!(!table.dtype.is_bool(), "Bool tensors cannot be added");
        Ok(vec![table])
    }

    fn may_reuse_input(&self) -> bool {
        self.action == IndexAction::Add
    }

    fn encode(&self) -> Vec<u64> {
        let dim = self.dim as u64;
        match self.action {
            IndexAction::Read => vec![WIRE_READ, dim],
            IndexAction::Add => vec![WIRE_ADD, dim],
            IndexAction::AddToZeros { len } => vec![WIRE_ADD_TO_ZEROS, dim, len as u64],
            IndexAction::ReadWon => vec![WIRE_READ_WON, dim],
        }
    }

    fn decode(words: &[u64]) -> Option<Self> {
        let (action, dim) = match *words {
            [WIRE_READ, dim] => (IndexAction::Read, dim),
            [WIRE_ADD, dim] => (IndexAction::Add, dim),
            [WIRE_ADD_TO_ZEROS, dim, len] => {
                (IndexAction::AddToZeros { len: wire::size(len)? }, dim)
            }
            [WIRE_READ_WON, dim] => (IndexAction::ReadWon, dim),
            _ => return None,
        };
        Some(Self { action, dim: wire::size(dim)? })
    }

    fn saves(&self, inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: vec![inputs.len() - 1], outputs: Vec::new() }
    }

    /// Reading and adding are each other's adjoints.
    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        let upstream = context.take_upstream(0)?;
        let adjoint = |action: IndexAction, upstream: DispatchTensor| -> Result<_> {
            let inputs = vec![upstream, context.input(context.specs.len() - 1)?];
            Ok((context.run)(&Call::Index(Self { action, ..*self }), inputs)?.pop())
        };
        match self.action {
            IndexAction::Read => {
                let len = context.specs[0].shape[self.dim];
                Ok(vec![adjoint(IndexAction::AddToZeros { len }, upstream)?])
            }
            IndexAction::Add if !context.wanted[1] => Ok(vec![Some(upstream)]),
            IndexAction::Add => {
                Ok(vec![Some(upstream.clone()), adjoint(IndexAction::Read, upstream)?])
            }
            IndexAction::AddToZeros { .. } => Ok(vec![adjoint(IndexAction::Read, upstream)?]),
            IndexAction::ReadWon => Err(Refusal("there is no second derivative".into())),
        }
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
        let mut resized = spec.clone();
        resized.shape[self.dim] = len;
        Ok(resized)
    }
}
