//! The values that edges carry.

use std::borrow::Cow;
use std::hint::select_unpredictable;

use fearless_simd::Level;

use super::ends::Rows;
use super::winners::winner;
use crate::cpu::memory::scratch;
use crate::cpu::simd::number::Accumulator;

/// What each edge carries: the row of `table` that it comes `from`, where it has won, times its weights.
pub(super) struct Messages<'a, A: Clone> {
    pub table: Rows<'a, A>,
    pub from: &'a [i32],
    pub weights: Option<Cow<'a, [A]>>,
    pub heads: usize,
    pub head_width: usize,
    pub winners: Option<Rows<'a, i32>>,
    pub simd_level: Level,
}

/// One thread's rows of working memory.
pub(super) struct Scratch<A> {
    pub read: Vec<A>,
    pub winners: Vec<i32>,
    won: Vec<A>,
    weighted: Vec<A>,
}

impl<A: Accumulator> Messages<'_, A> {
    pub fn scratch(&self) -> Scratch<A> {
        let [read, won, weighted] = [(); 3].map(|()| scratch::zeroed(self.table.width));
        Scratch { read, winners: scratch::zeroed(self.table.width), won, weighted }
    }

    #[inline(always)]
    pub fn prefetch(&self, edge: usize) {
        self.table.prefetch(self.from[edge] as usize);
        if let Some(winners) = &self.winners {
            winners.prefetch(self.from[edge] as usize);
        }
    }

    #[inline(always)]
    pub fn get<'b>(&'b self, edge: usize, scratch: &'b mut Scratch<A>) -> &'b [A] {
        let Scratch { read, winners: own_winners, won, weighted } = scratch;
        let mut row = self.table.get(self.from[edge] as usize, read);
        if let Some(winners) = &self.winners {
            let winners = winners.get(self.from[edge] as usize, own_winners);
            for ((won, &value), &holder) in won.iter_mut().zip(row).zip(winners) {
                *won = select_unpredictable(holder == winner(edge, 1), value, A::zeroed());
            }
            row = won;
        }
        let Some(weights) = &self.weights else { return row };
        self.weigh(row, &weights[edge * self.heads..], weighted, |_, product| product);
        weighted
    }

    /// Joins each element of `to` with that of `row` times its head's weight.
    #[inline(always)]
    pub fn weigh(&self, row: &[A], weights: &[A], to: &mut [A], join: impl Fn(A, A) -> A) {
        for (head, &weight) in weights[..self.heads].iter().enumerate() {
            let columns = head * self.head_width..(head + 1) * self.head_width;
            for (to, value) in to[columns.clone()].iter_mut().zip(&row[columns]) {
                *to = join(*to, value.times(weight));
            }
        }
    }
}
