//! Chooses how a scan is laid over cubes. Pure, so that any size and any limits can be tested.
//!
//! A unit holds one leaf. A *team* of units holds one *tile* of one column of a lane, and walks a
//! *span* of tiles, carrying the levels above a tile itself. Where that leaves too few cubes, lanes
//! are split into several spans, whose totals take a pass of their own.

use crate::gpu::limits::{Limits, UNITS};
use crate::gpu::tensor::VECTOR;
use crate::layout::{FAN, Lanes, levels_over};

/// A walk this short takes less time than the extra launches of a split.
const SHORT_WALK: usize = 32;
/// Well below the 65535 turns at which lavapipe ends a loop.
pub(in crate::gpu) const LONGEST_WALK: usize = 4096;
/// With this many columns, a unit for each fills the GPU and needs no barrier.
const PLENTY_OF_COLUMNS: usize = 1 << 17;
/// A smaller team's loads are no better coalesced for being staged.
const LEAST_STAGED_TEAM: usize = 4;
/// Lanes this short get leaves of this length.
const SHORT_LEAF: usize = 4;
/// A tile of each team, padded by one value a leaf against bank conflicts.
pub(super) const STAGE: usize = UNITS * (FAN + 1);

/// What a scan moves.
#[derive(Clone, Copy, Debug)]
pub(in crate::gpu) struct Traffic {
    pub accumulator_bytes: usize,
    /// Accumulators in a stored state.
    pub state_size: usize,
    /// Every tensor is dense, aligned and read in step.
    pub vectorizable: bool,
}

/// The part of a plan that is compiled into the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::gpu) struct Tiling {
    /// Steps in a leaf, and leaves in a tile.
    pub steps: usize,
    pub leaves: usize,
    /// Neighbouring units belong to neighbouring columns, rather than to one team.
    pub across: bool,
    /// Tiles pass through shared memory, so that neighbouring units access neighbouring elements.
    pub staged: bool,
    pub vector: usize,
    /// Levels above a tile that lie within a span, and levels above a span.
    pub near_levels: usize,
    pub far_levels: usize,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::gpu) struct Plan {
    pub tiling: Tiling,
    pub tiles_per_span: usize,
    pub spans: usize,
    pub cubes: usize,
}

impl Plan {
    pub fn new(lanes: &Lanes, traffic: Traffic, limits: Limits) -> Self {
        let columns = lanes.count * lanes.inner;
        let across = lanes.inner > 1;
        let most_leaves = match across {
            false => UNITS,
            true if columns >= PLENTY_OF_COLUMNS && lanes.len <= LONGEST_WALK * FAN => 1,
            true => FAN,
        };
        let steps = if lanes.len <= SHORT_LEAF { SHORT_LEAF } else { FAN };
        let leaves = lanes.len.div_ceil(steps).next_power_of_two().min(most_leaves);
        let tiles = lanes.len.div_ceil(leaves * steps);

        let cubes = |span: usize| (columns * tiles.div_ceil(span)).div_ceil(UNITS / leaves);
        let whole =
            tiles <= SHORT_WALK || (cubes(tiles) >= limits.enough_cubes && tiles <= LONGEST_WALK);
        let tiles_per_span = if whole {
            tiles
        } else {
            // A span must be a whole node of the tree.
            let fits = |&span: &usize| span < tiles && cubes(span) >= limits.plenty_of_cubes;
            [FAN * FAN, FAN].into_iter().find(fits).unwrap_or(1)
        };
        let spans = tiles.div_ceil(tiles_per_span);

        let mut tiling = Tiling {
            steps,
            leaves,
            across,
            staged: !across && leaves >= LEAST_STAGED_TEAM,
            vector: 1,
            near_levels: levels_over(tiles_per_span),
            far_levels: levels_over(spans),
        };
        tiling.staged &= tiling.shared_bytes(traffic) <= limits.shared_bytes;
        let aligned =
            [lanes.len, lanes.row_len, lanes.first].iter().all(|steps| steps % VECTOR == 0);
        if tiling.staged && traffic.vectorizable && aligned {
            tiling.vector = VECTOR;
        }
        Self { tiling, tiles_per_span, spans, cubes: cubes(tiles_per_span) }
    }

    /// How many nodes each column has at each level from the spans up.
    pub fn far_nodes(&self) -> impl Iterator<Item = usize> {
        let nodes = std::iter::successors(Some(self.spans), |nodes| Some(nodes.div_ceil(FAN)));
        nodes.take(self.tiling.far_levels)
    }
}

impl Tiling {
    pub fn shared_bytes(&self, traffic: Traffic) -> usize {
        let stage = if self.staged { STAGE } else { 0 };
        (stage + (UNITS + FAN) * traffic.state_size) * traffic.accumulator_bytes
    }
}
