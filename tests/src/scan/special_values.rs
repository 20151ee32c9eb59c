//! NaN, infinity and overflow, which a shader compiler may assume never to occur.

use crate::support::*;

#[apply(on_every_backend)]
fn nothing_crosses_into_another_segment(device: &Device) {
    let options =
        Options::<3> { offsets: Some(vec![0, 7, 20, 300, 301, 600]), ..Options::along(1) };
    let clean = |flat: &usize| !matches!(flat / 3 % 600, 7..20 | 300);
    for (op, poison) in Op::ALL.into_iter().flat_map(|op| [(op, NAN), (op, INF)]) {
        let inputs = op.inputs([2, 600, 3], &[1], &mut Random::new(8));
        let mut poisoned = inputs.clone();
        for input in poisoned.iter_mut().take(2) {
            (0..3600).filter(|flat| !clean(flat)).for_each(|flat| input.values[flat] = poison);
        }
        for options in options.each_way() {
            let [expected, got] = [&inputs, &poisoned].map(|inputs| {
                let tensors: Vec<Tensor<3>> =
                    inputs.iter().map(|input| input.floats(device)).collect();
                let outputs = values(op.apply(&tensors, options.scan(device)).0);
                Vec::from_iter((0..3600).filter(clean).map(|flat| outputs[flat]))
            });
            assert_close(&got, &expected, 0., &(op, poison));
        }
    }
}

#[apply(on_every_backend)]
fn an_overflow_of_factors_leaves_zero_alone(device: &Device) {
    let mut factors = Host::zeros([2, 4500, 1]).map(|_| 1e3);
    let zeros = Tensor::zeros([2, 4500, 1], device);
    assert_values(linear_recurrence(factors.floats(device), zeros, None, 1), &[0.; 9000]);
    (factors.values[0], factors.values[4500]) = (0., 0.);
    assert_values(cumprod(factors.floats(device), 1), &[0.; 9000]);
    assert_values(cumprod(floats::<1>([0., f32::INFINITY, 1.], device), 0), &[0., NAN, NAN]);
}

#[apply(on_every_backend)]
fn a_real_infinity_has_a_position(device: &Device) {
    let lowest = Tensor::<1>::from_data([f32::NEG_INFINITY; 40], device);
    let (_, positions) = cummax_with_indices(lowest, Scan::along(0).exclusive(true));
    assert_values(positions, &Vec::from_iter((-1..39).map(f64::from)));
}

#[apply(on_every_backend)]
fn logcumsumexp_keeps_large_and_special_values(device: &Device) {
    let x = floats::<2>(
        [[-1e4, 1e4, 0., 1e4], [0., f32::INFINITY, f32::INFINITY, 1.], [0., f32::NAN, 9., 1.]],
        device,
    );
    let expected = [-1e4, 1e4, 1e4, 1e4 + 2f64.ln(), 0., INF, INF, INF, 0., NAN, NAN, NAN];
    assert_close(&values(logcumsumexp(x, 1)), &expected, 1e-7, &"");
}
