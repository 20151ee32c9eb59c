//! Devices that no test machine has, made by changing the properties of the one that it has.

use burn_core::tensor::{BoolStore, DType, Shape};
use burn_cubecl::CubeDevice;
use cubecl::ir::DeviceProperties;
use cubecl::server::BufferBinding;

use super::sources::tensor;
use super::{LARGE_GPU, emitter, upload, upload_one};
use crate::algebra::OperatorId;
use crate::call::Spec;
use crate::call::fixtures::Fixture;
use crate::gpu::device::tensor::element;
use crate::gpu::record::Record;
use crate::gpu::{Limits, addressable, require_runtime};

fn properties() -> DeviceProperties {
    CubeDevice::default().client().properties().clone()
}

fn list(len: usize, dtype: DType) -> [Spec; 1] {
    [Spec { shape: Shape::new([len]), dtype }]
}

#[test]
#[ignore = "needs a GPU"]
fn a_buffer_ends_at_4_gib_through_spirv() {
    let mut large = properties();
    large.memory.max_page_size = 80 << 30;
    let admits = |runtime: &str, len: usize| {
        Limits::of_runtime(runtime, &large).admit(&[], &list(len, DType::F32)).is_ok()
    };
    assert!(admits("wgpu<spirv>", (1 << 30) - 1) && !admits("wgpu<spirv>", 1 << 30));
    assert!(admits("cuda", 1 << 30));
}

#[test]
#[ignore = "needs a GPU"]
fn an_input_that_reaches_past_the_buffer_limit_is_refused() {
    let outcome = |buffer_bytes: u64| {
        addressable(upload_one(&[0f32; 8].into()), Limits { buffer_bytes, ..Limits::MINIMUM })
    };
    assert!(outcome(32).is_ok());
    assert!(outcome(31).is_err_and(|refusal| refusal.0.ends_with("of which 7 can be addressed")));
}

#[test]
#[ignore = "needs a GPU"]
fn the_cpu_runtime_and_f64_without_u64_are_refused() {
    let refusal = |properties: &DeviceProperties, dtype: DType| {
        require_runtime(properties, list(1, dtype).iter()).err().map(|refusal| refusal.0)
    };
    let (mut on_cpu, mut without_u64) = (properties(), properties());
    on_cpu.hardware.num_cpu_cores = Some(256);
    without_u64.features.types.elem.remove(&element(DType::U64));
    assert!(refusal(&on_cpu, DType::F32).is_some_and(|cause| cause.contains("CPU runtime")));
    assert!(
        refusal(&without_u64, DType::F64).is_some_and(|cause| cause.contains("64-bit integers"))
    );
    assert_eq!(refusal(&without_u64, DType::F32), None);
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_does_not_compile_would_leave_every_held_input_readable() {
    let (client, launches) = emitter::open(3);
    let mask = BoolStore::U32;
    let scans = OperatorId::of_floats()
        .map(|operator| Fixture::scan(operator, [1, 140_000, 1], DType::F32, Some(mask)));
    let indexed = [3, 300, 9000].into_iter().flat_map(|items| {
        let reductions = Fixture::reductions([1, 5, 4], items, DType::F32);
        Fixture::indexing([1, 5, 4], items, DType::F32).into_iter().chain(reductions)
    });
    let sorts =
        [(9, 9), (9000, 9), (9000, 9000)].map(|(len, k)| Fixture::sort([2, len], k, DType::F32));
    let fixtures = (scans.chain(indexed).chain(sorts))
        .chain(Fixture::selective([300, 2, 6], mask))
        .chain(Fixture::cross_entropy([2, 21_001], DType::F32, false))
        .chain(Fixture::attention([20, 2, 4, 4]))
        .chain(Fixture::convolution([20, 4]))
        .chain(Fixture::short_calls([2, 4]));
    let mut checked = 0;
    for fixture in fixtures {
        let record = Record::new(&fixture.call, &upload(&fixture), LARGE_GPU);
        let held = Vec::from_iter(record.inputs.iter().map(|input| tensor(input, &client)));
        crate::gpu::run(&fixture.call, held.clone(), &fixture.outputs(), LARGE_GPU.untuned())
            .expect("a valid call");
        client.exclusive(|| ()).expect("a working device");
        for launch in launches.try_iter() {
            let is_input = |buffer: &BufferBinding| {
                held.iter()
                    .any(|x| x.handle.memory.descriptor().id == buffer.memory.descriptor().id)
            };
            assert!(!launch.at_risk.iter().any(is_input), "{}", launch.kernel.name());
            checked += 1;
        }
    }
    assert!(checked > 50, "{checked} kernels");
}
