//! The rounding that comes before a cast to a narrower float. The drivers that the tests have would round
//! such a cast correctly anyway, so these read the value before it.

use burn_core::tensor::DType::{self, BF16, F16, F32, F64};
use burn_core::tensor::{TensorData, bf16, f16};
use cubecl::prelude::*;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{download, real_limits, upload_one};
use crate::gpu::arithmetic::rounding::{Precision, round_to};
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{buffer, element};

#[cube(launch)]
fn round_each<A: Numeric>(
    values: &mut [A],
    #[comptime] narrow: Precision,
    #[define(A)] _wide: ElemType,
) {
    if ABSOLUTE_POS < values.len() {
        values[ABSOLUTE_POS] = round_to::<A>(values[ABSOLUTE_POS], narrow);
    }
}

/// `on_cpu` gives the narrow value, widened again.
fn assert_rounds(values: Vec<f64>, [wide, narrow]: [DType; 2], on_cpu: impl Fn(f64) -> f64) {
    let len = values.len();
    let values = TensorData::new(values, [len]).convert_dtype(wide);
    let (tensor, precision) = (upload_one(&values), Precision::of(element(narrow)));
    let grid = real_limits().grid_of_units(len);
    round_each::launch(&tensor.client, grid, cube_dim(), buffer(&tensor), precision, element(wide));
    for (value, got) in values.iter::<f64>().zip(download(tensor).iter::<f64>()) {
        let expected = on_cpu(value);
        assert!(
            got == expected || (got.is_nan() && expected.is_nan()),
            "{value:e} gave {got:e}, not {expected:e}"
        );
    }
}

/// Each of the `values`, and what lies at and around the midpoint between it and the next.
fn around(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let values = Vec::from_iter(values);
    let near_ties = values.windows(2).flat_map(|pair| {
        let tie = pair[0].midpoint(pair[1]);
        let step = (pair[1] - pair[0]) / 8192.;
        [pair[0], tie - step, tie.next_down(), tie, tie.next_up(), tie + step]
    });
    let special = [f64::NAN, f64::INFINITY, f32::MAX.into(), f64::MAX, 1e30];
    near_ties.chain(special).flat_map(|value| [value, -value]).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn every_half_and_every_tie_is_rounded_as_on_the_cpu() {
    let of_f16 = around((0..0x7c00).map(|bits| f16::from_bits(bits).to_f64()).chain([65536.]));
    // Subnormal bf16 numbers are subnormal in f32 too, and a GPU may flush those.
    let of_bf16 =
        around((0x80..0x7f80).map(|bits| bf16::from_bits(bits).to_f64()).chain([2f64.powi(128)]));
    assert_rounds(of_f16.clone(), [F32, F16], |value| f16::from_f32(value as f32).into());
    assert_rounds(of_bf16.clone(), [F32, BF16], |value| bf16::from_f32(value as f32).into());
    assert_rounds(of_f16, [F64, F16], |value| f16::from_f64_const(value).into());
    assert_rounds(of_bf16, [F64, BF16], |value| bf16::from_f64_const(value).into());
}

#[test]
#[ignore = "needs a GPU"]
fn an_f64_is_rounded_to_the_nearest_f32() {
    let mut random = StdRng::seed_from_u64(0);
    let mut neighbours = || {
        let value = f32::from_bits(random.random_range(0..f32::MAX.to_bits()));
        [value, value.next_up()].map(f64::from)
    };
    let pairs = (0..4000).map(|_| neighbours()).chain([[f32::MAX.into(), 2f64.powi(128)]]);
    let values = pairs.flat_map(|pair| around(pair.into_iter())).collect();
    assert_rounds(values, [F64, F32], |value| f64::from(value as f32));
}
