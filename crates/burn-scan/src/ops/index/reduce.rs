//! Reducing the values that name one element.

use burn_core::tensor::kind::Basic;
use burn_core::tensor::{Int, Tensor};

use super::Indexing;
use crate::call::Reduction;

/// `x` with the slices of `values` [reduced](crate::Reduce) into it at `indices` along `dim`:
/// `y[.., i, ..]` is made of `x[.., i, ..]` and each `values[.., j, ..]` with `indices[j] == i`.
///
/// Takes Float and Int tensors, and Bool ones but for a sum or a mean. It follows
/// [the index rule](crate#indices), and gives [the same bits](crate#the-same-bits) on every backend,
/// but for a GPU's rounding of a mean's division. f16 and bf16 are summed in f32 and rounded once.
///
/// # Gradient
///
/// Each value that takes part in a sum receives the upstream gradient, and in a mean an equal share
/// of it. For `Max`, `Min` and `Last` the winner receives all of it.
///
/// # Memory
///
/// That of [`index_add`](crate::index_add). A tracked `Max`, `Min` or `Last` keeps 4 bytes for each element of
/// `x` until the backward pass.
///
/// On the CPU, a mean or a sum that leaves out `x` takes another 4 bytes for each row, and 32-bit copies of
/// narrower tensors. If its sum could overflow, a mean takes a word for each index too.
///
/// # Panics
///
/// As [`index_add`](crate::index_add) does, and on 2^31 - 1 indices or more.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{Reduce, index_reduce};
///
/// let device = Device::flex();
/// let (x, groups) = (Tensor::<1>::zeros([3], &device), Tensor::from_ints([2, 0, 2], &device));
/// let values = Tensor::from_floats([1., -2., 5.], &device);
/// let means = index_reduce(x, 0, groups, values, Reduce::Mean.include_self(false));
/// assert_eq!(means.into_data(), [-2f32, 0., 3.].into());
/// ```
#[track_caller]
#[must_use]
pub fn index_reduce<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: impl Into<Indexing>,
    indices: Tensor<1, Int>,
    values: Tensor<D, K>,
    reduce: impl Into<Reduction>,
) -> Tensor<D, K> {
    super::write("index_reduce", [x, values], dim.into(), indices, reduce.into())
}

/// [`index_reduce`] with an index for each value: on dim 1, `y[i, n, k]` is made of `x[i, n, k]` and
/// each `values[i, j, k]` with `indices[i, j, k] == n`.
///
/// It has the dtypes, bits and gradient of [`index_reduce`].
///
/// # Panics
///
/// As [`scatter_add`](crate::scatter_add) does, and on 2^31 - 1 indices or more along `dim`.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{Reduce, scatter_reduce};
///
/// let device = Device::flex();
/// let indices = Tensor::from_ints([[1, 1], [0, 1]], &device);
/// let values = Tensor::<2>::from_floats([[2., 1.], [3., -4.]], &device);
/// let maxima = scatter_reduce(Tensor::zeros([2, 2], &device), 1, indices, values, Reduce::Max);
/// assert_eq!(maxima.into_data(), [[0f32, 2.], [3., 0.]].into());
/// ```
#[track_caller]
#[must_use]
pub fn scatter_reduce<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: impl Into<Indexing>,
    indices: Tensor<D, Int>,
    values: Tensor<D, K>,
    reduce: impl Into<Reduction>,
) -> Tensor<D, K> {
    super::write("scatter_reduce", [x, values], dim.into(), indices, reduce.into())
}
