//! Checks a workload's result against the CPU's.

use anyhow::Result;
use burn::tensor::{Device, Tensor, TensorData};
use serde::Serialize;

use crate::case::{Case, Operator};

/// How far a result that is not exact may lie from the CPU's, as a share of the largest of its elements.
const TOLERANCE: f32 = 1e-4;
/// The same for Burn's result, which only has to show that the work was done. Burn sums halves in f16.
const BURN_TOLERANCE: f32 = 0.1;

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
        Ok(Self::of(&output.into_data_async().await?, &on_cpu(case).await?, case.exact))
    }

    pub(crate) fn of(got: &TensorData, expected: &TensorData, exact: bool) -> Self {
        match is_within(if exact { 0. } else { TOLERANCE }, got, expected) {
            true if exact => Self::SameBits,
            true => Self::WithinRounding,
            false => Self::Differs,
        }
    }
}

/// A driver may cut a long loop short, as lavapipe does in Burn's `topk`. The time of such a call means nothing.
pub(crate) async fn is_burn_right(case: &Case, burn: Operator) -> Result<bool> {
    Ok(is_within(BURN_TOLERANCE, &burn(case).into_data_async().await?, &on_cpu(case).await?))
}

async fn on_cpu(case: &Case) -> Result<TensorData> {
    Ok((case.ours)(&case.on(&Device::flex()).await?).into_data_async().await?)
}

/// By value, since the sign of a zero is not promised.
fn is_within(tolerance: f32, got: &TensorData, expected: &TensorData) -> bool {
    let slack = tolerance * expected.iter::<f32>().map(f32::abs).fold(0., f32::max);
    let agrees = |(got, expected): (f32, f32)| got == expected || (got - expected).abs() <= slack;
    got.shape() == expected.shape() && got.iter().zip(expected.iter()).all(agrees)
}
