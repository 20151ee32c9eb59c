//! Neither the vector level nor the thread count changes a bit.

mod paths;

use burn_core::tensor::{BoolStore, DType, TensorData, Tolerance};
use burn_flex::FlexTensor;
use fearless_simd::Level;

use super::force::{self, Forced, Taken};
use crate::algebra::OperatorId;
use crate::call::IndexAction;
use crate::call::fixtures::Fixture;

/// The portable path first, then every level that this machine can run.
fn simd_levels() -> Vec<Level> {
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
    let mut simd_levels = vec![Level::baseline(), Level::new()];
    #[cfg(target_arch = "x86_64")]
    {
        simd_levels.extend(Level::new().as_sse4_2().map(Level::Sse4_2));
        simd_levels.extend(Level::new().as_avx512().and(Level::new().as_avx2()).map(Level::Avx2));
    }
    simd_levels
}

fn run_forced(
    fixture: &Fixture,
    simd_level: Level,
    threads: usize,
    forced: Forced,
) -> (Vec<TensorData>, Taken) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("threads");
    let inputs = fixture.inputs.iter().cloned().map(FlexTensor::from_data).collect();
    let run = || super::run(&fixture.call, inputs, &fixture.outputs(), simd_level);
    let (outputs, taken) = pool.install(|| force::with(forced, run));
    (outputs.expect("a valid call").into_iter().map(FlexTensor::into_data).collect(), taken)
}

/// `shrink` divides the least work that is worth a thread.
fn run_shrunk(
    fixture: &Fixture,
    simd_level: Level,
    threads: usize,
    shrink: usize,
) -> Vec<TensorData> {
    run_forced(fixture, simd_level, threads, Forced { shrink: Some(shrink), ..Forced::default() }).0
}

fn run(fixture: &Fixture, simd_level: Level, threads: usize) -> Vec<TensorData> {
    run_shrunk(fixture, simd_level, threads, 1)
}

fn assert_one_result(fixture: &Fixture, simd_levels: &[Level], thread_counts: &[usize]) {
    let expected = run(fixture, Level::baseline(), 1);
    for &simd_level in simd_levels {
        for &threads in thread_counts {
            assert!(
                run(fixture, simd_level, threads) == expected,
                "{simd_level:?}, {threads} threads: {:?}",
                fixture.call
            );
        }
    }
}

/// Enough elements for seven threads.
const LARGE: usize = 7 << 17;

#[test]
fn sums_at_every_simd_level_and_thread_count() {
    for shape in
        [[1, LARGE + 5000, 1], [2, LARGE / 10, 5], [1, LARGE / 70, 70], [LARGE / 50, 50, 1]]
    {
        assert_one_result(
            &Fixture::scan(OperatorId::Sum, shape, DType::F32, None),
            &simd_levels(),
            &[1, 2, 7],
        );
    }
}

#[test]
fn the_selective_scan_at_every_simd_level_and_thread_count() {
    for fixture in Fixture::selective([40, 50, 3], BoolStore::Native) {
        assert_one_result(&fixture, &simd_levels(), &[1]);
        let shared = run_shrunk(&fixture, Level::new(), 7, 1 << 10);
        assert!(shared == run(&fixture, Level::new(), 1), "{:?}", fixture.call);
    }
}

#[test]
fn the_cross_entropy_at_every_simd_level_and_thread_count() {
    for (shape, dtype, per_row) in [
        ([300, 43], DType::F32, false),
        ([200, 43], DType::BF16, true),
        ([200, 43], DType::F64, true),
        ([1, 70_001], DType::F32, true),
    ] {
        for fixture in Fixture::cross_entropy(shape, dtype, per_row) {
            assert_one_result(&fixture, &simd_levels(), &[1]);
            let shared = run_shrunk(&fixture, Level::new(), 7, 1 << 10);
            assert!(shared == run(&fixture, Level::new(), 1), "{shape:?}, {:?}", fixture.call);
        }
    }
}

/// These use a fused multiply-add where the level has one, so only their last bits may depend on it.
#[test]
fn attention_and_convolution_at_every_simd_level_and_thread_count() {
    for fixture in
        Fixture::attention([80, 6, 20, 18]).into_iter().chain(Fixture::convolution([150, 260]))
    {
        let alone = run(&fixture, Level::new(), 1);
        assert!(run_shrunk(&fixture, Level::new(), 7, 1 << 10) == alone, "{:?}", fixture.call);
        for (portable, got) in run(&fixture, Level::baseline(), 1).iter().zip(alone) {
            got.assert_approx_eq::<f32>(portable, Tolerance::rel_abs(1e-5, 1e-5));
        }
    }
}

