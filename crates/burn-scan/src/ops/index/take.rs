//! Indices of any rank that name whole slices.

use burn_core::tensor::kind::Basic;
use burn_core::tensor::{Int, Shape, Tensor};

use super::Indexing;
use crate::call::shared::refusal::{or_panic, require};
use crate::call::{reshape, resolve_dim};

/// [`index_select`](crate::index_select) with indices of any rank, whose dims take the place of
/// `dim`: on dim 0, `y[i, j, ..] = x[indices[i, j], ..]`. That is an embedding lookup.
///
/// Takes Float, Int and Bool tensors, and follows [the index rule](crate#indices). `R` is
/// `D + I - 1`.
///
/// # Gradient
///
/// That of `index_select`.
///
/// # Memory
///
/// If `x` is not row-major, Burn may copy the result to give it its shape.
///
/// # Panics
///
/// As `index_select` does, and if `R` is not as above.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Int, Tensor};
///
/// let device = Device::flex();
/// let table = Tensor::<2>::from_floats([[1., 2.], [3., 4.], [5., 6.]], &device);
/// let ids = Tensor::<2, Int>::from_ints([[2, 0]], &device);
/// let embedded: Tensor<3> = burn_scan::take(table, 0, ids);
/// assert_eq!(embedded.into_data(), [[[5f32, 6.], [1., 2.]]].into());
/// ```
#[track_caller]
#[must_use]
pub fn take<const D: usize, const I: usize, const R: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: impl Into<Indexing>,
    indices: Tensor<I, Int>,
) -> Tensor<R, K> {
    let indexing = dim.into();
    let check = || {
        let rank = D + I - 1;
        require!(R == rank, "`x` of rank {D} and `indices` of rank {I} give rank {rank}, not {R}");
        resolve_dim(indexing.dim, D)
    };
    let (dim, sizes) = (or_panic("take", check()), x.dims());
    let shape = Shape::from([&sizes[..dim], &indices.dims(), &sizes[dim + 1..]].concat());
    let slices = super::read("take", x, indexing, indices.flatten::<1>(0, -1));
    Tensor::from_dispatch(reshape(slices.into_dispatch(), shape))
}
