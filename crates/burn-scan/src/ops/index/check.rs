//! Checks indices on the host.

use burn_core::tensor::{Int, Tensor, TensorData};

use crate::call::IndexError;

/// Checks that every index lies in `[-len, len)`, on any backend.
///
/// This waits for the device and reads the indices back. It is how to get an error on a GPU, where
/// the operators themselves [never wait](crate#indices). A browser cannot wait for its GPU: use
/// [`check_indices_async`] there.
///
/// # Errors
///
/// The first index, in row-major order, that is out of range.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Int, Tensor};
///
/// let indices = Tensor::<1, Int>::from_ints([0, -3, 2], &Device::flex());
/// assert!(burn_scan::check_indices(&indices, 3).is_ok());
/// assert!(burn_scan::check_indices(&indices, 2).is_err());
/// ```
pub fn check_indices<const D: usize>(
    indices: &Tensor<D, Int>,
    len: usize,
) -> Result<(), IndexError> {
    check_data(&indices.to_data(), len)
}

/// [`check_indices`], which awaits the device and does not block.
///
/// # Errors
///
/// The first index, in row-major order, that is out of range.
///
/// # Panics
///
/// If the device fails to read the indices back.
///
/// # Example
///
/// ```
/// use burn::tensor::{Int, Tensor};
/// use burn_scan::{IndexError, check_indices_async, index_select};
///
/// async fn embed(table: Tensor<2>, tokens: Tensor<1, Int>) -> Result<Tensor<2>, IndexError> {
///     check_indices_async(&tokens, table.dims()[0]).await?;
///     Ok(index_select(table, 0, tokens))
/// }
/// ```
pub async fn check_indices_async<const D: usize>(
    indices: &Tensor<D, Int>,
    len: usize,
) -> Result<(), IndexError> {
    let data = indices.to_data_async().await;
    check_data(&data.expect("burn_scan::check_indices_async: cannot read the indices"), len)
}

fn check_data(data: &TensorData, len: usize) -> Result<(), IndexError> {
    let check = |index: i128| IndexError::check(index, len);
    if data.dtype().is_uint() {
        data.iter::<u64>().map(i128::from).try_for_each(check)
    } else {
        data.iter::<i64>().map(i128::from).try_for_each(check)
    }
}
