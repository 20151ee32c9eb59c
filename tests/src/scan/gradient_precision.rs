//! Backward rules against plain f64 loops: at large magnitudes, in half types, and on long lanes.

use burn::tensor::Float;

use crate::support::devices::{FLOATS, supported};
use crate::support::*;

/// One operator for each backward rule. A GPU compiles several shaders for each case.
const RULES: [Op; 5] = [Op::Sum, Op::Product, Op::Max, Op::LogSumExp, Op::RecurrenceFromInitial];

/// One rounding to the type, and some to f32 on the way.
fn precision(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-12,
        DType::F16 => 6e-4,
        DType::BF16 => 4.5e-3,
        _ => 1e-5,
    }
}

/// Each input's gradient, and what the loop gives for the same stored values.
fn gradients<const D: usize>(
    op: Op,
    inputs: &[Tensor<D>],
    upstream: &Host<D>,
    options: &Options<D>,
    output: Option<DType>,
) -> Vec<[Vec<f64>; 2]> {
    let device = inputs[0].device().autodiff();
    let track = |x: &Tensor<D>| Tensor::from_data(x.to_data(), (&device, x.dtype())).require_grad();
    let leaves = Vec::from_iter(inputs.iter().map(track));
    let scan = output.into_iter().fold(options.scan(&device), Scan::dtype);
    let y = op.apply(&leaves, scan).0;
    assert_eq!(y.dtype(), output.unwrap_or(inputs[0].dtype()));
    let upstream = upstream.on::<Float>(&device, y.dtype());
    let found = (y * upstream.clone()).sum().backward();
    let hosts = Vec::from_iter(inputs.iter().cloned().map(Host::of));
    let expected = op.gradients_by_loop(&hosts, &Host::of(upstream), options);
    let pair = |(leaf, expected): (&Tensor<D>, Host<D>)| {
        let gradient = leaf.grad(&found).expect("a gradient");
        assert_eq!(gradient.dtype(), leaf.dtype());
        [values(gradient), expected.values]
    };
    leaves.iter().zip(expected).map(pair).collect()
}

/// Holds each gradient to the precision of its own input's type. Nothing may cancel.
#[track_caller]
fn assert_precise<const D: usize>(op: Op, inputs: &[Tensor<D>], output: Option<DType>) {
    let upstream = Random::new(32).between(inputs[0].dims(), 0.5, 1.);
    for options in Options::along(0).each_way() {
        let pairs = gradients(op, inputs, &upstream, &options, output);
        for (place, ([got, expected], input)) in pairs.iter().zip(inputs).enumerate() {
            let dtype = input.dtype();
            let (least, most) = if dtype == DType::F16 { (6e-5, 65504.) } else { (1e-30, 1e38) };
            for (&got, &expected) in got.iter().zip(expected) {
                let close = (got - expected).abs() <= precision(dtype) * expected.abs().max(least);
                let case = (op, place, dtype, output, options.exclusive, options.reverse);
                assert!(
                    close || (expected > most && got >= most),
                    "{got} is not {expected}: {case:?}"
                );
            }
        }
    }
}

fn list(values: &[f64], dtype: DType, device: &Device) -> Tensor<1> {
    Host { shape: [values.len()], values: values.to_vec() }.on(device, dtype)
}

#[apply(on_every_backend)]
fn logcumsumexp_of_large_elements(device: &Device) {
    let x = floats::<1>([-1e9, -1e9, -1e9, 0.], device);
    assert_close(
        &values(gradient_of_sum(x, |x| logcumsumexp(x, 0))),
        &[11. / 6., 5. / 6., 1. / 3., 1.],
        1e-6,
        &"",
    );
    for dtype in supported(device, &FLOATS) {
        let x = list(&[300., 300.], dtype, device);
        assert_values(gradient_of_sum(x, |x| logcumsumexp(x, 0).slice(1..)), &[0.5, 0.5]);
    }
}

