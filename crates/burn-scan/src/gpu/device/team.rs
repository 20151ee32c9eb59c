//! Teams: runs of units in a cube that share one piece of work. Their size is a power of two.

use cubecl::prelude::*;

use super::limits::UNITS;

/// The number of this unit's team in the grid, and the unit's place in it.
#[cube]
pub(crate) fn team_and_member(#[comptime] team: usize) -> (usize, usize) {
    (CUBE_POS * comptime![UNITS / team] + UNIT_POS as usize / team, UNIT_POS as usize % team)
}

/// In the first unit of each team, the sum of all its units' values. All units of the cube call this together.
#[cube]
pub(crate) fn sum_team<A: Float, N: Size>(
    own: Vector<A, N>,
    #[comptime] team: usize,
) -> Vector<A, N> {
    let (unit, mut total) = (UNIT_POS as usize, own);
    let mut shared = Shared::<[Vector<A, N>]>::new_slice(UNITS);
    #[unroll]
    for level in 0..comptime![team.ilog2() as usize] {
        let half = comptime![team >> (level + 1)];
        if unit % team < 2 * half {
            shared[unit] = total;
        }
        sync_cube();
        if unit % team < half {
            total += shared[unit + half];
        }
    }
    total
}
