//! Scans a few long lanes in one pass over memory, by decoupled look-back (Merrill and Garland,
//! "Single-pass Parallel Prefix Scan with Decoupled Look-back", 2016). Cube `c` totals its tiles,
//! which brings them into the cache, and then scans those of cube `c - lag`, whose earlier totals
//! have arrived by then. Unlike in the paper, it reads the tree's own nodes, which fixes the order.
//!
//! WGSL promises neither a fence between cubes nor that an awaited cube will run. So a total is one
//! atomic word that is its own signal, and every wait is bounded. A cube that gives up has
//! *stalled*: it writes nothing and puts itself on a list. Totalling a tile waits for nothing, so
//! when the launch ends every tile's total is there, and a fallback scans the listed tiles as the
//! second pass of a reduce-then-scan would.

use cubecl::prelude::*;

use crate::gpu::device::view::FlatView;
use crate::gpu::scan::components::{
    ABSENT, Ancestors, Inputs, KernelConfig, Outputs, ScanShape, TileScan, TileState, UnitPosition,
    set_up, span_totals,
};

#[cube(launch_unchecked)]
pub(crate) fn clear(totals: &mut [u32], stalls: &mut [u32], words: usize) {
    if ABSOLUTE_POS < words {
        totals[ABSOLUTE_POS] = ABSENT;
    }
    if ABSOLUTE_POS == 0 {
        stalls[0usize] = 0u32;
    }
}

#[cube(launch_unchecked)]
pub(crate) fn look_back<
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
    tile_state: &mut TileState,
    shape: &ScanShape,
    cubes: usize,
    lag: usize,
    lowest: InputScalar,
    highest: InputScalar,
    #[comptime] config: KernelConfig,
    #[define(I, M, O, P, A)] _types: [ElemType; 5],
) {
    let identity = set_up::<A, F>(&lowest, &highest, config.op);
    let mut tile_scan = TileScan::new(identity, config);
    let mut ancestors = Ancestors::new(&*tile_state, identity, config);

    // Totals this cube's own tiles, and publishes the totals.
    if CUBE_POS < cubes {
        let unit = UnitPosition::new(shape, CUBE_POS, config);
        let total = tile_scan.run::<I, M, O, P, A, N>(
            inputs,
            outputs,
            &unit,
            unit.span,
            &Sequence::new(),
            false,
        );
        ancestors.publish(&*tile_state, shape, &unit, total);
    }
    // Scans the tiles of the cube `lag` behind. Their loads travel together with the first polls.
    if CUBE_POS >= lag && CUBE_POS < cubes + lag {
        let mut unit = UnitPosition::new(shape, CUBE_POS - lag, config);
        let polled = ancestors.poll(&*tile_state, shape, &unit);
        let whole = comptime![config.tiling.parts == 1];
        let mut total = identity;
        let mut lists = false;
        #[unroll(whole)]
        for number in 0..config.tiling.parts {
            let first_step = tile_scan.first_step(unit.span, number);
            let leaf = tile_scan.load::<I, M, O, P, A, N>(inputs, &*outputs, &unit, first_step);
            if number == 0 {
                ancestors.receive(&*tile_state, shape, &unit, &polled);
            }
            let part = tile_scan.scan(&unit, leaf, total);
            if number == 0 {
                ancestors.sum_levels(&unit);
                let stalled = ancestors.stalled();
                unit.end = select(stalled, 0usize, unit.end);
                lists = stalled && UNIT_POS == 0;
            }
            let above = ancestors.prefixes(&unit);
            tile_scan.write::<O, P, N>(outputs, &unit, first_step, &part, &above);
            total = part.total;
        }
        if lists {
            tile_state.list_stall(CUBE_POS - lag);
        }
    }
}

/// The fallback: scans the tiles of the cubes that stalled, once the totals are scanned.
#[cube(launch_unchecked)]
pub(crate) fn scan_stalled<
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
    span_totals: &FlatView<A, F>,
    stalls: &[u32],
    shape: &ScanShape,
    lowest: InputScalar,
    highest: InputScalar,
    #[comptime] config: KernelConfig,
    #[define(I, M, O, P, A)] _types: [ElemType; 5],
) {
    let tiling = comptime![config.tiling];
    let identity = set_up::<A, F>(&lowest, &highest, config.op);
    let mut tile_scan = TileScan::new(identity, config);
    // WGSL allows barriers only in a loop that it can prove uniform.
    let mut count = Shared::<[u32]>::new_slice(1usize);
    if UNIT_POS == 0 {
        count[0usize] = stalls[0usize];
    }
    let listed = workgroup_uniform_load(&count[0usize]) as usize;
    for entry in range_stepped(CUBE_POS, listed, CUBE_COUNT) {
        let unit = UnitPosition::new(shape, stalls[entry + 1] as usize, config);
        let above =
            span_totals::prefixes::<A, F>(span_totals, shape, &unit, tiling.levels_above_span);
        tile_scan.run::<I, M, O, P, A, N>(inputs, outputs, &unit, unit.span, &above, true);
    }
}
