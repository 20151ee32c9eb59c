//! Where the docs say that a promise stops, it stops as they say.

use crate::support::*;

#[apply(on_every_backend)]
fn a_segments_place_may_change_its_rounding_and_a_chunks_never_does(device: &Device) {
    let ends = |scan: Scan| {
        let sums = values(cumsum(Tensor::<1>::full([20], 0.1, device), scan));
        [sums[9], sums[19]]
    };
    let alone = f64::from(1.000_000_1_f32);
    assert_eq!(ends(Scan::along(0).offsets(ints([0, 10, 20], device))), [alone, 1.]);
    assert_eq!(ends(Scan::along(0).chunks(10)), [alone; 2]);
}

#[apply(on_every_backend)]
fn an_unstable_recurrence_magnifies_rounding_by_the_product_of_its_gates(device: &Device) {
    // A loop stays at 1. Up to here the gates' product is under 500, so the bound stays under 0.005.
    const STEPS: usize = 790;
    let (gate, b) =
        (floats::<1>([1.007_812_5], device), Tensor::full([STEPS], -0.007_812_5, device));
    let states = values(linear_recurrence(gate, b, Some(floats([1.], device)), 0));
    for (step, state) in states.iter().enumerate() {
        assert!((state - 1.).abs() <= 1e-5 * 1.007_812_5_f64.powi(step as i32), "step {step}");
    }
    // The CPU runs a lane this short as a loop.
    let worst = states.iter().fold(0., |worst: f64, state| worst.max((state - 1.).abs()));
    assert!(if devices::is_gpu(device) { worst > 1e-6 } else { worst == 0. }, "{worst:e}");
}
