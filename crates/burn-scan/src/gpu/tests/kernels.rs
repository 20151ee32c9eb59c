//! Kernels that an ordinary device runs seldom or never.

use burn_core::tensor::{BoolStore, DType, Tolerance};
use burn_cubecl::tensor::CubeTensor;

use super::{F32_SUM, LARGE_GPU, lanes, real_limits, run, upload};
use crate::algebra::OperatorId;
use crate::call::fixtures::Fixture;
use crate::call::{AttentionSizes, Call, Spec};
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tuning::Tuning;
use crate::gpu::scan::launch::plan::Plan;
use crate::gpu::sequence::attention::shape::Shape;

/// Nothing is staged, a launch binds one output of the largest operator, and grids have two axes.
const SMALL_GPU: Limits = Limits { cubes_per_axis: 7, ..Limits::MINIMUM };

#[test]
#[ignore = "needs a GPU"]
fn the_minimum_limits_change_no_result() {
    let sums = [[5, 4500, 1], [1, 140_000, 1], [70, 100, 1], [2, 9000, 9]];
    let sums = sums.map(|shape| Fixture::scan(OperatorId::Sum, shape, DType::F32, None));
    let indexing = Fixture::indexing([1, 300, 1], 33_000, DType::F32);
    let positions = Fixture::scan(OperatorId::MaxWithPositions, [2, 4500, 1], DType::F32, None);
    for fixture in sums.iter().chain(&indexing).chain([&positions]) {
        assert!(run(fixture, SMALL_GPU) == run(fixture, real_limits()), "{:?}", fixture.call);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_selective_scan_takes_fewer_states_at_a_time_if_a_buffer_is_small() {
    let limits = |buffer_bytes: u64| Limits { buffer_bytes, ..SMALL_GPU };
    for fixture in Fixture::selective([1100, 2, 6], BoolStore::U32) {
        for (got, expected) in
            run(&fixture, limits(128 << 10)).iter().zip(run(&fixture, real_limits()))
        {
            got.assert_approx_eq::<f32>(&expected, Tolerance::rel_abs(1e-4, 1e-4));
        }
        let outcome =
            crate::gpu::run(&fixture.call, upload(&fixture), &fixture.outputs(), limits(32 << 10));
        assert!(outcome.is_err_and(|refusal| refusal.0.contains("a buffer of 8192 elements")));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn an_operator_with_more_tensors_than_bindings_takes_several_launches() {
    let fixture = Fixture::scan(
        OperatorId::RecurrenceGradient,
        [1, 8500, 2],
        DType::F32,
        Some(BoolStore::U32),
    );
    let outputs = run(&fixture, SMALL_GPU);
    assert_eq!(outputs.len(), 3);
    for (got, expected) in outputs.iter().zip(run(&fixture, real_limits())) {
        got.assert_approx_eq::<f32>(&expected, Tolerance::absolute(1e-6));
    }
}

/// CubeCL folds a selection with a known condition, and may then keep a variable in place of its value.
#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_is_compiled_for_its_options_gives_the_cpus_results() {
    let limits =
        Limits { tuning: Tuning { specialised_from: 0, ..Tuning::LARGE_GPU }, ..real_limits() };
    for (operator, options) in
        OperatorId::of_floats().flat_map(|operator| [(operator, false), (operator, true)])
    {
        let mut fixture = Fixture::scan(operator, [600, 4, 1], DType::F32, Some(BoolStore::U32));
        let Call::Scan(call) = &mut fixture.call else { unreachable!() };
        (call.reverse, call.exclusive) = (options, options);
        for (got, expected) in run(&fixture, limits).iter().zip(super::on_cpu(&fixture)) {
            let agree = |(got, expected): (f64, f64)| {
                got == expected
                    || (got.is_nan() && expected.is_nan())
                    || (got - expected).abs() <= 2e-5 * expected.abs().max(1.)
            };
            assert!(got.iter().zip(expected.iter()).all(agree), "{:?}", fixture.call);
        }
    }
}

/// By default only tensors of gigabytes get spans of several tiles, or long lanes in one span.
#[test]
#[ignore = "needs a GPU"]
fn every_length_of_span_gives_the_same_sums() {
    let long_spans = Tuning { enough_cubes: usize::MAX, plenty_of_cubes: 1, ..Tuning::LARGE_GPU };
    let whole_lanes = Tuning { enough_cubes: 1, ..Tuning::LARGE_GPU };
    for (shape, tuning, tiles) in [
        ([2, 140_000, 1], long_spans, 16),
        ([1, 140_000, 2], long_spans, 256),
        ([1, 140_000, 2], whole_lanes, 547),
    ] {
        let limits = Limits { tuning, ..LARGE_GPU };
        assert_eq!(Plan::new(&lanes(shape), F32_SUM, limits).tiles_per_span, tiles);
        let fixture = Fixture::scan(OperatorId::Sum, shape, DType::F32, None);
        assert!(run(&fixture, limits) == run(&fixture, real_limits()), "{shape:?}, {tiles} tiles");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sorts_fit_the_minimum_limits() {
    for (len, k, dtype) in [
        (2048, 2048, DType::F32),
        (9000, 300, DType::F32),
        (1500, 9, DType::I64),
        (1500, 300, DType::I64),
    ] {
        let fixture = Fixture::sort([9, len], k, dtype);
        assert!(run(&fixture, SMALL_GPU) == super::on_cpu(&fixture), "{len}, {k}, {dtype:?}");
    }
}

/// The other tests have bindings to spare, and few of them need more than one window for a forward pass.
#[test]
#[ignore = "needs a GPU"]
fn attention_and_convolution_fit_the_minimum_limits() {
    let limits = Limits { tuning: Tuning { longest_window: 16, ..Tuning::LARGE_GPU }, ..SMALL_GPU };
    for fixture in
        Fixture::attention([80, 2, 20, 8]).into_iter().chain(Fixture::convolution([150, 12]))
    {
        for (got, expected) in run(&fixture, limits).iter().zip(super::on_cpu(&fixture)) {
            got.assert_approx_eq::<f32>(&expected, Tolerance::rel_abs(1e-5, 1e-5));
        }
    }
    let [wide, _] = Fixture::attention([8, 1, 513, 4]);
    let outcome = crate::gpu::run(&wide.call, upload(&wide), &wide.outputs(), limits);
    assert!(outcome.is_err_and(|refusal| refusal.0.ends_with("which hold 512 keys")));
}

#[test]
#[ignore = "needs a GPU"]
fn every_plan_of_windows_gives_the_cpus_attention() {
    // Empty sequences, short ones, two long ones, and some tokens after the last offset.
    let lengths = [0, 2, 1, 0, 0, 70, 8, 9, 3, 0, 41, 1, 16, 0];
    let offsets =
        Vec::from_iter((0..=lengths.len()).map(|count| lengths[..count].iter().sum::<i32>()));
    for fixture in Fixture::packed_attention([170, 2, 4, 4], &offsets) {
        let (longest, room) = (Tuning::LARGE_GPU.longest_window, SMALL_GPU.buffer_bytes);
        for (longest_window, buffer_bytes) in
            [(longest, room), (120, room), (24, room), (longest, 10 << 10)]
        {
            let limits = Limits {
                tuning: Tuning { longest_window, ..Tuning::LARGE_GPU },
                buffer_bytes,
                ..SMALL_GPU
            };
            for (got, expected) in run(&fixture, limits).iter().zip(super::on_cpu(&fixture)) {
                got.assert_approx_eq::<f32>(&expected, Tolerance::rel_abs(1e-5, 1e-5));
            }
        }
    }
}

#[test]
#[ignore = "is built with the GPU's tests"]
fn one_long_sequence_fills_a_card_and_many_short_ones_fit_a_small_buffer() {
    for Fixture { call, .. } in Fixture::attention([8, 1, 4, 4]) {
        let Call::Attention(call) = call else { unreachable!() };
        let long = AttentionSizes {
            batch: 1,
            len: 32768,
            heads: 16,
            value_heads: 16,
            keys: 128,
            values: 128,
            gates: 1,
            entries: 1,
        };
        let shape = Shape::choose(&call, &long, DType::F32, 4, LARGE_GPU).expect("room");
        assert!(shape.strips(long.values) * long.value_heads >= 128, "{shape:?}");
    }
    // The last states of these sequences fill the buffer.
    for Fixture { call, inputs } in Fixture::packed_attention([4 * 8192, 1, 4, 4], &[0; 8193]) {
        let specs = Vec::from_iter(
            inputs.iter().map(|data| Spec { shape: data.shape().clone(), dtype: data.dtype() }),
        );
        let admit = |buffer_bytes: u64| {
            crate::gpu::admit(&call, &specs, Limits { buffer_bytes, ..SMALL_GPU })
        };
        assert!(admit(8193 * 4 * 4 * 4).is_ok() && admit(1 << 10).is_err(), "{call:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn attention_writes_its_last_state_over_an_owned_first_one() {
    let [fixture, _] = Fixture::attention([8, 2, 4, 4]);
    let inputs = upload(&fixture);
    let buffer = inputs[0].handle.memory.descriptor().id;
    let outputs = crate::gpu::run(&fixture.call, inputs, &fixture.outputs(), real_limits());
    let last = outputs.expect("a valid call").swap_remove(1);
    assert_eq!(last.handle.memory.descriptor().id, buffer);
    super::download(last)
        .assert_approx_eq::<f32>(&super::on_cpu(&fixture)[1], Tolerance::absolute(1e-5));
}

/// By default only tensors of many megabytes have teams that take several turns.
#[test]
#[ignore = "needs a GPU"]
fn every_cut_of_a_row_gives_the_cpus_loss() {
    let [fixture, _] = Fixture::cross_entropy([12, 21_001], DType::F32, true);
    let whole_rows = Tuning { enough_cubes: 1, ..Tuning::LARGE_GPU };
    let long_parts = Tuning { plenty_of_cubes: 24, ..Tuning::LARGE_GPU };
    for tuning in [Tuning::LARGE_GPU, whole_rows, long_parts] {
        let loss = run(&fixture, Limits { tuning, ..SMALL_GPU }).swap_remove(0);
        loss.assert_approx_eq::<f32>(&super::on_cpu(&fixture)[0], Tolerance::absolute(1e-5));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn an_input_is_reused_only_by_the_stream_that_allocated_it() {
    let fixture = Fixture::scan(OperatorId::Sum, [1, 8, 1], DType::F32, None);
    let specs = fixture.outputs();
    let scan = |inputs| crate::gpu::run(&fixture.call, inputs, &specs, real_limits());
    let mut tensors = upload(&fixture);
    let buffer = |tensors: &[CubeTensor]| tensors[0].handle.memory.descriptor().id;
    let first = buffer(&tensors);
    // The upload, and then each launch, is still queued when the next call looks.
    for _ in 0..3 {
        tensors = scan(tensors).expect("a valid call");
        assert_eq!(buffer(&tensors), first);
    }
    let elsewhere = std::thread::scope(|scope| scope.spawn(|| scan(tensors)).join());
    assert_ne!(buffer(&elsewhere.expect("no panic").expect("a valid call")), first);
}
