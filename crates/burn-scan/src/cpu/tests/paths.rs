//! Every path gives the same bits. Each test forces the paths, and checks that they ran.

use burn_core::tensor::{BoolStore, DType, TensorData};
use fearless_simd::Level;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::run_forced;
use crate::algebra::OperatorId::{self, *};
use crate::call::fixtures::Fixture;
use crate::call::{Call, IndexAction};
use crate::cpu::force::{AddPath, Forced, ScanPath};

/// A path, and whether it splits its lanes.
type Way = (ScanPath, bool);

const TRANSPOSED: [Way; 2] = [(ScanPath::Transposed, false), (ScanPath::Transposed, true)];
const COLUMNS: [Way; 2] = [(ScanPath::Columns, false), (ScanPath::Columns, true)];
const ROWS: [Way; 2] = [(ScanPath::Rows, false), (ScanPath::Rows, true)];

/// Factors near 1, with seeded options.
fn seeded_scan(
    operator: OperatorId,
    shape: [usize; 3],
    dtype: DType,
    random: &mut StdRng,
) -> Fixture {
    let fixture = Fixture::scan_of_factors(operator, shape, dtype, random);
    let Call::Scan(mut call) = fixture.call else { unreachable!("a scan") };
    (call.reverse, call.exclusive) = (random.random(), random.random());
    call.outputs = operator.signature().outputs;
    // Only short lanes are cut into chunks, so that the long ones can be split.
    call.chunk =
        (shape[1] < 256 && random.random_bool(0.4)).then(|| random.random_range(1..=shape[1]));
    Fixture { call: Call::Scan(call), ..fixture }
}

/// The bits of the outputs. All NaNs count as one, and so do the two zeros.
fn scan_by(fixture: &Fixture, way: Way, simd_level: Level, threads: usize) -> Vec<u64> {
    let forced = Forced {
        scan_path: Some(way.0),
        split_lanes: Some(way.1),
        shrink: Some(1 << 12),
        add_path: None,
    };
    let (outputs, taken) = run_forced(fixture, simd_level, threads, forced);
    assert!(
        !taken.scans.is_empty() && taken.scans.iter().all(|&ran| ran == way),
        "{way:?} did not run: {taken:?}"
    );
    let bits = |value: f64| if value.is_nan() { u64::MAX } else { (value + 0.).to_bits() };
    let all_bits = |output: &TensorData| match output.dtype() {
        DType::U64 => Vec::from_iter(output.iter::<u64>()),
        dtype if dtype.is_float() => output.iter::<f64>().map(bits).collect(),
        _ => output.iter::<i64>().map(i64::cast_unsigned).collect(),
    };
    outputs.iter().flat_map(all_bits).collect()
}

fn assert_ways_agree(fixture: &Fixture, ways: &[Way]) {
    let expected = scan_by(fixture, TRANSPOSED[0], Level::new(), 1);
    for &way in ways {
        for (simd_level, threads) in [(Level::baseline(), 1), (Level::new(), 3)] {
            let found = scan_by(fixture, way, simd_level, threads);
            let shape = fixture.inputs[0].shape();
            assert!(found == expected, "{way:?}, {shape:?}, {threads} threads: {:?}", fixture.call);
        }
    }
}

#[test]
fn sums_along_rows() {
    let random = &mut StdRng::seed_from_u64(0);
    for dtype in [DType::F32, DType::F32, DType::F64, DType::BF16] {
        for shape in [[19, 3, 1], [19, 17, 1], [9, 128, 1], [41, 64, 1], [7, 320, 1]] {
            assert_ways_agree(&seeded_scan(Sum, shape, dtype, random), &ROWS[..1]);
        }
        for shape in [[1, 70_000, 1], [3, 4500, 1], [2, 1025, 1]] {
            let ways = [ROWS[0], ROWS[1], TRANSPOSED[1]];
            assert_ways_agree(&seeded_scan(Sum, shape, dtype, random), &ways);
        }
    }
}

#[test]
fn every_operator_in_columns() {
    let random = &mut StdRng::seed_from_u64(0);
    for operator in OperatorId::of_floats() {
        for dtype in [DType::F32, DType::F16, DType::F64] {
            for shape in [[3, 1, 50], [9, 37, 14], [2, 70, 8], [1, 19, 270]] {
                assert_ways_agree(&seeded_scan(operator, shape, dtype, random), &COLUMNS[..1]);
            }
        }
    }
}

