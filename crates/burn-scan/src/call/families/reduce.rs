//! Reducing at indices.

use burn_core::backend::ops::{BoolTensorOps, FloatTensorOps, IntTensorOps};
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::{DType, Shape};

use super::{Call, Family, IndexAction, IndexCall, wrong_count};
use crate::algebra::dtype::accumulator;
use crate::call::convert::{cast, reshape, settings};
use crate::call::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Gradients, Reduce, Reduction, Saves, Spec, wire};

const WIRE_REDUCE: u64 = 6;
/// A reduction's wire id is its place here.
const WIRE_ORDER: [Reduce; 5] = [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min, Reduce::Last];
/// Counts and positions are I32.
const MAX_ITEMS: usize = i32::MAX as usize - 1;

/// Takes a table, values and indices, as [`IndexAction::Add`] does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ReduceCall {
    pub reduction: Reduction,
    pub dim: usize,
    /// Whether a second output, which the backward rule needs, has each element's winner: 0 for the
    /// table's own, and else 1 more than the value's position along the dim.
    pub winners: bool,
}

impl Family for ReduceCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let [table, values, indices] = inputs else {
            return Err(wrong_count(inputs));
        };
        self.at_indices(IndexAction::Add).check_values(table, values, indices)?;
        let (reduce, items) = (self.reduction.reduce, values.shape[self.dim]);
        require!(reduce.selects() || !table.dtype.is_bool(), "Bool tensors have no {reduce:?}");
        require!(reduce.selects() || !self.winners, "a {reduce:?} has no winners");
        require!(items <= MAX_ITEMS, "{items} indices in a lane are over the limit of {MAX_ITEMS}");
        let winners = self.winners.then(|| Spec { dtype: DType::I32, ..table.clone() });
        Ok([table.clone()].into_iter().chain(winners).collect())
    }

    fn may_reuse_input(&self) -> bool {
        true
    }

    fn encode(&self) -> Vec<u64> {
        let Reduction { reduce, include_self } = self.reduction;
        let id = WIRE_ORDER.iter().take_while(|&&other| other != reduce).count();
        vec![WIRE_REDUCE, self.dim as u64, id as u64, include_self.into(), self.winners.into()]
    }

    fn decode(words: &[u64]) -> Option<Self> {
        let [WIRE_REDUCE, dim, id, include_self, winners] = *words else {
            return None;
        };
        let reduction = WIRE_ORDER.get(wire::size(id)?)?.include_self(wire::flag(include_self)?);
        Some(Self { reduction, dim: wire::size(dim)?, winners: wire::flag(winners)? })
    }

    fn saves(&self, _inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: vec![2], outputs: Vec::from_iter(self.winners.then_some(1)) }
    }

    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        let (upstream, indices) = (context.take_upstream(0)?, context.input(2)?);
        let Reduction { reduce, include_self } = self.reduction;
        let read = |action: IndexAction, mut inputs: Vec<DispatchTensor>| -> Result<_> {
            inputs.push(indices.clone());
            let run = || (context.run)(&Call::Index(self.at_indices(action)), inputs);
            Ok(context.wanted[1].then(run).transpose()?.and_then(|mut outputs| outputs.pop()))
        };
        // No value has arrived anywhere, and Burn's own operations may panic on an empty tensor.
        if context.specs.iter().any(|spec| spec.sizes().contains(&0)) {
            return Ok(vec![Some(upstream.clone()), read(IndexAction::Read, vec![upstream])?]);
        }
        if reduce.selects() {
            let winners = context.outputs.get(1).cloned().flatten();
            let winners = winners.ok_or_else(|| Refusal("the winners were not kept".into()))?;
            let of_values = read(IndexAction::ReadWon, vec![upstream.clone(), winners.clone()])?;
            let of_table = context.wanted[0].then(|| zero_where_positive(upstream, winners));
            return Ok(vec![of_table, of_values]);
        }

        let needs_counts = reduce == Reduce::Mean || (context.wanted[0] && !include_self);
        let counts = needs_counts.then(|| self.counts(&context)).transpose()?;
        let share = match &counts {
            Some(counts) if reduce == Reduce::Mean => {
                let counts =
                    Dispatch::int_add_scalar(counts.clone(), i32::from(include_self).into());
                divide(upstream.clone(), counts)
            }
            _ => upstream.clone(),
        };
        let of_values = read(IndexAction::Read, vec![share.clone()])?;
        let of_table = context.wanted[0].then(|| match counts {
            Some(counts) if !include_self => zero_where_positive(upstream, counts),
            _ => share,
        });
        Ok(vec![of_table, of_values])
    }
}

impl ReduceCall {
    fn at_indices(&self, action: IndexAction) -> IndexCall {
        IndexCall { action, dim: self.dim }
    }

    /// How many values name each element, in a shape that broadcasts to the table's.
    fn counts(&self, context: &BackwardContext) -> Result<DispatchTensor> {
        let (table, indices) = (&context.specs[0].shape, context.input(2)?);
        let shared = indices.rank() == 1;
        let action = IndexAction::AddToZeros { len: table[self.dim] };
        let call = IndexCall { action, dim: if shared { 0 } else { self.dim } };
        let ones = Dispatch::int_ones(indices.shape(), &indices.device(), DType::I32.into());
        let counts = (context.run)(&Call::Index(call), vec![ones, indices])?.swap_remove(0);
        let size = |dim: usize| if shared && dim != self.dim { 1 } else { table[dim] };
        Ok(reshape(counts, Shape::from((0..table.rank()).map(size))))
    }
}

/// A half cannot hold every count.
fn divide(gradient: DispatchTensor, counts: DispatchTensor) -> DispatchTensor {
    let (dtype, wide) = (gradient.dtype(), accumulator(gradient.dtype(), gradient.dtype()));
    let counts = Dispatch::int_into_float(counts, wide.into());
    cast(Dispatch::float_div(cast(gradient, wide), counts), dtype)
}

fn zero_where_positive(gradient: DispatchTensor, integers: DispatchTensor) -> DispatchTensor {
    let mask = Dispatch::int_greater_elem(integers, 0.into(), settings(&gradient).bool_dtype);
    let mask = Dispatch::bool_expand(mask, gradient.shape());
    Dispatch::float_mask_fill(gradient, mask, 0.into())
}
