//! Reading, adding and reducing at indices.

mod check;
mod elements;
mod reduce;
mod select;
mod slices;
mod take;

use burn_core::tensor::{AsIndex, Int, Tensor, kind::Basic};

pub use check::{check_indices, check_indices_async};
pub use elements::{gather, scatter_add};
pub use reduce::{index_reduce, scatter_reduce};
pub use select::{SelectIndex, select};
pub use slices::{index_add, index_select};
pub use take::take;

use crate::backends::run_one;
use crate::call::refusal::or_panic;
use crate::call::{Call, IndexAction, IndexCall, resolve_dim};

/// The body of a public `function`: adds `values` at the indices, or reads there without any.
#[track_caller]
fn apply<const D: usize, const I: usize, K: Basic>(
    function: &str,
    x: Tensor<D, K>,
    dim: impl AsIndex,
    indices: Tensor<I, Int>,
    values: Option<Tensor<D, K>>,
) -> Tensor<D, K> {
    let dim = or_panic(function, resolve_dim(dim.as_index(), D));
    let action = match values {
        Some(_) => IndexAction::Add,
        None => IndexAction::Read,
    };
    let tensors = [x].into_iter().chain(values).map(Tensor::into_dispatch);
    let inputs = tensors.chain([indices.into_dispatch()]).collect();
    let output = run_one(&Call::Index(IndexCall { action, dim }), inputs);
    Tensor::from_dispatch(or_panic(function, output))
}
