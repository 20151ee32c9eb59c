//! An index for each element.

use burn_core::tensor::kind::{Basic, Numeric};
use burn_core::tensor::{Int, Tensor};

use super::Indexing;
use crate::call::Reduction;

/// One element of `x` for each index: on dim 1, `y[i, j, k] = x[i, indices[i, j, k], k]`.
///
/// Takes Float, Int and Bool tensors, and follows [the index rule](crate#indices). For an ignored
/// label such as -100, see [`Indexing::ignore`].
///
/// # Gradient
///
/// [`scatter_add`] of the upstream gradient into zeros.
///
/// # Panics
///
/// If `dim` is out of range, if `indices` and `x` differ in size on any other dim, if an index is
/// out of range on a CPU backend, and on what [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let device = Device::flex();
/// let x = Tensor::<2>::from_floats([[1., 2., 3.], [4., 5., 6.]], &device);
/// let picked = burn_scan::gather(x, 1, Tensor::from_ints([[2], [0]], &device));
/// assert_eq!(picked.into_data(), [[3f32], [4.]].into());
/// ```
#[track_caller]
#[must_use]
pub fn gather<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: impl Into<Indexing>,
    indices: Tensor<D, Int>,
) -> Tensor<D, K> {
    super::read("gather", x, dim.into(), indices)
}

/// `x` with each value added at its index: on dim 1, `y[i, indices[i, j, k], k] += values[i, j, k]`.
///
/// Takes Float and Int tensors, and follows [the index rule](crate#indices). Repeated indices add
/// up as in [`index_add`](crate::index_add).
///
/// # Gradient
///
/// The upstream gradient for `x`, and [`gather`] of it for `values`.
///
/// # Panics
///
/// As [`gather`] does, and unless `values` has the shape of `indices` and the dtype of `x`.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let device = Device::flex();
/// let indices = Tensor::from_ints([[1, 1], [0, 1]], &device);
/// let values = Tensor::<2>::from_floats([[1., 2.], [3., 4.]], &device);
/// let totals = burn_scan::scatter_add(Tensor::zeros([2, 2], &device), 1, indices, values);
/// assert_eq!(totals.into_data(), [[0f32, 3.], [3., 4.]].into());
/// ```
#[track_caller]
#[must_use]
pub fn scatter_add<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    dim: impl Into<Indexing>,
    indices: Tensor<D, Int>,
    values: Tensor<D, K>,
) -> Tensor<D, K> {
    super::write("scatter_add", [x, values], dim.into(), indices, Reduction::ADD)
}
