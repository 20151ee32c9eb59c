//! What an index means, and the error for one that is out of range.

use std::{error::Error, fmt};

use serde::{Deserialize, Serialize};

use crate::call::shared::refusal::{Refusal, require};

/// The options of [`Indexing`](crate::Indexing) that decide which row an index names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexRule {
    /// These are compared before any wrapping.
    pub ignored: Ignored,
    pub wraps_negative: bool,
    /// Treats every index that is out of range as ignored. No public option sets this.
    pub ignores_out_of_range: bool,
}

/// The indices that name no row. The list has a fixed size, so that options and calls can be copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ignored {
    indices: [i64; Self::MOST],
    count: usize,
}

impl Ignored {
    const MOST: usize = 8;

    pub fn with(mut self, index: i64) -> Result<Self, Refusal> {
        if !self.iter().any(|ignored| ignored == index) {
            require!(
                self.count < Self::MOST,
                "at most {} indices can be ignored; replace the others by one of those with `mask_fill`",
                Self::MOST
            );
            (self.indices[self.count], self.count) = (index, self.count + 1);
        }
        Ok(self)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = i64> + Clone {
        self.indices.iter().copied().take(self.count)
    }
}

impl IndexRule {
    /// The row that `index` names among `len`, or `None` if it is ignored. `position` is its place
    /// among the indices, for the error.
    #[inline]
    pub fn resolve(
        &self,
        index: i128,
        position: usize,
        len: usize,
    ) -> Result<Option<usize>, IndexError> {
        if self.ignored.iter().any(|ignored| index == ignored.into()) {
            return Ok(None);
        }
        let row = if index < 0 && self.wraps_negative { index + len as i128 } else { index };
        match usize::try_from(row) {
            Ok(row) if row < len => Ok(Some(row)),
            _ if self.ignores_out_of_range => Ok(None),
            _ => Err(IndexError { index, position, len, wraps_negative: self.wraps_negative }),
        }
    }

    /// Finds the first of `indices` that is out of range.
    pub fn check(self, indices: impl Iterator<Item = i128>, len: usize) -> Result<(), IndexError> {
        indices.zip(0..).try_for_each(|(index, at)| self.resolve(index, at, len).map(drop))
    }
}

/// An index that is out of range, as [`check_indices`](crate::check_indices) reports it.
///
/// ```
/// # use burn::tensor::{Device, Int, Tensor};
/// let indices = Tensor::<1, Int>::from_ints([0, 7], &Device::flex());
/// let error = burn_scan::check_indices(&indices, 3).unwrap_err();
/// assert_eq!((error.index, error.position, error.len), (7, 1, 3));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexError {
    /// The first index that is out of range.
    pub index: i128,
    /// Its place among the indices, counted in row-major order.
    pub position: usize,
    /// The length that it was checked against.
    pub len: usize,
    wraps_negative: bool,
}

impl IndexError {
    pub(crate) fn without_advice(&self) -> String {
        let Self { index, position, len, wraps_negative } = *self;
        let lowest = if wraps_negative { -(len as i128) } else { 0 };
        format!(
            "index {index} at position {position} is out of range for length {len}: expected [{lowest}, {len})"
        )
    }
}

impl fmt::Display for IndexError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, wraps_negative, .. } = *self;
        formatter.write_str(&self.without_advice())?;
        if index < 0 && !wraps_negative {
            write!(
                formatter,
                ". To skip padding or an ignored label, pass `Indexing::along(dim).ignore({index})`; to count from the end, pass `Indexing::along(dim).wrap_negative(true)`"
            )?;
        }
        Ok(())
    }
}

impl Error for IndexError {}

impl From<IndexError> for Refusal {
    fn from(error: IndexError) -> Self {
        Self(error.to_string())
    }
}
