//! The positions of a mask's true elements. Each one's running count says where its position belongs.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::algebra::OperatorId;
use crate::call::{Dims, NonzeroCall, ScanCall, Spec};
use crate::gpu::device::limits::{Limits, cube_dim};
use crate::gpu::device::tensor::{FlatTensor, bindable, buffer, element, order_of, output};
use crate::gpu::device::view::FlatView;
use crate::gpu::scan;

/// The running counts of a mask.
pub(crate) fn scratch_for(mask: &Spec) -> Spec {
    Spec { dtype: DType::U32, ..mask.clone() }
}

pub(crate) fn run(
    call: &NonzeroCall,
    mask: CubeTensor,
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let (dims, spec) = (Dims::only(call.dim), scratch_for(&Spec::of(&mask)));
    let ones =
        CubeTensor { dtype: if mask.dtype.size() == 4 { DType::U32 } else { DType::U8 }, ..mask };
    let sums = ScanCall::new(OperatorId::Sum, dims, spec.dtype);
    let running = scan::run(&sums, vec![ones], &[spec], limits).swap_remove(0);
    let order = order_of(&running, dims);
    let outputs = Vec::from_iter(specs.iter().map(|spec| output(&running, spec, &order)));
    let steps = order.len.max(call.size).max(1);
    if order.outer * order.inner > 0 {
        let running = bindable(&running);
        let counted = if order.len > 0 {
            FlatTensor::new(&running, &order)
        } else {
            FlatTensor::list(&running)
        };
        place_positions::launch(
            &running.client,
            limits.grid_of_units(order.outer * steps * order.inner),
            cube_dim(),
            counted.view(1),
            buffer(&bindable(&outputs[0])),
            buffer(&outputs[1]),
            LanesLaunch::new(order.outer, order.len, order.inner, call.size, steps),
            element(call.dtype),
        );
    }
    outputs
}

#[derive(CubeType, CubeLaunch)]
struct Lanes {
    outer: usize,
    len: usize,
    inner: usize,
    size: usize,
    /// The units for each lane.
    steps: usize,
}

/// A unit has one step of a lane. It places that step if it is true, and pads that position if none is found.
#[cube(launch)]
fn place_positions<P: Numeric>(
    running: &FlatView<u32, Const<1>>,
    positions: &mut [P],
    counts: &mut [P],
    lanes: &Lanes,
    #[define(P)] _type: ElemType,
) {
    let (row, column) = (ABSOLUTE_POS / lanes.inner, ABSOLUTE_POS % lanes.inner);
    let (slab, step) = (row / lanes.steps, row % lanes.steps);
    if slab < lanes.outer {
        let (from, to) =
            (slab * lanes.len * lanes.inner + column, slab * lanes.size * lanes.inner + column);
        let mut count = 0usize;
        if lanes.len > 0 {
            count = running.element(from + (lanes.len - 1) * lanes.inner) as usize;
        }
        if step == 0 {
            counts[slab * lanes.inner + column] = P::cast_from(count);
        }
        if step >= count && step < lanes.size {
            positions[to + step * lanes.inner] = P::from_int(-1);
        }
        if step < lanes.len {
            let earlier = running.element(from + (max(step, 1usize) - 1) * lanes.inner) as usize;
            let before = select(step == 0, 0usize, earlier);
            if running.element(from + step * lanes.inner) as usize > before && before < lanes.size {
                positions[to + before * lanes.inner] = P::cast_from(step);
            }
        }
    }
}
