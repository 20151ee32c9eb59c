use burn_core::tensor::Tensor;

use super::Scan;
use crate::algebra::OperatorId;

/// `y[t] = ln(exp(x[0]) + ... + exp(x[t]))`, without overflow.
///
/// An element of `-inf` adds nothing, and an exclusive scan starts from `-inf`.
///
/// # Gradient
///
/// `dx[t]` is the sum of `dy[s] * exp(x[t] - y[s])` over `s >= t`, and 0 where `x[t]` is `-inf`.
/// It never reads the rounded `y`, so it is as exact for large elements as for small ones.
///
/// # Memory
///
/// That of [any scan](Scan#memory). The gradient takes two tensors of the size of `x`, in f32 or f64.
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
/// let x = Tensor::<1>::from_floats([1000., f32::NEG_INFINITY, 1000.], &Device::flex());
/// let sums = burn_scan::logcumsumexp(x, 0);
/// assert_eq!(sums.into_data(), [1000., 1000., 1000. + 2f32.ln()].into());
/// ```
#[track_caller]
#[must_use]
pub fn logcumsumexp<const D: usize>(x: Tensor<D>, scan: impl Into<Scan>) -> Tensor<D> {
    scan.into().apply("logcumsumexp", OperatorId::LogSumExp, x)
}
