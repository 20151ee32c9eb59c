//! How a kernel addresses a tensor.

use cubecl::prelude::*;
use cubecl::std::FastDivmod;

/// Equally spaced indices, upwards or downwards.
#[derive(CubeType)]
pub(crate) struct Walk {
    lowest: usize,
    stride: usize,
    last: usize,
    reverse: bool,
    /// Their offsets are equally spaced too, in every view.
    #[cube(comptime)]
    even: bool,
    #[cube(comptime)]
    clamps: bool,
}

#[cube]
impl Walk {
    pub fn new(
        lowest: usize,
        stride: usize,
        count: usize,
        reverse: bool,
        #[comptime] even: bool,
    ) -> Walk {
        Walk { lowest, stride, last: count - 1, reverse, even, clamps: true }
    }

    /// For stores, which skip the steps past the end. The loads' offsets then need not stay in registers.
    pub fn unclamped(&self) -> Walk {
        let (lowest, stride, last, reverse) = (self.lowest, self.stride, self.last, self.reverse);
        Walk { lowest, stride, last, reverse, even: comptime![self.even], clamps: false }
    }

    pub fn at(&self, step: usize) -> usize {
        self.lowest + self.rank(step) * self.stride
    }

    /// Steps past the end repeat the last, so that no read needs a branch. They come after every
    /// result that is kept.
    fn rank(&self, step: usize) -> usize {
        let inside = if comptime![self.clamps] { min(step, self.last) } else { step };
        select(self.reverse, self.last - inside, inside)
    }
}

/// A tensor of any strides, addressed by flat index. Indices, sizes and strides count vectors.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct FlatView<E: Numeric, N: Size> {
    pub data: Box<[Vector<E, N>]>,
    /// Innermost first, and without the outermost.
    sizes: Sequence<FastDivmod<usize>>,
    /// One more than there are sizes, or none for a dense tensor.
    strides: Sequence<usize>,
}

#[cube]
impl<E: Numeric, N: Size> FlatView<E, N> {
    pub fn offset(&self, at: usize) -> usize {
        let axes = self.sizes.len().comptime();
        let mut offset = at;
        if self.strides.len().comptime() > 0 {
            let mut rest = at;
            offset = 0;
            #[unroll]
            for axis in 0..axes {
                let (above, place) = self.sizes[axis].div_mod(rest);
                offset += place * self.strides[axis];
                rest = above;
            }
            offset += rest * self.strides[axes];
        }
        offset
    }

    /// The offsets of the given steps of a walk. An even walk divides for two of them only.
    pub fn offsets(&self, walk: &Walk, steps: &Sequence<usize>) -> Sequence<usize> {
        let mut offsets = Sequence::<usize>::new();
        let strided = self.strides.len().comptime();
        if comptime![walk.even && strided > 0] {
            let first = self.offset(walk.lowest);
            let stride = self.offset(walk.lowest + walk.stride) - first;
            #[unroll]
            for step in 0..steps.len().comptime() {
                offsets.push(first + walk.rank(steps[step]) * stride);
            }
        } else {
            #[unroll]
            for step in 0..steps.len().comptime() {
                offsets.push(self.offset(walk.at(steps[step])));
            }
        }
        offsets
    }

    pub fn vector(&self, at: usize) -> Vector<E, N> {
        self.data[self.offset(at)]
    }

    /// `flat` counts elements.
    pub fn element(&self, flat: usize) -> E {
        let size = N::value();
        let vector = self.vector(flat / size);
        let mut element = vector.extract(0usize);
        #[unroll]
        for part in 1..size {
            element = select(flat % size == part, vector.extract(part), element);
        }
        element
    }
}
