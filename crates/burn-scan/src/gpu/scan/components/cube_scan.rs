//! The levels of the tree within a tile: a raking scan, as in CUB's `BlockScan`.

use cubecl::prelude::*;

use super::config::{LEAF_TOTALS, groups_of, tiles_of};
use super::operator::{ScanOp, State, combine};
use super::prefixes::snapshot;
use crate::algebra::tree::FAN_OUT;
use crate::gpu::arithmetic::opaque::zero;

/// Shared memory through which a team's units learn each other's totals. A *group* is the leaves
/// under one parent.
#[derive(CubeType)]
pub(crate) struct CubeScan {
    leaves: Shared<[State]>,
    groups: Shared<[State]>,
    tiles: Shared<[State]>,
    /// Units in a team, and teams in the cube.
    #[cube(comptime)]
    count: usize,
    #[cube(comptime)]
    teams: usize,
}

#[cube]
impl CubeScan {
    pub fn new(#[comptime] leaves: usize, #[comptime] teams: usize) -> CubeScan {
        CubeScan {
            leaves: Shared::new_slice(LEAF_TOTALS),
            groups: Shared::new_slice(comptime![groups_of(leaves)]),
            tiles: Shared::new_slice(comptime![tiles_of(leaves)]),
            count: leaves,
            teams,
        }
    }

    /// Does the levels within a tile: appends their prefixes, and returns the tile's total. `place`
    /// numbers the cube's leaves, team by team.
    ///
    /// `seed` is the identity, or the total of the tile's earlier parts. A tile in parts is one group,
    /// and the unit that scans it belongs to its team.
    pub fn scan(
        &mut self,
        place: usize,
        leaf_total: State,
        seed: State,
        prefixes: &mut Sequence<State>,
        #[comptime] op: ScanOp,
    ) -> State {
        let (leaves, teams) = (comptime![self.count], comptime![self.teams]);
        let children = comptime![leaves.min(FAN_OUT)];
        let groups = comptime![leaves / children];
        let unit_pos = UNIT_POS as usize;
        let mut total = leaf_total;
        if comptime![leaves > 1] {
            // One unit scans the leaves of each group, and then one the groups of each tile.
            self.leaves[padded(place)] = leaf_total;
            sync_cube();
            if unit_pos < comptime![teams * groups] {
                let first = padded(unit_pos * children);
                self.groups[unit_pos] = scan_siblings(&mut self.leaves, first, seed, children, op);
            }
            sync_cube();
            if comptime![groups > 1] {
                if unit_pos < teams {
                    self.tiles[unit_pos] =
                        scan_siblings(&mut self.groups, unit_pos * groups, seed, groups, op);
                }
                sync_cube();
            }
            prefixes.push(snapshot(self.leaves[padded(place)]));
            total = self.groups[place / children];
            if comptime![groups > 1] {
                prefixes.push(snapshot(total));
                total = self.tiles[place / leaves];
            }
        }
        total
    }
}

/// Replaces the totals of `count` siblings with their prefixes, and returns their parent's total.
#[cube]
fn scan_siblings(
    totals: &mut Shared<[State]>,
    first: usize,
    seed: State,
    #[comptime] count: usize,
    #[comptime] op: ScanOp,
) -> State {
    // A compiler that can tell the loads from the stores does them all first. States with a gain would
    // then spill from the registers.
    let stored =
        if comptime![op.operator.signature().has_gain] { first + zero() as usize } else { first };
    let mut running = seed;
    #[unroll]
    for sibling in 0..count {
        let after = combine(running, totals[first + sibling], op);
        totals[stored + sibling] = running;
        running = after;
    }
    running
}

/// A gap after each group keeps the units that scan the groups on different banks.
#[cube]
fn padded(place: usize) -> usize {
    place + place / FAN_OUT
}
