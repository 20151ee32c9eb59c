//! The look-back, with and without stalls. Its fallback would hide one that always stalls, so some
//! of these leave the fallback out.

use burn_core::tensor::{DType, TensorData};

use super::{F32_SUM, download, lanes, real_limits, run, upload};
use crate::algebra::OperatorId;
use crate::call::Call;
use crate::call::fixtures::Fixture;
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tensor::FlatTensor;
use crate::gpu::device::tuning::Tuning;
use crate::gpu::scan::components::ABSENT;
use crate::gpu::scan::launch::job::ScanJob;
use crate::gpu::scan::launch::plan::{Plan, Strategy};
use crate::gpu::scan::launch::{look_back, spans};

const TILE: usize = 4096;
/// By default only tensors of 64 MiB take a look-back.
const EAGER: Tuning = Tuning { uncached_cubes: 1, lag: 3, ..Tuning::LARGE_GPU };
/// Vectors and three levels; ragged lanes; columns that straddle cubes; staged columns with two scans
/// of totals; and tiles in parts.
const SHAPES: [[usize; 3]; 5] = [
    [1, 273 * TILE + 4, 1],
    [3, 33 * TILE + 1, 1],
    [2, 70_000, 3],
    [1, 1_053_000, 2],
    [1, 9000, 37],
];

fn looking_back(shape: [usize; 3], tuning: Tuning) -> Limits {
    let limits = Limits { tuning, cubes_per_axis: 50, ..real_limits() };
    assert_eq!(Plan::new(&lanes(shape), F32_SUM, limits).strategy, Strategy::LookBack, "{shape:?}");
    limits
}

/// What is in the output after `attempts` that share their totals, and no fallback.
fn without_fallback(
    fixture: &Fixture,
    limits: Limits,
    attempts: usize,
    in_place: bool,
) -> TensorData {
    let Call::Scan(call) = &fixture.call else { unreachable!() };
    let inputs = upload(fixture);
    let _held = (!in_place).then(|| inputs.clone());
    let job = ScanJob::new(call, &inputs, &fixture.outputs(), limits);
    for launcher in job.launchers() {
        let span_totals = spans::allocate_totals(&launcher);
        look_back::reset(&launcher, &span_totals, FlatTensor::list(&span_totals).elements());
        for _ in 0..attempts {
            look_back::attempt(
                &launcher,
                &span_totals,
                &look_back::reset(&launcher, &span_totals, 0),
            );
        }
    }
    download(job.outputs[0].clone())
}

#[test]
#[ignore = "needs a GPU"]
fn a_look_back_gives_the_sums_of_two_passes() {
    for shape in SHAPES {
        let fixture = Fixture::scan(OperatorId::Sum, shape, DType::F32, None);
        let expected = run(&fixture, real_limits());
        for lag in [0, 3, 1000] {
            let limits = looking_back(shape, Tuning { lag, ..EAGER });
            assert!(run(&fixture, limits) == expected, "{shape:?}, a lag of {lag}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_look_back_whose_every_cube_stalls_gives_the_same_sums() {
    for shape in SHAPES {
        let fixture = Fixture::scan(OperatorId::Sum, shape, DType::F32, None);
        // Few cubes in the fallback, so that each takes many tiles.
        let limits = looking_back(shape, Tuning { max_polls: 0, fallback_cubes: 4, ..EAGER });
        assert!(without_fallback(&fixture, limits, 1, true) == fixture.inputs[0], "{shape:?}");
        assert!(run(&fixture, limits) == run(&fixture, real_limits()), "{shape:?}");
    }
}

/// However cubes are scheduled, each attempt completes at least one more level of totals.
#[test]
#[ignore = "needs a GPU"]
fn a_look_back_whose_totals_arrive_needs_no_fallback() {
    for shape in SHAPES {
        let fixture = Fixture::scan(OperatorId::Sum, shape, DType::F32, None);
        let limits = looking_back(shape, EAGER);
        let attempts = Plan::new(&lanes(shape), F32_SUM, limits).tiling.levels_above_span + 1;
        let sums = without_fallback(&fixture, limits, attempts, false);
        assert!(sums == run(&fixture, real_limits())[0], "{shape:?}");
    }
}

/// A total with the bits that mean "absent" is, to every other cube, one whose cube never runs.
#[test]
#[ignore = "needs a GPU"]
fn a_total_that_never_arrives_holds_back_its_tile_and_the_later_ones() {
    let shape = SHAPES[0];
    let mut fixture = Fixture::scan(OperatorId::Sum, shape, DType::F32, None);
    let mut values: Vec<f32> = fixture.inputs[0].iter().collect();
    // The scan is a reverse one, so the later tiles lie below.
    let end = shape[1] - 37 * TILE;
    values[end - TILE..end].fill(0.);
    values[end - 1] = f32::from_bits(ABSENT);
    fixture.inputs[0] = TensorData::new(values.clone(), shape);

    let limits = looking_back(shape, EAGER);
    // Enough attempts for every other total to arrive.
    let held_back: Vec<f32> = without_fallback(&fixture, limits, 4, true).iter().collect();
    assert!(held_back[..end] == values[..end]);
    assert!(run(&fixture, limits) == run(&fixture, real_limits()));
}
