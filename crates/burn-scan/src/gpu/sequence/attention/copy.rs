//! Copies an input into the kernels' scratch, where a device has too few bindings for both.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::gpu::device::limits::{Limits, cube_dim};
use crate::gpu::device::tensor::{FlatTensor, buffer, types};
use crate::gpu::device::view::FlatView;

/// Copies rows of `width` elements into rows of `pitch`, from column `first` on.
pub(super) fn copy_columns(
    from: &FlatTensor,
    to: &CubeTensor,
    [width, pitch, first]: [usize; 3],
    limits: Limits,
) {
    let (count, dtypes) = (from.elements(), types([from.tensor.dtype, to.dtype]));
    let grid = limits.grid_of_units(count);
    copy::launch(
        &to.client,
        grid,
        cube_dim(),
        from.view(1),
        buffer(to),
        count,
        width,
        pitch,
        first,
        dtypes,
    );
}

#[cube(launch)]
fn copy<E: Numeric, A: Numeric>(
    from: &FlatView<E, Const<1>>,
    to: &mut [A],
    count: usize,
    width: usize,
    pitch: usize,
    first: usize,
    #[define(E, A)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < count {
        to[ABSOLUTE_POS / width * pitch + first + ABSOLUTE_POS % width] =
            A::cast_from(from.element(ABSOLUTE_POS));
    }
}
