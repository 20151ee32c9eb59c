//! wgpu and the other CubeCL runtimes.

use burn_cubecl::CubeBackend;

use super::{ScanBackend, SinglePrimitive, Tensors, require_dtypes};
use crate::call::shared::refusal::Result;
use crate::call::{Call, Spec};
use crate::gpu::{self, Limits};

impl ScanBackend for CubeBackend {
    fn admit(
        device: &Self::Device,
        call: Option<&Call>,
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<()> {
        require_dtypes::<Self>(device, inputs, outputs)?;
        let client = device.client();
        gpu::require_runtime(client.properties(), inputs.iter().chain(outputs))?;
        let limits = Limits::of(&client);
        limits.admit(inputs, outputs)?;
        call.map_or(Ok(()), |call| gpu::admit(call, inputs, limits))
    }

    fn run(call: &Call, inputs: Tensors<Self>, outputs: &[Spec]) -> Result<Tensors<Self>> {
        let inputs = Self::primitives(inputs);
        let limits = Limits::of(&inputs[0].client);
        Ok(Self::tensors(gpu::run(call, inputs, outputs, limits)?, outputs))
    }
}
