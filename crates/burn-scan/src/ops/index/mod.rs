//! Reading, adding and reducing at indices.

mod check;
mod edges;
mod elements;
pub(crate) mod module;
mod options;
mod parts;
mod reduce;
mod select;
mod slices;
mod take;

use burn_core::tensor::{Int, Tensor, kind::Basic};

pub use check::{check_indices, check_indices_async};
pub use edges::{Edges, gather_reduce};
pub use elements::{gather, scatter_add};
pub use options::Indexing;
pub use parts::{split, unbind};
pub use reduce::{index_reduce, scatter_reduce};
pub use select::{SelectIndex, select};
pub use slices::{index_add, index_select};
pub use take::take;

use crate::backends::run_one;
use crate::call::shared::refusal::or_panic;
use crate::call::{Call, IndexAction, IndexCall, ReduceCall, Reduction, is_tracked, resolve_dim};

/// The body of a public `function` that reads `x` at the indices.
#[track_caller]
fn read<const D: usize, const I: usize, K: Basic>(
    function: &str,
    x: Tensor<D, K>,
    Indexing { dim, rule }: Indexing,
    indices: Tensor<I, Int>,
) -> Tensor<D, K> {
    let dim = or_panic(function, resolve_dim(dim, D));
    let call = Call::Index(IndexCall { action: IndexAction::Read, dim, rule });
    let output = run_one(&call, vec![x.into_dispatch(), indices.into_dispatch()]);
    Tensor::from_dispatch(or_panic(function, output))
}

/// The body of a public `function` that reduces values into `x` at the indices.
#[track_caller]
fn write<const D: usize, const I: usize, K: Basic>(
    function: &str,
    x_and_values: [Tensor<D, K>; 2],
    Indexing { dim, rule }: Indexing,
    indices: Tensor<I, Int>,
    reduction: Reduction,
) -> Tensor<D, K> {
    let dim = or_panic(function, resolve_dim(dim, D));
    let mut inputs = Vec::from(x_and_values.map(Tensor::into_dispatch));
    let winners = reduction.reduce.selects() && inputs.iter().any(is_tracked);
    inputs.push(indices.into_dispatch());
    let output = run_one(&Call::Reduce(ReduceCall { reduction, dim, rule, winners }), inputs);
    Tensor::from_dispatch(or_panic(function, output))
}
