//! Finds the heavy rows: those that get a whole block of values or more.

use super::checked::{Index, row};
use crate::algebra::tree::INDEX_BLOCK;
use crate::cpu::memory::scratch;

/// Counts items in buckets of rows, a byte for each: a cheap proof that no row is heavy.
#[derive(Default)]
pub(super) struct Buckets(Vec<u8>);

impl Buckets {
    /// Few enough that a bucket of evenly spread items stays far below a block.
    const ITEMS_PER_BUCKET: usize = 16;
    /// Up to this many, each row has a bucket of its own.
    const FEW: usize = 4096;

    /// Whether no bucket gets a whole block. If so, `visit` has had each item's row and value. Ignored
    /// items are counted and visited too.
    #[inline(always)]
    pub fn are_light<I: Index, T: Copy>(
        &mut self,
        indices: &[I],
        rows: usize,
        values: &[T],
        mut visit: impl FnMut(usize, T),
    ) -> bool {
        let wanted = (indices.len() / Self::ITEMS_PER_BUCKET).max(Self::FEW);
        let len = wanted.min(rows).min(indices.len()).next_power_of_two();
        if indices.len() / len >= INDEX_BLOCK {
            return false;
        }
        if self.0.len() < len {
            self.0 = scratch::zeroed(len);
        }
        let counts = &mut self.0[..len];
        counts.fill(0);
        for (&index, &value) in indices.iter().zip(values) {
            let count = &mut counts[row(index) & (len - 1)];
            *count = count.wrapping_add(1);
            visit(row(index), value);
        }
        // Looking afterwards keeps the loop short. A count that wrapped is missing from the total.
        let total = |part: &[u8]| part.iter().map(|&count| u32::from(count)).sum::<u32>() as usize;
        usize::from(counts.iter().fold(0, |bits, count| bits | count)) < INDEX_BLOCK
            && counts.chunks(Self::FEW).map(total).sum::<usize>() == indices.len()
    }
}

pub(super) struct HeavyRows {
    /// Each heavy row and its count of values, in the order of rows.
    pub list: Vec<(usize, usize)>,
    /// For a heavy row, a block plus its place in the list. For any other, less than a block.
    places: Vec<usize>,
}

impl HeavyRows {
    pub fn new<I: Index>(indices: &[I], rows: usize) -> Self {
        let mut counts = scratch::zeroed::<usize>(rows);
        let mut list = scratch::with_capacity(rows.min(indices.len() / INDEX_BLOCK));
        for &index in indices {
            let Some(count) = counts.get_mut(row(index)) else { continue };
            *count += 1;
            if *count == INDEX_BLOCK {
                list.push((row(index), 0));
            }
        }
        list.sort_unstable();
        for (place, (row, count)) in list.iter_mut().enumerate() {
            *count = std::mem::replace(&mut counts[*row], INDEX_BLOCK + place);
        }
        Self { list, places: counts }
    }

    /// A row's place in the list, if it is heavy.
    #[inline(always)]
    pub fn place(&self, row: usize) -> Option<usize> {
        self.places[row].checked_sub(INDEX_BLOCK)
    }
}
