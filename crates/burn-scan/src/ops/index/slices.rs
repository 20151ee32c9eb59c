//! One list of indices that names whole slices.

use burn_core::tensor::kind::{Basic, Numeric};
use burn_core::tensor::{Int, Tensor};

use super::Indexing;
use crate::call::Reduction;

/// The slices of `x` at `indices` along `dim`: `y[.., j, ..] = x[.., indices[j], ..]`.
///
/// Takes Float, Int and Bool tensors, and follows [the index rule](crate#indices).
///
/// # Gradient
///
/// [`index_add`] of the upstream gradient into zeros.
///
/// # Panics
///
/// If `dim` is out of range, if an index is out of range on a CPU backend, and on what
/// [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let device = Device::flex();
/// let table = Tensor::<2>::from_floats([[1., 2.], [3., 4.], [5., 6.]], &device);
/// let rows = burn_scan::index_select(table, 0, Tensor::from_ints([2, 0], &device));
/// assert_eq!(rows.into_data(), [[5f32, 6.], [1., 2.]].into());
/// ```
#[track_caller]
#[must_use]
pub fn index_select<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: impl Into<Indexing>,
    indices: Tensor<1, Int>,
) -> Tensor<D, K> {
    super::read("index_select", x, dim.into(), indices)
}

/// `x` with slices added at `indices` along `dim`: `y[.., indices[j], ..] += values[.., j, ..]`.
///
/// Takes Float and Int tensors, and follows [the index rule](crate#indices). Repeated indices add
/// up in their own order, in blocks of 64, so the error grows with the logarithm of their count.
/// That gives [the same bits](crate#the-same-bits) on every backend whose driver keeps the order.
/// f16 and bf16 accumulate in f32 and round once.
///
/// # Gradient
///
/// The upstream gradient for `x`, and [`index_select`] of it for `values`.
///
/// # Memory
///
/// The CPU takes up to three words for each index. It copies a small table that is not dense, and values that are
/// not dense in the same order of dims as `x`. If a row gets 64 values, it also takes a word for each row and at
/// most a tenth of the values.
///
/// A GPU takes four words for each index, and sums of 1/63 of the values.
///
/// # Panics
///
/// As [`index_select`] does, and unless `values` has the shape and dtype that it would return.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let device = Device::flex();
/// let bins = Tensor::from_ints([2, 0, 2], &device);
/// let weights = Tensor::<1>::from_floats([1., 2., 3.], &device);
/// let totals = burn_scan::index_add(Tensor::zeros([3], &device), 0, bins, weights);
/// assert_eq!(totals.into_data(), [2f32, 0., 4.].into());
/// ```
#[track_caller]
#[must_use]
pub fn index_add<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    dim: impl Into<Indexing>,
    indices: Tensor<1, Int>,
    values: Tensor<D, K>,
) -> Tensor<D, K> {
    super::write("index_add", [x, values], dim.into(), indices, Reduction::ADD)
}
