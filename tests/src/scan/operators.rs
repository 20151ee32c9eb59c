//! Every scan against a plain f64 loop, with every option.

use crate::support::devices::{FLOATS, INTEGERS, supported};
use crate::support::*;

/// f32 against f64, over some thousands of steps.
const TOLERANCE: f64 = 2e-4;

fn assert_family(shape: [usize; 3], options: &Options<3>, device: &Device) {
    for op in Op::ALL {
        let inputs = op.inputs(shape, &options.dims, &mut Random::new(4));
        let inputs: Vec<Tensor<3>> = inputs.iter().map(|input| input.floats(device)).collect();
        let ways = options.each_way();
        let ways = if shape[1] > 8192 { &ways[1..3] } else { &ways };
        ways.iter().for_each(|options| op.assert_matches_loop(&inputs, options, TOLERANCE));
    }
}

fn with_restarts(mask: [usize; 3], spacing: i64) -> Options<3> {
    Options { restarts: Some(Random::new(5).mask(mask, spacing)), ..Options::along(1) }
}

#[apply(on_every_backend)]
fn along_rows(device: &Device) {
    assert_family([2, 4500, 1], &Options::along(1), device);
}

#[apply(on_every_backend)]
fn along_a_middle_axis(device: &Device) {
    assert_family([2, 600, 3], &Options::along(1), device);
    assert_family([1, 260, 66], &Options::along(1), device);
}

#[apply(on_every_backend)]
fn in_chunks_over_several_dims(device: &Device) {
    assert_family([5, 3, 7], &Options { chunk: Some(12), ..Options::over(&[0, 2]) }, device);
}

#[apply(on_every_backend)]
fn with_restarts_along_rows(device: &Device) {
    assert_family([2, 4500, 1], &with_restarts([2, 4500, 1], 700), device);
    assert_family([2, 4500, 1], &with_restarts([2, 4500, 1], 3), device);
}

#[apply(on_every_backend)]
fn with_every_kind_of_cut_at_once(device: &Device) {
    let offsets = Some(vec![0, 0, 15, 16, 17, 17, 256, 599, 600, 600]);
    assert_family([2, 600, 3], &Options { offsets: offsets.clone(), ..Options::along(1) }, device);
    assert_family(
        [2, 600, 3],
        &Options { offsets: offsets.clone(), segment_chunk: Some(7), ..Options::along(1) },
        device,
    );
    assert_family(
        [2, 600, 3],
        &Options { offsets, chunk: Some(300), ..with_restarts([1, 600, 1], 90) },
        device,
    );
}

#[apply(on_every_backend)]
fn segment_chunks_have_the_bits_of_restarts(device: &Device) {
    let x = Random::new(7).signed([2, 600, 3]).floats(device);
    for (offsets, size) in
        [(Some(vec![0, 5, 5, 300, 590]), 64), (None, 50), (Some(vec![0, 9]), usize::MAX)]
    {
        let options = Options::<3> { offsets, segment_chunk: Some(size), ..Options::along(1) };
        let marks = (0..600).map(|step| f64::from(options.starts_segment(([0; 3], step))));
        let restarts = Options {
            restarts: Some(Host { shape: [1, 600, 1], values: marks.collect() }),
            ..Options::along(1)
        };
        assert_values(
            cumsum(x.clone(), options.scan(device)),
            &values(cumsum(x.clone(), restarts.scan(device))),
        );
    }
}

#[apply(on_every_backend)]
fn on_lanes_that_are_split(device: &Device) {
    let shape = [1, 9000, 32];
    for op in [Op::MaxWithIndices, Op::LogSumExp, Op::RecurrenceFromInitial] {
        let inputs = op.inputs(shape, &[1], &mut Random::new(6));
        let inputs: Vec<Tensor<3>> = inputs.iter().map(|input| input.floats(device)).collect();
        op.assert_matches_loop(&inputs, &Options::along(1), TOLERANCE);
        op.assert_matches_loop(
            &inputs,
            &Options { reverse: true, ..with_restarts(shape, 5000) },
            TOLERANCE,
        );
    }
}

#[apply(on_every_backend)]
fn in_every_float_type(device: &Device) {
    for dtype in supported(device, &FLOATS[1..]) {
        // One rounding of the output, and no more.
        let tolerance = match dtype {
            DType::F64 => 1e-12,
            DType::F16 => 1e-3,
            _ => 8e-3,
        };
        for op in Op::ALL {
            let inputs = op.inputs([2, 60], &[1], &mut Random::new(7));
            let inputs: Vec<Tensor<2>> =
                inputs.iter().map(|input| input.on(device, dtype)).collect();
            op.assert_matches_loop(
                &inputs,
                &Options { exclusive: true, ..Options::along(1) },
                tolerance,
            );
        }
    }
}

#[apply(on_every_backend)]
fn on_every_integer_type(device: &Device) {
    let exclusive = || Scan::along(0).exclusive(true);
    for dtype in supported(device, &INTEGERS) {
        let x: Tensor<1, Int> = Host { shape: [4], values: vec![3., 2., 5., 4.] }.on(device, dtype);
        let span = 2f64.powi(8 * dtype.size() as i32);
        let least = if dtype.is_int() { -span / 2. } else { 0. };
        assert_values(cumprod(x.clone(), 0), &[3., 6., 30., 120.]);
        assert_values(cummax(x.clone(), exclusive()), &[least, 3., 3., 5.]);
        let (minima, positions) = cummin_with_indices(x, exclusive());
        assert_values(minima, &[least + span - 1., 3., 2., 2.]);
        assert_values(positions, &[-1., 0., 1., 1.]);
    }
    let high_bit: Tensor<1, Int> = Tensor::from_data([1, u32::MAX, 2], (device, DType::U32));
    assert_values(cummax(high_bit, 0), &[1., u32::MAX.into(), u32::MAX.into()]);
    assert_values(cumprod(ints::<1>([-65536, 3, 65536], device), 0), &[-65536., -196608., 0.]);
}

#[apply(on_every_backend)]
fn gates_broadcast(device: &Device) {
    let mut random = Random::new(9);
    for gates in [[1, 1, 1], [1, 1, 4], [3, 40, 1]] {
        let inputs =
            [random.signed([3, 40, 4]), random.between(gates, -1., 1.), random.signed([1, 1, 4])];
        Op::RecurrenceFromInitial.assert_matches_loop(
            &inputs.map(|input| input.floats(device)),
            &Options::along(1),
            1e-5,
        );
    }
}

#[apply(on_every_backend)]
fn gates_may_be_zero_negative_or_vanishing(device: &Device) {
    let b = Random::new(10).signed([2, 4500, 1]).floats(device);
    for gate in [0., -1., -0.5, 1e-20] {
        let inputs = [b.clone(), Tensor::full([2, 4500, 1], gate, device)];
        Op::Recurrence.assert_matches_loop(&inputs, &Options::along(1), TOLERANCE);
    }
}
