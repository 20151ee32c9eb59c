//! Finds the backend at run time.
//!
//! This stands in for Burn's `#[backend_extension]`, which needs a method for each mix of tensor
//! kinds and cannot say which cargo feature a missing backend needs.

use std::sync::Arc;

use burn_core::backend::{
    self, BackendTensor, DispatchAutodiffContext, DispatchDevice, DispatchKindConversion,
    DispatchTensor, DispatchTensorKind, TensorMetadata,
};
use burn_core::tensor::Device;

use super::{ScanBackend, Tensors};
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{Call, Composed, Family, Spec};

/// Evaluates `$body` with `$backend` and `$own_device` set for the backend of `$tensor`.
macro_rules! on_backend {
    ($tensor:expr, |$backend:ident, $own_device:ident| $body:expr) => {
        on_backend!(@arms device_of($tensor), $backend, $own_device, $body,
            "flex": Flex, "ndarray": NdArray, "_gpu": Cube, "remote": Remote)
    };
    (@arms $device:expr, $backend:ident, $own_device:ident, $body:expr,
        $($feature:literal: $name:ident),+) => {
        match $device {
            $(#[cfg(feature = $feature)]
            DispatchDevice::$name($own_device) => {
                #[allow(deprecated, reason = "Burn has deprecated ndarray")]
                type $backend = backend::$name;
                $body
            })+
            #[allow(unreachable_patterns, reason = "depends on Burn's features")]
            other => Err(missing_backend(&other)),
        }
    };
}

/// A call's work on one backend, with no autodiff.
pub(super) type Forward<'a, B> = &'a dyn Fn(Tensors<B>) -> Result<Tensors<B>>;

pub(crate) fn run(call: &Call, inputs: Vec<DispatchTensor>) -> Result<Vec<DispatchTensor>> {
    let outputs = admit(&**call, Some(call), &inputs)?;
    on_backend!(&inputs[0], |B, _device| {
        run_on::<B>(&|| call.shared(), inputs, &outputs, &|inputs| B::run(call, inputs, &outputs))
    })
}

pub(crate) fn run_composed(
    call: Arc<dyn Composed>,
    inputs: Vec<DispatchTensor>,
) -> Result<Vec<DispatchTensor>> {
    let outputs = admit(&*call, None, &inputs)?;
    on_backend!(&inputs[0], |B, _device| {
        run_on::<B>(&|| call.clone(), inputs, &outputs, &|inputs| {
            let inputs = inputs.into_iter().map(DispatchTensor::from_backend).collect();
            call.forward(inputs, run)?.into_iter().map(|output| unwrap::<B>(output.kind)).collect()
        })
    })
}

pub(crate) fn run_one(call: &Call, inputs: Vec<DispatchTensor>) -> Result<DispatchTensor> {
    Ok(run(call, inputs)?.swap_remove(0))
}

/// Makes every check that needs no data, and describes the outputs.
fn admit(
    family: &(dyn Family + 'static),
    call: Option<&Call>,
    inputs: &[DispatchTensor],
) -> Result<Vec<Spec>> {
    let specs: Vec<Spec> = inputs.iter().map(Spec::of).collect();
    let outputs = family.outputs(&specs)?;
    require_one_device(inputs)?;
    on_backend!(&inputs[0], |B, device| B::admit(&device, call, &specs, &outputs))?;
    Ok(outputs)
}

/// Refuses an output of one of Burn's own operations that is over the limits of `beside`'s device.
pub(crate) fn admit_output(beside: &DispatchTensor, output: &Spec) -> Result<()> {
    on_backend!(beside, |B, device| B::admit(&device, None, &[], std::slice::from_ref(output)))
}

pub(crate) fn require_one_device<'a>(
    tensors: impl IntoIterator<Item = &'a DispatchTensor>,
) -> Result<()> {
    let mut devices = tensors.into_iter().map(device_of);
    let first = devices.next();
    for (first, other) in first.iter().cycle().zip(devices) {
        require!(*first == other, "the tensors are on different devices, {first:?} and {other:?}");
    }
    Ok(())
}

fn device_of(tensor: &DispatchTensor) -> DispatchDevice {
    let device = Device::new(tensor.kind.device()).without_autodiff();
    device.as_dispatch().clone()
}

fn run_on<B: ScanBackend>(
    _family: &dyn Fn() -> Arc<dyn Family>,
    inputs: Vec<DispatchTensor>,
    outputs: &[Spec],
    forward: Forward<B>,
) -> Result<Vec<DispatchTensor>>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    let contexts = inputs.iter().map(|input| input.autodiff);
    let autodiff = contexts.fold(Default::default(), DispatchAutodiffContext::merge);
    let dtypes = inputs.iter().map(TensorMetadata::dtype);
    if let DispatchAutodiffContext::Enabled(_strategy) = autodiff
        && dtypes.chain(outputs.iter().map(|output| output.dtype)).any(|dtype| dtype.is_float())
    {
        #[cfg(feature = "autodiff")]
        return super::autodiff::run(_family(), inputs, _strategy, forward);
        #[cfg(not(feature = "autodiff"))]
        return Err(missing_feature("autodiff", "`autodiff`"));
    }
    let inputs = inputs.into_iter().map(|input| unwrap::<B>(input.kind));
    let results = forward(inputs.collect::<Result<_>>()?)?;
    let wrap = |tensor: BackendTensor<B>| DispatchTensor {
        autodiff,
        ..DispatchTensor::from_backend(tensor)
    };
    Ok(results.into_iter().map(wrap).collect())
}

pub(super) fn unwrap<B: ScanBackend>(kind: DispatchTensorKind) -> Result<BackendTensor<B>>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    let autodiff = DispatchAutodiffContext::Disabled;
    DispatchTensor::try_into_backend(DispatchTensor { kind, autodiff }).map_err(Refusal)
}

/// A variant that is off here cannot be matched, so it is recognised by its printed name.
fn missing_backend(device: &DispatchDevice) -> Refusal {
    let name = format!("{device:?}");
    let feature = match name.split('(').next() {
        Some("Flex") => "`flex`",
        Some("NdArray") => "`ndarray`",
        Some("Remote") => "`remote`",
        Some("Cube") => "`wgpu` (or `vulkan`, `metal`, `cuda` or `rocm`, as in Burn)",
        _ => return Refusal(format!("there are no kernels for device {name}")),
    };
    missing_feature(&format!("device {name}"), feature)
}

fn missing_feature(subject: &str, feature: &str) -> Refusal {
    Refusal(format!(
        "{subject} is on in Burn but off here: turn on burn-scan's cargo feature {feature}"
    ))
}
