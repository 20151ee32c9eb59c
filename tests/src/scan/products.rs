//! Products and recurrences give a loop's result wherever its running values are normal numbers.

use crate::support::devices::supported;
use crate::support::gradient_check::by_backward;
use crate::support::sequences::{Model, on};
use crate::support::*;

fn runs(runs: &[(usize, f64)]) -> Vec<f64> {
    runs.iter().flat_map(|&(count, factor)| vec![f64::from(factor as f32); count]).collect()
}

/// Factors whose groups leave the range of f32, while their running product never does.
fn wild_factors() -> Vec<Vec<f64>> {
    let mut cases = vec![
        runs(&[(16, 100.), (16, 0.001), (8, 100.)]),
        runs(&[(256, 1.3), (256, 0.6), (256, 1.3)]),
        runs(&[(1, 1e-30), (15, 1.), (2, 1e20)]),
        runs(&[(16, 100.), (16, 0.0016), (6, -100.)]),
        // From one end of the range to the other, within a leaf and across several levels.
        runs(&[(1, 3e38), (15, 1.), (1, 1e-37), (1, 1e-37), (14, 1.), (2, 1e37)]),
        runs(&[(4096, 0.98), (4096, 1.04), (600, 0.8)]),
    ];
    // A seeded walk that leaps between the ends, with signs.
    let (mut random, mut exponent) = (Random::new(130), 0.);
    let draws = random.between([5000], -1., 1.).values;
    let leap = |draw: f64| {
        let step = (draw.powi(7) * 37.).clamp(-33. - exponent, 33. - exponent);
        exponent += step;
        f64::from((10_f64.powf(step) * (draw * 1e4).sin().signum()) as f32)
    };
    cases.push(draws.into_iter().map(leap).collect());
    cases
}

/// A lane of `LEN` steps in each of `columns`: these factors in scan order, and then ones.
fn lanes(factors: &[f64], columns: usize, reverse: bool) -> Host<3> {
    const LEN: usize = 9000;
    let factor = |step: usize| {
        factors.get(if reverse { LEN - 1 - step } else { step }).copied().unwrap_or(1.)
    };
    Host {
        shape: [1, LEN, columns],
        values: (0..LEN * columns).map(|flat| factor(flat / columns)).collect(),
    }
}

/// Each element is within `tolerance` of its own size, unless f32 cannot hold it.
#[track_caller]
fn assert_relative(got: &[f64], expected: &[f64], tolerance: f64, case: &dyn std::fmt::Debug) {
    assert_eq!(got.len(), expected.len());
    for (place, (&got, &expected)) in got.iter().zip(expected).enumerate() {
        let overflows = expected.abs() > 3e38 && got.abs() > 3e38;
        let is_close = (got - expected).abs() <= tolerance * expected.abs() + 2e-38;
        assert!(is_close || overflows, "element {place} is {got:e}, not {expected:e}: {case:?}");
    }
}

/// Rows and columns take different paths on the CPU, and so do scans with a mask.
fn ways() -> [(usize, Options<3>); 3] {
    let masked = Options {
        restarts: Some(Host::zeros([1; 3])),
        reverse: true,
        exclusive: true,
        ..Options::along(1)
    };
    [(1, Options::along(1)), (4, Options::along(1)), (1, masked)]
}

/// Each input's gradient, and the loop's, for these upstream gradients.
fn gradients(
    op: Op,
    inputs: &[Host<3>],
    upstream: &Host<3>,
    options: &Options<3>,
    device: &Device,
) -> Vec<[Vec<f64>; 2]> {
    let leaves = Vec::from_iter(
        on(inputs, &device.clone().autodiff()).into_iter().map(Tensor::require_grad),
    );
    let found =
        (op.apply(&leaves, options.scan(device)).0 * upstream.floats(device)).sum().backward();
    let pair = |(leaf, expected): (&Tensor<3>, Host<3>)| {
        [values(leaf.grad(&found).expect("a gradient")), expected.values]
    };
    leaves.iter().zip(op.gradients_by_loop(inputs, upstream, options)).map(pair).collect()
}

/// The greatest error of `got`, relative to each element.
fn drift(got: &[f64], expected: &[f64]) -> f64 {
    got.iter()
        .zip(expected)
        .map(|(got, expected)| (got / expected - 1.).abs())
        .fold(0., |most, error| if error <= most { most } else { error })
}

