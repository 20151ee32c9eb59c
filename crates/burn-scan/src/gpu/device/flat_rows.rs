//! Turns tuples of coordinates into the numbers of rows, so that Burn's `scatter_nd` is a sum at indices.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::limits::{Limits, cube_dim};
use super::tensor::{FlatTensor, buffer, scratch, sequence, sizes, types};
use super::view::FlatView;
use crate::gpu::bounds::index_types;

/// The last dim of `tuples` has a coordinate for each of `dims`. A tuple that is out of range gives -1.
pub(crate) fn run(tuples: &CubeTensor, dims: &[usize], limits: Limits) -> CubeTensor {
    let flat = FlatTensor::rows(tuples, sizes(tuples));
    let count = flat.elements() / dims.len();
    let (rows, dims) = (scratch(tuples, count, DType::I32), sequence(dims.iter().copied()));
    let (grid, dtypes) = (limits.grid_of_units(count), types(index_types(tuples.dtype)));
    number_rows::launch(
        &rows.client,
        grid,
        cube_dim(),
        flat.view(1),
        dims,
        buffer(&rows),
        count,
        dtypes,
    );
    rows
}

#[cube(launch)]
fn number_rows<I: Numeric, W: Numeric>(
    tuples: &FlatView<I, Const<1>>,
    dims: &Sequence<usize>,
    rows: &mut [i32],
    count: usize,
    #[define(I, W)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < count {
        let rank = dims.len().comptime();
        let mut row = 0usize;
        let mut is_inside = true;
        #[unroll]
        for dim in 0..rank {
            let coordinate = W::cast_from(tuples.element(ABSOLUTE_POS * rank + dim));
            is_inside =
                is_inside && coordinate >= W::from_int(0) && coordinate < W::cast_from(dims[dim]);
            row = row * dims[dim] + usize::cast_from(coordinate);
        }
        rows[ABSOLUTE_POS] = select(is_inside, row as i32, -1i32);
    }
}
