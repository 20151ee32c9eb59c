//! The first `k` of a long lane, which is read only once.
//!
//! The lane is dealt into groups, and each group's first element is its *winner*. The first `k` elements must
//! lie in the groups of the first `k` winners. The winners are dealt into groups in the same way, until they fit
//! in a tile. Each level then sorts only the members of the groups that the level above has chosen.
//!
//! Every level has a power of two of groups, so a position's group is that position modulo their number.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::lanes::{Lanes, Ranked, SortJob};
use super::tile::{self, Candidates};
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{buffer, scratch, sequence, types};

const LARGEST_GROUP: usize = 64;

pub(super) fn run(job: &SortJob, [values, positions]: &[CubeTensor; 2]) {
    let tile = tile::len(job.x.dtype, job.limits);
    let members = 1 << (tile / job.call.k).min(LARGEST_GROUP).ilog2();
    let list = |len: usize| scratch(job.x, job.count * len, DType::U32);

    let mut levels = vec![(None, job.len)];
    while let Some((below, entries)) = levels.last().filter(|(_, entries)| *entries > tile) {
        let groups = (entries.next_power_of_two() / members).max(tile);
        let vector = if below.is_none() { job.vector() } else { 1 };
        let (winners, (lanes, dtypes)) = (list(groups), job.bind(vector));
        find_winners::launch(
            &winners.client,
            job.limits.grid_of_units(job.count * groups / vector),
            cube_dim(),
            vector,
            lanes,
            sequence(below.as_ref().map(buffer)),
            buffer(&winners),
            *entries,
            groups,
            types(dtypes),
        );
        levels.push((Some(winners), groups));
    }

    let mut above: Option<(CubeTensor, usize)> = None;
    for (winners, entries) in levels.into_iter().rev() {
        let chosen = above.as_ref().map(|(chosen, groups)| (chosen, *groups));
        let output = if winners.is_some() { list(job.call.k) } else { positions.clone() };
        let values = winners.is_none().then_some(values);
        tile::sort(job, Candidates { winners: winners.as_ref(), entries, chosen }, values, &output);
        above = Some((output, entries));
    }
}

/// A unit has a vector of groups of the level `below`. Neighbouring units read neighbouring entries.
#[cube(launch)]
fn find_winners<E: Numeric, A: Numeric, N: Size>(
    lanes: &Lanes<E, N>,
    below: &Sequence<Box<[u32]>>,
    winners: &mut [Vector<u32, N>],
    entries: usize,
    groups: usize,
    #[define(E, A)] _types: [ElemType; 2],
) {
    let (first, last) = (ABSOLUTE_POS * N::value(), Vector::<u32, N>::new(u32::MAX));
    let lane = first / groups;
    if lane < lanes.count {
        let (mut high, mut low, mut position) = (last, last, last);
        for entry in range_stepped(first % groups, entries, groups) {
            let mut member = entry;
            if below.len().comptime() > 0 {
                member = below[0usize][lane * entries + entry] as usize;
            }
            let ranked = lanes.rank_vector::<A>(lane, member);
            #[unroll]
            for slot in 0..N::value() {
                let best = Ranked {
                    high: high.extract(slot),
                    low: low.extract(slot),
                    position: position.extract(slot),
                };
                if ranked.index(slot).precedes(&best) {
                    high.insert(slot, ranked.index(slot).high);
                    low.insert(slot, ranked.index(slot).low);
                    position.insert(slot, ranked.index(slot).position);
                }
            }
        }
        winners[ABSOLUTE_POS] = position;
    }
}
