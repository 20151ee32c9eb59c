//! Plans and refusals, at sizes that no test could allocate.

use burn_core::tensor::{DType, Shape};

use super::{F32_SUM, LARGE_GPU, lanes};
use crate::algebra::tree::FAN_OUT;
use crate::call::Spec;
use crate::gpu::device::limits::{Limits, MAX_ELEMENTS};
use crate::gpu::scan::components::span_totals::room_below;
use crate::gpu::scan::launch::MOST_STATES;
use crate::gpu::scan::launch::plan::{LONGEST_SPAN, Plan, Problem, Strategy};
use crate::gpu::scan::routines::scan_totals::LEVELS_PER_LAUNCH;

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
#[ignore = "needs a GPU"]
fn every_plan_covers_its_lanes_within_the_limits() {
    for (limits, shape) in shapes().flat_map(|shape| [(Limits::MINIMUM, shape), (LARGE_GPU, shape)])
    {
        let wide = [(4, 1), (4, 4), (8, 1), (8, 4), (4, 8), (8, 8)].map(
            |(accumulator_bytes, state_size)| Problem { accumulator_bytes, state_size, ..F32_SUM },
        );
        for problem in wide.into_iter().chain([Problem { element_bytes: 2, vector: 8, ..F32_SUM }])
        {
            if MOST_STATES * problem.state_size * problem.accumulator_bytes > limits.shared_bytes {
                continue;
            }
            let lanes = lanes(shape);
            let plan = Plan::new(&lanes, problem, limits);
            let (tiling, columns) = (plan.tiling, lanes.count * lanes.inner);
            let span = plan.tiles_per_span * tiling.parts * tiling.leaves * tiling.leaf_len;
            let [across, down] = limits.grid_sides(plan.cubes + limits.tuning.lag);
            let span_totals = columns * plan.states_per_column();
            let scratch = if plan.spans > 1 { span_totals + plan.cubes } else { 0 };
            let holds = [
                lanes.len.div_ceil(span) == plan.spans,
                (plan.spans == 1) == (plan.strategy == Strategy::WholeLanes),
                plan.spans == 1 || span == FAN_OUT.pow(span.ilog(FAN_OUT)),
                across * down * tiling.teams() >= columns * plan.spans,
                across.max(down) <= limits.cubes_per_axis,
                plan.shared_bytes(problem) <= limits.shared_bytes,
                plan.tiles_per_span * tiling.parts <= LONGEST_SPAN,
                // The kernel counts steps and teams in 32 bits.
                (plan.spans * span + 1).max(across * down * tiling.teams()) <= u32::MAX as usize,
                scratch * 100 <= lanes.elements(),
                // A node's number is a span's, shifted within 32 bits.
                tiling.levels_above_span.next_multiple_of(LEVELS_PER_LAUNCH) < 8,
                plan.strategy != Strategy::LookBack || plan.tiles_per_span == 1,
            ];
            assert_eq!(holds, [true; 11], "{shape:?} {plan:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn each_level_of_totals_has_room_for_its_nodes() {
    for spans in (1..5000).chain(shapes().map(|shape| shape[1])) {
        for level in 0..8 {
            let room = room_below(spans, level + 1) - room_below(spans, level);
            assert!(room >= spans.div_ceil(FAN_OUT.pow(level as u32)), "{spans}, level {level}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn small_tensors_take_one_launch() {
    for shape in [[32, 512, 1], [8, 8192, 16], [1, 50257, 1]] {
        assert_eq!(Plan::new(&lanes(shape), F32_SUM, LARGE_GPU).spans, 1);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn large_sums_make_one_pass_over_memory() {
    let few_lanes = [[1, 1 << 27, 1], [8, 1 << 24, 1], [1, 1 << 24, 8]];
    let many_lanes = [[4096, 32768, 1], [1 << 21, 64, 1], [32, 4096, 1024], [2664, 50257, 1]];
    for shape in few_lanes {
        assert_eq!(
            Plan::new(&lanes(shape), F32_SUM, LARGE_GPU).strategy,
            Strategy::LookBack,
            "{shape:?}"
        );
    }
    for shape in many_lanes {
        assert_eq!(Plan::new(&lanes(shape), F32_SUM, LARGE_GPU).spans, 1, "{shape:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn only_a_sum_in_one_word_takes_a_look_back() {
    for problem in [
        Problem { fixed_order: false, ..F32_SUM },
        Problem { accumulator_bytes: 8, ..F32_SUM },
        Problem { state_size: 2, ..F32_SUM },
    ] {
        let plan = Plan::new(&lanes([1, 1 << 27, 1]), problem, LARGE_GPU);
        assert_eq!(plan.strategy, Strategy::ReduceThenScan, "{problem:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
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
