//! How the values that name one element are combined.

use serde::{Deserialize, Serialize};

/// What [`index_reduce`](crate::index_reduce) and [`scatter_reduce`](crate::scatter_reduce) make of
/// the values that name one element. That element of `x` takes part, as the first value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reduce {
    /// Their sum, in the order of [`index_add`](crate::index_add).
    Sum,
    /// That sum over their count. It is right even where the sum would overflow. The mean of integers
    /// rounds toward minus infinity.
    Mean,
    /// The greatest. Of equal values the last wins, and a NaN wins over every number.
    Max,
    /// The least, with the ties and NaNs of `Max`.
    Min,
    /// The one that comes last in `indices`. That is an assignment.
    Last,
}

impl Reduce {
    /// With `false`, an element of `x` takes no part wherever a value arrives. Where none does, it
    /// is kept.
    #[must_use]
    pub const fn include_self(self, include_self: bool) -> Reduction {
        Reduction { reduce: self, include_self }
    }

    /// Whether the result is one of the values, the *winner*.
    pub(crate) fn selects(self) -> bool {
        !matches!(self, Self::Sum | Self::Mean)
    }
}

/// A [`Reduce`], and whether `x` [takes part](Reduce::include_self).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reduction {
    pub(crate) reduce: Reduce,
    pub(crate) include_self: bool,
}

impl Reduction {
    pub(crate) const ADD: Self = Reduce::Sum.include_self(true);
}

impl From<Reduce> for Reduction {
    fn from(reduce: Reduce) -> Self {
        reduce.include_self(true)
    }
}
