use burn_core::tensor::{Int, Tensor, kind::Numeric};

use super::Scan;
use crate::algebra::OperatorId;
use crate::call::shared::refusal::or_panic;

/// Running maxima: `y[t] = max(x[0], ..., x[t])`, for Float and Int tensors.
///
/// Of equal elements the later in scan order wins, and a NaN wins over every number. An exclusive
/// scan starts from `-inf`, or the least value of an integer input's type.
///
/// # Gradient
///
/// Each element receives the upstream gradient of every output that it wins.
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
/// let x = Tensor::<1>::from_floats([1., 3., 2., 4.], &Device::flex());
/// assert_eq!(burn_scan::cummax(x, 0).into_data(), [1f32, 3., 3., 4.].into());
/// ```
#[track_caller]
#[must_use]
pub fn cummax<const D: usize, K: Numeric>(x: Tensor<D, K>, scan: impl Into<Scan>) -> Tensor<D, K> {
    scan.into().apply("cummax", OperatorId::Max, x)
}

/// Running minima: `y[t] = min(x[0], ..., x[t])`, with the ties, NaNs, gradient and panics of
/// [`cummax`]. An exclusive scan starts from `inf`, or the greatest value of an integer input's type.
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let x = Tensor::<1>::from_floats([3., 1., 2., 0.], &Device::flex());
/// assert_eq!(burn_scan::cummin(x, 0).into_data(), [3f32, 1., 1., 0.].into());
/// ```
#[track_caller]
#[must_use]
pub fn cummin<const D: usize, K: Numeric>(x: Tensor<D, K>, scan: impl Into<Scan>) -> Tensor<D, K> {
    scan.into().apply("cummin", OperatorId::Min, x)
}

/// [`cummax`], and the position along the lane of each output's winner.
///
/// Positions count from the lane's index 0, in both directions and in every segment. They are -1
/// where an exclusive scan has seen nothing yet. Their type is I64 if that is the device's default
/// for integers, and otherwise I32. The values have the gradient of [`cummax`].
///
/// # Panics
///
/// As [`cummax`] does, and on a lane of more than 2,122,317,823 elements.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let x = Tensor::<1>::from_floats([1., 3., 3., 2.], &Device::flex());
/// let (values, positions) = burn_scan::cummax_with_indices(x, 0);
/// assert_eq!(values.into_data(), [1f32, 3., 3., 3.].into());
/// assert_eq!(positions.into_data(), [0, 1, 2, 2].into());
/// ```
#[track_caller]
#[must_use]
pub fn cummax_with_indices<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    scan: impl Into<Scan>,
) -> (Tensor<D, K>, Tensor<D, Int>) {
    with_positions("cummax_with_indices", OperatorId::MaxWithPositions, x, scan.into())
}

/// [`cummin`], with positions, gradient and panics as in [`cummax_with_indices`].
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let x = Tensor::<1>::from_floats([3., 1., 2., 0.], &Device::flex());
/// let (_, positions) = burn_scan::cummin_with_indices(x, 0);
/// assert_eq!(positions.into_data(), [0, 1, 1, 3].into());
/// ```
#[track_caller]
#[must_use]
pub fn cummin_with_indices<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    scan: impl Into<Scan>,
) -> (Tensor<D, K>, Tensor<D, Int>) {
    with_positions("cummin_with_indices", OperatorId::MinWithPositions, x, scan.into())
}

#[track_caller]
fn with_positions<const D: usize, K: Numeric>(
    function: &str,
    operator: OperatorId,
    x: Tensor<D, K>,
    scan: Scan,
) -> (Tensor<D, K>, Tensor<D, Int>) {
    let mut outputs = or_panic(function, scan.run(operator, vec![x.into_dispatch()]));
    let positions = Tensor::from_dispatch(outputs.remove(1));
    (Tensor::from_dispatch(outputs.remove(0)), positions)
}
