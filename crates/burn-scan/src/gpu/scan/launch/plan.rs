//! Chooses how a scan is laid over cubes. Pure, so that any size and any limits can be tested.

use std::fmt;

use crate::algebra::tree::{FAN_OUT, levels_over};
use crate::call::shared::layout::Lanes;
use crate::gpu::device::limits::{Limits, UNITS};
use crate::gpu::device::tensor::vector_dividing;
use crate::gpu::scan::components::Tiling;
use crate::gpu::scan::components::span_totals::room_below;
use crate::gpu::scan::routines::scan_totals::LEVELS_PER_LAUNCH;

/// The parts of tiles that a team takes in turn. Each may turn a few short loops, and lavapipe ends
/// a unit's loops after 65535 turns in all.
pub(crate) const LONGEST_SPAN: usize = 1024;
/// Neighbouring units access this many neighbouring bytes, where there are the columns.
const CACHE_LINE: usize = 128;
/// A cube has room for whole tiles of this many columns.
const NARROW: usize = UNITS / FAN_OUT;
/// A smaller team's loads are no better coalesced for being staged.
const LEAST_STAGED_TEAM: usize = 4;
/// Lanes this short get leaves of this length.
const SHORT_LEAF: usize = 4;

/// What the plan needs to know of the operator and its tensors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub accumulator_bytes: usize,
    /// Accumulators in a stored state.
    pub state_size: usize,
    /// Of the narrowest tensor of values.
    pub element_bytes: usize,
    /// The longest vector in which every tensor can be accessed.
    pub vector: usize,
    /// No compiler can round the operator differently in two kernels, as it may by fusing a product
    /// with a sum.
    pub fixed_order: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Strategy {
    /// Each lane is one span: one launch.
    WholeLanes,
    /// One pass totals the spans, small launches scan the totals, and a second pass scans the spans.
    ReduceThenScan,
    /// Each span is one tile, and cubes pass totals to each other within one pass.
    LookBack,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Plan {
    pub strategy: Strategy,
    pub tiling: Tiling,
    pub tiles_per_span: usize,
    pub spans: usize,
    pub cubes: usize,
    /// Zero unless it looks back.
    pub lag: usize,
}

impl Plan {
    pub fn new(lanes: &Lanes, problem: Problem, limits: Limits) -> Self {
        let (tiling, tuning) = (tiling(lanes, problem, limits), limits.tuning);
        let columns = lanes.count * lanes.inner;
        let tile_leaves = tiling.parts * tiling.leaves;
        let tiles = lanes.len.div_ceil(tile_leaves * tiling.leaf_len);
        let cubes = |span: usize| (columns * tiles.div_ceil(span)).div_ceil(tiling.teams());
        let plan = |strategy: Strategy, tiles_per_span: usize| {
            let spans = tiles.div_ceil(tiles_per_span);
            let (levels_in_span, levels_above_span) =
                (levels_over(tiles_per_span), levels_over(spans));
            Self {
                strategy,
                tiling: Tiling { levels_in_span, levels_above_span, ..tiling },
                tiles_per_span,
                spans,
                cubes: cubes(tiles_per_span),
                lag: if strategy == Strategy::LookBack { tuning.lag } else { 0 },
            }
        };

        let turns = tiles * tiling.parts;
        if tiles <= tuning.short_span
            || (cubes(tiles) >= tuning.enough_cubes && turns <= LONGEST_SPAN)
        {
            return plan(Strategy::WholeLanes, tiles);
        }
        // A total travels as one atomic word, and timing decides which kernel finishes a tile.
        let look_back = plan(Strategy::LookBack, 1);
        let can_look_back = problem.fixed_order
            && problem.state_size * problem.accumulator_bytes == size_of::<u32>()
            && tile_leaves >= FAN_OUT
            && look_back.shared_bytes(problem) <= limits.shared_bytes;
        if can_look_back && cubes(1) * tiling.parts >= tuning.uncached_cubes {
            return look_back;
        }
        // A span must be a whole node of the tree.
        let fits = |&span: &usize| span < tiles && cubes(span) >= tuning.plenty_of_cubes;
        plan(
            Strategy::ReduceThenScan,
            [FAN_OUT * FAN_OUT, FAN_OUT].into_iter().find(fits).unwrap_or(1),
        )
    }

    pub fn shared_bytes(&self, problem: Problem) -> usize {
        let looks_back = self.strategy == Strategy::LookBack;
        self.tiling.shared_bytes(problem.state_size, problem.accumulator_bytes, looks_back)
    }

    /// How many states each column has room for, from the spans to the last level that is written.
    pub fn states_per_column(&self) -> usize {
        let levels = self.tiling.levels_above_span.next_multiple_of(LEVELS_PER_LAUNCH) + 1;
        room_below(self.spans, levels)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.strategy {
            Strategy::WholeLanes => write!(formatter, "whole lanes"),
            Strategy::ReduceThenScan => write!(formatter, "two passes"),
            Strategy::LookBack => write!(formatter, "look-back, lag {}", self.lag),
        }?;
        let Tiling { parts, leaves, leaf_len, vector, .. } = self.tiling;
        write!(formatter, ", tile {}, vector {vector}", parts * leaves * leaf_len)
    }
}

/// All of a tiling but its levels.
fn tiling(lanes: &Lanes, problem: Problem, limits: Limits) -> Tiling {
    let (&Lanes { len, inner, .. }, tuning) = (lanes, limits.tuning);
    let most_leaves = match inner {
        1 => tuning.leaves_in_row,
        _ if lanes.count * inner >= tuning.plenty_of_columns && len <= LONGEST_SPAN * FAN_OUT => 1,
        _ => FAN_OUT,
    };
    let leaf_len = if len <= SHORT_LEAF { SHORT_LEAF } else { FAN_OUT };
    let tile_leaves = len.div_ceil(leaf_len).next_power_of_two().min(most_leaves);
    // A team of fewer units leaves room for the columns of a cache line, or of as much as a row has.
    let line = (CACHE_LINE / problem.element_bytes.max(2)).min(1 << inner.ilog2());
    let leaves = tile_leaves.min(UNITS / line);
    let direct = Tiling {
        leaf_len,
        leaves,
        parts: tile_leaves / leaves,
        width: if inner == 1 { 1 } else { UNITS / leaves },
        staged: false,
        vector: 1,
        levels_in_span: 0,
        levels_above_span: 0,
    };

    let lengths = [len, lanes.row_len, lanes.first].map(|steps| steps * inner);
    let vector = vector_dividing(problem.vector, &lengths);
    let staged = Tiling { staged: true, width: inner, vector, ..direct };
    let is_narrow = inner <= NARROW && vector > 1 && lanes.elements() >= tuning.specialised_from;
    let stages = (inner == 1 || is_narrow)
        && leaves >= LEAST_STAGED_TEAM
        && staged.shared_bytes(problem.state_size, problem.accumulator_bytes, false)
            <= limits.shared_bytes;
    if stages { staged } else { direct }
}
