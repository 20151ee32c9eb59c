//! The kernels as CUDA, HIP and Metal source, through CubeCL's C++ compiler.

use burn_core::tensor::{DType, Shape};
use burn_cubecl::{CubeDevice, tensor::CubeTensor};
use cubecl::client::Client;
use cubecl::zspace::{Strides, metadata::Metadata};
use cubecl::{Compiler, CubeKernel};
use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppSupportedFeatures};
use cubecl_cpp::target::{Cuda, Hip, Metal};

use super::{LARGE_GPU, emitter, upload};
use crate::algebra::OperatorId;
use crate::call::fixtures::Fixture;
use crate::call::shared::refusal::Result;
use crate::call::{Call, Spec};
use crate::gpu::record::{Input, Record};

/// A dtype that the tests use on wgpu, and one that only these runtimes have.
pub(super) const STAND_INS: [(DType, DType); 5] = [
    (DType::F16, DType::BF16),
    (DType::I64, DType::I8),
    (DType::I64, DType::I16),
    (DType::U64, DType::U8),
    (DType::U64, DType::U16),
];

/// `None` if the call has no `from`.
pub(super) fn with_dtype(record: &Record, (from, to): (DType, DType)) -> Option<Record> {
    let mut record = record.clone();
    let output = match &mut record.call {
        Call::Scan(call) => Some(&mut call.dtype),
        Call::Offsets(call) => Some(&mut call.dtype),
        Call::RecurrenceStep(call) => Some(&mut call.dtype),
        Call::Selective(call) => Some(&mut call.dtype),
        Call::Attention(_)
        | Call::CheckOffsets(_)
        | Call::Convolution(_)
        | Call::CrossEntropy(_)
        | Call::Index(_)
        | Call::LogProbs(_)
        | Call::Edges(_)
        | Call::Nonzero(_)
        | Call::Reduce(_)
        | Call::Search(_)
        | Call::Sort(_)
        | Call::Interleave(_) => None,
    };
    let dtypes = record.inputs.iter_mut().map(|input| &mut input.dtype).chain(output);
    let replaced = dtypes.filter(|dtype| **dtype == from).map(|dtype| *dtype = to).count();
    (replaced > 0).then_some(record)
}

pub(super) fn tensor(input: &Input, client: &Client) -> CubeTensor {
    let reach = input.sizes.iter().zip(&input.strides).map(|(size, stride)| size * stride);
    let (bytes, start) = (input.dtype.size(), input.offset as usize);
    let handle = client.empty((start + 1 + reach.sum::<usize>()) * bytes);
    let handle = handle.offset_start((start * bytes) as u64);
    let meta = Metadata::new(Shape::from(input.sizes.clone()), Strides::new(&input.strides));
    CubeTensor::new(client.clone(), handle, meta, CubeDevice::default(), input.dtype)
}

/// Launches a call's kernels, and gives whether it has an f64.
pub(super) fn replay(record: &Record, client: &Client) -> Result<bool> {
    let inputs = Vec::from_iter(record.inputs.iter().map(|input| tensor(input, client)));
    let held = inputs.iter().zip(&record.inputs).filter(|(_, input)| !input.is_owned);
    let _held = Vec::from_iter(held.map(|(tensor, _)| tensor.clone()));
    client.exclusive(|| ()).expect("a working device");

    let call = record.call;
    let specs = Vec::from_iter(inputs.iter().map(Spec::of));
    let outputs = call.outputs(&specs).expect("a valid call");
    crate::gpu::run(&call, inputs, &outputs, record.limits.untuned())?;
    client.exclusive(|| ()).expect("a working device");
    Ok(specs.iter().chain(&outputs).any(|spec| spec.dtype == DType::F64))
}

/// A file's extension, and its text. The options are those of each runtime on a recent GPU.
pub(super) fn sources(kernel: &dyn CubeKernel, has_f64: bool) -> Vec<(&'static str, String)> {
    fn emit<C: Compiler<CompilationOptions = CompilationOptions> + Default>(
        kernel: &dyn CubeKernel,
        supports_features: CppSupportedFeatures,
    ) -> String {
        let options = CompilationOptions { supports_features, ..Default::default() };
        let source = C::default().compile(kernel.define(), &options);
        source.unwrap_or_else(|error| panic!("{}: {error}", kernel.id())).to_string()
    }
    let hip = CppSupportedFeatures { fast_math: true, ..Default::default() };
    let cuda = CppSupportedFeatures { grid_constants: true, ..hip };
    let mut sources = vec![
        ("cu", emit::<CppCompiler<Cuda>>(kernel, cuda)),
        ("hip", emit::<CppCompiler<Hip>>(kernel, hip)),
    ];
    // Metal has no f64.
    if !has_f64 {
        sources.push(("metal", emit::<CppCompiler<Metal>>(kernel, Default::default())));
    }
    sources
}

#[test]
#[ignore = "needs a GPU"]
fn a_scan_and_a_sum_at_indices_of_bf16_are_emitted() {
    let (client, kernels) = emitter::open(0);
    for fixture in [
        Fixture::scan(OperatorId::Sum, [1, 140_000, 1], DType::F16, None),
        Fixture::add([1, 300, 4], 9000, DType::F16),
    ] {
        let record = Record::new(&fixture.call, &upload(&fixture), LARGE_GPU);
        replay(&with_dtype(&record, STAND_INS[0]).expect("halves"), &client).expect("no refusal");
        let emitted =
            Vec::from_iter(kernels.try_iter().flat_map(|launch| sources(&*launch.kernel, false)));
        for (extension, bf16) in
            [("cu", "__nv_bfloat16"), ("hip", "__hip_bfloat16"), ("metal", "bfloat")]
        {
            let has_bf16 =
                |source: &(&str, String)| source.0 == extension && source.1.contains(bf16);
            assert!(emitted.iter().any(has_bf16), "{extension}, {:?}", fixture.call);
        }
    }
}
