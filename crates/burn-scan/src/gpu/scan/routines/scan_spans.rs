//! The kernel in which each team scans a span tile by tile, and waits for no other cube.

use cubecl::prelude::*;

use crate::gpu::device::view::FlatView;
use crate::gpu::scan::components::{
    Inputs, KernelConfig, Outputs, ScanShape, State, TileScan, UnitPosition, append, carry, set_up,
    snapshot, span_totals,
};

/// Writes the outputs, or with `reduces` only each span's total.
#[cube(launch_unchecked)]
pub(crate) fn scan_spans<
    I: Numeric,
    M: Numeric,
    O: Numeric,
    P: Numeric,
    A: Numeric,
    N: Size,
    F: Size,
>(
    inputs: &Inputs<I, M, A, N>,
    outputs: &mut Outputs<O, P, N>,
    span_totals: &mut Sequence<FlatView<A, F>>,
    shape: &ScanShape,
    lowest: InputScalar,
    highest: InputScalar,
    #[comptime] reduces: bool,
    #[comptime] config: KernelConfig,
    #[define(I, M, O, P, A)] _types: [ElemType; 5],
) {
    let op = comptime![config.op];
    let tiling = comptime![config.tiling];
    let identity = set_up::<A, F>(&lowest, &highest, op);
    let unit = UnitPosition::new(shape, CUBE_POS, config);
    let mut tile_scan = TileScan::new(identity, config);

    let levels_in_span = comptime![tiling.levels_in_span.max(1)];
    let mut within_span = Array::<State>::new(levels_in_span);
    #[unroll]
    for level in 0..levels_in_span {
        within_span[level] = identity;
    }
    let mut above_span = Sequence::<State>::new();
    if comptime![!reduces && tiling.levels_above_span > 0] {
        let prefixes = span_totals::prefixes::<A, F>(
            &span_totals[0usize],
            shape,
            &unit,
            tiling.levels_above_span,
        );
        append(&mut above_span, &prefixes);
    }

    // Scans each tile under the running prefixes, and then adds its total to them.
    for turn in 0..shape.tiles_per_span {
        let number = unit.span * shape.tiles_per_span + turn;
        let mut above = Sequence::<State>::new();
        #[unroll]
        for level in 0..tiling.levels_in_span {
            above.push(snapshot(within_span[level]));
        }
        append(&mut above, &above_span);
        let total = tile_scan.run::<I, M, O, P, A, N>(
            inputs,
            outputs,
            &unit,
            number,
            &above,
            comptime![!reduces],
        );
        carry(&mut within_span, total, turn, identity, levels_in_span, op);
    }
    if reduces {
        let writes = unit.active && unit.leaf == 0;
        if writes {
            let total = within_span[comptime![levels_in_span - 1]];
            let at = span_totals::slot(shape, unit.lane, unit.column, 0usize, unit.span);
            span_totals.index_mut(0usize).data[at] = Vector::cast_from(total);
        }
    }
}
