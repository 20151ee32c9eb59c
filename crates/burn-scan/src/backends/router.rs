//! Both ends of a call that runs on a remote server.

use burn_ir::{BackendIr, OperationIr, TensorIr};
use burn_router::{BackendRouter, CustomOpRegistry, RouterChannel, RouterClient, RouterTensor};

use super::{ScanBackend, SinglePrimitive, Tensors, deferred};
use crate::call::shared::refusal::{Result, or_panic};
use crate::call::{Call, Spec};

/// Adds every operator of this crate to a remote server's custom operations.
///
/// `B` is the backend that the server computes on, whose cargo feature must be on here as well:
/// `Flex`, `NdArray` or `Cube`. Clients need only the `remote` feature, and the same version of this
/// crate as the server.
///
/// The server checks each request against the tensors that it holds. A malformed one, one over the
/// device's limits, or a bad index on a CPU backend, is logged with its cause and ends that client's
/// session, whose next read fails.
///
/// ```
/// use burn::backend::Flex;
/// # use burn_router::CustomOpRegistry;
///
/// // `burn::server::CustomOpRegistry`, to be given to `RemoteServer::with_custom_ops`.
/// let mut operations = CustomOpRegistry::<Flex>::new();
/// burn_scan::register_scan_ops(&mut operations);
/// ```
#[expect(private_bounds, reason = "the extension trait is not public API")]
pub fn register_scan_ops<B: BackendIr + ScanBackend>(registry: &mut CustomOpRegistry<B>) {
    registry.register(deferred::OPERATION_ID, |handles, operation, _device| {
        // A handler cannot return an error. The server catches the panic and closes the session.
        or_panic("call", deferred::execute::<B>(handles, operation));
    });
}

impl<C: RouterChannel> ScanBackend for BackendRouter<C> {
    fn run(call: &Call, inputs: Tensors<Self>, outputs: &[Spec]) -> Result<Tensors<Self>> {
        let inputs = Self::primitives(inputs);
        let client = inputs[0].client.clone();
        let inputs: Vec<TensorIr> = inputs.into_iter().map(RouterTensor::into_ir).collect();
        let operation = deferred::encode(call, &inputs, outputs, || client.create_empty_handle());
        let results = client.register(OperationIr::Custom(operation));
        Ok(Self::tensors(results, outputs))
    }
}
