//! Copies the rows that the indices name.

use cubecl::prelude::*;

use super::IndexJob;
use super::items::Items;
use super::values::read_where_won;
use crate::gpu::arithmetic::poison::marker;
use crate::gpu::bounds::index_types;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{FlatTensor, buffer, scratch, sequence, types};
use crate::gpu::device::view::FlatView;

/// With a reduction's `winners`, an item reads zero where it has not won.
pub(super) fn run(
    job: &IndexJob,
    table: &FlatTensor,
    winners: Option<&FlatTensor>,
    output: &FlatTensor,
) {
    let dtype = output.tensor.dtype;
    // An empty buffer cannot be bound. No unit reads the one that stands in for it.
    let unread = (job.rows == 0).then(|| scratch(output.tensor, 8, dtype));
    let unread = unread.as_ref().map(FlatTensor::list);
    let (table, winners) = unread.as_ref().map_or((table, winners), |unread| (unread, None));
    let vector = job.vector_size([table, winners.unwrap_or(table)]);
    let vectors = output.elements() / vector;
    let [index, wide] = index_types(job.indices.tensor.dtype);
    // SAFETY: a unit writes its own vector, if it has one, and reads only a row below `rows`.
    unsafe {
        read_rows::launch_unchecked(
            &output.tensor.client,
            job.limits.grid_of_units(vectors),
            cube_dim(),
            vector,
            job.bind_items(vector, vectors),
            table.view(vector),
            sequence(winners.map(|winners| winners.view(vector))),
            buffer(output.tensor),
            marker(dtype),
            types([dtype, index, wide]),
        );
    }
}

#[cube(launch_unchecked)]
fn read_rows<E: Numeric, I: Numeric, W: Numeric, N: Size>(
    items: &Items<I>,
    table: &FlatView<E, N>,
    winners: &Sequence<FlatView<i32, N>>,
    output: &mut [Vector<E, N>],
    marker: InputScalar,
    #[define(E, I, W)] _types: [ElemType; 3],
) {
    if ABSOLUTE_POS < items.vectors {
        let (slab, item, column) = items.locate(ABSOLUTE_POS);
        let key = items.key::<W>(item, ABSOLUTE_POS);
        let zeros = Vector::new(E::from_int(0));
        let mut value = select(key == items.bounds.rows, zeros, Vector::new(marker.get::<E>()));
        if key < items.bounds.rows {
            let flat = items.flat_in_table(slab, key, column);
            value = read_where_won::<E, E, N>(table, winners, flat, item);
        }
        output[ABSOLUTE_POS] = value;
    }
}
