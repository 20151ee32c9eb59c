//! Checks a workload's result against the CPU's.

use anyhow::Result;
use burn::tensor::{Device, Tensor, TensorData};
use serde::Serialize;

use crate::case::Case;

/// How far a result that is not exact may lie from the CPU's, as a share of the largest of its elements.
const TOLERANCE: f32 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Agreement {
    SameBits,
    /// For a call whose bits are not promised.
    WithinRounding,
    Differs,
}

impl Agreement {
    /// `output` is what the `case` gave on its own device.
    pub(crate) async fn check(case: &Case, output: Tensor<3>) -> Result<Self> {
        let on_cpu = (case.ours)(&case.on(&Device::flex()).await?).into_data_async().await?;
        Ok(Self::of(&output.into_data_async().await?, &on_cpu, case.exact))
    }

    /// By value, since the sign of a zero is not promised.
    pub(crate) fn of(got: &TensorData, expected: &TensorData, exact: bool) -> Self {
        let largest = || expected.iter::<f32>().map(f32::abs).fold(0., f32::max);
        let slack = if exact { 0. } else { TOLERANCE * largest() };
        let agrees =
            |(got, expected): (f32, f32)| got == expected || (got - expected).abs() <= slack;
        match got.shape() == expected.shape() && got.iter().zip(expected.iter()).all(agrees) {
            true if exact => Self::SameBits,
            true => Self::WithinRounding,
            false => Self::Differs,
        }
    }
}
