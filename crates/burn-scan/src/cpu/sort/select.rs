//! Finds the first `k` elements of a lane in sorted order.
//!
//! For a small `k`, the start of the lane is dealt into groups. At least `k` elements are no greater than the
//! `k`th least of the groups' minima, so only the few elements up to that bound are sorted.

use fearless_simd::Level;

use super::keys::{Bits, KeyOrder, Ranked};
use crate::cpu::memory::scratch;
use crate::cpu::parallel::for_each_piece;
use crate::cpu::vectorized;

/// The keys that are compared with the bound at once.
const RUN: usize = 32;
/// The most elements in a group. The rest of a long lane is read only once.
const ROUNDS: usize = 64;

pub(super) struct Selector<B: Bits> {
    order: KeyOrder<B>,
    k: usize,
    /// One for each group, or none if the whole lane is ranked.
    minima: Vec<B>,
    ranked: Vec<B::Ranked>,
    threads: usize,
    simd_level: Level,
}

impl<B: Bits> Selector<B> {
    pub fn new(
        order: KeyOrder<B>,
        len: usize,
        k: usize,
        threads: usize,
        simd_level: Level,
    ) -> Self {
        let groups = Some((2 * k).next_multiple_of(RUN / 2)).filter(|&groups| 4 * groups <= len);
        let (minima, room) = groups.map_or((0, len), |groups| (groups, 2 * groups + RUN));
        Self {
            order,
            k,
            minima: scratch::zeroed(minima),
            ranked: scratch::zeroed(room),
            threads,
            simd_level,
        }
    }

    pub fn first_in_order(&mut self, lane: &[B]) -> &[B::Ranked] {
        let order = self.order;
        let count = vectorized(
            self.simd_level,
            #[inline(always)]
            || {
                if !self.minima.is_empty() {
                    let bound = self.find_bound(lane);
                    return self.rank_up_to(lane, bound);
                }
                for (position, (ranked, &bits)) in self.ranked.iter_mut().zip(lane).enumerate() {
                    *ranked = order.key(bits).at(position);
                }
                lane.len()
            },
        );
        sort_first(&mut self.ranked[..count], self.k, self.threads);
        &self.ranked[..self.k]
    }

    #[inline(always)]
    fn find_bound(&mut self, lane: &[B]) -> B {
        let (order, minima) = (self.order, &mut self.minima[..]);
        minima.fill(!B::zeroed());
        for round in lane.chunks_exact(minima.len()).take(ROUNDS) {
            let parts = minima.as_chunks_mut::<{ RUN / 2 }>().0.iter_mut();
            for (minima, round) in parts.zip(round.as_chunks::<{ RUN / 2 }>().0) {
                let mut least = *minima;
                for (least, &bits) in least.iter_mut().zip(round) {
                    *least = order.key(bits).min(*least);
                }
                *minima = least;
            }
        }
        self.ranked.iter_mut().zip(&*minima).for_each(|(ranked, minimum)| *ranked = minimum.at(0));
        B::key_of(keep_least(&mut self.ranked[..minima.len()], self.k))
    }

    /// Ranks the elements whose keys are at most `bound`, and gives their number. When they fill the list, as
    /// ties can, it keeps the first `k` and lowers the bound.
    #[inline(always)]
    fn rank_up_to(&mut self, lane: &[B], mut bound: B) -> usize {
        let (order, mut count) = (self.order, 0);
        for (first, run) in (0..).step_by(RUN).zip(lane.chunks(RUN)) {
            let mut passed = match run.as_array::<RUN>() {
                Some(whole) => at_most(order, whole, bound),
                None => at_most(order, run, bound),
            };
            while passed != 0 {
                let place = passed.trailing_zeros() as usize;
                self.ranked[count] = order.key(run[place]).at(first + place);
                (count, passed) = (count + 1, passed & (passed - 1));
            }
            if count + RUN > self.ranked.len() {
                let greatest = B::key_of(keep_least(&mut self.ranked[..count], self.k));
                count = self.k;
                // A later element with the same key would lose.
                if greatest == B::zeroed() {
                    break;
                }
                bound = greatest.minus(B::of_i64(1));
            }
        }
        count
    }
}

/// A bit for each element of a run whose key is at most `bound`.
#[inline(always)]
fn at_most<B: Bits>(order: KeyOrder<B>, run: &[B], bound: B) -> u32 {
    let mut passed = 0;
    for (&bits, place) in run.iter().zip(0..RUN) {
        passed |= u32::from(order.key(bits) <= bound) << place;
    }
    passed
}

/// Moves the least `k` to the front, and gives the greatest of those.
#[inline(never)]
fn keep_least<R: Ranked>(ranked: &mut [R], k: usize) -> R {
    *ranked.select_nth_unstable(k - 1).1
}

/// Sorts the least `k` at the front. Several threads each sort a range of ranks.
fn sort_first<R: Ranked>(ranked: &mut [R], k: usize, threads: usize) {
    if ranked.len() > 2 * k {
        keep_least(ranked, k);
        return sort_first(&mut ranked[..k], k, threads);
    }
    if threads == 1 || ranked.len() < RUN * threads {
        return ranked.sort_unstable();
    }
    keep_apart(ranked, ranked.len().div_ceil(threads));
    for_each_piece(
        ranked.chunks_mut(ranked.len().div_ceil(threads)),
        threads,
        || (),
        |(), _, part| part.sort_unstable(),
    );
}

/// Moves each element into the part of `size` elements that has its rank.
fn keep_apart<R: Ranked>(ranked: &mut [R], size: usize) {
    let middle = ranked.len().div_ceil(size) / 2 * size;
    if middle > 0 {
        keep_least(ranked, middle);
        keep_apart(&mut ranked[..middle], size);
        keep_apart(&mut ranked[middle..], size);
    }
}