#[test]
fn every_operator_in_split_lanes() {
    let random = &mut StdRng::seed_from_u64(0);
    for operator in OperatorId::of_floats().filter(|operator| !operator.signature().may_loop) {
        for (shape, ways) in [
            ([2, 9000, 1], &TRANSPOSED[1..]),
            ([1, 4200, 3], &TRANSPOSED[1..]),
            ([1, 1100, 11], &[TRANSPOSED[1], COLUMNS[1]]),
        ] {
            let mut fixture = seeded_scan(operator, shape, DType::F32, random);
            if random.random() {
                let restarts = Vec::from_iter((0..shape[1]).map(|_| random.random_bool(0.002)));
                let restarts = TensorData::new(restarts, [1, shape[1], 1]);
                fixture.inputs.push(restarts.convert_dtype(DType::Bool(BoolStore::Native)));
            }
            assert_ways_agree(&fixture, ways);
        }
    }
}

/// Splitting changes the rounding of these operators, so the planner alone decides it.
#[test]
fn products_and_recurrences_in_a_split_lane() {
    let random = &mut StdRng::seed_from_u64(0);
    for operator in OperatorId::of_floats().filter(|operator| operator.signature().may_loop) {
        let fixture = seeded_scan(operator, [1, 270_000, 1], DType::F32, random);
        let [alone, shared] =
            [1, 3].map(|threads| scan_by(&fixture, TRANSPOSED[1], Level::new(), threads));
        assert!(alone == shared, "{:?}", fixture.call);
    }
}

#[test]
fn floats_in_short_rows() {
    let random = &mut StdRng::seed_from_u64(0);
    for operator in [Sum, Max, Min, Product] {
        for (shape, dtype) in
            [([900, 3, 1], DType::F32), ([19, 16, 1], DType::F32), ([70, 2, 1], DType::F64)]
        {
            assert_ways_agree(
                &seeded_scan(operator, shape, dtype, random),
                &[(ScanPath::Serial, false)],
            );
        }
    }
}

#[test]
fn floats_in_one_long_loop() {
    let random = &mut StdRng::seed_from_u64(0);
    for operator in [Max, Min, Product] {
        let mut fixture = seeded_scan(operator, [2, 5000, 1], DType::F32, random);
        // A product must remember across pieces that this factor was not finite.
        let factors: &mut [f32] = fixture.inputs[0].as_mut_slice().expect("f32");
        (factors[100], factors[2500], factors[4900]) = (f32::INFINITY, 0., f32::INFINITY);
        assert_ways_agree(&fixture, &[(ScanPath::Serial, false)]);
    }
}

#[test]
fn special_values() {
    let specials = [0., 0., 1e30, 1e30, -1e30, 1e-30, 1e-30, 1e-30, f32::INFINITY, f32::NAN];
    let random = &mut StdRng::seed_from_u64(0);
    for operator in [Sum, Max, Min, Product, Recurrence] {
        for (shape, share) in [([4, 3, 70], 0.2), ([4, 40, 35], 0.02), ([1, 150, 20], 0.01)] {
            for kinds in [7, 8, 10] {
                let mut fixture = seeded_scan(operator, shape, DType::F32, random);
                for value in
                    fixture.inputs.iter_mut().flat_map(|input| input.as_mut_slice().expect("f32"))
                {
                    if random.random_bool(share) {
                        *value = specials[random.random_range(0..kinds)];
                    }
                }
                assert_ways_agree(&fixture, &COLUMNS[..1]);
            }
        }
    }
}

#[test]
fn integers() {
    use DType::*;
    let random = &mut StdRng::seed_from_u64(0);
    let whole = [(ScanPath::Serial, false), COLUMNS[0]];
    for operator in [Sum, Max, Min, IntegerProduct] {
        for dtype in [I8, I16, I32, I64, U8, U16, U32, U64] {
            for shape in [[19, 3, 1], [6, 70, 1], [11, 21, 3], [2, 70, 45], [1, 7, 300]] {
                assert_ways_agree(&seeded_scan(operator, shape, dtype, random), &whole);
            }
            let ways = [whole[0], TRANSPOSED[1], COLUMNS[1]];
            assert_ways_agree(&seeded_scan(operator, [1, 9000, 1], dtype, random), &ways);
        }
    }
}

#[test]
fn sums_at_indices() {
    for (shape, items, paths) in [
        ([5, 40, 3], 30, &AddPath::ALL[..]),
        ([1, 40, 5], 5000, &[AddPath::Sorted, AddPath::Direct]),
        ([1, 3000, 1], 700, &[AddPath::Sorted, AddPath::Direct]),
    ] {
        let to_zeros =
            Fixture::index(IndexAction::AddToZeros { len: shape[1] }, shape, items, DType::F32);
        for fixture in [Fixture::add(shape, items, DType::F32), to_zeros] {
            let results = Vec::from_iter(paths.iter().map(|&path| {
                let forced =
                    Forced { add_path: Some(path), shrink: Some(1 << 12), ..Forced::default() };
                let (outputs, taken) = run_forced(&fixture, Level::new(), 3, forced);
                assert_eq!(taken.adds, [path]);
                outputs
            }));
            assert!(
                results.iter().all(|result| *result == results[0]),
                "{shape:?}: {:?}",
                fixture.call
            );
        }
    }
}
