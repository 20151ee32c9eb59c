//! Shapes and dtypes, which is all that the checks see.

use burn_core::backend::TensorMetadata;
use burn_core::tensor::{DType, Shape};

/// A tensor without its data.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Spec {
    pub shape: Shape,
    pub dtype: DType,
}

impl Spec {
    pub fn of(tensor: &impl TensorMetadata) -> Self {
        Self { shape: tensor.shape(), dtype: tensor.dtype() }
    }

    pub fn sizes(&self) -> &[usize] {
        self.shape.as_slice()
    }

    /// The same, with `len` elements along `dim`.
    pub fn resized(&self, dim: usize, len: usize) -> Self {
        let mut resized = self.clone();
        resized.shape[dim] = len;
        resized
    }

    /// Its size when dense, which may be more than any machine holds.
    pub fn bytes(&self) -> u128 {
        let sizes = self.sizes().iter().map(|&size| size as u128);
        sizes.fold(self.dtype.size() as u128, u128::saturating_mul)
    }
}
