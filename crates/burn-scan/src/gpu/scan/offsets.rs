//! Segment offsets, turned into a mask or into the bounds of each segment.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::algebra::dtype::accumulator;
use crate::call::{OffsetsCall, Spec};
use crate::gpu::device::limits::{Limits, UNITS, cube_dim};
use crate::gpu::device::tensor::{FlatTensor, buffer, scratch, sequence, sizes, types};
use crate::gpu::device::view::FlatView;

pub(crate) fn mark(
    call: &OffsetsCall,
    offsets: &CubeTensor,
    spec: &Spec,
    limits: Limits,
) -> CubeTensor {
    let len = call.len;
    let mask = scratch(offsets, len, spec.dtype);
    if len > 0 {
        mark_offsets::launch(
            &offsets.client,
            limits.grid_of_units(len),
            cube_dim(),
            FlatTensor::list(offsets).view(1),
            buffer(&mask),
            sizes(offsets)[0],
            len,
            call.chunk_size(),
            u32::from(call.marks_segments),
            u32::from(call.chunks_follow_segments),
            types([offsets.dtype, accumulator(offsets.dtype, offsets.dtype), spec.dtype]),
        );
    }
    mask
}

/// Each unit searches for the start of its own segment. No offset is used as an address, so a
/// malformed list does no harm.
#[cube(launch)]
fn mark_offsets<I: Numeric, W: Numeric, M: Numeric>(
    offsets: &FlatView<I, Const<1>>,
    mask: &mut [M],
    count: usize,
    len: usize,
    chunk: usize,
    marks_segments: u32,
    chunks_follow_segments: u32,
    #[define(I, W, M)] _types: [ElemType; 3],
) {
    if ABSOLUTE_POS < len {
        let position = W::cast_from(ABSOLUTE_POS);
        let start = W::cast_from(offsets.element(find_segment::<I, W>(offsets, count, position)));
        let into_segment = usize::cast_from(position - start);
        let counted = select(chunks_follow_segments == 1, into_segment, ABSOLUTE_POS);
        let is_marked = select(into_segment == 0, marks_segments == 1, counted % chunk == 0);
        mask[ABSOLUTE_POS] = M::cast_from(is_marked);
    }
}

/// The last of `count` offsets that is at most `position`. A malformed list gives some place below `count`.
#[cube]
fn find_segment<I: Numeric, W: Numeric>(
    offsets: &FlatView<I, Const<1>>,
    count: usize,
    position: W,
) -> usize {
    let mut low = 0usize;
    let mut high = count - 1;
    while low < high {
        let middle = high - (high - low) / 2;
        if W::cast_from(offsets.element(middle)) <= position {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    low
}

/// The segments between the offsets, and then what follows the last. Without offsets, every
/// segment has `len` steps.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Segments<I: Numeric> {
    offsets: Sequence<FlatView<I, Const<1>>>,
    pub count: usize,
    pub len: usize,
}

/// Also gives the `I` and the `W` of [`Segments::start`].
pub(crate) fn bind_segments<I: Numeric>(
    offsets: Option<&CubeTensor>,
    lanes: usize,
    len: usize,
) -> (SegmentsLaunch<I>, [DType; 2]) {
    let count = offsets.map_or(lanes, |offsets| sizes(offsets)[0]);
    let dtype = offsets.map_or(DType::I32, |offsets| offsets.dtype);
    let views = sequence(offsets.map(|offsets| FlatTensor::list(offsets).view(1)));
    (SegmentsLaunch::new(views, count, len), [dtype, accumulator(dtype, dtype)])
}

#[cube]
impl<I: Numeric> Segments<I> {
    /// Whether any offset from `first` to below `end` is malformed. All units of a cube call this
    /// together, and get one answer.
    pub fn has_fault<W: Numeric>(&self, first: usize, end: usize) -> bool {
        let mut is_bad = false;
        if self.offsets.len().comptime() > 0 {
            for at in range_stepped(first + UNIT_POS as usize, min(end, self.count), UNITS) {
                let offset = W::cast_from(self.offsets[0usize].element(at));
                let earlier = W::cast_from(self.offsets[0usize].element(max(at, 1usize) - 1));
                let highest = W::cast_from(select(at == 0, 0usize, self.len));
                is_bad = is_bad || offset < max(earlier, W::from_int(0)) || offset > highest;
            }
            is_bad = any_in_cube(is_bad);
        }
        is_bad
    }

    /// The segment that has `step`. A malformed list gives some segment.
    pub fn find<W: Numeric>(&self, step: usize) -> usize {
        if self.offsets.len().comptime() > 0 {
            find_segment::<I, W>(&self.offsets[0usize], self.count, W::cast_from(step))
        } else {
            step / self.len
        }
    }

    /// The lowest step of a segment, or for `count` the end of the last. A malformed list gives some
    /// bound of the lane.
    pub fn start<W: Numeric>(&self, segment: usize) -> usize {
        let mut start = segment * self.len;
        if self.offsets.len().comptime() > 0 {
            let offset = W::cast_from(self.offsets[0usize].element(min(segment, self.count - 1)));
            let inside = usize::cast_from(min(max(offset, W::from_int(0)), W::cast_from(self.len)));
            start = select(segment == 0, 0usize, select(segment < self.count, inside, self.len));
        }
        start
    }
}

/// Whether `condition` holds for any unit of the cube, all of which call this together.
#[cube]
pub(crate) fn any_in_cube(condition: bool) -> bool {
    let found = Shared::<[Atomic<u32>]>::new_slice(1usize);
    if UNIT_POS == 0 {
        found[0usize].store(0u32);
    }
    sync_cube();
    if condition {
        found[0usize].store(1u32);
    }
    sync_cube();
    found[0usize].load() == 1
}
