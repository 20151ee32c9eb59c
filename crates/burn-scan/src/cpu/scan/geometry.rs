//! How lanes are cut into tiles.

use std::ops::Range;

use super::matrix::BLOCK;
use super::registers::LEAVES;
use crate::algebra::tree::{FAN_OUT, levels_over};
use crate::call::layout::Lanes;

/// Up to this `inner`, a tile is transposed so that its leaves fill the vectors.
const NARROW: usize = 64;
/// Up to this `inner`, one leaf is too little for a direct tile's overhead.
const FAIRLY_NARROW: usize = 128;
/// Up to this `inner`, it takes two levels of leaves to make a tile worth its overhead.
const VERY_NARROW: usize = 4;
/// Short lanes share a tile until it has this many slots: 8 KiB of f32, which leaves room in
/// the nearest cache for the tensor itself.
const SLOTS: usize = 128;
/// Short lanes share a direct tile until it has this many elements, as one long lane's has.
pub(super) const DIRECT_TILE: usize = FAN_OUT.pow(3);
/// The most columns in a wide tile. Shorter runs would defeat the prefetcher.
const STRIP: usize = 1024;
/// The fewest columns that are cut off to keep a thread busy.
const NARROWEST_STRIP: usize = 128;
/// A tensor with no more elements is likely to be in a core's own cache.
const CACHED: usize = 1 << 17;

#[derive(Debug)]
pub(super) struct Geometry {
    pub lanes: Lanes,
    pub reverse: bool,
    /// A slot is `(column, lane, leaf)` if so, and otherwise a column.
    pub narrow: bool,
    pub direct: bool,
    /// Columns, lanes, and leaves of each lane in a tile.
    pub width: usize,
    pub group: usize,
    pub leaves: usize,
    /// Steps in a leaf.
    pub rows: usize,
    /// Tiles along a lane. If there are several, each is a whole node of the tree.
    pub tiles: usize,
    /// Tiles follow one another in memory, and there are too many to be in cache.
    pub prefetches: bool,
}

/// The elements of one tile.
pub(super) struct Window {
    pub lanes: Range<usize>,
    /// Counted from the lowest index of each lane.
    pub steps: Range<usize>,
    pub columns: Range<usize>,
}

impl Geometry {
    pub fn new(lanes: Lanes, reverse: bool, direct: bool) -> Self {
        let narrow = lanes.inner <= NARROW && !direct;
        // Threads share a lane by tiles, and want many. A tensor in cache is not shared.
        let fairly_narrow = if lanes.elements() <= CACHED { STRIP } else { FAIRLY_NARROW };
        let (width, most_leaves) = match lanes.inner {
            ..=VERY_NARROW => (lanes.inner, FAN_OUT * FAN_OUT),
            inner if inner <= NARROW || direct && inner <= fairly_narrow => (inner, FAN_OUT),
            inner => (inner.div_ceil(inner.div_ceil(STRIP)), 1),
        };
        let leaves = lanes.len.div_ceil(FAN_OUT).min(most_leaves);
        let tiles = lanes.len.div_ceil(leaves * FAN_OUT);
        let group = match (narrow, tiles) {
            (true, 1) => (SLOTS / (leaves * width)).clamp(1, lanes.count),
            (false, 1) if direct => {
                let group = DIRECT_TILE.div_ceil(lanes.len * width);
                group.next_multiple_of(LEAVES).min(lanes.count)
            }
            _ => 1,
        };
        let rows = lanes.len.min(FAN_OUT);
        let prefetches = width == lanes.inner && lanes.elements() > CACHED;
        Self { lanes, reverse, narrow, direct, width, group, leaves, rows, tiles, prefetches }
    }

    /// For a serial scan, in which a strip is one tile, and `side_by_side` rows are best taken at once.
    pub fn of_whole_lanes(
        lanes: Lanes,
        reverse: bool,
        side_by_side: usize,
        threads: usize,
    ) -> Self {
        let Lanes { count, len, inner, .. } = lanes;
        let across =
            inner.div_ceil(STRIP).max(threads.div_ceil(count).min(inner / NARROWEST_STRIP));
        let width = inner.div_ceil(across).next_multiple_of(BLOCK).min(inner);
        let group = DIRECT_TILE.div_ceil(len * width);
        let group = if inner == 1 { group.next_multiple_of(side_by_side) } else { group };
        Self {
            lanes,
            reverse,
            narrow: false,
            direct: true,
            width,
            group: group.min(count.div_ceil(threads)),
            leaves: len.div_ceil(FAN_OUT),
            rows: len.min(FAN_OUT),
            tiles: 1,
            prefetches: false,
        }
    }

    pub fn slots(&self) -> usize {
        if self.direct { self.width } else { self.width * self.group * self.leaves }
    }

    /// The distance between a tile's rows.
    pub fn pitch(&self) -> usize {
        let pitch = self.slots().next_multiple_of(BLOCK);
        // Rows a multiple of 1 KiB apart would evict one another from the cache.
        if pitch.is_multiple_of(256) { pitch + BLOCK } else { pitch }
    }

    pub fn levels_in_tile(&self) -> usize {
        levels_over(self.leaves)
    }

    /// A strip is a run of tiles along the lanes, which owes nothing to any other.
    pub fn strips(&self) -> usize {
        self.lanes.count.div_ceil(self.group) * self.lanes.inner.div_ceil(self.width)
    }

    pub fn strip_size(&self) -> usize {
        self.group * self.lanes.len * self.width
    }

    /// Tiles are numbered in scan order.
    pub fn window(&self, strip: usize, tile: usize) -> Window {
        let Lanes { count, len, inner, .. } = self.lanes;
        let part =
            |index: usize, size: usize, end: usize| index * size..end.min((index + 1) * size);
        let across = inner.div_ceil(self.width);
        let steps = part(tile, self.leaves * FAN_OUT, len);
        Window {
            lanes: part(strip / across, self.group, count),
            steps: if self.reverse { len - steps.end..len - steps.start } else { steps },
            columns: part(strip % across, self.width, inner),
        }
    }

    pub fn flat(&self, lane: usize, step: usize, column: usize) -> usize {
        (self.lanes.start(lane) + step) * self.lanes.inner + column
    }
}
