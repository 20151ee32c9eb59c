//! Cuts the lanes into strips, and a strip into the windows of its tiles.

use std::ops::Range;

use super::plan::{Plan, ScanPath, VECTOR, rows_can_share_a_tile};
use crate::algebra::tree::{FAN_OUT, levels_over};
use crate::call::shared::layout::Lanes;

/// The bytes in a transposed tile, which leave room in the nearest cache for the tensor itself.
const TRANSPOSED_TILE: usize = 16 << 10;
/// The bytes in any other tile. It is seldom copied, and its size spreads the cost of setting it up.
const DIRECT_TILE: usize = 64 << 10;
/// The most lanes in a transposed tile.
const MOST_LANES: usize = 16 * VECTOR;
/// A tensor with no more elements is likely to be in a core's own cache, and is not prefetched.
const CACHED: usize = 1 << 17;

/// With more slots than this, a tile's vectors may take only four steps in turn. Going further down would stall
/// on rows that come from memory, or that compete for the same places in the cache.
const WIDE: usize = 128;
/// Rows compete for those places if they are a multiple of this many bytes apart.
const COMPETING_PITCH: usize = 2 << 10;

pub(super) struct Geometry {
    pub lanes: Lanes,
    pub reverse: bool,
    pub plan: Plan,
    /// The lanes, or the stretches of one lane, that a tile holds.
    pub lanes_in_tile: usize,
    pub tile_steps: usize,
    /// The [band](super::tile::Tile::band) of each tile.
    pub band: usize,
    /// Lanes are grouped across the tensor's rows, and not along them.
    groups_across_rows: bool,
}

/// Lanes and columns that are scanned together, and that no other strip depends on.
#[derive(Clone)]
pub(super) struct Strip {
    /// The lowest step of the first lane, and the steps from there to the next lane.
    pub origin: usize,
    spacing: usize,
    lanes: usize,
    pub columns: Range<usize>,
}

/// The elements of one tile, as runs of flat indices that are equally far apart. A run is some steps of
/// one lane if the tile is transposed, and otherwise some columns of one step.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub first: usize,
    pub pitch: isize,
    pub runs: usize,
    pub len: usize,
    /// The elements that the last run lacks at its start and at its end, because the lane ends in it.
    pub missing: [usize; 2],
    pub steps: usize,
    /// Whether the window has the last step of a lane.
    pub ends_lane: bool,
}

impl Geometry {
    pub fn new(
        lanes: Lanes,
        reverse: bool,
        plan: Plan,
        threads: usize,
        element_size: usize,
    ) -> Self {
        let tile = if plan.path == ScanPath::Transposed { TRANSPOSED_TILE } else { DIRECT_TILE }
            / element_size;
        let lanes_in_tile = match plan {
            Plan { path: ScanPath::Transposed, task_steps: Some(_), .. } => FAN_OUT,
            Plan { path: ScanPath::Transposed, .. } => {
                // Two vectors hide the time that each step waits for the one before.
                let least = if lanes.inner == 1 { 2 * VECTOR } else { VECTOR };
                let fitting = tile / (lanes.len * lanes.inner) / (2 * VECTOR) * (2 * VECTOR);
                fitting.clamp(least, MOST_LANES).min(lanes.count.div_ceil(threads))
            }
            Plan { path: ScanPath::Rows, task_steps: None, .. }
                if rows_can_share_a_tile(&lanes) =>
            {
                (tile / lanes.len).clamp(1, lanes.count.div_ceil(threads))
            }
            _ => 1,
        };
        let rows = lanes.count / lanes.per_row;
        let groups_across_rows = !lanes.abut() && lanes.per_row < rows.min(lanes_in_tile);
        let mut geometry = Self {
            lanes,
            reverse,
            plan,
            lanes_in_tile,
            tile_steps: FAN_OUT,
            band: FAN_OUT,
            groups_across_rows,
        };
        // A tile begins at a leaf, so it has whole leaves unless it has the whole lane.
        let fitting = tile / geometry.slots();
        let leaves =
            if lanes.len <= fitting { fitting.div_ceil(FAN_OUT) } else { fitting / FAN_OUT };
        geometry.tile_steps = leaves.max(1) * FAN_OUT;
        if geometry.slots() > WIDE
            && (geometry.prefetches()
                || (lanes.inner * element_size).is_multiple_of(COMPETING_PITCH))
        {
            geometry.band = 4;
        }
        geometry
    }

    pub fn is_transposed(&self) -> bool {
        self.plan.path == ScanPath::Transposed
    }

    /// The slots that each column has in a tile.
    pub fn slots_per_column(&self) -> usize {
        if self.is_transposed() { self.lanes_in_tile.next_multiple_of(VECTOR) } else { 1 }
    }

    pub fn slots(&self) -> usize {
        self.plan.width * self.slots_per_column()
    }

    /// Whether a pair of vectors serves the slots without much overlap.
    pub fn is_wide(&self) -> bool {
        self.slots().is_multiple_of(2 * VECTOR)
            || !self.is_transposed() && self.slots() > 5 * VECTOR
    }

