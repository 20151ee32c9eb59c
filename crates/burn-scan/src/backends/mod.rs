//! Carries a call from a public function to the kernels of its tensors' backend. It may use
//! `cpu`, `gpu`, `call` and `algebra`.

#[cfg(feature = "autodiff")]
mod autodiff;
#[cfg(feature = "_gpu")]
mod cube;
#[cfg(feature = "_deferred")]
mod deferred;
mod dispatch;
#[cfg(feature = "flex")]
mod flex;
#[cfg(feature = "_deferred")]
mod fusion;
#[cfg(all(feature = "_gpu", feature = "fusion"))]
pub(crate) mod install;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "remote")]
mod router;

use burn_core::backend::{Backend, BackendTensor, BackendTypes};
use burn_core::tensor::DType;

pub(crate) use dispatch::{admit_output, require_one_device, run, run_composed, run_one};
#[cfg(feature = "remote")]
pub use router::register_scan_ops;

use crate::call::shared::refusal::{Result, require};
use crate::call::{Call, Spec};

type Tensors<B> = Vec<BackendTensor<B>>;

/// The backend extension.
pub(crate) trait ScanBackend: Backend {
    /// Refuses what the device cannot do, before any work is deferred. Without a call, it checks only the
    /// tensors.
    fn admit(
        device: &Self::Device,
        _call: Option<&Call>,
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<()> {
        require_dtypes::<Self>(device, inputs, outputs)
    }

    /// Runs a call that was admitted, and whose `outputs` come from `Family::outputs`.
    fn run(call: &Call, inputs: Tensors<Self>, outputs: &[Spec]) -> Result<Tensors<Self>>;
}

fn require_dtypes<B: Backend>(device: &B::Device, inputs: &[Spec], outputs: &[Spec]) -> Result<()> {
    for Spec { dtype, .. } in inputs.iter().chain(outputs) {
        require!(
            B::supports_dtype(device, *dtype),
            "dtype {dtype:?} is not supported on device {device:?} ({})",
            B::name(device)
        );
    }
    Ok(())
}

/// A backend whose tensors of every kind are a `T`.
trait SinglePrimitive<T>:
    Backend + BackendTypes<FloatTensorPrimitive = T, IntTensorPrimitive = T, BoolTensorPrimitive = T>
{
    fn primitives(tensors: Tensors<Self>) -> Vec<T> {
        let primitive = |tensor: BackendTensor<Self>| match tensor {
            BackendTensor::Int(primitive) | BackendTensor::Bool(primitive) => primitive,
            other => other.float(),
        };
        tensors.into_iter().map(primitive).collect()
    }

    fn tensors(primitives: Vec<T>, specs: &[Spec]) -> Tensors<Self> {
        let tensor = |(primitive, spec): (T, &Spec)| match spec.dtype {
            DType::Bool(_) => BackendTensor::Bool(primitive),
            dtype if dtype.is_float() => BackendTensor::Float(primitive),
            _ => BackendTensor::Int(primitive),
        };
        primitives.into_iter().zip(specs).map(tensor).collect()
    }
}

impl<T, B> SinglePrimitive<T> for B where
    B: Backend
        + BackendTypes<FloatTensorPrimitive = T, IntTensorPrimitive = T, BoolTensorPrimitive = T>
{
}
