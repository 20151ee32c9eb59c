//! The planner at sizes that no test could allocate, and the kernels at WebGPU's minimum limits.

use burn_core::backend::ops::FloatTensorOps;
use burn_core::tensor::{BoolStore, DType, Shape, TensorData, Tolerance, read_sync};
use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{CubeBackend, CubeDevice};

use super::limits::{Limits, MAX_ELEMENTS, UNITS};
use super::scan::plan::{LONGEST_WALK, Plan, Traffic};
use crate::call::{Dims, IndexAction, Spec};
use crate::fixtures::Fixture;
use crate::layout::{FAN, Lanes, Order};
use crate::operators::OperatorId;

const LARGE_GPU: Limits = Limits {
    shared_bytes: 48 << 10,
    units: 1024,
    buffers: 1 << 20,
    buffer_bytes: 80 << 30,
    ..Limits::MINIMUM
};

fn lanes([outer, len, inner]: [usize; 3]) -> Lanes {
    let strides = [(len * inner) as isize, inner as isize, 1];
    let order = Order::new(&[outer, len, inner], &strides, Dims::only(1));
    Lanes::of(&order, None).next().expect("elements")
}

fn shapes() -> impl Iterator<Item = [usize; 3]> {
    let sizes = || {
        (0..=31)
            .flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1])
            .filter(|&size| size > 0)
    };
    let shapes = sizes().flat_map(move |len| {
        sizes().flat_map(move |others| [[others, len, 1], [1, len, others], [3, len, others]])
    });
    shapes.filter(|shape| {
        shape.iter().map(|&size| size as u128).product::<u128>() <= MAX_ELEMENTS as u128
    })
}

#[test]
fn every_plan_covers_its_lanes_within_the_limits() {
    for (limits, shape) in shapes().flat_map(|shape| [(Limits::MINIMUM, shape), (LARGE_GPU, shape)])
    {
        for (accumulator_bytes, state_size) in [(4, 1), (4, 4), (8, 1), (8, 4)] {
            let (lanes, traffic) =
                (lanes(shape), Traffic { accumulator_bytes, state_size, vectorizable: true });
            let plan = Plan::new(&lanes, traffic, limits);
            let (tiling, columns) = (plan.tiling, lanes.count * lanes.inner);
            let span = plan.tiles_per_span * tiling.leaves * tiling.steps;
            let [across, down] = limits.grid_sides(plan.cubes);
            let scratch = columns * plan.far_nodes().sum::<usize>();
            let holds = [
                lanes.len.div_ceil(span) == plan.spans,
                plan.spans == 1 || span == FAN.pow(span.ilog(FAN)),
                across * down * (UNITS / tiling.leaves) >= columns * plan.spans,
                across.max(down) <= limits.cubes_per_axis,
                tiling.shared_bytes(traffic) <= limits.shared_bytes,
                plan.tiles_per_span <= LONGEST_WALK,
                // The kernel counts steps and teams in 32 bits.
                (plan.spans * span + 1).max(across * down * UNITS / tiling.leaves)
                    <= u32::MAX as usize,
                scratch * 100 <= lanes.elements(),
            ];
            assert_eq!(holds, [true; 8], "{shape:?} {plan:?}");
        }
    }
}

#[test]
fn small_tensors_take_one_launch() {
    let traffic = Traffic { accumulator_bytes: 4, state_size: 1, vectorizable: true };
    for shape in [[32, 512, 1], [8, 8192, 16], [1, 50257, 1]] {
        assert_eq!(Plan::new(&lanes(shape), traffic, LARGE_GPU).spans, 1);
    }
}

