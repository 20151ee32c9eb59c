//! Selecting by a mask.

use burn_core::tensor::{AsIndex, Bool, Int, Tensor};

use crate::backends::run;
use crate::call::shared::refusal::or_panic;
use crate::call::{NonzeroCall, position_dtype, resolve_dim};

/// For each lane along `dim`, the positions of its first `size` true elements, and how many it has in all.
///
/// The positions are in order, and a lane with fewer than `size` is padded with -1. The counts have size 1
/// on `dim`, and may exceed `size`. Both are I64 if that is the device's default for integers, and otherwise
/// I32. The shapes do not depend on the mask, so nothing is read back from a GPU.
///
/// # Memory
///
/// A GPU takes 4 bytes for each element of the mask.
///
/// # Panics
///
/// If `dim` is out of range, and on what [the crate refuses](crate#panics).
///
/// # Example
///
/// With [`Indexing::ignore`](crate::Indexing::ignore), the positions select by the mask:
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{Indexing, gather, nonzero_along};
///
/// let x = Tensor::<1>::from_floats([5., -1., 7., -2.], &Device::flex());
/// let (positions, count) = nonzero_along(x.clone().greater_elem(0), 0, 3);
/// assert_eq!((positions.to_data(), count.into_data()), ([0, 2, -1].into(), [2].into()));
/// assert_eq!(gather(x, Indexing::along(0).ignore(-1), positions).into_data(), [5f32, 7., 0.].into());
/// ```
#[track_caller]
#[must_use]
pub fn nonzero_along<const D: usize>(
    mask: Tensor<D, Bool>,
    dim: impl AsIndex,
    size: usize,
) -> (Tensor<D, Int>, Tensor<D, Int>) {
    let (dim, mask) =
        (or_panic("nonzero_along", resolve_dim(dim.as_index(), D)), mask.into_dispatch());
    let call = NonzeroCall { dim, size, dtype: position_dtype(&mask) };
    let mut outputs = or_panic("nonzero_along", run(&call.into(), vec![mask]));
    let counts = Tensor::from_dispatch(outputs.remove(1));
    (Tensor::from_dispatch(outputs.remove(0)), counts)
}
