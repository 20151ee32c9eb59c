//! What a device can hold and launch.

use burn_core::backend::cubecl::dtype_to_storage_type;
use burn_core::tensor::DType;
use cubecl::client::Client;
use cubecl::ir::DeviceProperties;
use cubecl::prelude::{CubeCount, CubeDim};

use super::tuning::Tuning;
pub(crate) use super::tuning::UNITS;
use crate::algebra::dtype::is_integer;
use crate::call::Spec;
use crate::call::shared::refusal::{Result, require};

/// Kernels count in 32 bits, with room for the units that a launch rounds up to.
pub(crate) const MAX_ELEMENTS: usize = i32::MAX as usize;

#[derive(Clone, Copy, Debug)]
#[cfg_attr(any(test, feature = "_record"), derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Limits {
    pub shared_bytes: usize,
    pub units: usize,
    /// Storage buffers in one kernel, CubeCL's own included.
    pub buffers: usize,
    pub cubes_per_axis: usize,
    pub buffer_bytes: u64,
    pub tuning: Tuning,
}

impl Limits {
    /// The least that WebGPU allows an adapter to offer, and that the kernels need.
    pub const MINIMUM: Self = Self {
        shared_bytes: 16 << 10,
        units: UNITS,
        buffers: 8,
        cubes_per_axis: 65535,
        buffer_bytes: 128 << 20,
        tuning: Tuning::LARGE_GPU,
    };

    pub fn of(client: &Client) -> Self {
        Self::of_runtime(client.name(), client.properties())
    }

    pub(crate) fn of_runtime(runtime: &str, properties: &DeviceProperties) -> Self {
        let hardware = &properties.hardware;
        // Through SPIR-V, CubeCL may offer buffers past 4 GiB, but never turns on the 64-bit indexing that they
        // need. A browser may offer 4 GiB, which its 32-bit `usize` cannot count.
        let addressable =
            if runtime == "wgpu<spirv>" { u32::MAX.into() } else { isize::MAX as u64 };
        let limits = Self {
            shared_bytes: hardware.max_shared_memory_size,
            units: hardware.max_units_per_cube.min(hardware.max_cube_dim.0) as usize,
            // CubeCL holds one back for Metal, which has far more than any kernel here takes.
            buffers: hardware.max_bindings as usize + 1,
            cubes_per_axis: hardware.max_cube_count.0.min(hardware.max_cube_count.1) as usize,
            buffer_bytes: properties.memory.max_page_size.min(addressable),
            ..Self::MINIMUM
        };
        // A software driver would take minutes over the trials of one large call. A browser's
        // timers are too coarse for them.
        let is_worth_timing =
            properties.identity.physical.is_some() && !cfg!(target_family = "wasm");
        if is_worth_timing { limits } else { limits.untuned() }
    }

    pub(crate) fn untuned(self) -> Self {
        Self { tuning: Tuning { tuned_from: usize::MAX, ..self.tuning }, ..self }
    }

    pub(crate) fn addressable_elements(&self, dtype: DType) -> usize {
        (self.buffer_bytes / dtype.size() as u64).min(MAX_ELEMENTS as u64) as usize
    }

    pub fn admit(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<()> {
        let [offered, needed] = [self, &Self::MINIMUM]
            .map(|limits| [limits.units, limits.shared_bytes, limits.buffers]);
        require!(
            offered.iter().zip(needed).all(|(&offered, needed)| offered >= needed),
            "the device offers {offered:?} units, shared bytes and buffers, and the kernels need WebGPU's minimum, {needed:?}"
        );
        // Indices are sorted as 4-byte words, however narrow or broadcast they are.
        let indices = inputs.iter().skip(1).filter(|input| is_integer(input.dtype));
        let sorted = indices.map(|indices| Spec { dtype: DType::U32, ..indices.clone() });
        for buffer in outputs.iter().cloned().chain(sorted) {
            require!(
                buffer.bytes() <= u128::from(self.buffer_bytes),
                "a tensor of shape {:?} takes {} bytes, and a buffer on this device holds at most {}",
                buffer.sizes(),
                buffer.bytes(),
                self.buffer_bytes
            );
        }
        for tensor in inputs.iter().chain(outputs) {
            let elements = tensor.bytes() / tensor.dtype.size() as u128;
            let longest = tensor.sizes().iter().max().map_or(0, |&size| size as u128);
            require!(
                elements.max(longest) <= MAX_ELEMENTS as u128,
                "a tensor of shape {:?} has {elements} elements, and a GPU kernel addresses at most {MAX_ELEMENTS}",
                tensor.sizes()
            );
        }
        Ok(())
    }

    /// The sides of a grid of at least `cubes` cubes, with less than one row to spare.
    pub(crate) fn grid_sides(&self, cubes: usize) -> [usize; 2] {
        let rows = cubes.div_ceil(self.cubes_per_axis);
        [cubes.div_ceil(rows), rows]
    }

    pub(crate) fn grid(&self, cubes: usize) -> CubeCount {
        let [columns, rows] = self.grid_sides(cubes);
        CubeCount::new_2d(columns as u32, rows as u32)
    }

    pub(crate) fn grid_of_units(&self, units: usize) -> CubeCount {
        self.grid(units.div_ceil(UNITS))
    }
}

/// Refuses a size that a kernel loops over in one launch, if a driver could end that loop. `what` leads up to
/// the size in the message.
pub(crate) fn require_short_loop(what: &str, turns: usize) -> Result<()> {
    // This leaves as many turns again for the kernel's other loops.
    const MOST_TURNS: usize = 1 << 15;
    require!(turns <= MOST_TURNS, "{what} {turns}, and the most on a GPU is {MOST_TURNS}");
    Ok(())
}

/// Refuses a device that meets the limits, and that the kernels still do not suit.
pub(crate) fn require_runtime<'a>(
    properties: &DeviceProperties,
    mut tensors: impl Iterator<Item = &'a Spec>,
) -> Result<()> {
    // It gives each unit a thread, so it meets the limits on a machine with 256 of them.
    require!(
        properties.hardware.num_cpu_cores.is_none(),
        "there are no kernels for CubeCL's CPU runtime: use `Device::flex()`"
    );
    require!(
        properties.supports_type(dtype_to_storage_type(DType::U64))
            || tensors.all(|x| x.dtype != DType::F64),
        "the kernels for dtype F64 need 64-bit integers, which this device lacks"
    );
    Ok(())
}

pub(crate) fn cube_dim() -> CubeDim {
    CubeDim::new_1d(UNITS as u32)
}
