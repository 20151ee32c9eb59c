//! Reading and adding at indices.

mod add;
mod bounds;
mod fill;
mod keys;
mod radix_sort;
mod rank_sort;
mod read;
#[cfg(feature = "autotune")]
pub(super) mod tune;

use burn_cubecl::tensor::CubeTensor;

use super::limits::Limits;
use super::tensor::{self, FlatTensor, order_of, sizes, vector_dividing};
use crate::call::layout::DimOrder;
use crate::call::{Dims, Family, IndexAction, IndexCall, Spec};
use fill::Fill;

/// A table of `[outer, rows, inner]`, and values of `[outer, items, inner]`.
struct Job<'a> {
    rows: usize,
    items: usize,
    inner: usize,
    indices: FlatTensor<'a>,
    /// One index for each item, rather than for each value.
    shared: bool,
    limits: Limits,
}

impl Job<'_> {
    /// How many columns of these tensors one unit can take at a time.
    fn vector_size<const COUNT: usize>(&self, tensors: [&FlatTensor; COUNT]) -> usize {
        let most = tensors.into_iter().map(FlatTensor::vector).min().unwrap_or(1);
        if self.shared { vector_dividing(most, &[self.inner]) } else { 1 }
    }
}

pub(super) fn run(
    call: &IndexCall,
    inputs: Vec<CubeTensor>,
    spec: &Spec,
    limits: Limits,
) -> CubeTensor {
    let (first, indices) = (&inputs[0], &inputs[inputs.len() - 1]);
    let order = order_of(first, Dims::only(call.dim));
    let DimOrder { len, inner, .. } = order;
    let shared = sizes(indices).len() == 1;
    let job = Job {
        rows: if call.action == IndexAction::Read { len } else { spec.sizes()[call.dim] },
        items: sizes(indices)[if shared { 0 } else { call.dim }],
        inner,
        indices: if shared { FlatTensor::list(indices) } else { FlatTensor::new(indices, &order) },
        shared,
        limits,
    };
    let first = FlatTensor::new(first, &order);
    let in_place = call.may_reuse_input() && first.is_overwritable(spec);
    let output =
        if in_place { first.tensor.clone() } else { tensor::output(first.tensor, spec, &order) };
    if spec.sizes().contains(&0) {
        return output;
    }
    let target = FlatTensor::new(&output, &order);
    match call.action {
        IndexAction::Read => read::run(&job, &first, &target),
        IndexAction::Add => {
            let fill = (!in_place).then(|| Fill::copy(Some(&first), &target));
            add::run(&job, fill, &FlatTensor::new(&inputs[1], &order), &target);
        }
        IndexAction::AddToZeros { .. } => {
            add::run(&job, Some(Fill::copy(None, &target)), &first, &target)
        }
    }
    output
}
