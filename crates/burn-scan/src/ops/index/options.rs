//! The options of reading and writing at indices.

use burn_core::tensor::AsIndex;

use crate::call::IndexRule;
use crate::call::shared::refusal::or_panic;

/// The dim that indices run along, and what they mean. A plain dim converts into one.
///
/// By default an index must lie in `0..len`, and any other is [refused](crate#indices).
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{Indexing, index_add};
///
/// let device = Device::flex();
/// let bins = Tensor::from_ints([0, 1, -1, -1], &device);
/// let weights = Tensor::<1>::from_floats([1., 2., 4., 8.], &device);
/// let totals = index_add(Tensor::zeros([3], &device), Indexing::along(0).ignore(-1), bins, weights);
/// assert_eq!(totals.into_data(), [1f32, 2., 0.].into());
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Indexing {
    pub(in crate::ops) dim: isize,
    pub(in crate::ops) rule: IndexRule,
}

impl<I: AsIndex> From<I> for Indexing {
    fn from(dim: I) -> Self {
        Self::along(dim)
    }
}

impl Indexing {
    /// Indexes along one dim. A negative dim counts from the end.
    pub fn along(dim: impl AsIndex) -> Self {
        Self { dim: dim.as_index(), rule: IndexRule::default() }
    }

    /// Adds an index, such as padding or an ignored label, to those that stand for no element.
    ///
    /// It reads zero, writes nothing, counts in no mean and passes no gradient, even if its value is
    /// NaN. It may lie in `0..len`, and is compared before any [wrapping](Self::wrap_negative). Up to
    /// eight can be ignored, and a ninth panics.
    ///
    /// ```
    /// # use burn::tensor::{Device, Tensor};
    /// # use burn_scan::{Indexing, gather};
    /// let device = Device::flex();
    /// let scores = Tensor::<2>::from_floats([[1., 2.], [3., 4.]], &device);
    /// let labels = Tensor::from_ints([[1], [-100]], &device);
    /// let picked = gather(scores, Indexing::along(1).ignore(-100), labels);
    /// assert_eq!(picked.into_data(), [[2f32], [0.]].into());
    /// ```
    #[track_caller]
    pub fn ignore(self, index: i64) -> Self {
        let ignored = or_panic("Indexing::ignore", self.rule.ignored.with(index));
        Self { rule: IndexRule { ignored, ..self.rule }, ..self }
    }

    /// Counts negative indices from the end, as NumPy and ONNX do. An index must then lie in
    /// `-len..len`.
    ///
    /// ```
    /// # use burn::tensor::{Device, Tensor};
    /// # use burn_scan::{Indexing, index_select};
    /// let device = Device::flex();
    /// let x = Tensor::<1>::from_floats([1., 2., 3.], &device);
    /// let ends = index_select(x, Indexing::along(0).wrap_negative(true), Tensor::from_ints([0, -1], &device));
    /// assert_eq!(ends.into_data(), [1f32, 3.].into());
    /// ```
    pub fn wrap_negative(self, wraps: bool) -> Self {
        Self { rule: IndexRule { wraps_negative: wraps, ..self.rule }, ..self }
    }
}
