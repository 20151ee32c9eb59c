//! CUDA and HIP pad the rows of a new tensor, and wgpu does not. These inputs have their strides.

use burn_core::tensor::{BoolStore, DType, TensorData, Tolerance};
use burn_cubecl::tensor::CubeTensor;
use cubecl::server::{MemoryLayoutDescriptor, MemoryLayoutPolicy, MemoryLayoutStrategy};
use cubecl::zspace::metadata::Metadata;
use cubecl_server::allocator::PitchedMemoryLayoutPolicy;

use super::layouts::{both_ways, tiling};
use super::{are_equal, download, on_cpu, real_limits, upload};
use crate::algebra::OperatorId;
use crate::call::fixtures::Fixture;
use crate::call::{Call, IndexAction};
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tuning::Tuning;

const CUDA_ALIGNMENT: usize = 512;

/// The padding is NaN, -1 or `true`.
fn upload_padded(fixture: &Fixture) -> Vec<CubeTensor> {
    let dense = upload(fixture);
    let pad = |(data, dense): (&TensorData, &CubeTensor)| {
        let (shape, bytes) = (data.shape().clone(), data.dtype().size());
        let wanted = MemoryLayoutDescriptor::new(MemoryLayoutStrategy::Optimized, shape, bytes);
        let policy = PitchedMemoryLayoutPolicy::new(CUDA_ALIGNMENT);
        let (_, layouts) = policy.apply(dense.handle.service, dense.handle.stream, &[wanted]);
        let (strides, len) = (layouts[0].strides.clone(), data.shape()[data.rank() - 1]);
        let pitch = strides.iter().rev().nth(1).copied().unwrap_or(len);
        let row = |row: &[u8]| [row, &vec![0xff; (pitch - len) * bytes]].concat();
        let padded = Vec::from_iter(data.as_bytes().chunks(len * bytes).flat_map(row));
        CubeTensor {
            handle: dense.client.create_from_slice(&padded),
            meta: Box::new(Metadata::new(data.shape().clone(), strides)),
            ..dense.clone()
        }
    };
    let padded = Vec::from_iter(fixture.inputs.iter().zip(&dense).map(pad));
    assert!(padded[0].meta.strides() != dense[0].meta.strides(), "the first input has no padding");
    dense[0].client.exclusive(|| ()).expect("a working device");
    padded
}

/// In place, where the call allows, and into a new tensor.
fn results(fixture: &Fixture, limits: Limits) -> [Vec<TensorData>; 2] {
    [false, true].map(|is_held| {
        let inputs = upload_padded(fixture);
        let _held = is_held.then(|| inputs.clone());
        let outputs = crate::gpu::run(&fixture.call, inputs, &fixture.outputs(), limits);
        outputs.expect("a valid call").into_iter().map(download).collect()
    })
}

fn assert_exact(fixture: &Fixture, limits: Limits) {
    let (expected, shape) = (on_cpu(fixture), fixture.inputs[0].shape());
    for got in results(fixture, limits) {
        assert!(are_equal(&got, &expected), "{:?}, {shape:?}", fixture.call);
    }
}

fn assert_close(fixture: &Fixture) {
    let expected = on_cpu(fixture);
    for outputs in results(fixture, real_limits()) {
        for (got, expected) in outputs.iter().zip(&expected) {
            got.assert_approx_eq::<f32>(expected, Tolerance::rel_abs(1e-4, 1e-4));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn padded_lanes_keep_their_vectors_and_are_reused() {
    // A ragged row has no vectors, padded or not.
    for (len, vector) in [(4500, 4), (4501, 1)] {
        for mut fixture in both_ways([3, len, 1], DType::F32) {
            let values = fixture.inputs[0].iter::<f32>().collect();
            fixture.inputs[0] = TensorData::new(values, [3, len]);
            let inputs = upload_padded(&fixture);
            assert_eq!(tiling(&fixture, &inputs, real_limits()).vector, vector, "{len}");
            let buffer = inputs[0].handle.memory.descriptor().id;
            let outputs = crate::gpu::run(&fixture.call, inputs, &fixture.outputs(), real_limits());
            let output = outputs.expect("a valid call").swap_remove(0);
            assert_eq!(output.handle.memory.descriptor().id, buffer, "{len}");
            assert!(are_equal(&[download(output)], &on_cpu(&fixture)), "{len}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sums_of_padded_columns_are_exact_under_each_strategy() {
    let split = Tuning { short_span: 1, specialised_from: 0, ..Tuning::LARGE_GPU };
    let look_back = Tuning { uncached_cubes: 1, lag: 2, ..split };
    for (shape, dtype, tuning) in [
        ([2, 300, 70], DType::F32, Tuning::LARGE_GPU),
        ([2, 300, 12], DType::F16, Tuning::LARGE_GPU),
        ([2, 9001, 3], DType::F32, split),
        ([1, 9001, 12], DType::F32, look_back),
    ] {
        let fixture = Fixture::scan(OperatorId::Sum, shape, dtype, None);
        assert_exact(&fixture, Limits { tuning, ..real_limits() });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_operator_skips_the_padding_of_each_input() {
    for operator in OperatorId::of_floats() {
        let mut fixture = Fixture::scan(operator, [2, 40, 5], DType::F32, Some(BoolStore::U32));
        let Call::Scan(call) = &mut fixture.call else { unreachable!() };
        call.chunk = Some(17);
        assert_close(&fixture);
    }
    let others = Fixture::selective([40, 5, 6], BoolStore::U32).into_iter();
    others.chain(Fixture::short_calls([2, 12])).for_each(|fixture| assert_close(&fixture));
}

#[test]
#[ignore = "needs a GPU"]
fn the_cross_entropy_skips_the_padding() {
    for shape in [[8, 13], [5, 12], [3, 4500]] {
        // The CPU leaves the statistics of an ignored row at zero, so only the results are compared.
        for fixture in Fixture::cross_entropy(shape, DType::F32, true)
            .into_iter()
            .chain(Fixture::log_probs(shape))
        {
            for outputs in results(&fixture, real_limits()) {
                outputs[0].assert_approx_eq::<f32>(&on_cpu(&fixture)[0], Tolerance::absolute(1e-5));
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn attention_and_convolution_skip_the_padding() {
    let fixtures =
        Fixture::attention([20, 2, 5, 12]).into_iter().chain(Fixture::convolution([20, 12]));
    fixtures.for_each(|fixture| assert_close(&fixture));
}

#[test]
#[ignore = "needs a GPU"]
fn indexing_skips_the_padding() {
    Fixture::edges([7, 2, 12], 300).iter().for_each(assert_close);
    // Without a sort, with a sort by rank, and with a radix sort.
    for (items, columns) in [(9, 5), (300, 12), (9000, 3)] {
        let won = Fixture::index(IndexAction::ReadWon, [2, 7, columns], items, DType::F32);
        for mut fixture in
            Fixture::indexing([2, 7, columns], items, DType::F32).into_iter().chain([won])
        {
            assert_exact(&fixture, real_limits());
            // An index for each value, so that the indices are padded too.
            let list = Vec::from_iter(fixture.inputs.pop().expect("indices").iter::<i32>());
            let each = list.into_iter().cycle().take(2 * items * columns).collect();
            fixture.inputs.push(TensorData::new(each, [2, items, columns]));
            assert_exact(&fixture, real_limits());
        }
    }
    for fixture in Fixture::reductions([2, 3, 12], 300, DType::I32) {
        assert_exact(&fixture, real_limits());
    }
}
