//! All the parts of a tensor at once.

use std::sync::Arc;

use burn_core::tensor::kind::Basic;
use burn_core::tensor::{AsIndex, Tensor};

use crate::backends::run_composed;
use crate::call::shared::refusal::{Result, or_panic, require};
use crate::call::{Parts, resolve_dim};

/// Every slice of `x` along `dim`, without that dim. It is [`select`](crate::select) at each index in turn.
///
/// Takes Float, Int and Bool tensors. `R` is `D - 1`, but Burn has no rank 0, so rank 1 gives shape `[1]`.
///
/// # Gradient
///
/// The slices' gradients, stacked into one tensor, where `select` in a loop would make a whole tensor for each.
/// A slice that goes unused has a gradient of zero.
///
/// # Memory
///
/// The slices are views of `x` where Burn can make them so, as on dim 0 of a row-major tensor on the CPU.
///
/// # Panics
///
/// If `dim` is out of range, if `R` is not as above, and on what [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let x = Tensor::<2>::from_floats([[4., 2., 5.], [2., 1., 2.]], &Device::flex());
/// let columns: Vec<Tensor<1>> = burn_scan::unbind(x, 1);
/// assert_eq!(columns[2].to_data(), [5f32, 2.].into());
/// ```
#[track_caller]
#[must_use]
pub fn unbind<const D: usize, const R: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: impl AsIndex,
) -> Vec<Tensor<R, K>> {
    let slices = resolve_dim(dim.as_index(), D).and_then(|dim| {
        let rank = D.max(2) - 1;
        require!(
            R == rank,
            "a tensor of rank {D} gives rank {rank}, not {R}; to keep the dim, use `split`"
        );
        cut(Parts { dim, sizes: vec![1; x.dims()[dim]], removes_dim: D > 1 }, x)
    });
    or_panic("unbind", slices)
}

/// Consecutive parts of `x` along `dim`, with these `sizes`. A size may be 0.
///
/// It has the dtypes, gradient and memory of [`unbind`].
///
/// # Panics
///
/// If `dim` is out of range, unless the sizes add up to its length, and on what [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let parts = burn_scan::split(Tensor::<1>::from_floats([4., 2., 5.], &Device::flex()), 0, &[1, 0, 2]);
/// assert_eq!((parts[1].dims(), parts[2].to_data()), ([0], [2f32, 5.].into()));
/// ```
#[track_caller]
#[must_use]
pub fn split<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: impl AsIndex,
    sizes: &[usize],
) -> Vec<Tensor<D, K>> {
    let parts = |dim: usize| cut(Parts { dim, sizes: sizes.into(), removes_dim: false }, x);
    or_panic("split", resolve_dim(dim.as_index(), D).and_then(parts))
}

fn cut<const D: usize, const R: usize, K: Basic>(
    parts: Parts,
    x: Tensor<D, K>,
) -> Result<Vec<Tensor<R, K>>> {
    let parts = run_composed(Arc::new(parts), vec![x.into_dispatch()])?;
    Ok(parts.into_iter().map(Tensor::from_dispatch).collect())
}
