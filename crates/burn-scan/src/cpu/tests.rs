//! Neither the vector level nor the thread count changes a bit.

use burn_core::tensor::{BoolStore, DType, TensorData};
use burn_flex::FlexTensor;
use fearless_simd::Level;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::algebra::OperatorId;
use crate::call::fixtures::Fixture;
use crate::call::{Call, IndexAction};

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

/// `shrink` divides the least work that is worth a thread.
fn run_shrunk(
    fixture: &Fixture,
    simd_level: Level,
    threads: usize,
    shrink: usize,
) -> Vec<TensorData> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("threads");
    let inputs = fixture.inputs.iter().cloned().map(FlexTensor::from_data).collect();
    let outputs = pool.install(|| {
        super::parallel::SHRINK.set(shrink);
        super::run(&fixture.call, inputs, &fixture.outputs(), simd_level)
    });
    outputs.expect("a valid call").into_iter().map(FlexTensor::into_data).collect()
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

/// With seeded options.
fn scan_of_factors(
    operator: OperatorId,
    shape: [usize; 3],
    dtype: DType,
    random: &mut StdRng,
) -> Fixture {
    let fixture = Fixture::scan_of_factors(operator, shape, dtype, random);
    let Call::Scan(mut call) = fixture.call else { unreachable!("a scan") };
    (call.reverse, call.exclusive) = (random.random(), random.random());
    call.chunk = random.random_bool(0.3).then(|| random.random_range(1..=shape[1].min(40)));
    Fixture { call: Call::Scan(call), ..fixture }
}

/// A mask sends a scan through copied tiles, and one without any restart changes nothing else.
fn run_copied(fixture: &Fixture) -> Vec<TensorData> {
    let no_restart =
        TensorData::new(vec![false], [1; 3]).convert_dtype(DType::Bool(BoolStore::Native));
    let inputs = [&fixture.inputs[..], &[no_restart]].concat();
    run(&Fixture { call: fixture.call, inputs }, Level::new(), 1)
}

const DIRECT: [OperatorId; 3] = [OperatorId::Sum, OperatorId::Max, OperatorId::Min];

#[test]
fn direct_tiles_give_what_copied_ones_do() {
    let rows = [[1, 70_000, 1], [3, 777, 1], [19, 3, 1], [19, 17, 1], [9, 300, 1], [300, 64, 1]];
    let columns = [[11, 21, 3], [1, 4200, 4], [9, 37, 14], [1, 290, 45], [10, 5, 39], [2, 270, 71]];
    let wide = [[3, 1, 50], [1, 275, 131], [1, 19, 1030], [1, 1030, 129]];
    let random = &mut StdRng::seed_from_u64(0);
    for operator in DIRECT {
        for shape in rows.into_iter().chain(columns).chain(wide) {
            for dtype in [DType::F32, DType::F32, DType::F64] {
                let fixture = scan_of_factors(operator, shape, dtype, random);
                let expected = run_copied(&fixture);
                for simd_level in [Level::baseline(), Level::new()] {
                    let found = run(&fixture, simd_level, 1);
                    assert!(found == expected, "{shape:?}, {simd_level:?}: {:?}", fixture.call);
                }
            }
        }
    }
}

/// A wide tile has vectors of its own.
#[test]
fn wide_tiles_treat_special_values_as_copied_ones_do() {
    let specials = [0., 0., 1e30, 1e30, -1e30, 1e-30, 1e-30, 1e-30, f32::INFINITY, f32::NAN];
    let random = &mut StdRng::seed_from_u64(0);
    for operator in DIRECT {
        for (shape, share) in [([4, 3, 70], 0.2), ([4, 40, 35], 0.02), ([1, 300, 130], 0.01)] {
            for kinds in [7, 7, 8, 10, 10] {
                let mut fixture = scan_of_factors(operator, shape, DType::F32, random);
                for value in
                    fixture.inputs.iter_mut().flat_map(|input| input.as_mut_slice().expect("f32"))
                {
                    if random.random_bool(share) {
                        *value = specials[random.random_range(0..kinds)];
                    }
                }
                let [found, expected] = [run(&fixture, Level::new(), 1), run_copied(&fixture)];
                let agrees = |(found, expected): (f32, f32)| {
                    found == expected || found.is_nan() && expected.is_nan()
                };
                assert!(
                    found[0].iter().zip(expected[0].iter()).all(agrees),
                    "{shape:?}: {:?}",
                    fixture.call
                );
            }
        }
    }
}

#[test]
fn serial_scans_give_what_copied_tiles_do_on_any_threads() {
    use DType::*;
    let shapes = [[1, 900, 1], [19, 3, 1], [6, 70, 1], [11, 21, 3], [2, 270, 45], [1, 19, 1070]];
    let random = &mut StdRng::seed_from_u64(0);
    for operator in DIRECT.into_iter().chain([OperatorId::IntegerProduct]) {
        for shape in shapes {
            for dtype in [I8, I16, I32, I64, U8, U16, U32, U64] {
                let fixture = scan_of_factors(operator, shape, dtype, random);
                let expected = run_copied(&fixture);
                for (simd_level, threads) in [(Level::baseline(), 1), (Level::new(), 3)] {
                    let found = run_shrunk(&fixture, simd_level, threads, 1 << 14);
                    assert!(found == expected, "{shape:?}, {threads} threads: {:?}", fixture.call);
                }
            }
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
    for fixture in Fixture::reductions([2, 50, 37], 200, DType::F32) {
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
