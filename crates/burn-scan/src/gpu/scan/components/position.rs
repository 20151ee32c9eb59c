//! Where a unit's leaf lies in the tensors.

use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use super::config::{KernelConfig, Tiling, option};
use crate::gpu::device::view::Walk;

/// [`Lanes`](crate::call::shared::layout::Lanes) and their spans.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct ScanShape {
    pub lanes: usize,
    pub teams: usize,
    pub len: usize,
    pub inner: usize,
    pub row_len: usize,
    pub first: usize,
    pub spans: usize,
    pub tiles_per_span: usize,
    pub states_per_column: usize,
    pub by_inner: FastDivmod<usize>,
    pub by_spans: FastDivmod<usize>,
    pub by_per_row: FastDivmod<usize>,
    pub reverse: u32,
}

/// A unit's place. Steps count in scan order from the start of its lane.
#[derive(CubeType)]
pub(crate) struct UnitPosition {
    /// Teams past the last repeat its work, to keep the barriers uniform, and write nothing.
    pub active: bool,
    /// The steps below this are stored.
    pub end: usize,
    pub team_in_cube: usize,
    pub leaf: usize,
    pub lane: usize,
    pub span: usize,
    pub column: usize,
    pub len: usize,
    pub reverse: bool,
    inner: usize,
    /// How many steps of the tensor lie below the lane, and how many of its row.
    origin: usize,
    lowest_position: usize,
    #[cube(comptime)]
    config: KernelConfig,
}

#[cube]
impl UnitPosition {
    pub fn new(shape: &ScanShape, cube: usize, #[comptime] config: KernelConfig) -> UnitPosition {
        let tiling = comptime![config.tiling];
        let (unit_pos, across) = (UNIT_POS as usize, comptime![tiling.units_across()]);
        let mut team_in_cube = unit_pos % tiling.width;
        if comptime![tiling.teams() > tiling.width] {
            team_in_cube += unit_pos / across * tiling.width;
        }
        let wanted = cube * comptime![tiling.teams()] + team_in_cube;
        let team = min(wanted, shape.teams - 1);
        let inner = if comptime![tiling.spans_inner()] {
            comptime![tiling.width].runtime()
        } else {
            shape.inner
        };
        let spans_before =
            if comptime![tiling.spans_inner()] { team / inner } else { shape.by_inner.div(team) };
        let (lane, span) = shape.by_spans.div_mod(spans_before);
        let mut row = lane;
        let mut lowest_position = 0usize;
        if config.chunked {
            let (whole_rows, lane_in_row) = shape.by_per_row.div_mod(lane);
            row = whole_rows;
            lowest_position = shape.first + lane_in_row * shape.len;
        }
        UnitPosition {
            active: team == wanted,
            end: select(team == wanted, shape.len, 0usize),
            team_in_cube,
            leaf: unit_pos / tiling.width % tiling.leaves,
            lane,
            span,
            column: team - spans_before * inner,
            len: shape.len,
            reverse: option(config.reverse, shape.reverse),
            inner,
            origin: row * shape.row_len + lowest_position,
            lowest_position,
            config,
        }
    }

    /// The flat indices of this unit's column, step by step.
    pub fn steps(&self) -> Walk {
        let even = comptime![self.config.bindings.evenly_strided];
        Walk::new(self.origin * self.inner + self.column, self.inner, self.len, self.reverse, even)
    }

    /// The vectors of a staged lane, with all its columns.
    pub fn vectors(&self) -> Walk {
        let tiling = comptime![self.config.tiling];
        let even = comptime![self.config.bindings.evenly_strided && tiling.width == 1];
        let count = in_vectors(self.len, tiling);
        Walk::new(in_vectors(self.origin, tiling), 1usize, count, self.reverse, even)
    }

    /// The positions of the steps along their row.
    pub fn positions(&self) -> Walk {
        Walk::new(self.lowest_position, 1usize, self.len, self.reverse, true)
    }

    /// The first step of this unit's leaf, when its team's first is `first_step`.
    pub fn start(&self, first_step: usize, #[comptime] tiling: Tiling) -> usize {
        first_step + self.leaf * tiling.leaf_len
    }

    /// This unit's number, counting team by team.
    pub fn place(&self, #[comptime] tiling: Tiling) -> usize {
        self.team_in_cube * tiling.leaves + self.leaf
    }
}

/// How many vectors hold all the columns of so many `steps` of a staged tensor.
#[cube]
pub(crate) fn in_vectors(steps: usize, #[comptime] tiling: Tiling) -> usize {
    if comptime![tiling.width.is_multiple_of(tiling.vector)] {
        steps * comptime![tiling.width / tiling.vector]
    } else {
        steps * tiling.width / tiling.vector
    }
}
