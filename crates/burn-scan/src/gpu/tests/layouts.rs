//! Vectors and cache lines, in layouts that only large tensors bring.

use burn_core::tensor::{BoolStore, DType, Tolerance};
use burn_cubecl::tensor::CubeTensor;

use super::{are_equal, on_cpu, real_limits, run, upload};
use crate::algebra::OperatorId;
use crate::call::Call;
use crate::call::fixtures::Fixture;
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tuning::Tuning;
use crate::gpu::scan::components::Tiling;
use crate::gpu::scan::launch::job::ScanJob;

fn staging_columns() -> Limits {
    Limits { tuning: Tuning { specialised_from: 0, ..Tuning::LARGE_GPU }, ..real_limits() }
}

pub(super) fn tiling(fixture: &Fixture, inputs: &[CubeTensor], limits: Limits) -> Tiling {
    let Call::Scan(call) = &fixture.call else { unreachable!() };
    let job = ScanJob::new(call, inputs, &fixture.outputs(), limits);
    job.launchers().next().expect("elements").plan.tiling
}

pub(super) fn both_ways(shape: [usize; 3], dtype: DType) -> [Fixture; 2] {
    [false, true].map(|reverse| {
        let mut fixture = Fixture::scan(OperatorId::Sum, shape, dtype, None);
        let Call::Scan(call) = &mut fixture.call else { unreachable!() };
        (call.reverse, call.exclusive) = (reverse, reverse);
        fixture
    })
}

#[test]
#[ignore = "needs a GPU"]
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
#[ignore = "needs a GPU"]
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
#[ignore = "needs a GPU"]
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
