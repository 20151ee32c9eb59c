//! Reducing the rows that edges read, and the two gradients of that.

use burn_core::backend::ops::FloatTensorOps;
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use super::reduce::{MAX_ITEMS, divide};
use crate::algebra::dtype::{accumulator, is_integer};
use crate::call::family::wrong_count;
use crate::call::scan::offsets::count_segments;
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{
    BackwardContext, Dims, Family, Gradients, IndexRule, Reduce, Saves, Spec, require_room, reshape,
};

/// Takes [`EdgeInputs`], in that order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EdgesCall {
    pub pass: EdgePass,
    pub reduce: Reduce,
    /// The rows that the targets name.
    pub rows: usize,
    /// For the sources. No target is ever ignored.
    pub rule: IndexRule,
    /// Whether the targets are given as the offsets of bags.
    pub bags: bool,
    pub weighted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum EdgePass {
    /// May also give the [winners](super::reduce::ReduceCall::winners).
    Forward { winners: bool },
    /// Sums the upstream gradient, which stands in place of `x`, along the reversed edges into `nodes` rows.
    OfX { nodes: usize },
    /// A dot product for each edge and head.
    OfWeights,
}

pub(crate) struct EdgeInputs<'a, T> {
    pub x: &'a T,
    pub sources: &'a T,
    pub targets: &'a T,
    pub weights: Option<&'a T>,
    /// Only for the gradient of the weights.
    pub upstream: Option<&'a T>,
    /// For both gradients, if the reduction selects. An edge passes a gradient only where it has won.
    pub winners: Option<&'a T>,
}

impl EdgesCall {
    pub fn name<'a, T>(&self, inputs: &'a [T]) -> Option<EdgeInputs<'a, T>> {
        let ([x, sources, targets], rest) = inputs.split_first_chunk()?;
        let is_forward = matches!(self.pass, EdgePass::Forward { .. });
        let given =
            [self.weighted, self.pass == EdgePass::OfWeights, self.reduce.selects() && !is_forward];
        let is_whole = rest.len() == given.into_iter().map(usize::from).sum::<usize>();
        let mut rest = rest.iter();
        let [weights, upstream, winners] =
            given.map(|is_given| is_given.then(|| rest.next()).flatten());
        is_whole.then_some(EdgeInputs { x, sources, targets, weights, upstream, winners })
    }

    /// The rows that the sources name, given the shape of the first input.
    pub fn nodes(&self, first: &[usize]) -> usize {
        if let EdgePass::OfX { nodes } = self.pass { nodes } else { first[0] }
    }

    /// What the kernels do with the values that reach one row.
    pub fn kernels_reduce(&self) -> Reduce {
        if let EdgePass::Forward { .. } = self.pass { self.reduce } else { Reduce::Sum }
    }

    /// Checks the lists of the edges, and gives their length.
    fn count_edges(&self, sources: &Spec, targets: &Spec) -> Result<usize> {
        require!(
            [sources, targets].iter().all(|list| is_integer(list.dtype) && list.sizes().len() == 1),
            "the edges must be lists of integers, not {sources:?} and {targets:?}"
        );
        let edges = sources.shape[0];
        if self.bags {
            let bags = count_segments(targets, edges)?;
            require!(bags == self.rows, "{bags} bags cannot give {} rows", self.rows);
        } else {
            require!(
                sources.shape == targets.shape,
                "`sources` of shape {:?} and `targets` of shape {:?} must have one length",
                sources.sizes(),
                targets.sizes()
            );
        }
        Ok(edges)
    }

    /// How many edges enter each row, as floats that broadcast to the `upstream` gradient.
    fn counts(
        &self,
        context: &BackwardContext,
        upstream: &DispatchTensor,
    ) -> Result<DispatchTensor> {
        let dtype = accumulator(upstream.dtype(), upstream.dtype());
        let nodes = Spec { shape: Shape::new([context.specs[0].shape[0]]), dtype };
        require_room(upstream, &[&nodes; 2])?;
        let ones = Dispatch::float_ones(nodes.shape, &upstream.device(), dtype.into());
        let call = Self { reduce: Reduce::Sum, weighted: false, ..*self };
        let counts = (context.run)(&call.into(), vec![ones, context.input(1)?, context.input(2)?])?
            .swap_remove(0);
        let sizes = (0..upstream.rank()).map(|dim| if dim == 0 { self.rows } else { 1 });
        Ok(reshape(counts, Shape::from(sizes)))
    }
}

