//! Sorts short lanes in shared memory. A cube takes as many lanes as fill its tile.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::lanes::{Lanes, SortJob};
use super::network::Tile;
use crate::gpu::device::limits::{Limits, UNITS, cube_dim};
use crate::gpu::device::tensor::{buffer, sequence, types};

const LONGEST: usize = 2048;

/// The elements in a tile. Each takes a word for its position, and one or two for its key.
pub(super) fn len(dtype: DType, limits: Limits) -> usize {
    if dtype.size() == 8 && limits.shared_bytes < 12 * LONGEST { LONGEST / 2 } else { LONGEST }
}

/// The elements of each lane that are sorted, from one level of a [tournament](super::tournament).
pub(super) struct Candidates<'a> {
    /// The position of each of the level's `entries`. At the lowest level, the entries are the positions.
    pub winners: Option<&'a CubeTensor>,
    pub entries: usize,
    /// The `k` positions that the level above has chosen, and how many entries it has. Only the members of
    /// their groups are then sorted.
    pub chosen: Option<(&'a CubeTensor, usize)>,
}

/// Writes the first `k` of each lane's candidates.
pub(super) fn sort(
    job: &SortJob,
    candidates: Candidates,
    values: Option<&CubeTensor>,
    positions: &CubeTensor,
) {
    let Candidates { winners, entries, chosen } = candidates;
    let (groups, members) =
        chosen.map_or((1, entries), |(_, groups)| (groups, entries.div_ceil(groups)));
    let count = if chosen.is_some() { job.call.k * members } else { entries };
    let vector = if winners.is_none() && chosen.is_none() { job.vector() } else { 1 };
    let ((lanes, [stored, wide]), tile) = (job.bind(vector), len(job.x.dtype, job.limits));
    let width = count.next_power_of_two();
    sort_tiles::launch(
        &positions.client,
        job.limits.grid(job.count.div_ceil(tile / width)),
        cube_dim(),
        vector,
        lanes,
        LevelLaunch::new(
            sequence(winners.map(buffer)),
            sequence(chosen.map(|(chosen, _)| buffer(chosen))),
            entries,
            groups,
            members,
            count,
        ),
        sequence(values.map(buffer)),
        buffer(positions),
        width.ilog2() as usize,
        tile,
        types([stored, wide, positions.dtype]),
    );
}

#[derive(CubeType, CubeLaunch)]
struct Level {
    winners: Sequence<Box<[u32]>>,
    chosen: Sequence<Box<[u32]>>,
    entries: usize,
    groups: usize,
    members: usize,
    candidates: usize,
}

/// Each lane has `2^width_bits` slots of the tile. Those without a candidate sort last.
#[cube(launch)]
fn sort_tiles<E: Numeric, A: Numeric, P: Numeric, N: Size>(
    lanes: &Lanes<E, N>,
    level: &Level,
    values: &mut Sequence<Box<[E]>>,
    positions: &mut [P],
    width_bits: usize,
    #[comptime] tile_len: usize,
    #[define(E, A, P)] _types: [ElemType; 3],
) {
    let (unit, element) = (UNIT_POS as usize, elem_type_of::<A>());
    let mut tile = Tile::new(tile_len, comptime![element.size() == 8]);
    let first_lane = CUBE_POS * (tile_len.runtime() >> width_bits);

    let size = N::value();
    for slot in range_stepped(unit * size, tile_len, comptime![UNITS * size]) {
        let (lane, candidate) =
            (first_lane + (slot >> width_bits), slot & ((1usize << width_bits) - 1));
        #[unroll]
        for part in 0..size {
            tile.clear(slot + part);
        }
        if lane < lanes.count && candidate < level.candidates {
            let mut entry = candidate;
            if level.chosen.len().comptime() > 0 {
                let group = level.chosen[0usize][lane * lanes.k + candidate / level.members]
                    as usize
                    % level.groups;
                entry = group + candidate % level.members * level.groups;
            }
            if entry < level.entries {
                if level.winners.len().comptime() > 0 {
                    entry = level.winners[0usize][lane * level.entries + entry] as usize;
                }
                let ranked = lanes.rank_vector::<A>(lane, entry);
                #[unroll]
                for part in 0..size {
                    tile.set(slot + part, &ranked[part]);
                }
            }
        }
    }

    tile.sort(width_bits, tile_len.runtime());

    for slot in range_stepped(unit, tile_len, UNITS) {
        let (lane, rank) = (first_lane + (slot >> width_bits), slot & ((1usize << width_bits) - 1));
        if lane < lanes.count && rank < lanes.k {
            let position = tile.get(slot).position;
            positions[lane * lanes.k + rank] = P::cast_from(position);
            if values.len().comptime() > 0 {
                values.index_mut(0usize)[lane * lanes.k + rank] =
                    lanes.element(lane, position as usize);
            }
        }
    }
}
