//! Sorts long lanes with the radix sort. All lanes are one list, which is sorted by each word of the keys from
//! the lowest up, and last by lane.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::keys::Sorted;
use super::lanes::{Lanes, SortJob};
use super::radix;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{buffer, scratch, types};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Word {
    Low,
    High,
    Lane,
}

pub(super) fn run(job: &SortJob, [values, positions]: &[CubeTensor; 2]) {
    let (client, elements) = (&values.client, job.count * job.len);
    let low = (job.x.dtype.size() == 8).then_some((Word::Low, u32::MAX));
    let lane = (job.count > 1).then_some((Word::Lane, job.count as u32 - 1));
    let list = || scratch(job.x, elements, DType::U32);
    let [mut sorted, mut spare] = [(); 2].map(|()| Sorted { keys: list(), items: list() });
    for (place, (word, greatest)) in
        low.into_iter().chain([(Word::High, u32::MAX)]).chain(lane).enumerate()
    {
        // Only the first word is read in the order of the elements.
        let vector = if place == 0 { job.vector() } else { 1 };
        let ((lanes, dtypes), grid) =
            (job.bind(vector), job.limits.grid_of_units(elements / vector));
        let (keys, items) = (buffer(&sorted.keys), buffer(&sorted.items));
        find_words::launch(
            client,
            grid,
            cube_dim(),
            vector,
            lanes,
            items,
            keys,
            word,
            place == 0,
            types(dtypes),
        );
        radix::sort_further(
            [&mut sorted, &mut spare],
            0..=greatest.ilog2(),
            job.limits.tuning.digit_bits,
            job.limits,
        );
    }
    let (lanes, [stored, _]) = job.bind(1);
    write_first::launch(
        client,
        job.limits.grid_of_units(job.count * job.call.k),
        cube_dim(),
        lanes,
        buffer(&sorted.items),
        buffer(values),
        buffer(positions),
        types([stored, positions.dtype]),
    );
}

/// One word of the key of each of the `items`. For the first word, it also numbers those.
#[cube(launch)]
fn find_words<E: Numeric, A: Numeric, N: Size>(
    lanes: &Lanes<E, N>,
    items: &mut [Vector<u32, N>],
    words: &mut [Vector<u32, N>],
    #[comptime] word: Word,
    #[comptime] is_first: bool,
    #[define(E, A)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS * N::value() < lanes.count * lanes.len {
        let first = if is_first {
            ABSOLUTE_POS * N::value()
        } else {
            items[ABSOLUTE_POS].extract(0usize) as usize
        };
        let (mut found, mut numbers) = (Vector::new((first / lanes.len) as u32), Vector::new(0u32));
        if comptime![word != Word::Lane] {
            let ranked = lanes.rank_vector::<A>(first / lanes.len, first % lanes.len);
            #[unroll]
            for slot in 0..N::value() {
                found.insert(
                    slot,
                    if comptime![word == Word::Low] {
                        ranked.index(slot).low
                    } else {
                        ranked.index(slot).high
                    },
                );
                numbers.insert(slot, (first + slot) as u32);
            }
        }
        words[ABSOLUTE_POS] = found;
        if is_first {
            items[ABSOLUTE_POS] = numbers;
        }
    }
}

#[cube(launch)]
fn write_first<E: Numeric, P: Numeric>(
    lanes: &Lanes<E, Const<1>>,
    items: &[u32],
    values: &mut [E],
    positions: &mut [P],
    #[define(E, P)] _types: [ElemType; 2],
) {
    let lane = ABSOLUTE_POS / lanes.k;
    if lane < lanes.count {
        let position = items[lane * lanes.len + ABSOLUTE_POS % lanes.k] as usize - lane * lanes.len;
        values[ABSOLUTE_POS] = lanes.element(lane, position);
        positions[ABSOLUTE_POS] = P::cast_from(position);
    }
}
