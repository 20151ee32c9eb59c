//! Reduces lanes of a few items in one launch, with no sort: the first item that names a row takes
//! the later ones that do. In a lane that has a bad index, every unit poisons some rows instead.

use cubecl::prelude::*;

use super::IndexJob;
use super::items::Items;
use super::total::{Table, Target, Total};
use crate::gpu::arithmetic::poison::POISONED_BY_UNIT;
use crate::gpu::bounds::index_types;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{FlatTensor, types};
use crate::gpu::device::view::FlatView;

pub(super) fn run(job: &IndexJob, values: &FlatTensor, target: &Target) {
    let (vector, dtype) = (job.vector_size([values, target.table]), values.tensor.dtype);
    let [index, wide_index] = index_types(job.indices.tensor.dtype);
    let vectors = values.elements() / vector;
    // Each vector has so many units. All but the first are there only to poison a long lane.
    let copies = job.rows.div_ceil(job.items * POISONED_BY_UNIT);
    // SAFETY: a unit that has a vector reads the items of its own lane, and writes only a row below
    // `rows`, which no other unit does.
    unsafe {
        reduce_items::launch_unchecked(
            &values.tensor.client,
            job.limits.grid_of_units(vectors * copies),
            cube_dim(),
            vector,
            job.bind_items(vector, vectors),
            values.view(vector),
            target.bind(vector),
            copies,
            types([dtype, target.accumulator(), index, wide_index]),
        );
    }
}

#[cube(launch_unchecked)]
fn reduce_items<E: Numeric, A: Numeric, I: Numeric, W: Numeric, N: Size>(
    items: &Items<I>,
    values: &FlatView<E, N>,
    table: &mut Table<E, N>,
    copies: usize,
    #[define(E, A, I, W)] _types: [ElemType; 4],
) {
    let (copy, own) = (ABSOLUTE_POS / items.vectors, ABSOLUTE_POS % items.vectors);
    if copy >= copies {
        terminate!();
    }
    let (slab, item, column) = items.locate(own);
    let (lane_start, rows) = (own - item * items.width, items.bounds.rows);
    let row = items.key::<W>(item, own);
    let mut is_first = row < rows && copy == 0;
    let mut is_bad = false;
    for other in 0..items.count {
        let key = items.key::<W>(other, lane_start + other * items.width);
        is_first = is_first && (other >= item || key != row);
        is_bad = is_bad || key > rows;
    }
    if is_bad {
        for poisoned in range_stepped(copy * items.count + item, rows, copies * items.count) {
            table.poison(items.flat_in_table(slab, poisoned, column));
        }
    } else if is_first {
        let flat = items.flat_in_table(slab, row, column);
        let mut total = table.start::<A>(flat);
        let mut count = 0usize;
        for later in item..items.count {
            let at = lane_start + later * items.width;
            if items.key::<W>(later, at) == row {
                let value = Total::<A, N>::of_item::<E>(values.vector(at), later, table.reduce);
                total.absorb(&value, table.reduce);
                count += 1;
            }
        }
        table.finish::<A>(flat, &total, count);
    }
}
