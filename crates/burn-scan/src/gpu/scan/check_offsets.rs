//! [Poisons](crate::gpu::arithmetic::poison) a call's outputs if its offsets are bad.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::offsets::{Segments, any_in_cube, bind_segments};
use crate::call::{CheckOffsetsCall, Dims, Spec};
use crate::gpu::arithmetic::poison::{POISONED_BY_UNIT, marker};
use crate::gpu::device::limits::{Limits, UNITS, cube_dim};
use crate::gpu::device::tensor::{FlatTensor, buffer, order_of, scratch, sequence, sizes, types};
use crate::gpu::device::view::FlatView;

/// A cube checks this many offsets. A longer list takes a launch of its own to check.
const CHECKED_BY_CUBE: usize = 4096;
/// The outputs that one launch binds.
const OUTPUTS: usize = 5;

pub(crate) fn run(call: &CheckOffsetsCall, inputs: &[CubeTensor], limits: Limits) -> CubeTensor {
    let (result, spec) = (&inputs[0], Spec::of(&inputs[0]));
    let is_free = spec.sizes().contains(&0) || flat(result).is_overwritable(&spec);
    let output = if is_free { result.clone() } else { result.copy() };
    poison_if_bad(&inputs[1], call.len, std::slice::from_ref(&output), limits);
    output
}

/// Must come after every other launch that writes the `outputs`. The offsets cut a lane of `len`.
pub(crate) fn poison_if_bad(
    offsets: &CubeTensor,
    len: usize,
    outputs: &[CubeTensor],
    limits: Limits,
) {
    let (client, cubes) = (&offsets.client, sizes(offsets)[0].div_ceil(CHECKED_BY_CUBE));
    let faults = (cubes > 1).then(|| {
        let faults = scratch(offsets, cubes, DType::U32);
        let (segments, offset_types) = bind_segments(Some(offsets), 1, len);
        let (grid, types) = (limits.grid(cubes), types(offset_types));
        find_faults::launch(client, grid, cube_dim(), segments, buffer(&faults), cubes, types);
        faults
    });
    let outputs =
        Vec::from_iter(outputs.iter().filter(|output| !sizes(output).contains(&0)).map(flat));
    let alike = outputs.chunk_by(|left, right| left.tensor.dtype == right.tensor.dtype);
    for outputs in alike.flat_map(|alike| alike.chunks(OUTPUTS)) {
        let (segments, [offset, wide]) = bind_segments(Some(offsets), 1, len);
        let (dtype, counts) = (outputs[0].tensor.dtype, outputs.iter().map(FlatTensor::elements));
        let units = counts.clone().max().unwrap_or(1).div_ceil(POISONED_BY_UNIT);
        poison_outputs::launch(
            client,
            limits.grid_of_units(units),
            cube_dim(),
            segments,
            sequence(faults.as_ref().map(buffer)),
            cubes,
            sequence(outputs.iter().map(|output| output.view(1))),
            sequence(counts),
            marker(dtype),
            types([offset, wide, dtype]),
        );
    }
}

/// In the order of its memory.
fn flat(tensor: &CubeTensor) -> FlatTensor<'_> {
    FlatTensor::new(tensor, &order_of(tensor, Dims::only(0)))
}

#[cube(launch)]
fn find_faults<I: Numeric, W: Numeric>(
    segments: &Segments<I>,
    faults: &mut [u32],
    cubes: usize,
    #[define(I, W)] _types: [ElemType; 2],
) {
    let first = CUBE_POS * CHECKED_BY_CUBE;
    let is_bad = segments.has_fault::<W>(first, first + CHECKED_BY_CUBE);
    if UNIT_POS == 0 && CUBE_POS < cubes {
        faults[CUBE_POS] = u32::cast_from(is_bad);
    }
}

/// Each cube checks the offsets itself, unless it is given the `faults` that were found in them.
#[cube(launch)]
fn poison_outputs<I: Numeric, W: Numeric, E: Numeric>(
    segments: &Segments<I>,
    faults: &Sequence<Box<[u32]>>,
    fault_count: usize,
    outputs: &mut Sequence<FlatView<E, Const<1>>>,
    counts: &Sequence<usize>,
    marker: InputScalar,
    #[define(I, W, E)] _types: [ElemType; 3],
) {
    let mut is_bad = false;
    if faults.len().comptime() > 0 {
        for at in range_stepped(UNIT_POS as usize, fault_count, UNITS) {
            is_bad = is_bad || faults[0usize][at] == 1;
        }
        is_bad = any_in_cube(is_bad);
    } else {
        is_bad = segments.has_fault::<W>(0usize, segments.count);
    }
    if is_bad {
        #[unroll]
        for place in 0..counts.len().comptime() {
            let output = outputs.index_mut(place);
            for at in range_stepped(ABSOLUTE_POS, counts[place], CUBE_COUNT * UNITS) {
                let offset = output.offset(at);
                output.data[offset] = Vector::new(marker.get::<E>());
            }
        }
    }
}