impl Family for EdgesCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let EdgeInputs { x, sources, targets, weights, upstream, winners } =
            self.name(inputs).ok_or_else(|| wrong_count(inputs))?;
        Dims::resolve(&[-1], x.sizes().len())?;
        require!(x.dtype.is_float(), "`x` must be floats, not {:?}", x.dtype);
        let (edges, nodes) = (self.count_edges(sources, targets)?, self.nodes(x.sizes()));
        require!(
            edges.max(nodes).max(self.rows) < MAX_ITEMS,
            "{edges} edges from {nodes} rows into {} are too many: each must be below {MAX_ITEMS}",
            self.rows
        );
        if let Some(weights) = weights {
            require!(
                match *weights.sizes() {
                    [count] | [count, 1] => count == edges,
                    [count, heads] => count == edges && x.sizes().get(1) == Some(&heads),
                    _ => false,
                },
                "`weights` of shape {:?} must be [edges] or [edges, heads], for `sources` of shape [{edges}] and `x` of shape {:?}",
                weights.sizes(),
                x.sizes()
            );
            require!(
                weights.dtype == x.dtype,
                "`weights` has dtype {:?} but `x` has {:?}",
                weights.dtype,
                x.dtype
            );
        }
        let reduced = x.resized(0, self.rows);
        let of_winners = Spec { dtype: DType::I32, ..reduced.clone() };
        let upstream = if let EdgePass::OfX { .. } = self.pass { Some(x) } else { upstream };
        require!(
            upstream.is_none_or(|given| *given == reduced)
                && winners.is_none_or(|given| *given == of_winners),
            "{upstream:?} and {winners:?} do not fit an output of {reduced:?}"
        );
        match (self.pass, weights) {
            (EdgePass::Forward { winners: false }, _) => Ok(vec![reduced]),
            (EdgePass::Forward { .. }, _) if self.reduce.selects() => Ok(vec![reduced, of_winners]),
            (EdgePass::OfX { .. }, _) => Ok(vec![x.resized(0, nodes)]),
            (EdgePass::OfWeights, Some(weights)) => Ok(vec![weights.clone()]),
            _ => Err(Refusal(format!("{self:?} has no such output"))),
        }
    }

    fn saves(&self, inputs: &[Spec], wanted: &[bool]) -> Saves {
        // Only the gradient of the weights reads `x`.
        let first = usize::from(wanted.get(3) != Some(&true));
        let has_winners = self.pass == EdgePass::Forward { winners: true };
        Saves {
            inputs: (first..inputs.len()).collect(),
            outputs: Vec::from_iter(has_winners.then_some(1)),
        }
    }

    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        require!(matches!(self.pass, EdgePass::Forward { .. }), "there is no second derivative");
        let mut upstream = context.take_upstream(0)?;
        let has_elements = context.specs[0].bytes() > 0 && self.rows > 0;
        if self.reduce == Reduce::Mean && has_elements {
            let counts = self.counts(&context, &upstream)?;
            upstream = divide(upstream, counts)?;
        }
        let run = |pass: EdgePass,
                   first: DispatchTensor,
                   upstream: Option<DispatchTensor>|
         -> Result<_> {
            let (edges, winners) =
                (context.inputs[1..].iter().flatten(), context.outputs.iter().flatten());
            let inputs =
                [first].into_iter().chain(edges.cloned()).chain(upstream).chain(winners.cloned());
            Ok((context.run)(&Self { pass, ..*self }.into(), inputs.collect())?.swap_remove(0))
        };
        let of_weights =
            context.inputs[0].clone().map(|x| run(EdgePass::OfWeights, x, Some(upstream.clone())));
        let of_x = context.wanted[0]
            .then(|| run(EdgePass::OfX { nodes: context.specs[0].shape[0] }, upstream, None));
        Ok(vec![of_x.transpose()?, None, None, of_weights.transpose()?])
    }
}
