//! Selecting by a mask.

use burn_core::backend::TensorMetadata;
use burn_core::tensor::{AsIndex, Bool, Int, IntDType, Shape, Tensor};

use super::scan::cumsum;
use super::search::{Side, searchsorted};
use super::sort::swap_with_last;
use crate::backends::admit_output;
use crate::call::refusal::{Result, or_panic};
use crate::call::{Spec, position_dtype, require_room, resolve_dim};

/// For each lane along `dim`, the positions of its first `size` true elements, and how many it has in all.
///
/// The positions are in order, and a lane with fewer than `size` is padded with -1. The counts have size 1
/// on `dim`, and may exceed `size`. Both are I64 if that is the device's default for integers, and otherwise
/// I32. The shapes do not depend on the mask, so nothing is read back from a GPU.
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
    or_panic("nonzero_along", find(mask, dim.as_index(), size))
}

/// True element number `n` lies where the mask's running count first reaches `n`.
fn find<const D: usize>(
    mask: Tensor<D, Bool>,
    dim: isize,
    size: usize,
) -> Result<(Tensor<D, Int>, Tensor<D, Int>)> {
    let (dim, sizes) = (resolve_dim(dim, D)?, mask.dims());
    let beside = mask.clone().into_dispatch();
    let (len, dtype, device) = (sizes[dim], position_dtype(&beside), beside.device());
    let resized = |len: usize| -> [usize; D] {
        std::array::from_fn(|own| if own == dim { len } else { sizes[own] })
    };
    let [running, positions] =
        [len, size].map(|len| Spec { shape: Shape::new(resized(len)), dtype });
    admit_output(&beside, &running).and(admit_output(&beside, &positions))?;
    require_room(&beside, &[&running, &running, &positions, &positions])?;

    let filled = |len: usize, value: i64| {
        Tensor::<D, Int>::full(
            resized(len),
            value,
            (&burn_core::tensor::Device::new(device.clone()), dtype),
        )
    };
    if sizes.contains(&0) {
        return Ok((filled(size, -1), filled(1, 0)));
    }
    let running = cumsum(mask.cast(IntDType::from(dtype)), dim);
    let counts = running.clone().narrow(dim, len - 1, 1);
    if size == 0 {
        return Ok((filled(0, -1), counts));
    }
    let ranks = cumsum(filled(size, 1), dim);
    let found = swap_with_last(
        searchsorted(swap_with_last(running, dim), swap_with_last(ranks, dim), Side::Left),
        dim,
    );
    Ok((found.clone().mask_fill(found.equal_elem(len as i64), -1), counts))
}