#[apply(on_every_backend)]
fn no_group_of_factors_leaves_the_range(device: &Device) {
    for (number, factors) in wild_factors().iter().enumerate() {
        let short = Host { shape: [factors.len()], values: factors.clone() };
        if factors.len() < 50 {
            let [expected, _] =
                Op::Product.by_loop(std::slice::from_ref(&short), &Options::along(0));
            assert_relative(
                &values(cumprod(short.floats(device), 0)),
                &expected.values,
                1e-5,
                &number,
            );
        }
        for (columns, options) in ways() {
            let x = lanes(factors, columns, options.reverse);
            let [expected, _] = Op::Product.by_loop(std::slice::from_ref(&x), &options);
            let scan = || options.scan(device);
            assert_relative(
                &values(cumprod(x.floats(device), scan())),
                &expected.values,
                5e-5,
                &(number, columns),
            );
            let (zeros, one) = (Tensor::zeros(x.shape, device), Tensor::ones([1; 3], device));
            let states = linear_recurrence(x.floats(device), zeros, Some(one), scan());
            assert_relative(
                &values(states),
                &expected.values,
                5e-5,
                &(number, columns, "as gates"),
            );
        }
    }
}

#[apply(on_every_backend)]
fn no_group_of_f64_factors_leaves_the_range(device: &Device) {
    for dtype in supported(device, &[DType::F64]) {
        for factors in wild_factors() {
            let x = lanes(&factors, 1, false).map(|factor| factor.powi(7));
            let [expected, _] = Op::Product.by_loop(std::slice::from_ref(&x), &Options::along(1));
            let (zeros, one) =
                (Tensor::zeros(x.shape, (device, dtype)), Tensor::ones([1; 3], (device, dtype)));
            for got in [
                cumprod(x.on(device, dtype), 1),
                linear_recurrence(x.on(device, dtype), zeros, Some(one), 1),
            ] {
                assert!(drift(&values(got), &expected.values) < 1e-12);
            }
        }
    }
}

#[apply(on_every_backend)]
fn the_gradient_of_a_product_keeps_its_range(device: &Device) {
    for (number, factors) in wild_factors().iter().enumerate() {
        for (columns, options) in [0, 2].map(|way| ways()[way].clone()) {
            // No term cancels another: the last output alone, and then all those of positive factors.
            let x = lanes(factors, columns, options.reverse);
            let mut last = Host::zeros(x.shape);
            last.values[if options.reverse { 0 } else { x.shape[1] - 1 }] = 1.;
            for (x, upstream) in
                [(x.clone(), last), (x.clone().map(f64::abs), x.map(|_| 1. / 16384.))]
            {
                for [got, expected] in gradients(Op::Product, &[x], &upstream, &options, device) {
                    assert_relative(&got, &expected, 1e-4, &(number, options.reverse));
                }
            }
        }
    }
}

#[apply(on_every_backend)]
fn the_gradient_of_a_recurrence_keeps_its_range(device: &Device) {
    // The gradient of the states is a running product from the other end, so that must be in range too.
    for factors in
        [runs(&[(16, 100.), (16, 0.001), (8, 100.)]), runs(&[(256, 1.3), (256, 0.6), (256, 1.3)])]
    {
        let a = lanes(&factors, 1, false);
        let mut last = Host::zeros(a.shape);
        last.values[a.shape[1] - 1] = 1.;
        let inputs = [Host::zeros(a.shape), a, Host::zeros([1; 3]).map(|_| 1.)];
        for [got, expected] in
            gradients(Op::RecurrenceFromInitial, &inputs, &last, &Options::along(1), device)
        {
            assert_relative(&got, &expected, 1e-4, &factors.len());
        }
    }
}

#[apply(on_every_backend)]
fn no_span_of_a_selective_scan_leaves_the_range(device: &Device) {
    // The state grows by e^51, falls by e^102 within one span of a GPU, and grows back.
    let delta = runs(&[(128, 0.4), (128, -0.8), (128, 0.4), (9, 0.)]);
    let (model, options, shape) =
        (Model::Selective { states: 1, groups: 1 }, Options::along(1), [1, delta.len(), 1]);
    let filled = |shape: [usize; 3], value: f64| Host::zeros(shape).map(|_| value);
    let inputs = [
        filled(shape, 0.),
        Host { shape, values: delta },
        filled([1; 3], 1.),
        filled(shape, 0.),
        filled(shape, 1.),
        filled([1; 3], 1.),
    ];
    let (y, _) = model.apply(&on(&inputs, device), options.scan(device));
    assert_relative(&values(y), &model.by_loop(&inputs, &options)[0].values, 2e-4, &"y");
    let last = |x: &[Tensor<3>]| model.apply(x, Scan::along(1)).1;
    let [got, expected] = [(device.clone(), DType::F32), (devices::flex(), DType::F64)]
        .map(|(device, dtype)| by_backward(&last, &inputs, &device.autodiff(), dtype));
    assert_relative(&got[5], &expected[5], 2e-4, &"the state's gradient");
}

