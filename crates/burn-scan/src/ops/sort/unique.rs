//! The distinct values of a list.

use burn_core::tensor::{Int, Tensor, s};

use super::nonzero::nonzero_along;
use super::{Order, first_in_order};
use crate::algebra::dtype::integer_range;
use crate::call::shared::refusal::or_panic;
use crate::ops::index::{Indexing, index_add, index_select};
use crate::ops::scan::cumsum;

/// The distinct values of `ids` in ascending order, each element's position among them, and their count.
///
/// The values are padded with -1 to the length of `ids`, and the count has shape `[1]`, so nothing is read back from
/// a GPU. An unsigned type is padded with its greatest value. Positions and the count have the type of the positions
/// of [`sort`](crate::sort).
///
/// # Memory
///
/// That of `sort`, and a few words for each element.
///
/// # Panics
///
/// As `sort` does.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let (values, inverse, count) = burn_scan::unique(Tensor::from_ints([7, 2, 7, 5], &Device::flex()));
/// assert_eq!(values.into_data(), [2, 5, 7, -1].into());
/// assert_eq!(inverse.into_data(), [2, 0, 2, 1].into());
/// assert_eq!(count.into_data(), [3].into());
/// ```
#[track_caller]
#[must_use]
pub fn unique(ids: Tensor<1, Int>) -> (Tensor<1, Int>, Tensor<1, Int>, Tensor<1, Int>) {
    let ([len], dtype, device) = (ids.dims(), ids.dtype(), ids.device());
    let (sorted, order) = or_panic("unique", first_in_order(ids, None, 0, Order::Ascending));
    if len == 0 {
        let no_mask = Tensor::empty([0], &device);
        return (sorted, order, nonzero_along(no_mask, 0, 0).1);
    }
    let mut is_first = Tensor::full([1], true, &device);
    if len > 1 {
        let differs = sorted.clone().slice(s![1..]).not_equal(sorted.clone().slice(s![..-1]));
        is_first = Tensor::cat(vec![is_first, differs], 0);
    }
    let (firsts, count) = nonzero_along(is_first.clone(), 0, len);
    let ranks = cumsum(is_first.int().cast(order.dtype()), 0) - 1;
    let inverse = index_add(order.zeros_like(), 0, order, ranks);

    let is_padding = firsts.clone().equal_elem(-1);
    let values = index_select(sorted, Indexing::along(0).ignore(-1), firsts);
    let values = match dtype.is_uint() {
        true => values.mask_fill(is_padding, integer_range(dtype)[1] as u64),
        false => values.mask_fill(is_padding, -1),
    };
    (values, inverse, count)
}
