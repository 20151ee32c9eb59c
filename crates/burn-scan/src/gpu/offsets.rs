//! Segment offsets, turned into a mask.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::limits::{Limits, cube_dim};
use super::tensor::{FlatTensor, buffer, scratch, sizes, types};
use super::view::FlatView;
use crate::algebra::dtype::accumulator;
use crate::call::Spec;

pub(super) fn mark(offsets: &CubeTensor, spec: &Spec, limits: Limits) -> CubeTensor {
    let len = spec.sizes()[0];
    let mask = scratch(offsets, len, spec.dtype);
    if len > 0 {
        // SAFETY: a unit writes its own element, if it has one, and reads only below `count`.
        unsafe {
            mark_offsets::launch_unchecked(
                &offsets.client,
                limits.grid_of_units(len),
                cube_dim(),
                FlatTensor::list(offsets).view(1),
                buffer(&mask),
                sizes(offsets)[0],
                len,
                types([offsets.dtype, accumulator(offsets.dtype, offsets.dtype), spec.dtype]),
            );
        }
    }
    mask
}

/// Each unit searches for its own position. No offset is used as an address, so a malformed list
/// does no harm.
#[cube(launch_unchecked)]
fn mark_offsets<I: Numeric, W: Numeric, M: Numeric>(
    offsets: &FlatView<I, Const<1>>,
    mask: &mut [M],
    count: usize,
    len: usize,
    #[define(I, W, M)] _types: [ElemType; 3],
) {
    if ABSOLUTE_POS < len {
        let position = W::cast_from(ABSOLUTE_POS);
        let mut low = 0usize;
        let mut high = count - 1;
        while low < high {
            let middle = (low + high) / 2;
            if W::cast_from(offsets.element(middle)) < position {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        mask[ABSOLUTE_POS] = M::cast_from(W::cast_from(offsets.element(low)) == position);
    }
}
