//! Sorts long lanes with the radix sort. All lanes are one list, which is sorted by each word of the keys from
//! the lowest up, and last by lane.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::keys::KeyList;
use super::lanes::{Lanes, SortJob};
use super::radix;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{buffer, scratch, sequence, types};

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
    let mut items: Option<CubeTensor> = None;
    for (word, greatest) in low.into_iter().chain([(Word::High, u32::MAX)]).chain(lane) {
        let (keys, (lanes, dtypes)) = (scratch(job.x, elements, DType::U32), job.bind());
        let (grid, earlier) =
            (job.limits.grid_of_units(elements), sequence(items.as_ref().map(buffer)));
        find_words::launch(
            client,
            grid,
            cube_dim(),
            lanes,
            earlier,
            buffer(&keys),
            word,
            types(dtypes),
        );
        let digit_bits = job.limits.tuning.digit_bits;
        items = Some(
            radix::sort(&KeyList::of(&keys), items.as_ref(), greatest, digit_bits, job.limits)
                .items,
        );
    }
    let (lanes, [stored, _]) = job.bind();
    write_first::launch(
        client,
        job.limits.grid_of_units(job.count * job.call.k),
        cube_dim(),
        lanes,
        buffer(&items.expect("a sort by the high word")),
        buffer(values),
        buffer(positions),
        types([stored, positions.dtype]),
    );
}

/// One word of the key of each of the `items`, or before the first sort, of each element.
#[cube(launch)]
fn find_words<E: Numeric, A: Numeric>(
    lanes: &Lanes<E>,
    items: &Sequence<Box<[u32]>>,
    words: &mut [u32],
    #[comptime] word: Word,
    #[define(E, A)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < lanes.count * lanes.len {
        let item = if items.len().comptime() > 0 {
            items[0usize][ABSOLUTE_POS] as usize
        } else {
            ABSOLUTE_POS
        };
        if comptime![word == Word::Lane] {
            words[ABSOLUTE_POS] = (item / lanes.len) as u32;
        } else {
            let ranked = lanes.rank::<A>(item / lanes.len, item % lanes.len);
            words[ABSOLUTE_POS] =
                if comptime![word == Word::Low] { ranked.low } else { ranked.high };
        }
    }
}

#[cube(launch)]
fn write_first<E: Numeric, P: Numeric>(
    lanes: &Lanes<E>,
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
