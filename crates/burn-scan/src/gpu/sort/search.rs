//! Binary search, with a unit for each value.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use crate::algebra::dtype::accumulator;
use crate::call::shared::layout::DimOrder;
use crate::call::{SearchCall, Spec};
use crate::gpu::arithmetic::opaque::is_nan;
use crate::gpu::device::limits::{Limits, cube_dim};
use crate::gpu::device::tensor;
use crate::gpu::device::tensor::{FlatTensor, buffer, sizes, strides, types};
use crate::gpu::device::view::FlatView;

pub(crate) fn run(
    call: &SearchCall,
    inputs: &[CubeTensor],
    spec: &Spec,
    limits: Limits,
) -> CubeTensor {
    let (sorted, values, order) = (&inputs[0], &inputs[1], DimOrder::rows(spec.sizes()));
    let output = tensor::output(values, spec, &order);
    let (count, last) = (spec.shape.num_elements(), spec.sizes().len() - 1);
    if count == 0 {
        return output;
    }
    let (len, dtype) = (sizes(sorted)[last], values.dtype);
    // An empty buffer cannot be bound, and none is read.
    let sorted = if len == 0 { values } else { sorted };
    let starts = FlatTensor::broadcast(sorted, &order, &[&spec.sizes()[..last], &[1]].concat());
    // SAFETY: a unit writes its own element, if it has one, and reads its lane only below `len`.
    unsafe {
        search::launch_unchecked(
            &output.client,
            limits.grid_of_units(count),
            cube_dim(),
            starts.view(1),
            FlatTensor::new(values, &order).view(1),
            buffer(&output),
            order.len,
            len,
            strides(sorted)[last] as usize,
            count,
            call.counts_equal,
            types([dtype, accumulator(dtype, dtype), spec.dtype]),
        );
    }
    output
}

/// `starts` addresses the first element of each lane.
#[cube(launch_unchecked)]
fn search<E: Numeric, A: Numeric, P: Numeric>(
    starts: &FlatView<E, Const<1>>,
    values: &FlatView<E, Const<1>>,
    positions: &mut [P],
    by_values_per_lane: FastDivmod<usize>,
    len: usize,
    stride: usize,
    count: usize,
    #[comptime] counts_equal: bool,
    #[define(E, A, P)] _types: [ElemType; 3],
) {
    if ABSOLUTE_POS < count {
        let (lane, _) = by_values_per_lane.div_mod(ABSOLUTE_POS);
        let start = starts.offset(lane);
        let value = A::cast_from(values.element(ABSOLUTE_POS));
        // The result is one of the `candidates` from `position` on.
        let mut position = 0usize;
        let mut candidates = len + 1;
        while candidates > 1 {
            let half = candidates / 2;
            let element = starts.data[start + (position + half - 1) * stride];
            let element = A::cast_from(element.extract(0usize));
            let counts = if counts_equal {
                !is_below::<A>(value, element)
            } else {
                is_below::<A>(element, value)
            };
            position += select(counts, half, 0usize);
            candidates -= half;
        }
        positions[ABSOLUTE_POS] = P::cast_from(position);
    }
}

/// NaN sorts last.
#[cube]
fn is_below<A: Numeric>(left: A, right: A) -> bool {
    !is_nan::<A>(left) && (is_nan::<A>(right) || left < right)
}
