use burn_core::tensor::{Tensor, kind::Numeric};

use super::Scan;
use crate::algebra::OperatorId;

/// Running products: `y[t] = x[0] * ... * x[t]`, for Float and Int tensors.
///
/// Integers wrap. An exclusive scan starts from 1. Wherever a loop's running products are normal
/// numbers, the result is the loop's but for rounding. After a zero, finite factors always give zero.
///
/// # Gradient
///
/// `dx[t] = g[t] * y[t-1]`, where `g[t] = dy[t] + x[t+1] * g[t+1]`. Zeros and tiny factors are safe.
///
/// # Memory
///
/// That of [any scan](Scan#memory). For halves, the gradient takes one f32 tensor of the size of `x`.
///
/// # Panics
///
/// On bad options (see [`Scan`]), and on what [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let x = Tensor::<1>::from_floats([2., 3., 0., 4.], &Device::flex());
/// assert_eq!(burn_scan::cumprod(x, 0).into_data(), [2f32, 6., 0., 0.].into());
/// ```
#[track_caller]
#[must_use]
pub fn cumprod<const D: usize, K: Numeric>(x: Tensor<D, K>, scan: impl Into<Scan>) -> Tensor<D, K> {
    scan.into().apply("cumprod", OperatorId::product_of(x.dtype()), x)
}
