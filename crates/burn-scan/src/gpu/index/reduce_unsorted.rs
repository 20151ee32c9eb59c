//! Reduces lanes of a few items in one launch, with no sort: the first item that names a row takes
//! the later ones that do.

use cubecl::prelude::*;

use super::Job;
use super::bounds::index_types;
use super::items::Items;
use super::total::{Table, Target, Total};
use crate::algebra::dtype::accumulator;
use crate::gpu::limits::cube_dim;
use crate::gpu::tensor::{FlatTensor, types};
use crate::gpu::view::FlatView;

pub(super) fn run(job: &Job, values: &FlatTensor, target: &Target) {
    let (vector, dtype) = (job.vector_size([values, target.table]), values.tensor.dtype);
    let [index, wide_index] = index_types(job.indices.tensor.dtype);
    let vectors = values.elements() / vector;
    // SAFETY: a unit that has a vector reads the items of its own lane, and writes only a row below
    // `rows`, which no other unit does.
    unsafe {
        reduce_items::launch_unchecked(
            &values.tensor.client,
            job.limits.grid_of_units(vectors),
            cube_dim(),
            vector,
            job.bind_items(vector, vectors),
            values.view(vector),
            target.bind(vector),
            types([dtype, accumulator(dtype, dtype), index, wide_index]),
        );
    }
}

#[cube(launch_unchecked)]
fn reduce_items<E: Numeric, A: Numeric, I: Numeric, W: Numeric, N: Size>(
    items: &Items<I>,
    values: &FlatView<E, N>,
    table: &mut Table<E, N>,
    #[define(E, A, I, W)] _types: [ElemType; 4],
) {
    if ABSOLUTE_POS >= items.vectors {
        terminate!();
    }
    let (slab, item, column) = items.locate(ABSOLUTE_POS);
    let lane_start = ABSOLUTE_POS - item * items.width;
    let row = items.row::<W>(item, ABSOLUTE_POS);
    let mut is_first = row < items.rows;
    for earlier in 0..item {
        is_first = is_first && items.row::<W>(earlier, lane_start + earlier * items.width) != row;
    }
    if is_first {
        let flat = items.flat_in_table(slab, row, column);
        let mut total = table.start::<A>(flat);
        let mut count = 0usize;
        for later in item..items.count {
            let at = lane_start + later * items.width;
            if items.row::<W>(later, at) == row {
                total.absorb(&Total::<A, N>::of_item::<E>(values.vector(at), later), table.reduce);
                count += 1;
            }
        }
        table.finish::<A>(flat, &total, count);
    }
}
