//! Vectors and cache lines, in layouts that only large tensors or other runtimes bring.

use burn_core::tensor::{BoolStore, DType, Shape, TensorData, Tolerance};
use burn_cubecl::tensor::CubeTensor;
use cubecl::zspace::metadata::Metadata;

use super::{are_equal, download, on_cpu, real_limits, run, upload};
use crate::algebra::OperatorId;
use crate::call::Call;
use crate::call::fixtures::Fixture;
use crate::gpu::limits::Limits;
use crate::gpu::scan::components::Tiling;
use crate::gpu::scan::launch::job::Job;
use crate::gpu::tuning::Tuning;

fn staging_columns() -> Limits {
    Limits { tuning: Tuning { specialised_from: 0, ..Tuning::LARGE_GPU }, ..real_limits() }
}

fn tiling(fixture: &Fixture, inputs: &[CubeTensor], limits: Limits) -> Tiling {
    let Call::Scan(call) = &fixture.call else { unreachable!() };
    let job = Job::new(call, inputs, &fixture.outputs(), limits);
    job.launchers().next().expect("elements").plan.tiling
}

fn both_ways(shape: [usize; 3], dtype: DType) -> [Fixture; 2] {
    [false, true].map(|reverse| {
        let mut fixture = Fixture::scan(OperatorId::Sum, shape, dtype, None);
        let Call::Scan(call) = &mut fixture.call else { unreachable!() };
        (call.reverse, call.exclusive) = (reverse, reverse);
        fixture
    })
}

#[test]
fn narrow_columns_and_halves_move_16_bytes_at_a_time() {
    for (shape, dtype) in [
        ([3, 600, 2], DType::F32),
        ([3, 100, 3], DType::F32),
        ([2, 9001, 8], DType::F32),
        ([2, 300, 13], DType::F32),
        ([3, 4504, 1], DType::F16),
        ([3, 602, 4], DType::F16),
    ] {
        for fixture in both_ways(shape, dtype) {
            let tiling = tiling(&fixture, &upload(&fixture), staging_columns());
            assert_eq!(tiling.vector * dtype.size(), 16, "{shape:?}");
            assert!(are_equal(&run(&fixture, staging_columns()), &on_cpu(&fixture)), "{shape:?}");
        }
    }
}

#[test]
fn wide_columns_are_read_a_cache_line_at_a_time() {
    for (shape, dtype) in [([2, 600, 67], DType::F32), ([1, 9000, 70], DType::F16)] {
        for fixture in both_ways(shape, dtype) {
            let tiling = tiling(&fixture, &upload(&fixture), real_limits());
            assert_eq!(tiling.width * dtype.size(), 128, "{shape:?}");
            assert!(are_equal(&run(&fixture, real_limits()), &on_cpu(&fixture)), "{shape:?}");
        }
    }
}

#[test]
fn an_input_that_is_read_ahead_keeps_its_vectors() {
    for shape in [[2, 4500, 1], [2, 600, 6]] {
        let fixture =
            Fixture::scan(OperatorId::RecurrenceGradient, shape, DType::F32, Some(BoolStore::U32));
        assert_eq!(tiling(&fixture, &upload(&fixture), staging_columns()).vector, 4);
        for (got, expected) in run(&fixture, staging_columns()).iter().zip(on_cpu(&fixture)) {
            got.assert_approx_eq::<f32>(&expected, Tolerance::absolute(2e-6));
        }
    }
}

/// CUDA and HIP pad the rows of a new tensor.
#[test]
fn padded_rows_keep_their_vectors_and_are_reused() {
    let (rows, pitch) = (3, 4608);
    // A ragged row has no vectors, padded or not.
    for (len, vector) in [(4500, 4), (4501, 1)] {
        for fixture in both_ways([rows, len, 1], DType::F32) {
            let values: Vec<f32> = fixture.inputs[0].iter().collect();
            let padded_row = |row: &[f32]| [row, &vec![f32::NAN; pitch - len]].concat();
            let padded = TensorData::new(
                values.chunks(len).flat_map(padded_row).collect(),
                [rows, pitch, 1],
            );
            let mut inputs = upload(&Fixture { call: fixture.call, inputs: vec![padded] });
            *inputs[0].meta = Metadata::new(Shape::new([rows, len, 1]), [pitch, 1, 1]);

            assert_eq!(tiling(&fixture, &inputs, real_limits()).vector, vector, "{len}");
            let buffer = inputs[0].handle.memory.descriptor().id;
            let outputs = crate::gpu::run(&fixture.call, inputs, &fixture.outputs(), real_limits());
            let output = outputs.expect("a valid call").swap_remove(0);
            assert_eq!(output.handle.memory.descriptor().id, buffer, "{len}");
            assert!(are_equal(&[download(output)], &on_cpu(&fixture)), "{len}");
        }
    }
}
