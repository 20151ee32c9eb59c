//! Tests that choose a device's limits and tuning, which the public API does not allow.

mod emitter;
mod index;
mod kernels;
mod layouts;
mod look_back;
mod padded_rows;
mod planner;
mod properties;
#[cfg(feature = "_record")]
mod recorded;
mod rounding;
mod runtimes;
mod sources;
#[cfg(feature = "autotune")]
mod tune;

use burn_core::backend::ops::FloatTensorOps;
use burn_core::tensor::{TensorData, read_sync};
use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{CubeBackend, CubeDevice};

use super::device::limits::Limits;
use super::scan::launch::plan::Problem;
use crate::call::Dims;
use crate::call::fixtures::Fixture;
use crate::call::shared::layout::{DimOrder, Lanes};

const LARGE_GPU: Limits = Limits {
    shared_bytes: 48 << 10,
    units: 1024,
    buffers: 1 << 20,
    buffer_bytes: 80 << 30,
    ..Limits::MINIMUM
};

const F32_SUM: Problem =
    Problem { accumulator_bytes: 4, state_size: 1, element_bytes: 4, vector: 4, fixed_order: true };

fn lanes([outer, len, inner]: [usize; 3]) -> Lanes {
    let strides = [(len * inner) as isize, inner as isize, 1];
    let order = DimOrder::new(&[outer, len, inner], &strides, Dims::only(1));
    Lanes::of(&order, None).next().expect("elements")
}

fn upload_one(data: &TensorData) -> CubeTensor {
    let device = CubeDevice::default();
    let (handle, shape) =
        (device.client().create_from_slice(data.as_bytes()), data.shape().clone());
    CubeTensor::new_contiguous(device.client(), device, shape, handle, data.dtype())
}

fn upload(fixture: &Fixture) -> Vec<CubeTensor> {
    let tensors = fixture.inputs.iter().map(upload_one).collect();
    // The device's thread may hold a second handle until it has caught up.
    CubeDevice::default().client().exclusive(|| ()).expect("a working device");
    tensors
}

fn download(tensor: CubeTensor) -> TensorData {
    read_sync(CubeBackend::float_into_data(tensor)).expect("a result")
}

fn real_limits() -> Limits {
    Limits::of(&CubeDevice::default().client())
}

/// The public tests hold these results to plain loops.
fn on_cpu(fixture: &Fixture) -> Vec<TensorData> {
    use burn_core::tensor::{BoolStore, DType};

    let tensor = |data: &TensorData| {
        let native = DType::Bool(BoolStore::Native);
        let dtype = if data.dtype().is_bool() { native } else { data.dtype() };
        burn_flex::FlexTensor::from_data(data.clone().convert_dtype(dtype))
    };
    let inputs = fixture.inputs.iter().map(tensor).collect();
    let level = fearless_simd::Level::new();
    let outputs = crate::cpu::run(&fixture.call, inputs, &fixture.outputs(), level);
    outputs.expect("a valid call").into_iter().map(|output| output.into_data()).collect()
}

/// By `==`, since the sign of a zero is not promised.
fn are_equal(got: &[TensorData], expected: &[TensorData]) -> bool {
    let equal =
        |(got, expected): (&TensorData, &TensorData)| got.iter::<f64>().eq(expected.iter::<f64>());
    got.len() == expected.len() && got.iter().zip(expected).all(equal)
}

/// In place, where the call allows.
fn run(fixture: &Fixture, limits: Limits) -> Vec<TensorData> {
    let outputs = super::run(&fixture.call, upload(fixture), &fixture.outputs(), limits);
    outputs.expect("a valid call").into_iter().map(download).collect()
}
