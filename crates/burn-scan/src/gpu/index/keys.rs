//! What the sorts take and give: the row that each item names.
//!
//! With an index for each value, items are numbered lane by lane. A stable sort by row alone then
//! brings together those of one row of one lane, however many lanes there are.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::Job;
use super::bounds::{index_types, resolve};
use crate::gpu::limits::cube_dim;
use crate::gpu::tensor::{FlatTensor, buffer, scratch, types};
use crate::gpu::view::FlatView;

/// In sorted order, each item's row and its number. Those out of range come last, with row `rows`.
pub(super) struct Sorted {
    pub rows: CubeTensor,
    pub items: CubeTensor,
}

impl Sorted {
    pub fn new(job: &Job) -> Self {
        let list = || scratch(job.indices.tensor, job.indices.elements(), DType::U32);
        Self { rows: list(), items: list() }
    }

    /// The items in their own order, which will do where no two can meet.
    pub fn as_they_are(job: &Job) -> Self {
        let (sorted, indices) = (Self::new(job), job.indices.tensor);
        // SAFETY: a unit reads one index and writes one entry, both below `count`.
        unsafe {
            list_items::launch_unchecked(
                &indices.client,
                job.limits.grid_of_units(job.indices.elements()),
                cube_dim(),
                keys(job, None),
                buffer(&sorted.rows),
                buffer(&sorted.items),
                types(index_types(indices.dtype)),
            );
        }
        sorted
    }
}

#[derive(CubeType, CubeLaunch)]
pub(super) struct Keys<I: Numeric> {
    indices: FlatView<I, Const<1>>,
    pub count: usize,
    rows: usize,
    items: usize,
    inner: usize,
    /// An item's number is its flat index.
    #[cube(comptime)]
    in_order: bool,
}

/// The keys that a pass has left in `from`, or else those of the job's indices.
pub(super) fn keys<I: Numeric>(job: &Job, from: Option<&Sorted>) -> KeysLaunch<I> {
    let indices =
        from.map_or_else(|| job.indices.view(1), |from| FlatTensor::list(&from.rows).view(1));
    let in_order = from.is_some() || job.shared || job.inner == 1;
    KeysLaunch::new(indices, job.indices.elements(), job.rows, job.items, job.inner, in_order)
}

#[cube]
impl<I: Numeric> Keys<I> {
    /// The key of an item below `count`. `W` is as for [`resolve()`].
    pub fn get<W: Numeric>(&self, item: usize) -> u32 {
        let mut flat = item;
        if !self.in_order {
            let lane = item / self.items;
            flat = (lane / self.inner * self.items + item % self.items) * self.inner
                + lane % self.inner;
        }
        resolve::<I, W>(self.indices.element(flat), self.rows) as u32
    }
}

#[cube(launch_unchecked)]
fn list_items<I: Numeric, W: Numeric>(
    keys: &Keys<I>,
    rows: &mut [u32],
    item_ids: &mut [u32],
    #[define(I, W)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < keys.count {
        rows[ABSOLUTE_POS] = keys.get::<W>(ABSOLUTE_POS);
        item_ids[ABSOLUTE_POS] = ABSOLUTE_POS as u32;
    }
}
