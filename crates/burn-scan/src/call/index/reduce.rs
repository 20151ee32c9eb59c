//! Reducing at indices.

use burn_core::backend::ops::{BoolTensorOps, FloatTensorOps, IntTensorOps};
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use crate::algebra::dtype::accumulator;
use crate::call::family::wrong_count;
use crate::call::shared::convert::{cast, reshape, settings};
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{
    BackwardContext, Call, Family, Gradients, IndexAction, IndexCall, IndexRule, Reduce, Reduction,
    Saves, Spec, require_room,
};

/// Counts and positions are I32. Only a plain sum needs neither.
pub(super) const MAX_ITEMS: usize = i32::MAX as usize - 1;

/// Takes a table, values, and indices like those of an [`IndexCall`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReduceCall {
    pub reduction: Reduction,
    pub dim: usize,
    pub rule: IndexRule,
    /// Whether a second output, which the backward rule needs, has each element's winner: 0 for the
    /// table's own, and else 1 more than the value's position along the dim.
    pub winners: bool,
}

impl Family for ReduceCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let [table, values, indices] = inputs else {
            return Err(wrong_count(inputs));
        };
        self.at_indices(IndexAction::Read).check_values(table, values, indices)?;
        let (reduce, items) = (self.reduction.reduce, values.shape[self.dim]);
        require!(reduce.selects() || !table.dtype.is_bool(), "Bool tensors have no {reduce:?}");
        require!(reduce.selects() || !self.winners, "a {reduce:?} has no winners");
        require!(
            items <= MAX_ITEMS || self.reduction == Reduction::ADD,
            "{items} indices in a lane are over the limit of {MAX_ITEMS}"
        );
        let winners = self.winners.then(|| Spec { dtype: DType::I32, ..table.clone() });
        Ok([table.clone()].into_iter().chain(winners).collect())
    }

    fn may_reuse_input(&self) -> bool {
        true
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
            let of_table =
                context.wanted[0].then(|| zero_where_positive(upstream, winners)).transpose()?;
            return Ok(vec![of_table, of_values]);
        }

        let needs_counts = reduce == Reduce::Mean || (context.wanted[0] && !include_self);
        let counts = needs_counts.then(|| self.counts(&context)).transpose()?;
        let share = match &counts {
            Some(counts) if reduce == Reduce::Mean => {
                let counts =
                    Dispatch::int_add_scalar(counts.clone(), i32::from(include_self).into());
                divide(upstream.clone(), counts)?
            }
            _ => upstream.clone(),
        };
        let of_values = read(IndexAction::Read, vec![share.clone()])?;
        let of_table = context.wanted[0].then(|| match counts {
            Some(counts) if !include_self => zero_where_positive(upstream, counts),
            _ => Ok(share),
        });
        Ok(vec![of_table.transpose()?, of_values])
    }
}

impl ReduceCall {
    fn at_indices(&self, action: IndexAction) -> IndexCall {
        IndexCall { action, dim: self.dim, rule: self.rule }
    }

    /// How many values name each element, in a shape that broadcasts to the table's.
    fn counts(&self, context: &BackwardContext) -> Result<DispatchTensor> {
        let (table, indices) = (&context.specs[0].shape, context.input(2)?);
        let shared = indices.rank() == 1;
        let action = IndexAction::AddToZeros { len: table[self.dim] };
        // A bad index has already spoilt the result, and must not turn the counts into markers.
        let rule = IndexRule { ignores_out_of_range: true, ..self.rule };
        let call = IndexCall { action, dim: if shared { 0 } else { self.dim }, rule };
        require_room(&indices, &[&Spec { shape: indices.shape(), dtype: DType::I32 }; 2])?;
        let ones = Dispatch::int_ones(indices.shape(), &indices.device(), DType::I32.into());
        let counts = (context.run)(&Call::Index(call), vec![ones, indices])?.swap_remove(0);
        let size = |dim: usize| if shared && dim != self.dim { 1 } else { table[dim] };
        Ok(reshape(counts, Shape::from((0..table.rank()).map(size))))
    }
}

/// Divides by Int or Float counts, in a type that can hold them.
pub(super) fn divide(gradient: DispatchTensor, counts: DispatchTensor) -> Result<DispatchTensor> {
    let (dtype, wide) = (gradient.dtype(), accumulator(gradient.dtype(), gradient.dtype()));
    let gradient = cast(gradient, wide)?;
    require_room(&gradient, &[&Spec::of(&gradient); 3])?;
    let counts =
        if counts.dtype() == wide { counts } else { Dispatch::int_into_float(counts, wide.into()) };
    cast(Dispatch::float_div(gradient, counts), dtype)
}

fn zero_where_positive(
    gradient: DispatchTensor,
    integers: DispatchTensor,
) -> Result<DispatchTensor> {
    require_room(&gradient, &[&Spec::of(&gradient); 3])?;
    let mask = Dispatch::int_greater_elem(integers, 0.into(), settings(&gradient).bool_dtype);
    let mask = Dispatch::bool_expand(mask, gradient.shape());
    Ok(Dispatch::float_mask_fill(gradient, mask, 0.into()))
}