#[test]
fn attention_writes_its_last_state_over_an_owned_first_one() {
    let [fixture, _] = Fixture::attention([8, 2, 4, 4]);
    let specs = fixture.outputs();
    let inputs = Vec::from_iter(fixture.inputs.into_iter().map(FlexTensor::from_data));
    let address = inputs[0].bytes().as_ptr();
    let outputs = super::run(&fixture.call, inputs, &specs, Level::new()).expect("a valid call");
    assert_eq!(outputs[1].bytes().as_ptr(), address);
}

#[test]
fn sorts_at_every_simd_level_and_thread_count() {
    for (shape, k) in [([1, 5000], 5000), ([2, 5000], 3000), ([40, 300], 9)] {
        let fixture = Fixture::sort(shape, k, DType::F16);
        assert_one_result(&fixture, &simd_levels(), &[1]);
        assert!(
            run_shrunk(&fixture, Level::new(), 7, 1 << 10) == run(&fixture, Level::new(), 1),
            "{shape:?}"
        );
    }
}

#[test]
fn every_operator_at_every_simd_level() {
    for operator in OperatorId::of_floats() {
        for (dtype, mask) in [
            (DType::F32, None),
            (DType::F16, Some(BoolStore::Native)),
            (DType::BF16, None),
            (DType::F64, None),
        ] {
            assert_one_result(
                &Fixture::scan(operator, [2, 4200, 1], dtype, mask),
                &simd_levels(),
                &[1],
            );
        }
    }
}

#[test]
fn shared_lanes_of_other_operators() {
    for operator in
        [OperatorId::RecurrenceGradient, OperatorId::LogSumExp, OperatorId::MaxWithPositions]
    {
        let fixture = Fixture::scan(operator, [1, 3 << 17, 1], DType::F32, Some(BoolStore::Native));
        assert_one_result(&fixture, &[Level::new()], &[2, 7]);
    }
}

#[test]
fn indexing_at_every_simd_level_and_thread_count() {
    for (shape, items) in [([1, 50, 100], LARGE / 100), ([9, 50, 1], LARGE / 9)] {
        for fixture in Fixture::indexing(shape, items, DType::F32) {
            assert_one_result(&fixture, &simd_levels(), &[1, 2, 7]);
        }
    }
    for fixture in
        Fixture::reductions([2, 50, 37], 200, DType::F32).chain(Fixture::edges([50, 2, 37], 200))
    {
        assert_one_result(&fixture, &simd_levels(), &[1]);
    }
    // Halves, and a table that is mostly untouched.
    for (dtype, rows) in [(DType::F16, 50), (DType::F32, 4000)] {
        let fixture =
            Fixture::index(IndexAction::AddToZeros { len: rows }, [1, rows, 1024], 900, dtype);
        assert_one_result(&fixture, &[Level::new()], &[2, 7]);
    }
}

/// With more threads than cores, some are stopped in the middle of a task and others defer theirs.
#[test]
fn seeded_calls_give_one_result_however_finely_they_are_shared() {
    let scans = OperatorId::of_floats().chain(OperatorId::of_floats()).zip(0..);
    let scans =
        scans.map(|(operator, seed)| Fixture::random_scan(operator, seed, 150_000, DType::F32));
    let indexing = [[1, 40, 5], [2, 40, 4], [11, 40, 1]].into_iter().flat_map(|shape| {
        [DType::F32, DType::F16].map(|dtype| Fixture::indexing(shape, 700, dtype))
    });
    let reducing = [[1, 40, 37], [11, 40, 1]].into_iter().flat_map(|shape| {
        let won = Fixture::index(IndexAction::ReadWon, shape, 700, DType::F32);
        Fixture::reductions(shape, 700, DType::F32).chain([won])
    });
    for fixture in scans.chain(indexing.flatten()).chain(reducing) {
        let shared = run_shrunk(&fixture, Level::new(), 16, 1 << 12);
        assert!(shared == run(&fixture, Level::new(), 1), "{:?}", fixture.call);
    }
}
