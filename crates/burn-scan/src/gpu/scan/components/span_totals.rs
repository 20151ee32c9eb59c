//! The buffer of the spans' totals and of the levels above them, indexed by lane, level, node and
//! column. Scanning it turns each total into a prefix.

use cubecl::prelude::*;

use super::operator::State;
use super::position::{ScanShape, UnitPosition};
use crate::algebra::tree::FAN_OUT;
use crate::gpu::device::view::FlatView;

const LEVEL_BITS: usize = FAN_OUT.ilog2() as usize;

/// Where a node's state is kept. Its siblings are `inner` apart.
#[cube]
pub(crate) fn slot(
    shape: &ScanShape,
    lane: usize,
    column: usize,
    level: usize,
    node: usize,
) -> usize {
    let nodes_before = lane * shape.states_per_column + room_below(shape.spans, level) + node;
    nodes_before * shape.inner + column
}

/// Room for one column's nodes of the levels below `level`. An eighth more than a level's own nodes
/// is more than all the levels above it have, which spares a sum over the levels.
#[cube]
pub(crate) fn room_below(spans: usize, level: usize) -> usize {
    let room = spans + spans / 8;
    room - ancestor(room, level) + level
}

/// The node of `level` that holds a span. No lane has more than 7 levels of them.
#[cube]
pub(crate) fn ancestor(span: usize, level: usize) -> usize {
    span >> (level * LEVEL_BITS)
}

/// The prefixes above a unit's span, once the totals are scanned.
#[cube]
pub(crate) fn prefixes<A: Numeric, F: Size>(
    span_totals: &FlatView<A, F>,
    shape: &ScanShape,
    unit: &UnitPosition,
    #[comptime] levels: usize,
) -> Sequence<State> {
    let mut prefixes = Sequence::<State>::new();
    #[unroll]
    for level in 0..levels {
        let at = slot(shape, unit.lane, unit.column, level, ancestor(unit.span, level));
        prefixes.push(State::cast_from(span_totals.vector(at)));
    }
    prefixes
}
