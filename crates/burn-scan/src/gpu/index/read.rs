//! Copies the rows that the indices name.

use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use super::Job;
use super::bounds::{index_types, missing, resolve};
use super::fill::Fill;
use crate::gpu::limits::cube_dim;
use crate::gpu::tensor::{FlatTensor, buffer, types};
use crate::gpu::view::FlatView;

pub(super) fn run(job: &Job, table: &FlatTensor, output: &FlatTensor) {
    let dtype = output.tensor.dtype;
    if job.rows == 0 {
        return Fill { table: None, otherwise: missing(dtype), output }.run(job.limits);
    }
    let vector = job.vector_size([table]);
    let vectors = output.elements() / vector;
    let [index, wide] = index_types(job.indices.tensor.dtype);
    // SAFETY: a unit writes its own vector, if it has one, and reads only a row below `rows`.
    unsafe {
        read_rows::launch_unchecked(
            &output.tensor.client,
            job.limits.grid_of_units(vectors),
            cube_dim(),
            vector,
            table.view(vector),
            job.indices.view(1),
            buffer(output.tensor),
            job.inner / vector,
            job.items,
            job.inner / vector,
            job.rows,
            vectors,
            missing(dtype),
            job.shared,
            types([dtype, index, wide]),
        );
    }
}

#[cube(launch_unchecked)]
fn read_rows<E: Numeric, I: Numeric, W: Numeric, N: Size>(
    table: &FlatView<E, N>,
    indices: &FlatView<I, Const<1>>,
    output: &mut [Vector<E, N>],
    by_width: FastDivmod<usize>,
    by_items: FastDivmod<usize>,
    width: usize,
    rows: usize,
    vectors: usize,
    missing: InputScalar,
    #[comptime] shared: bool,
    #[define(E, I, W)] _types: [ElemType; 3],
) {
    if ABSOLUTE_POS < vectors {
        let (place, column) = by_width.div_mod(ABSOLUTE_POS);
        let (slab, item) = by_items.div_mod(place);
        let row = resolve::<I, W>(indices.element(if shared { item } else { ABSOLUTE_POS }), rows);
        let value = table.vector((slab * rows + min(row, rows - 1)) * width + column);
        output[ABSOLUTE_POS] = select(row < rows, value, Vector::new(missing.get::<E>()));
    }
}