#[test]
fn what_a_device_cannot_hold_or_address_is_refused() {
    let refusal = |limits: Limits, shape: [usize; 2], dtype: DType| {
        let specs = [Spec { shape: Shape::new(shape), dtype }];
        limits.admit(&specs, &specs).err().map(|refusal| refusal.0).unwrap_or_default()
    };
    assert_eq!(refusal(Limits::MINIMUM, [1, 1 << 25], DType::F32), "");
    assert!(refusal(Limits::MINIMUM, [1, (1 << 25) + 1], DType::F32).contains("134217732 bytes"));
    assert_eq!(refusal(LARGE_GPU, [1, MAX_ELEMENTS], DType::F32), "");
    assert!(refusal(LARGE_GPU, [100_000_000, 50], DType::U8).contains("5000000000 elements"));
    assert!(refusal(LARGE_GPU, [1, (1 << 32) + 1], DType::U8).ends_with("at most 2147483647"));
    assert!(
        refusal(Limits { units: 128, ..LARGE_GPU }, [1, 1], DType::F32)
            .contains("WebGPU's minimum")
    );
}

fn run(fixture: &Fixture, limits: Option<Limits>) -> Vec<TensorData> {
    let device = CubeDevice::default();
    let upload = |data: &TensorData| {
        let handle = device.client().create_from_slice(data.as_bytes());
        CubeTensor::new_contiguous(
            device.client(),
            device.clone(),
            data.shape().clone(),
            handle,
            data.dtype(),
        )
    };
    let limits = limits.unwrap_or(Limits::of(&device.client()));
    let outputs = super::run(
        &fixture.call,
        fixture.inputs.iter().map(upload).collect(),
        &fixture.outputs(),
        limits,
    );
    let download =
        |tensor: CubeTensor| read_sync(CubeBackend::float_into_data(tensor)).expect("a result");
    outputs.expect("a valid call").into_iter().map(download).collect()
}

/// Nothing is staged, a launch binds one output of the largest operator, and grids have two axes.
const SMALL_GPU: Limits = Limits { cubes_per_axis: 7, ..Limits::MINIMUM };

#[test]
fn the_minimum_limits_change_no_result() {
    let sums = [[5, 4500, 1], [1, 140_000, 1], [70, 100, 1], [2, 9000, 9]];
    let sums = sums.map(|shape| Fixture::scan(OperatorId::Sum, shape, DType::F32, None));
    let indexing = [IndexAction::Read, IndexAction::Add]
        .map(|action| Fixture::index(action, [1, 300, 1], 33_000, DType::F32));
    let positions = Fixture::scan(OperatorId::MaxWithPositions, [2, 4500, 1], DType::F32, None);
    for fixture in sums.iter().chain(&indexing).chain([&positions]) {
        assert!(run(fixture, Some(SMALL_GPU)) == run(fixture, None), "{:?}", fixture.call);
    }
}

#[test]
fn an_operator_with_more_tensors_than_bindings_takes_several_launches() {
    let fixture = Fixture::scan(
        OperatorId::RecurrenceGradient,
        [1, 8500, 2],
        DType::F32,
        Some(BoolStore::U32),
    );
    let outputs = run(&fixture, Some(SMALL_GPU));
    assert_eq!(outputs.len(), 3);
    for (got, expected) in outputs.iter().zip(run(&fixture, None)) {
        got.assert_approx_eq::<f32>(&expected, Tolerance::absolute(1e-6));
    }
}

/// By default only tensors of gigabytes get spans of several tiles, or long walks.
#[test]
fn every_length_of_span_gives_the_same_sums() {
    let long_spans = Limits { enough_cubes: usize::MAX, plenty_of_cubes: 1, ..LARGE_GPU };
    let long_walks = Limits { enough_cubes: 1, ..LARGE_GPU };
    let traffic = Traffic { accumulator_bytes: 4, state_size: 1, vectorizable: true };
    for (shape, limits, tiles) in [
        ([2, 140_000, 1], long_spans, 16),
        ([1, 140_000, 2], long_spans, 256),
        ([1, 140_000, 2], long_walks, 547),
    ] {
        assert_eq!(Plan::new(&lanes(shape), traffic, limits).tiles_per_span, tiles);
        let fixture = Fixture::scan(OperatorId::Sum, shape, DType::F32, None);
        assert!(run(&fixture, Some(limits)) == run(&fixture, None), "{shape:?}, {tiles} tiles");
    }
}
