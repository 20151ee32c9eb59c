//! Queues a call in Fusion's stream, as an operation that the fuser does not look into.

use std::marker::PhantomData;

use burn_fusion::stream::{Operation, StreamId};
use burn_fusion::{ExecutionError, Fusion, FusionBackend, FusionTensor};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorIr};

use super::{ScanBackend, SinglePrimitive, Tensors, deferred};
use crate::call::shared::refusal::Result;
use crate::call::{Call, Spec};

impl<B: FusionBackend + ScanBackend> ScanBackend for Fusion<B> {
    fn admit(
        device: &Self::Device,
        call: Option<&Call>,
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<()> {
        B::admit(device, call, inputs, outputs)
    }

    fn run(call: &Call, inputs: Tensors<Self>, outputs: &[Spec]) -> Result<Tensors<Self>> {
        let inputs = Self::primitives(inputs);
        let client = inputs[0].client.clone();
        let inputs: Vec<TensorIr> = inputs.into_iter().map(FusionTensor::into_ir).collect();
        let operation = deferred::encode(call, &inputs, outputs, || client.create_empty_handle());
        let results = client.register(
            StreamId::current(),
            OperationIr::Custom(operation.clone()),
            Queued::<B>(operation, PhantomData),
        );
        Ok(Self::tensors(results, outputs))
    }
}

#[derive(Debug)]
struct Queued<B>(CustomOpIr, PhantomData<B>);

impl<B: FusionBackend + ScanBackend> Operation<B::FusionRuntime> for Queued<B> {
    fn execute(
        &self,
        handles: &mut HandleContainer<B::Handle>,
    ) -> std::result::Result<(), ExecutionError> {
        deferred::execute::<B>(handles, &self.0)
            .map_err(|refusal| ExecutionError::with_context(format!("burn_scan: {refusal}")))
    }
}
