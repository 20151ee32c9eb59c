//! Scans one tile, in the steps between which a kernel can find the prefixes above it.

use cubecl::prelude::*;

use super::config::KernelConfig;
use super::cube_scan::CubeScan;
use super::leaf::{Leaf, by_output};
use super::operands::{Inputs, Outputs};
use super::operator::{State, combine, finish, lift};
use super::position::UnitPosition;
use super::prefixes::{append, prepend, snapshot};
use super::replay;
use super::stage::Stage;
use super::traced::Accumulator;

/// A unit's share of a part of a tile, which has been scanned within the tile.
#[derive(CubeType)]
pub(crate) struct ScannedShare {
    /// Of this part and those before it.
    pub total: State,
    leaf: Leaf,
    /// The states within the leaf. An operator with a gain finds them again instead.
    locals: Sequence<State>,
    prefixes: Sequence<State>,
}

/// A cube's shared memory. Its methods have barriers, so all units call them together.
#[derive(CubeType)]
pub(crate) struct TileScan {
    stage: Stage,
    cube_scan: CubeScan,
    identity: State,
    #[cube(comptime)]
    config: KernelConfig,
}

#[cube]
impl TileScan {
    pub fn new(identity: State, #[comptime] config: KernelConfig) -> TileScan {
        let cube_scan = CubeScan::new(config.tiling.leaves, comptime![config.tiling.teams()]);
        TileScan { stage: Stage::new(config.tiling), cube_scan, identity, config }
    }

    /// Returns the total of the `tile`th tile of this unit's lane. If it `writes` the results,
    /// `above` has the prefixes of the levels above the tile, lowest first.
    pub fn run<I: Numeric, M: Numeric, O: Numeric, P: Numeric, A: Numeric, N: Size>(
        &mut self,
        inputs: &Inputs<I, M, A, N>,
        outputs: &mut Outputs<O, P, N>,
        unit: &UnitPosition,
        tile: usize,
        above: &Sequence<State>,
        #[comptime] writes: bool,
    ) -> State {
        let parts = comptime![self.config.tiling.parts];
        let whole = comptime![parts == 1];
        let mut total = self.identity;
        #[unroll(whole)]
        for number in 0..parts {
            let first_step = self.first_step(tile, number);
            let leaf = self.load::<I, M, O, P, A, N>(inputs, &*outputs, unit, first_step);
            let part = self.scan(unit, leaf, total);
            if writes {
                self.write::<O, P, N>(outputs, unit, first_step, &part, above);
            }
            total = part.total;
        }
        total
    }

    pub fn first_step(&self, tile: usize, part: usize) -> usize {
        let tiling = comptime![self.config.tiling];
        (tile * tiling.parts + part) * comptime![tiling.leaves * tiling.leaf_len]
    }

    pub fn load<I: Numeric, M: Numeric, O: Numeric, P: Numeric, A: Numeric, N: Size>(
        &mut self,
        inputs: &Inputs<I, M, A, N>,
        outputs: &Outputs<O, P, N>,
        unit: &UnitPosition,
        first_step: usize,
    ) -> Leaf {
        let config = comptime![self.config];
        inputs.load::<O, P>(outputs, unit, first_step, &mut self.stage, config)
    }

    /// `seed` is the total of the tile's earlier parts.
    pub fn scan(&mut self, unit: &UnitPosition, leaf: Leaf, seed: State) -> ScannedShare {
        let config = comptime![self.config];
        let (op, place) = (comptime![config.op], unit.place(config.tiling));
        let mut locals = Sequence::<State>::new();
        let mut prefixes = Sequence::<State>::new();
        if comptime![op.operator.signature().has_gain] {
            let leaf_total = replay::reduce(&leaf, self.identity, config);
            let total = self.cube_scan.scan(place, leaf_total, seed, &mut prefixes, op);
            ScannedShare { total: snapshot(total), leaf, locals, prefixes }
        } else {
            let mut running = self.identity;
            #[unroll]
            for step in 0..config.tiling.leaf_len {
                let after = combine(running, lift(&leaf.element(step), op), op);
                locals.push(select(leaf.before, snapshot(running), after));
                running = after;
            }
            let total = self.cube_scan.scan(place, running, seed, &mut prefixes, op);
            ScannedShare { total: snapshot(total), leaf, locals, prefixes }
        }
    }

    pub fn write<O: Numeric, P: Numeric, N: Size>(
        &mut self,
        outputs: &mut Outputs<O, P, N>,
        unit: &UnitPosition,
        first_step: usize,
        part: &ScannedShare,
        above: &Sequence<State>,
    ) {
        let config = comptime![self.config];
        let (op, identity) = (comptime![config.op], self.identity);
        let mut prefixes = Sequence::<State>::new();
        append(&mut prefixes, &part.prefixes);
        append(&mut prefixes, above);
        if comptime![op.operator.signature().has_gain] {
            let steps = replay::scan(&part.leaf, &prefixes, identity, config);
            outputs.store(unit, first_step, &mut self.stage, &by_output(&steps, config), config);
        } else {
            let states = prepend(&prefixes, &part.locals, identity, op);
            let mut steps = Sequence::<Sequence<Accumulator>>::new();
            #[unroll]
            for step in 0..config.tiling.leaf_len {
                steps.push(finish(
                    states[step],
                    &part.leaf.element(step),
                    part.leaf.before,
                    identity,
                    op,
                ));
            }
            outputs.store(unit, first_step, &mut self.stage, &by_output(&steps, config), config);
        }
    }
}
