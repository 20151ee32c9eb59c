//! The index rule, and checking indices against it.

use std::{error::Error, fmt};

use burn_core::tensor::{Int, Tensor};

use crate::refusal::Refusal;

/// An index outside `[-len, len)`, as [`check_indices`] reports it.
///
/// ```
/// # use burn::tensor::{Device, Int, Tensor};
/// let indices = Tensor::<1, Int>::from_ints([0, 7], &Device::flex());
/// let error = burn_scan::check_indices(&indices, 3).unwrap_err();
/// assert_eq!((error.index, error.len), (7, 3));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexError {
    /// The first index that is out of range.
    pub index: i128,
    /// The length that it was checked against.
    pub len: usize,
}

impl IndexError {
    pub(crate) fn check(index: i128, len: usize) -> Result<(), Self> {
        if (-(len as i128)..len as i128).contains(&index) {
            return Ok(());
        }
        Err(Self { index, len })
    }
}

impl fmt::Display for IndexError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, len } = self;
        write!(
            formatter,
            "index {index} is out of range for length {len}: expected [-{len}, {len})"
        )
    }
}

impl Error for IndexError {}

impl From<IndexError> for Refusal {
    fn from(error: IndexError) -> Self {
        Self(error.to_string())
    }
}

/// Checks that every index lies in `[-len, len)`, on any backend.
///
/// This waits for the device and reads the indices back. It is how to get an error on a GPU, where
/// the operators themselves [never wait](crate#indices).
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
    let data = indices.to_data();
    let check = |index: i128| IndexError::check(index, len);
    if data.dtype().is_uint() {
        data.iter::<u64>().map(i128::from).try_for_each(check)
    } else {
        data.iter::<i64>().map(i128::from).try_for_each(check)
    }
}