#[apply(on_every_backend)]
fn every_rule_at_every_magnitude(device: &Device) {
    for dtype in supported(device, &FLOATS) {
        let huge = if dtype == DType::F16 { 6e4 } else { 1e20 };
        for centre in [0., 300., -3e4, huge] {
            let x = Random::new(33).between([40], 0., 3.).map(|x| x + centre).on(device, dtype);
            for op in [Op::Sum, Op::MinWithIndices, Op::LogSumExp] {
                assert_precise(op, std::slice::from_ref(&x), None);
            }
            let gates = Random::new(34).between([40], 0.9, 1.).on(device, dtype);
            assert_precise(
                Op::RecurrenceFromInitial,
                &[x.abs(), gates, list(&[1.], dtype, device)],
                None,
            );
        }
        assert_precise(
            Op::Product,
            &[Random::new(35).between([40], 0.5, 1.6).on(device, dtype)],
            None,
        );
    }
}

#[apply(on_every_backend)]
fn an_output_beyond_the_range_of_f16(device: &Device) {
    for dtype in supported(device, &[DType::F16]) {
        assert_precise(
            Op::Product,
            &[list(&[1e-4, 1e-4, 1e4, 1e4, 1e4, 1e4, 1e-4], dtype, device)],
            None,
        );
        // The second state overflows, and a small gate makes its gradient small.
        let (b, a) =
            (list(&[6e4, 6e4, 0., 0.], dtype, device), list(&[1., 1., 1., 1e-3], dtype, device));
        let gradient = gradient_of_sum(a.clone(), |a| linear_recurrence(a, b, None, 0).slice(3..));
        let expected = 12e4 * values(a)[3];
        assert_close(&values(gradient)[2..3], &[expected], precision(dtype), &"");
    }
}

#[apply(on_every_backend)]
fn an_output_of_another_type(device: &Device) {
    let dtypes = supported(device, &FLOATS);
    for (&input, &output) in
        dtypes.iter().flat_map(|input| dtypes.iter().map(move |output| (input, output)))
    {
        for op in RULES.into_iter().filter(|_| input != output) {
            let mut random = Random::new(36);
            let inputs = op.inputs([4], &[0], &mut random);
            let inputs = inputs.iter().map(|x| random.between(x.shape, 0.9, 1.1).on(device, input));
            assert_precise(op, &Vec::from_iter(inputs), Some(output));
        }
    }
}

#[apply(on_every_backend)]
fn a_recurrence_in_every_mix_of_types(device: &Device) {
    let dtypes = supported(device, &[DType::F32, DType::F16, DType::BF16]);
    for mix in 0..dtypes.len().pow(3) {
        let dtype = |input: u32| dtypes[mix / dtypes.len().pow(input) % dtypes.len()];
        for (shape, gates) in [([300, 1], [300, 1]), ([4, 2], [1, 2])] {
            let mut random = Random::new(37);
            let inputs =
                [(0, shape, 0.), (1, gates, 0.9), (2, [1, 1], 0.)].map(|(input, shape, low)| {
                    random
                        .between(shape, low, 1.)
                        .map(|x| x * [0.01, 1., 1.][input])
                        .on(device, dtype(input as u32))
                });
            Op::RecurrenceFromInitial.assert_matches_loop(
                &inputs,
                &Options::along(0),
                precision(dtype(0)),
            );
            assert_precise(Op::RecurrenceFromInitial, &inputs, None);
        }
    }
}

#[apply(on_every_backend)]
fn gates_keep_more_bits_than_the_inputs(device: &Device) {
    for dtype in supported(device, &[DType::F16, DType::BF16]) {
        let b = Tensor::<1>::full([2048], 0.01, (device, dtype));
        let step = values(b.clone())[0];
        for gates in [1, 2048] {
            let states =
                linear_recurrence(Tensor::full([gates], 0.999, device), b.clone(), None, 0);
            assert_eq!(states.dtype(), dtype);
            assert_close(&values(states)[2047..], &[step * 871.14], precision(dtype), &dtype);
        }
    }
    for dtype in supported(device, &[DType::F64]) {
        let (single, double) = (list(&[1.], DType::F32, device), list(&[1.], dtype, device));
        assert_refused(&["`a`", "F32", "F64"], || {
            linear_recurrence(single.clone(), double.clone(), None, 0)
        });
        assert_refused(&["`initial`", "F32", "F64"], || {
            linear_recurrence(single.clone(), single, Some(double), 0)
        });
    }
}

