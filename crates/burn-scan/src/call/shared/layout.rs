//! Lowers tensors of any rank and strides to `(outer, len, inner)`.
//!
//! Kernels address elements by their *flat index* in that row-major order. Outputs are dense in it,
//! and each input translates it to a memory offset through its own [`Axes`].

use std::cmp::Reverse;

use crate::call::Dims;

/// An order of a tensor's dims in which the chosen ones lie together.
#[derive(Clone, Debug)]
pub(crate) struct DimOrder {
    dims: Vec<usize>,
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

impl DimOrder {
    /// Follows the order of `strides` in memory, so a transposed tensor is as dense as a plain one.
    pub fn new(shape: &[usize], strides: &[isize], chosen: Dims) -> Self {
        let mut dims = memory_order(shape, strides);
        let last_chosen = |least_size: usize| {
            dims.iter().rposition(|&dim| chosen.contains(dim) && shape[dim] >= least_size)
        };
        let split = last_chosen(2).or(last_chosen(0)).unwrap_or(0);
        let mut inner = dims.split_off(split);
        dims.retain(|&dim| !chosen.contains(dim));
        inner.retain(|&dim| !chosen.contains(dim));
        let size = |dims: &[usize]| dims.iter().map(|&dim| shape[dim]).product();
        Self {
            outer: size(&dims),
            len: chosen.size(shape),
            inner: size(&inner),
            dims: dims.into_iter().chain(chosen.iter()).chain(inner).collect(),
        }
    }

    /// Row-major, along the last dim.
    pub fn rows(shape: &[usize]) -> Self {
        Self::row_major(shape, shape.len() - 1)
    }

    pub fn row_major(shape: &[usize], dim: usize) -> Self {
        Self::new(shape, &vec![0; shape.len()], Dims::only(dim))
    }

    /// The same order, but with `dim` innermost, so that each lane along it is one run of memory.
    pub fn with_lanes_apart(&self, dim: usize) -> Self {
        let dims = self.dims.iter().copied().filter(|&other| other != dim).chain([dim]).collect();
        Self { dims, outer: self.outer * self.inner, len: self.len, inner: 1 }
    }

    /// The strides of a tensor of `shape` that is dense in this order.
    pub fn dense_strides(&self, shape: &[usize]) -> Vec<usize> {
        let mut strides = vec![0; shape.len()];
        let mut stride = 1;
        for &dim in self.dims.iter().rev() {
            strides[dim] = stride;
            stride *= shape[dim];
        }
        strides
    }

    /// How a tensor with `shape` and `strides` is addressed when broadcast to `full`.
    pub fn axes(&self, full: &[usize], shape: &[usize], strides: &[isize]) -> Axes {
        Axes::merging(self.dims.iter().rev().map(|&dim| Axis {
            size: full[dim],
            stride: if shape[dim] == 1 { 0 } else { strides[dim] },
        }))
    }
}

/// Dims from the greatest stride to the least. Those of one element stay where they are.
fn memory_order(shape: &[usize], strides: &[isize]) -> Vec<usize> {
    let mut dims: Vec<usize> = (0..shape.len()).collect();
    let places = || (0..shape.len()).filter(|&dim| shape[dim] > 1);
    // A broadcast tensor has no order of its own, and callers expect the usual one.
    if places().all(|dim| strides[dim] != 0) {
        let mut sorted: Vec<usize> = places().collect();
        sorted.sort_by_key(|&dim| Reverse(strides[dim].unsigned_abs()));
        for (place, dim) in places().zip(sorted) {
            dims[place] = dim;
        }
    }
    dims
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Axis {
    pub size: usize,
    pub stride: isize,
}

/// The fewest axes that turn a flat index into an offset: at least one, innermost first.
#[derive(Clone, Debug)]
pub(crate) struct Axes(pub Vec<Axis>);

impl Axes {
    pub fn line(size: usize, stride: isize) -> Self {
        Self::merging([Axis { size, stride }].into_iter())
    }

    fn merging(innermost_first: impl Iterator<Item = Axis>) -> Self {
        let mut axes: Vec<Axis> = Vec::new();
        for axis in innermost_first.filter(|axis| axis.size != 1) {
            match axes.last_mut() {
                Some(last) if last.stride * last.size as isize == axis.stride => {
                    last.size *= axis.size;
                }
                _ => axes.push(axis),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { size: 1, stride: 1 });
        }
        Self(axes)
    }

    /// Whether a flat index is its own offset.
    pub fn is_dense(&self) -> bool {
        matches!(self.0[..], [Axis { stride: 1, .. }])
    }

    pub fn elements(&self) -> usize {
        self.0.iter().map(|axis| axis.size).product()
    }
}

/// Equally long stretches of the scanned axis, each scanned on its own in `inner` columns.
///
/// A *step* is a flat index divided by `inner`. Each of the `outer` rows has `row_len` steps and,
/// from its step `first` on, `per_row` lanes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lanes {
    pub count: usize,
    pub len: usize,
    pub inner: usize,
    pub per_row: usize,
    pub row_len: usize,
    pub first: usize,
}

impl Lanes {
    /// The whole chunks of a tensor that has elements, then the short chunks that end its rows.
    pub fn of(order: &DimOrder, chunk: Option<usize>) -> impl Iterator<Item = Self> {
        let chunk = chunk.map_or(order.len, |chunk| chunk.min(order.len));
        let rest = order.len % chunk;
        [(chunk, order.len / chunk, 0), (rest, 1, order.len - rest)]
            .into_iter()
            .filter(|&(len, ..)| len > 0)
            .map(|(len, per_row, first)| Self {
                count: order.outer * per_row,
                len,
                inner: order.inner,
                per_row,
                row_len: order.len,
                first,
            })
    }

    /// Whether each lane begins where the one before it ends.
    pub fn abut(&self) -> bool {
        self.per_row * self.len == self.row_len
    }

    /// The lowest step of a lane.
    pub fn start(&self, lane: usize) -> usize {
        if self.abut() {
            return lane * self.len;
        }
        lane / self.per_row * self.row_len + self.first + lane % self.per_row * self.len
    }

    pub fn elements(&self) -> usize {
        self.count * self.len * self.inner
    }
}
