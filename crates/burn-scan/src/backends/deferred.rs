//! A call as a custom operation in Burn's IR, which is run later: from Fusion's queue, or by a
//! remote server.

use burn_core::backend::{BackendTensor, TensorMetadata};
use burn_core::tensor::DType;
use burn_ir::{BackendIr, CustomOpIr, HandleContainer, ScalarIr, TensorId, TensorIr};

use super::{ScanBackend, Tensors};
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{Call, Spec};

/// The encoding of a call changes between versions. With the version in its name, a server refuses
/// the calls of any other version and never misreads them.
pub(super) const OPERATION_ID: &str = concat!("burn-scan ", env!("CARGO_PKG_VERSION"));

pub(super) fn encode(
    call: &Call,
    inputs: &[TensorIr],
    outputs: &[Spec],
    mut new_id: impl FnMut() -> TensorId,
) -> CustomOpIr {
    let describe = |output: &Spec| TensorIr::uninit(new_id(), output.shape.clone(), output.dtype);
    let outputs: Vec<TensorIr> = outputs.iter().map(describe).collect();
    let bytes = postcard::to_allocvec(call).expect("a call is plain data");
    let scalars = bytes.into_iter().map(|byte| ScalarIr::UInt(byte.into())).collect();
    CustomOpIr::with_scalars(OPERATION_ID, inputs, &outputs, scalars)
}

fn decode(scalars: &[ScalarIr]) -> Result<Call> {
    let byte = |scalar: &ScalarIr| match *scalar {
        ScalarIr::UInt(value) => u8::try_from(value).ok(),
        _ => None,
    };
    let bytes: Option<Vec<u8>> = scalars.iter().map(byte).collect();
    match bytes.as_deref().map(postcard::take_from_bytes) {
        Some(Ok((call, []))) => Ok(call),
        _ => Err(Refusal(format!("malformed operator arguments {scalars:?}"))),
    }
}

/// Believes nothing in `operation` that the tensors themselves do not bear out.
pub(super) fn execute<B: BackendIr + ScanBackend>(
    handles: &mut HandleContainer<B::Handle>,
    operation: &CustomOpIr,
) -> Result<()> {
    let call = decode(&operation.scalars)?;
    let declared = |tensors: &[TensorIr]| -> Vec<Spec> {
        let spec = |TensorIr { shape, dtype, .. }| Spec { shape, dtype };
        tensors.iter().cloned().map(spec).collect()
    };
    let specs = declared(&operation.inputs);
    let outputs = call.outputs(&specs)?;
    require!(
        outputs == declared(&operation.outputs),
        "the declared outputs are not those of {call:?}"
    );

    let take = |tensor: &TensorIr| match tensor.dtype {
        DType::Bool(_) => BackendTensor::Bool(handles.get_bool_tensor::<B>(tensor)),
        dtype if dtype.is_float() => BackendTensor::Float(handles.get_float_tensor::<B>(tensor)),
        _ => BackendTensor::Int(handles.get_int_tensor::<B>(tensor)),
    };
    let inputs: Tensors<B> = operation.inputs.iter().map(take).collect();
    let actual: Vec<Spec> = inputs.iter().map(Spec::of).collect();
    let agree = |(actual, declared): (&Spec, &Spec)| {
        actual.shape == declared.shape && stored(actual.dtype) == stored(declared.dtype)
    };
    require!(actual.iter().zip(&specs).all(agree), "inputs declared as {specs:?} are {actual:?}");
    B::admit(&inputs[0].device(), Some(&call), &specs, &outputs)?;

    let results = B::run(&call, inputs, &outputs)?;
    for (result, TensorIr { id, .. }) in results.into_iter().zip(&operation.outputs) {
        match result {
            BackendTensor::Bool(tensor) => handles.register_bool_tensor::<B>(id, tensor),
            BackendTensor::Int(tensor) => handles.register_int_tensor::<B>(id, tensor),
            other => handles.register_float_tensor::<B>(id, other.float()),
        }
    }
    Ok(())
}

/// Burn's cast between F32 and Flex32 changes what Fusion declares, and leaves the buffer as it was.
fn stored(dtype: DType) -> DType {
    if dtype == DType::Flex32 { DType::F32 } else { dtype }
}