#[apply(on_every_backend)]
fn a_nan_that_no_output_uses_reaches_no_gradient(device: &Device) {
    let x = floats::<1>([2., 3., f32::NAN], device);
    assert_values(
        gradient_of_sum(x, |x| cumprod(x, Scan::along(0).exclusive(true))),
        &[4., 2., 0.],
    );

    let cuts = [Options::along(0), Options { offsets: Some(vec![0, 17]), ..Options::along(0) }];
    for (op, options) in RULES
        .into_iter()
        .flat_map(|op| cuts.iter().flat_map(Options::each_way).map(move |way| (op, way)))
    {
        let clean = op.inputs([40], &[0], &mut Random::new(38));
        // The last elements of each segment are padding, and the outputs that use them are masked.
        let (mut upstream, mut padding) = (Random::new(39).between([40], 0.5, 1.), Vec::new());
        options.for_each_segment([40], |segment| {
            let tail = &segment[segment.len() - 3..];
            tail[options.exclusive.into()..]
                .iter()
                .for_each(|&(place, _)| *upstream.at_mut(place) = 0.);
            padding.extend(tail.iter().map(|&(place, _)| place));
        });
        for poison in [NAN, INF, -INF] {
            let mut poisoned = clean.clone();
            for input in poisoned.iter_mut().take(2) {
                padding.iter().for_each(|&place| *input.at_mut(place) = poison);
            }
            let tensors = Vec::from_iter(poisoned.iter().map(|input| input.floats(device)));
            let expected = op.gradients_by_loop(&clean, &upstream, &options);
            for ([got, _], expected) in
                gradients(op, &tensors, &upstream, &options, None).iter().zip(expected)
            {
                assert_close(got, &expected.values, 1e-4, &(op, poison, &options));
            }
        }
    }
}

#[apply(on_every_backend)]
fn a_nan_that_an_output_uses_reaches_the_gradient(device: &Device) {
    let x = floats::<1>([2., 3., f32::NAN], device);
    assert_values(gradient_of_sum(x.clone(), |x| cumprod(x, 0)), &[NAN, NAN, 6.]);
    assert_values(gradient_of_sum(x, |x| logcumsumexp(x, 0)), &[NAN; 3]);
    assert_values(gradient_of_sum(floats::<1>([f32::NAN], device), |x| logcumsumexp(x, 0)), &[NAN]);
}

#[apply(on_every_backend)]
fn lanes_that_are_split(device: &Device) {
    // Between cubes on a GPU. Restarts are rare enough for gradients to cross several cubes.
    let shape = [8500, 2];
    let cut = Options { restarts: Some(Random::new(40).mask(shape, 3000)), ..Options::along(0) };
    for options in [Options::along(0), Options { reverse: true, exclusive: true, ..cut }] {
        for op in RULES {
            let mut random = Random::new(41);
            let mut inputs = op.inputs(shape, &[0], &mut random);
            if op == Op::Product {
                inputs[0] = random.between(shape, 0.99, 1.01);
            }
            let inputs = Vec::from_iter(inputs.iter().map(|input| input.floats(device)));
            for [got, expected] in gradients(op, &inputs, &random.signed(shape), &options, None) {
                let scale = expected.iter().fold(0., |scale: f64, value| scale.max(value.abs()));
                let [got, expected] = [got, expected]
                    .map(|values| Vec::from_iter(values.iter().map(|value| value / scale)));
                assert_close(&got, &expected, 2e-5, &(op, options.reverse));
            }
        }
    }
}
