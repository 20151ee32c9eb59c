//! Selecting by rank.

pub(crate) mod nonzero;
pub(crate) mod search;
pub(crate) mod unique;

use burn_core::tensor::{AsIndex, Int, Tensor, kind::Numeric};

use crate::backends::run;
use crate::call::shared::refusal::{Result, or_panic};
use crate::call::{Call, SortCall, position_dtype, resolve_dim};

/// The direction of [`sort`] and [`topk`]. In both, equal values keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The least value comes first, and NaN last.
    Ascending,
    /// NaN comes first, and then the greatest value.
    Descending,
}

/// Sorts each lane along `dim`, and gives the values and the positions that they came from.
///
/// The sort is stable in both orders: of equal values, the one with the lower index comes first. NaN is
/// greater than every number, and -0 equals 0. The result is therefore the same on every backend. It takes
/// Float and Int tensors, and reads nothing back from a GPU.
///
/// Positions are I64 if that is the device's default for integers, and otherwise I32.
///
/// # Gradient
///
/// Each value's gradient goes back to the position that it came from.
///
/// # Memory
///
/// On the CPU, each thread takes 8 bytes for each element of one lane, or 16 for 64-bit types. A GPU takes
/// nothing for lanes of up to 2048, and otherwise four words for each element.
///
/// # Panics
///
/// If `dim` is out of range, if a lane has 2^31 elements or more, and on what
/// [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{Order, sort};
///
/// let x = Tensor::<1>::from_floats([2., 7., 2., 1.], &Device::flex());
/// let (values, indices) = sort(x, 0, Order::Descending);
/// assert_eq!(values.into_data(), [7f32, 2., 2., 1.].into());
/// assert_eq!(indices.into_data(), [1, 0, 2, 3].into());
/// ```
#[track_caller]
#[must_use]
pub fn sort<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    dim: impl AsIndex,
    order: Order,
) -> (Tensor<D, K>, Tensor<D, Int>) {
    or_panic("sort", first_in_order(x, None, dim.as_index(), order))
}

/// The first `k` values and positions of [`sort`], to the bit, without sorting the rest.
///
/// [`Order::Descending`] gives the `k` greatest. `k` may be anything from 0 to the length of the dim.
///
/// # Gradient
///
/// Each value's gradient goes back to the position that it came from, and the other elements get zero.
///
/// # Memory
///
/// On the CPU, each thread takes a few words for each of the `k`, and a copy of one lane if `x` is not dense. A
/// GPU takes a word for every 32 elements at a `k` of 64, and more as `k` grows. Both take what `sort` does if
/// `k` is large: over an eighth of the lane on the CPU, and over 512 on a GPU.
///
/// # Panics
///
/// If `k` is greater than the length, and as `sort` does.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{Order, topk};
///
/// let scores = Tensor::<2>::from_floats([[2., 7., 5., 1.]], &Device::flex());
/// let (best, experts) = topk(scores, 2, -1, Order::Descending);
/// assert_eq!(best.into_data(), [[7f32, 5.]].into());
/// assert_eq!(experts.into_data(), [[1, 2]].into());
/// ```
#[track_caller]
#[must_use]
pub fn topk<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    k: usize,
    dim: impl AsIndex,
    order: Order,
) -> (Tensor<D, K>, Tensor<D, Int>) {
    or_panic("topk", first_in_order(x, Some(k), dim.as_index(), order))
}

fn first_in_order<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    k: Option<usize>,
    dim: isize,
    order: Order,
) -> Result<(Tensor<D, K>, Tensor<D, Int>)> {
    let dim = resolve_dim(dim, D)?;
    let (k, lanes) = (k.unwrap_or(x.dims()[dim]), swap_with_last(x, dim).into_dispatch());
    let call = SortCall {
        k,
        descending: order == Order::Descending,
        position_dtype: position_dtype(&lanes),
    };
    let mut outputs = run(&Call::Sort(call), vec![lanes])?;
    let positions = swap_with_last(Tensor::from_dispatch(outputs.remove(1)), dim);
    Ok((swap_with_last(Tensor::from_dispatch(outputs.remove(0)), dim), positions))
}

pub(super) fn swap_with_last<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    dim: usize,
) -> Tensor<D, K> {
    if dim == D - 1 { x } else { x.swap_dims(dim, D - 1) }
}
