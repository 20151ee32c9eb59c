//! The kernel that scans the totals of the spans.

use cubecl::prelude::*;

use crate::algebra::tree::FAN_OUT;
use crate::gpu::device::limits::UNITS;
use crate::gpu::scan::components::span_totals::slot;
use crate::gpu::scan::components::{CubeScan, ScanOp, ScanShape, State, combine, set_up};

/// The levels of the tree that one launch scans.
pub(crate) const LEVELS_PER_LAUNCH: usize = 3;
/// The nodes that one cube scans.
pub(crate) const NODES_PER_CUBE: usize = FAN_OUT.pow(LEVELS_PER_LAUNCH as u32);

/// Turns the `nodes` totals of `level` into the prefixes of three levels, and the totals of the
/// fourth. A cube treats its nodes as a tile, with a unit for the children of each parent.
#[cube(launch_unchecked)]
pub(crate) fn scan_levels<A: Numeric, F: Size>(
    span_totals: &mut [Vector<A, F>],
    level: usize,
    nodes: usize,
    shape: &ScanShape,
    lowest: InputScalar,
    highest: InputScalar,
    #[comptime] op: ScanOp,
    #[define(A)] _accumulator: ElemType,
) {
    let identity = set_up::<A, F>(&lowest, &highest, op);
    let (unit, parts) = (UNIT_POS as usize, nodes.div_ceil(NODES_PER_CUBE));
    let (column, part) = (CUBE_POS % shape.inner, CUBE_POS / shape.inner % parts);
    let lane = CUBE_POS / shape.inner / parts;
    let parent = part * UNITS + unit;
    let exists = lane < shape.lanes && parent * FAN_OUT < nodes;

    // Each unit replaces the totals of its parent's children with their prefixes.
    let mut running = identity;
    if exists {
        let first_sibling = slot(shape, lane, column, level, parent * FAN_OUT);
        let children = nodes - parent * FAN_OUT;
        // A last parent repeats its last child. Its total is part of no prefix.
        let mut totals = Sequence::<State>::new();
        #[unroll]
        for child in 0..FAN_OUT {
            totals.push(State::cast_from(
                span_totals[first_sibling + min(child, children - 1) * shape.inner],
            ));
        }
        #[unroll]
        for child in 0..FAN_OUT {
            if child < children {
                span_totals[first_sibling + child * shape.inner] = Vector::cast_from(running);
            }
            running = combine(running, totals[child], op);
        }
    }
    // The cube scans the parents' totals, and the first unit under each node stores its state.
    let mut cube_scan = CubeScan::new(UNITS, 1usize);
    let mut prefixes = Sequence::<State>::new();
    let total = cube_scan.scan(unit, running, identity, &mut prefixes, op);
    prefixes.push(total);
    #[unroll]
    for up in 0..LEVELS_PER_LAUNCH {
        let units = comptime![FAN_OUT.pow(up as u32)];
        if exists && unit.is_multiple_of(units) {
            let at = slot(shape, lane, column, level + up + 1, parent / units);
            span_totals[at] = Vector::cast_from(prefixes[up]);
        }
    }
}
