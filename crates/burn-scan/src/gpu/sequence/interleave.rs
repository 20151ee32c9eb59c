//! Copies between a whole and its interleaved parts, with a launch for each part.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use crate::call::shared::layout::DimOrder;
use crate::call::{InterleaveCall, Spec};
use crate::gpu::device::limits::{Limits, cube_dim};
use crate::gpu::device::tensor;
use crate::gpu::device::tensor::{FlatTensor, buffer, element, sizes, vector_dividing};
use crate::gpu::device::view::FlatView;

pub(crate) fn run(
    call: &InterleaveCall,
    inputs: &[CubeTensor],
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let whole = if call.splits { sizes(&inputs[0]) } else { specs[0].sizes() };
    let order = DimOrder::row_major(whole, call.dim);
    let outputs = Vec::from_iter(specs.iter().map(|spec| tensor::output(&inputs[0], spec, &order)));
    // One of the two lists is the whole alone.
    let tensors = inputs.iter().cycle().zip(outputs.iter().cycle());
    for (part, (input, output)) in call.parts(order.len).zip(tensors) {
        if part.count == 0 || whole.contains(&0) {
            continue;
        }
        let input = FlatTensor::new(input, &order);
        let vector = vector_dividing(input.vector(), &[order.inner]);
        let inner = order.inner / vector;
        let vectors = order.outer * part.count * inner;
        copy_part::launch(
            &output.client,
            limits.grid_of_units(vectors),
            cube_dim(),
            vector,
            input.view(vector),
            buffer(output),
            inner,
            part.count,
            part.first * inner,
            part.stride * inner,
            order.len * inner,
            vectors,
            call.splits,
            element(output.dtype),
        );
    }
    outputs
}

#[cube(launch)]
fn copy_part<E: Numeric, N: Size>(
    input: &FlatView<E, N>,
    output: &mut [Vector<E, N>],
    by_inner: FastDivmod<usize>,
    by_count: FastDivmod<usize>,
    first: usize,
    step_stride: usize,
    outer_stride: usize,
    vectors: usize,
    #[comptime] splits: bool,
    #[define(E)] _element: ElemType,
) {
    if ABSOLUTE_POS < vectors {
        let (row, column) = by_inner.div_mod(ABSOLUTE_POS);
        let (outer, step) = by_count.div_mod(row);
        let in_whole = outer * outer_stride + first + step * step_stride + column;
        if splits {
            output[ABSOLUTE_POS] = input.vector(in_whole);
        } else {
            output[in_whole] = input.vector(ABSOLUTE_POS);
        }
    }
}
