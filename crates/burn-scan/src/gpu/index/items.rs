//! The items in their own order, for kernels with a unit for each of their vectors.

use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use super::IndexJob;
use crate::gpu::bounds::Bounds;
use crate::gpu::device::view::FlatView;

#[derive(CubeType, CubeLaunch)]
pub(super) struct Items<I: Numeric> {
    indices: FlatView<I, Const<1>>,
    by_width: FastDivmod<usize>,
    by_count: FastDivmod<usize>,
    /// In vectors.
    pub width: usize,
    /// In one slab.
    pub count: usize,
    pub bounds: Bounds,
    /// In all slabs.
    pub vectors: usize,
    #[cube(comptime)]
    shared: bool,
}

impl IndexJob<'_> {
    pub(super) fn bind_items<I: Numeric>(&self, vector: usize, vectors: usize) -> ItemsLaunch<I> {
        let (width, count) = (self.inner / vector, self.items);
        let indices = self.indices.view(1);
        ItemsLaunch::new(
            indices,
            width,
            count,
            width,
            count,
            self.bind_bounds(),
            vectors,
            self.shared,
        )
    }
}

#[cube]
impl<I: Numeric> Items<I> {
    /// The slab, the item and the column of a vector.
    pub fn locate(&self, at: usize) -> (usize, usize, usize) {
        let (place, column) = self.by_width.div_mod(at);
        let (slab, item) = self.by_count.div_mod(place);
        (slab, item, column)
    }

    /// The [key](Bounds) of vector `at` of `item`.
    pub fn key<W: Numeric>(&self, item: usize, at: usize) -> usize {
        self.bounds.key::<I, W>(self.indices.element(if self.shared { item } else { at }))
    }

    pub fn flat_in_table(&self, slab: usize, row: usize, column: usize) -> usize {
        (slab * self.bounds.rows + row) * self.width + column
    }
}
