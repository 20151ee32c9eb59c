//! What the radix sort takes and gives.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::call::IndexRule;
use crate::gpu::bounds::{Bounds, bind_bounds};
use crate::gpu::device::tensor::{FlatTensor, scratch, sequence};
use crate::gpu::device::view::FlatView;

/// In sorted order, each item's key and its number.
pub(in crate::gpu) struct Sorted {
    pub keys: CubeTensor,
    pub items: CubeTensor,
}

impl Sorted {
    pub fn new(of: &KeyList) -> Self {
        let list = || scratch(of.tensor.tensor, of.tensor.elements(), DType::U32);
        Self { keys: list(), items: list() }
    }
}

/// The keys of some items: words, or the rows that indices name.
pub(in crate::gpu) struct KeyList<'a> {
    pub tensor: FlatTensor<'a>,
    /// For indices, their rule and the number of rows, which give the [keys](Bounds).
    pub rows: Option<(IndexRule, usize)>,
    /// The `[len, inner]` of the tensor's lanes, if its items are numbered lane by lane and not by flat index.
    /// A stable sort by row alone then brings together those of one row of one lane.
    pub lanes: Option<[usize; 2]>,
}

impl<'a> KeyList<'a> {
    pub fn of(words: &'a CubeTensor) -> Self {
        Self { tensor: FlatTensor::list(words), rows: None, lanes: None }
    }

    pub fn bind<I: Numeric>(&self) -> KeysLaunch<I> {
        let bounds =
            self.rows.map(|(rule, rows)| bind_bounds(rule, rows, self.tensor.tensor.dtype));
        let [len, inner] = self.lanes.unwrap_or([1, 1]);
        KeysLaunch::new(
            self.tensor.view(1),
            self.tensor.elements(),
            sequence(bounds),
            len,
            inner,
            self.lanes.is_none(),
        )
    }
}

#[derive(CubeType, CubeLaunch)]
pub(in crate::gpu) struct Keys<I: Numeric> {
    tensor: FlatView<I, Const<1>>,
    pub count: usize,
    bounds: Sequence<Bounds>,
    len: usize,
    inner: usize,
    /// An item's number is its flat index.
    #[cube(comptime)]
    in_order: bool,
}

#[cube]
impl<I: Numeric> Keys<I> {
    /// The key of an item below `count`. `W` is as for [`Bounds::key`].
    pub fn get<W: Numeric>(&self, item: usize) -> u32 {
        let mut flat = item;
        if !self.in_order {
            let lane = item / self.len;
            flat =
                (lane / self.inner * self.len + item % self.len) * self.inner + lane % self.inner;
        }
        if self.bounds.len().comptime() > 0 {
            self.bounds[0usize].key::<I, W>(self.tensor.element(flat)) as u32
        } else {
            u32::cast_from(self.tensor.element(flat))
        }
    }
}
