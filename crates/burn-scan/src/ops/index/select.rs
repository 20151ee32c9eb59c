//! One index, which removes its dim.

use burn_core::tensor::kind::Basic;
use burn_core::tensor::{AsIndex, DType, Device, Int, Tensor};

use super::Indexing;
use crate::call::resolve_dim;
use crate::call::shared::refusal::{Result, or_panic, require};

/// The index of a [`select`]: any primitive integer, or a `Tensor<1, Int>` of one element.
///
/// It cannot be implemented outside this crate.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait SelectIndex: IntoIndices {}

trait IntoIndices {
    fn into_indices(self, len: usize, device: &Device) -> Result<Tensor<1, Int>>;
}

impl SelectIndex for Tensor<1, Int> {}

impl IntoIndices for Tensor<1, Int> {
    fn into_indices(self, _len: usize, _device: &Device) -> Result<Self> {
        let [count] = self.dims();
        require!(
            count == 1,
            "the index must have 1 element, not {count}; for a list of indices, as in Burn's `Tensor::select`, use `index_select`"
        );
        Ok(self)
    }
}

macro_rules! host_indices {
    ($($integer:ty),+) => {$(
        impl SelectIndex for $integer {}

        impl IntoIndices for $integer {
            fn into_indices(self, len: usize, device: &Device) -> Result<Tensor<1, Int>> {
                host_index(self as i128, len, device)
            }
        }
    )+};
}
host_indices!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

fn host_index(index: i128, len: usize, device: &Device) -> Result<Tensor<1, Int>> {
    require!(
        (-(len as i128)..len as i128).contains(&index),
        "index {index} is out of range for length {len}: expected [-{len}, {len})"
    );
    let dtype = i32::try_from(index).map_or(DType::I64, |_| DType::I32);
    // An upload would end the capture of a graph.
    Ok(Tensor::full([1], index as i64, (device, dtype)))
}

/// The slice of `x` at `index` along `dim`, without that dim: `y[.., ..] = x[.., index, ..]`.
///
/// Takes Float, Int and Bool tensors, and a negative index counts from the end. An index tensor is
/// never read back, so on a GPU one that is out of range [reads NaN](crate#indices). `R` is `D - 1`,
/// but Burn has no rank 0, so rank 1 gives shape `[1]`.
///
/// # Gradient
///
/// The upstream gradient at `index`, and zeros elsewhere. That is a whole tensor for each call, so in place of a
/// loop over the indices use [`unbind`](crate::unbind).
///
/// # Panics
///
/// If `dim` or an integer index is out of range, or an index tensor is on a CPU backend; if that
/// tensor does not have one element; if `R` is not as above; and on what
/// [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let x = Tensor::<2>::from_floats([[4., 2., 5.], [2., 1., 2.]], &Device::flex());
/// let last_column: Tensor<1> = burn_scan::select(x, 1, -1);
/// assert_eq!(last_column.into_data(), [5f32, 2.].into());
/// ```
#[track_caller]
#[must_use]
pub fn select<const D: usize, const R: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: impl AsIndex,
    index: impl SelectIndex,
) -> Tensor<R, K> {
    let shape = x.dims();
    let prepare = || {
        let dim = resolve_dim(dim.as_index(), D)?;
        let indices = index.into_indices(shape[dim], &x.device())?;
        let rank = D.max(2) - 1;
        require!(
            R == rank,
            "a tensor of rank {D} gives rank {rank}, not {R}; to keep the dim, as Burn's `Tensor::select` does, use `index_select`"
        );
        Ok((dim, indices))
    };
    let (dim, indices) = or_panic("select", prepare());
    let slice = super::read("select", x, Indexing::along(dim).wrap_negative(true), indices);
    if D == 1 {
        return slice.reshape([1; R]);
    }
    // `reshape` would read a size of 0 as "keep this dim".
    slice.squeeze_dim(dim)
}
