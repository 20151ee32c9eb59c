//! Checks indices on the host.

use burn_core::tensor::{Int, Tensor};

use super::Indexing;
use crate::call::{IndexError, integers};

/// Checks that every index lies in `0..len`, on any backend.
///
/// This waits for the device and reads the indices back. It is how to get an error on a GPU, where
/// the operators themselves [never wait](crate#indices). A browser cannot wait for its GPU: use
/// [`check_indices_async`] there. [`Indexing::check`] also allows for ignored and negative indices.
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
/// let indices = Tensor::<1, Int>::from_ints([0, 1, 2], &Device::flex());
/// assert!(burn_scan::check_indices(&indices, 3).is_ok());
/// assert!(burn_scan::check_indices(&indices, 2).is_err());
/// ```
pub fn check_indices<const D: usize>(
    indices: &Tensor<D, Int>,
    len: usize,
) -> Result<(), IndexError> {
    Indexing::along(0).check(indices, len)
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
    Indexing::along(0).check_async(indices, len).await
}

impl Indexing {
    /// [`check_indices`] under these options. The dim plays no part.
    ///
    /// # Errors
    ///
    /// The first index, in row-major order, that is out of range and not ignored.
    ///
    /// # Example
    ///
    /// ```
    /// # use burn::tensor::{Device, Int, Tensor};
    /// # use burn_scan::Indexing;
    /// let labels = Tensor::<1, Int>::from_ints([2, -100], &Device::flex());
    /// assert!(Indexing::along(1).ignore(-100).check(&labels, 3).is_ok());
    /// ```
    pub fn check<const D: usize>(
        self,
        indices: &Tensor<D, Int>,
        len: usize,
    ) -> Result<(), IndexError> {
        self.rule.check(integers(&indices.to_data()), len)
    }

    /// [`check_indices_async`] under these options.
    ///
    /// # Errors
    ///
    /// The first index, in row-major order, that is out of range and not ignored.
    ///
    /// # Panics
    ///
    /// If the device fails to read the indices back.
    pub async fn check_async<const D: usize>(
        self,
        indices: &Tensor<D, Int>,
        len: usize,
    ) -> Result<(), IndexError> {
        let data = indices.to_data_async().await;
        self.rule
            .check(integers(&data.expect("burn_scan: cannot read the indices to check them")), len)
    }
}