    /// The levels of the tree above the leaves of a lane.
    pub fn levels(&self) -> usize {
        if self.plan.is_loop && self.plan.task_steps.is_none() {
            0
        } else {
            levels_over(self.lanes.len.div_ceil(FAN_OUT))
        }
    }

    pub fn prefetches(&self) -> bool {
        self.lanes.elements() > CACHED
    }

    /// The steps that each slot takes of a task, if lanes are split.
    pub fn stretch(&self) -> Option<usize> {
        self.plan.task_steps.map(|steps| steps / self.lanes_in_tile)
    }

    pub fn lanes_in_strip(&self) -> usize {
        if self.plan.task_steps.is_some() { 1 } else { self.lanes_in_tile }
    }

    /// The lanes as series in which they are equally far apart. Gives how many series there are and the
    /// steps between them, and then the same for the lanes of one series.
    fn series(&self) -> [(usize, usize); 2] {
        let Lanes { count, len, per_row, row_len, .. } = self.lanes;
        if self.lanes.abut() {
            return [(1, 0), (count, len)];
        }
        let (rows, in_row) = ((count / per_row, row_len), (per_row, len));
        if self.groups_across_rows { [in_row, rows] } else { [rows, in_row] }
    }

    pub fn strips(&self) -> usize {
        let [(series, _), (lanes, _)] = self.series();
        series * lanes.div_ceil(self.lanes_in_strip()) * self.lanes.inner.div_ceil(self.plan.width)
    }

    pub fn strip_size(&self) -> usize {
        self.lanes_in_strip() * self.lanes.len * self.plan.width
    }

    /// The strips that have these numbers.
    pub fn numbered(&self, numbers: Range<usize>) -> impl Iterator<Item = Strip> {
        let [(_, series_spacing), (lanes, spacing)] = self.series();
        let (together, width, inner) = (self.lanes_in_strip(), self.plan.width, self.lanes.inner);
        let (across, groups) = (inner.div_ceil(width), lanes.div_ceil(together));
        // The last strip has at least a pair of vectors, which it may take from the one before it.
        let edge = move |part: usize| match part == across {
            true => inner,
            false => (part * width).min(inner.saturating_sub(2 * VECTOR)),
        };
        numbers.map(move |number| {
            let (group, part) = (number / across, number % across);
            let first = group % groups * together;
            Strip {
                origin: self.lanes.first + group / groups * series_spacing + first * spacing,
                spacing,
                lanes: together.min(lanes - first),
                columns: edge(part)..edge(part + 1),
            }
        })
    }

    /// The window of these steps, which are counted in scan order. In a split lane, each later slot has
    /// the steps that are a stretch further on.
    pub fn window(&self, strip: &Strip, steps: Range<usize>) -> Window {
        let Lanes { len, inner, .. } = self.lanes;
        let lowest = strip.origin + if self.reverse { len - steps.end } else { steps.start };
        let mut window = Window {
            first: lowest * inner + strip.columns.start,
            pitch: (strip.spacing * inner) as isize,
            runs: strip.lanes,
            len: steps.len() * inner,
            missing: [0; 2],
            steps: steps.len(),
            ends_lane: steps.end == len,
        };
        if !self.is_transposed() {
            (window.pitch, window.runs) = (inner as isize, strip.lanes * steps.len());
            window.len = strip.columns.len();
        } else if let Some(stretch) = self.stretch() {
            window.pitch = (stretch * inner) as isize * if self.reverse { -1 } else { 1 };
            window.runs = (len - steps.start).div_ceil(stretch).min(self.lanes_in_tile);
            let end = steps.end + (window.runs - 1) * stretch;
            window.missing[usize::from(!self.reverse)] = end.saturating_sub(len) * inner;
            window.ends_lane = end >= len;
        }
        window
    }
}

impl Window {
    pub fn size(&self) -> [usize; 2] {
        [self.runs, self.len]
    }

    pub fn is_whole(&self) -> bool {
        self.missing == [0; 2]
    }

    /// Lists the memory that it takes in a dense tensor at `origin`, whose elements have this `size`.
    pub fn list_addresses(
        &self,
        (origin, size): (usize, usize),
        addresses: &mut Vec<Range<usize>>,
    ) {
        addresses.extend(self.pieces().map(|(flat, piece)| {
            let start = origin.wrapping_add(flat.wrapping_mul(size));
            start..start.wrapping_add(piece.len() * size)
        }));
    }

    /// The window as runs that are as long as possible: the flat index of each, and its place in a copy
    /// of the window.
    pub fn pieces(&self) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let Self { first, pitch, runs, len, missing, .. } = *self;
        let is_unbroken = pitch == len as isize && self.is_whole();
        let (runs, len) = if is_unbroken { (1, runs * len) } else { (runs, len) };
        (0..runs).map(move |run| {
            let [before, after] = if run + 1 == runs { missing } else { [0; 2] };
            let flat = first.wrapping_add(before).wrapping_add_signed(run as isize * pitch);
            (flat, run * len + before..(run + 1) * len - after)
        })
    }
}
