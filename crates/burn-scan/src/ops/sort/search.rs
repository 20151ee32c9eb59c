//! Where values belong in sorted lanes.

use burn_core::tensor::{Int, Tensor, kind::Numeric};

use crate::backends::run_one;
use crate::call::shared::refusal::or_panic;
use crate::call::{Call, SearchCall, position_dtype};

/// On which side of the elements that equal a value [`searchsorted`] places it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// Counts the elements that are below the value.
    Left,
    /// Counts the elements that are not above it.
    Right,
}

/// For each of `values`, its position in the lane of `sorted` along the last dim, from 0 to that
/// lane's length. It is the inverse of a [`cumsum`](crate::cumsum), and takes logarithmic time.
///
/// Takes Float and Int tensors. The other dims of `sorted` broadcast to those of `values`. Lanes
/// rise, with NaNs last; in one that does not, the result is some position in range. Positions are
/// I64 if that is the device's default for integers, and otherwise I32. They have no gradient, and
/// a tracked input is fine.
///
/// # Panics
///
/// If the shapes do not fit or the dtypes differ, if the positions' type cannot hold the lane's
/// length, and on what [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{Side, searchsorted};
///
/// let device = Device::flex();
/// let sorted = Tensor::<1>::from_floats([1., 3., 3., 7.], &device);
/// let positions = searchsorted(sorted, Tensor::from_floats([0., 3., 9.], &device), Side::Right);
/// assert_eq!(positions.into_data(), [0, 3, 4].into());
/// ```
#[track_caller]
#[must_use]
pub fn searchsorted<const D: usize, K: Numeric>(
    sorted: Tensor<D, K>,
    values: Tensor<D, K>,
    side: Side,
) -> Tensor<D, Int> {
    let inputs = vec![sorted.into_dispatch(), values.into_dispatch()];
    let call = SearchCall { counts_equal: side == Side::Right, dtype: position_dtype(&inputs[0]) };
    Tensor::from_dispatch(or_panic("searchsorted", run_one(&Call::Search(call), inputs)))
}
