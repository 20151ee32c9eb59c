//! Tensors on the host, random ones, and comparisons.

use approx::relative_eq;
use burn::tensor::kind::Basic;
use burn::tensor::{DType, Device, Tensor, TensorData};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// Values in row-major order.
#[derive(Clone, Debug)]
pub struct Host<const D: usize> {
    pub shape: [usize; D],
    pub values: Vec<f64>,
}

impl<const D: usize> Host<D> {
    pub fn zeros(shape: [usize; D]) -> Self {
        Self { shape, values: vec![0.; shape.iter().product()] }
    }

    pub fn of<K: Basic>(tensor: Tensor<D, K>) -> Self {
        Self { shape: tensor.dims(), values: values(tensor) }
    }

    pub fn on<K: Basic>(&self, device: &Device, dtype: DType) -> Tensor<D, K> {
        let data = TensorData::new(self.values.clone(), self.shape);
        Tensor::from_data(data.convert_dtype(dtype), (device, dtype))
    }

    pub fn floats(&self, device: &Device) -> Tensor<D> {
        self.on(device, DType::F32)
    }

    pub fn map(mut self, change: impl Fn(f64) -> f64) -> Self {
        self.values.iter_mut().for_each(|value| *value = change(*value));
        self
    }

    /// Broadcasts over dims of size 1.
    pub fn flat(&self, place: [usize; D]) -> usize {
        (0..D).fold(0, |flat, dim| flat * self.shape[dim] + place[dim] % self.shape[dim])
    }

    pub fn at(&self, place: [usize; D]) -> f64 {
        self.values[self.flat(place)]
    }

    pub fn at_mut(&mut self, place: [usize; D]) -> &mut f64 {
        let flat = self.flat(place);
        &mut self.values[flat]
    }
}

/// Every place in a tensor, in row-major order.
pub fn places<const D: usize>(shape: [usize; D]) -> impl Iterator<Item = [usize; D]> {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut place = [0; D];
        for dim in (0..D).rev() {
            (flat, place[dim]) = (flat / shape[dim], flat % shape[dim]);
        }
        place
    })
}

pub struct Random(StdRng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    /// Values that f32 holds exactly.
    pub fn between<const D: usize>(&mut self, shape: [usize; D], low: f32, high: f32) -> Host<D> {
        let draw = |_| f64::from(low + (high - low) * self.0.random::<f32>());
        Host { shape, values: (0..shape.iter().product::<usize>()).map(draw).collect() }
    }

    pub fn signed<const D: usize>(&mut self, shape: [usize; D]) -> Host<D> {
        // The cube spreads the exponents, so that a change of order changes the bits.
        self.between(shape, -1.5, 1.5).map(|value| f64::from((value * value * value) as f32))
    }

    pub fn integers<const D: usize>(
        &mut self,
        shape: [usize; D],
        range: std::ops::Range<i64>,
    ) -> Host<D> {
        let draw = |_| self.0.random_range(range.clone()) as f64;
        Host { shape, values: (0..shape.iter().product::<usize>()).map(draw).collect() }
    }

    /// Ones at about one place in `spacing`, and zeros elsewhere.
    pub fn mask<const D: usize>(&mut self, shape: [usize; D], spacing: i64) -> Host<D> {
        self.integers(shape, 0..spacing).map(|draw| f64::from(draw == 0.))
    }
}

pub fn values<const D: usize, K: Basic>(tensor: Tensor<D, K>) -> Vec<f64> {
    tensor.into_data().iter::<f64>().collect()
}

/// Compares with `==`, except that NaN equals NaN.
#[track_caller]
pub fn assert_values<const D: usize, K: Basic>(got: Tensor<D, K>, expected: &[f64]) {
    assert_close(&values(got), expected, 0., &"");
}

/// `tolerance` is both absolute and relative.
#[track_caller]
pub fn assert_close(got: &[f64], expected: &[f64], tolerance: f64, case: &dyn std::fmt::Debug) {
    assert_eq!(got.len(), expected.len(), "lengths differ: {case:?}");
    for (place, (&got, &expected)) in got.iter().zip(expected).enumerate() {
        let close = got == expected
            || (got.is_nan() && expected.is_nan())
            || relative_eq!(got, expected, epsilon = tolerance, max_relative = tolerance);
        assert!(close, "element {place} is {got:?}, not {expected:?}: {case:?}");
    }
}
