//! Dims as callers give them, and as the kernels take them.

use serde::{Deserialize, Serialize};

use super::refusal::{Result, require};

/// Counts a negative dim from the end.
pub(crate) fn resolve_dim(dim: isize, rank: usize) -> Result<usize> {
    let signed_rank = rank as isize;
    require!(
        (-signed_rank..signed_rank).contains(&dim),
        "dim {dim} is out of range for a tensor of rank {rank}: expected [-{rank}, {rank})"
    );
    Ok(dim.rem_euclid(signed_rank) as usize)
}

/// A set of dims, one bit each.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dims(pub u64);

impl Dims {
    const MAX_RANK: usize = u64::BITS as usize;

    pub fn resolve(dims: &[isize], rank: usize) -> Result<Self> {
        let mut set = Self(0);
        for &given in dims {
            let dim = resolve_dim(given, rank)?;
            require!(dim < Self::MAX_RANK, "rank {rank} is over the limit of {}", Self::MAX_RANK);
            require!(!set.contains(dim), "dim {dim} is repeated in {dims:?}");
            set.0 |= Self::only(dim).0;
        }
        Ok(set)
    }

    pub fn only(dim: usize) -> Self {
        Self(1 << dim)
    }

    pub fn contains(self, dim: usize) -> bool {
        dim < Self::MAX_RANK && self.0 >> dim & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        let end = Self::MAX_RANK - self.0.leading_zeros() as usize;
        (0..end).filter(move |&dim| self.contains(dim))
    }

    /// The number of elements in the sub-tensor that these dims span.
    pub fn size(self, shape: &[usize]) -> usize {
        self.iter().map(|dim| shape[dim]).product()
    }
}
