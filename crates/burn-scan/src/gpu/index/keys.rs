//! What the sorts take and give: the row that each item names.
//!
//! With an index for each value, items are numbered lane by lane. A stable sort by row alone then
//! brings together those of one row of one lane, however many lanes there are.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::IndexJob;
use crate::call::IndexRule;
use crate::gpu::bounds::{Bounds, bind_bounds};
use crate::gpu::tensor::{FlatTensor, scratch};
use crate::gpu::view::FlatView;

/// In sorted order, each item's [key](Bounds) and its number.
pub(super) struct Sorted {
    pub rows: CubeTensor,
    pub items: CubeTensor,
}

impl Sorted {
    pub fn new(job: &IndexJob) -> Self {
        let list = || scratch(job.indices.tensor, job.indices.elements(), DType::U32);
        Self { rows: list(), items: list() }
    }
}

#[derive(CubeType, CubeLaunch)]
pub(super) struct Keys<I: Numeric> {
    indices: FlatView<I, Const<1>>,
    pub count: usize,
    bounds: Bounds,
    items: usize,
    inner: usize,
    /// An item's number is its flat index.
    #[cube(comptime)]
    in_order: bool,
}

/// The keys that a pass has left in `from`, or else those of the job's indices.
pub(super) fn keys<I: Numeric>(job: &IndexJob, from: Option<&Sorted>) -> KeysLaunch<I> {
    let indices =
        from.map_or_else(|| job.indices.view(1), |from| FlatTensor::list(&from.rows).view(1));
    let in_order = from.is_some() || job.shared || job.inner == 1;
    let bounds = match from {
        // These are keys already, and bounds that admit them all leave them as they are.
        Some(_) => bind_bounds(IndexRule::default(), job.greatest_key() + 1, DType::U32),
        None => job.bind_bounds(),
    };
    KeysLaunch::new(indices, job.indices.elements(), bounds, job.items, job.inner, in_order)
}

#[cube]
impl<I: Numeric> Keys<I> {
    /// The key of an item below `count`. `W` is as for [`Bounds::key`].
    pub fn get<W: Numeric>(&self, item: usize) -> u32 {
        let mut flat = item;
        if !self.in_order {
            let lane = item / self.items;
            flat = (lane / self.inner * self.items + item % self.items) * self.inner
                + lane % self.inner;
        }
        self.bounds.key::<I, W>(self.indices.element(flat)) as u32
    }
}