#[apply(on_every_backend)]
fn factors_near_one_do_not_drift(device: &Device) {
    const LEN: usize = 1_000_000;
    let mut random = Random::new(131);
    let constant = |factor: f32| Host::zeros([1, LEN, 1]).map(|_| factor.into());
    let spreads =
        [1.7e-4, 1e-6].map(|spread| random.between([1, LEN, 1], 1. - spread, 1. + spread));
    for (number, x) in
        spreads.into_iter().chain([constant(0.99995), constant(-1.00001)]).enumerate()
    {
        let step = |product: &mut f64, factor: &f64| {
            *product *= factor;
            Some(*product)
        };
        let expected = Vec::from_iter(x.values.iter().scan(1., step));
        let error = drift(&values(cumprod(x.floats(device), 1)), &expected);
        assert!(error < 1e-5, "case {number}: {error:e}");
        if number == 0 {
            let gradient =
                gradient_of_sum(x.floats(device), |x| cumprod(x, 1).slice(s![.., -1.., ..]));
            let error = drift(
                &values(gradient),
                &Vec::from_iter(x.values.iter().map(|factor| expected[LEN - 1] / factor)),
            );
            assert!(error < 1e-5, "the gradient: {error:e}");
        }
    }
}

#[apply(on_every_backend)]
fn a_constant_gate_near_one_drifts_little(device: &Device) {
    // A state that only decays forgets no rounding, and each leaf rounds its gain in the same way.
    let cases = [
        (0.9999_f32, 1., 0., 3e-5),
        (0.99993, 1., 0., 3e-5),
        (0.999, 1., 0., 3e-5),
        (0.9999, 0., 1., 7e-5),
    ]
    .map(|case| (65536, case));
    for (len, (gate, b, initial, tolerance)) in
        cases.into_iter().chain([(1_000_000, (0.99999, 0., 1., 1e-3))])
    {
        let (mut exact, mut rounded) = (f64::from(initial), initial);
        let (expected, by_loop): (Vec<_>, Vec<_>) = (0..len)
            .map(|_| {
                (exact, rounded) = (f64::from(gate) * exact + f64::from(b), gate * rounded + b);
                (exact, f64::from(rounded))
            })
            .unzip();
        // A mask makes the CPU scan in groups, as a GPU does.
        for scan in
            [Scan::along(0), Scan::along(0).restarts(Tensor::<1>::zeros([len], device).bool())]
        {
            let (a, start) = (floats::<1>([gate], device), floats::<1>([initial], device));
            let states = linear_recurrence(a, Tensor::full([len], b, device), Some(start), scan);
            let error = drift(&values(states), &expected);
            assert!(error <= drift(&by_loop, &expected).max(tolerance), "{gate}, {b}: {error:e}");
        }
    }
}

#[apply(on_every_backend)]
fn an_infinite_state_outlasts_gates_that_are_not_zero(device: &Device) {
    for gate in [0.5, 1e-20] {
        let infinite = floats::<1>([f32::INFINITY], device);
        assert_values(
            linear_recurrence(
                floats([gate], device),
                Tensor::zeros([2000], device),
                Some(infinite),
                0,
            ),
            &[INF; 2000],
        );
    }
}

#[apply(on_every_backend)]
fn a_zero_ends_a_product_that_has_overflowed(device: &Device) {
    for len in [40, 2000] {
        let factors = Host { shape: [len], values: runs(&[(20, 1e3), (1, 0.), (len - 21, 1e3)]) };
        assert_eq!(
            values(cumprod(factors.floats(device), 0))[19..],
            [vec![INF], vec![0.; len - 20]].concat()
        );
    }
}

#[apply(on_every_backend)]
fn exact_products_stay_exact(device: &Device) {
    let x = lanes(
        &runs(&[
            (20, 1.),
            (3, 3.),
            (300, -1.),
            (2, 0.9375),
            (4000, 1.),
            (40, 2.),
            (1, 5.),
            (90, 0.5),
        ]),
        1,
        false,
    );
    Op::Product.assert_matches_loop(&[x.floats(device)], &Options::along(1), 0.);
}
