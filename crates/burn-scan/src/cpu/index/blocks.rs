//! The order in which a row's values are added, as docs/numerics.md states it.

use bytemuck::Zeroable;
use half::{bf16, f16};

use crate::algebra::tree::INDEX_BLOCK;
use crate::cpu::memory::scratch;
use crate::cpu::simd::number::Number;

/// A type that can be added at indices.
pub(super) trait Addend: Number {
    /// What it is summed in: f32 for a half, which must not be rounded after each addition.
    type Sum: Addend<Sum = Self::Sum>;

    fn plus(sum: Self::Sum, other: Self::Sum) -> Self::Sum;
}

macro_rules! addends {
    ($($type:ty => $sum:ty, $plus:expr;)+) => {$(
        impl Addend for $type {
            type Sum = $sum;

            #[inline(always)]
            fn plus(sum: $sum, other: $sum) -> $sum { $plus(sum, other) }
        }
    )+};
}
addends! {
    f64 => f64, std::ops::Add::add; f32 => f32, std::ops::Add::add;
    f16 => f32, std::ops::Add::add; bf16 => f32, std::ops::Add::add;
    u8 => u8, u8::wrapping_add; u16 => u16, u16::wrapping_add;
    u32 => u32, u32::wrapping_add; u64 => u64, u64::wrapping_add;
}

/// Adds one row to another, in the type of the first.
#[inline(always)]
pub(super) fn add_row<S: Addend, T: Number>(sums: &mut [S], values: &[T]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum = S::plus(sum.cast(), value.cast()).cast();
    }
}

/// The sums of several rows, each of which is given its values one at a time.
pub(super) struct BlockSums<T: Addend> {
    width: usize,
    /// For each row, the sum that takes its next value: a block, or after the last one its total.
    open: Vec<T::Sum>,
    /// For each row, how many more values that sum takes.
    room: Vec<usize>,
    /// For each row, its total, and then its unfinished block of each level from the second.
    upper: Vec<T::Sum>,
    levels: usize,
    /// For each row, the whole blocks of the first level that it gets in all, and that it has had.
    blocks: Vec<[usize; 2]>,
}

const BLOCK_BITS: u32 = INDEX_BLOCK.ilog2();

impl<T: Addend> BlockSums<T> {
    /// For `rows` rows, none of which gets more than `most` values.
    pub fn new(rows: usize, width: usize, most: usize) -> Self {
        let levels = most.max(INDEX_BLOCK).ilog(INDEX_BLOCK) as usize;
        Self {
            width,
            open: scratch::zeroed(rows * width),
            room: scratch::zeroed(rows),
            upper: scratch::zeroed(rows * levels * width),
            levels,
            blocks: scratch::zeroed(rows),
        }
    }

    /// Starts a row that gets `count` values. A row that has had all of its own may start again.
    #[inline(always)]
    pub fn start(&mut self, row: usize, count: usize, from: &[T]) {
        self.blocks[row] = [count / INDEX_BLOCK, 0];
        let total = &mut self.upper[row * self.levels * self.width..][..self.width];
        total.iter_mut().zip(from).for_each(|(sum, start)| *sum = start.cast());
        self.open_next(row);
    }

    #[inline(always)]
    pub fn add(&mut self, row: usize, values: &[T]) {
        add_row(&mut self.open[row * values.len()..][..values.len()], values);
        self.room[row] -= 1;
        if self.room[row] == 0 {
            self.close_block(row);
        }
    }

    #[inline(always)]
    pub fn finish(&self, row: usize, to: &mut [T]) {
        let total = &self.open[row * self.width..][..self.width];
        to.iter_mut().zip(total).for_each(|(value, sum)| *value = sum.cast());
    }

    /// Adds the open block to its parent, and each parent that this fills to its own.
    #[cold]
    fn close_block(&mut self, row: usize) {
        let (width, [count, had]) = (self.width, self.blocks[row]);
        self.blocks[row][1] = had + 1;
        let upper = &mut self.upper[row * self.levels * width..][..self.levels * width];
        // A block has a whole ancestor for each digit up to the highest in which its number differs
        // from the count.
        let ancestors = ((count ^ had).ilog2() / BLOCK_BITS) as usize;
        add_row(&mut upper[ancestors.min(1) * width..], &self.open[row * width..][..width]);

        let full = ancestors.min(((had + 1).trailing_zeros() / BLOCK_BITS) as usize);
        for level in 1..=full {
            let (total, rest) = upper.split_at_mut(level * width);
            let (block, parent) = rest.split_at_mut(width);
            add_row(if level == ancestors { total } else { parent }, block);
            block.fill(Zeroable::zeroed());
        }
        self.open_next(row);
    }

    fn open_next(&mut self, row: usize) {
        let (open, [count, had]) =
            (&mut self.open[row * self.width..][..self.width], self.blocks[row]);
        if had < count {
            open.fill(Zeroable::zeroed());
            self.room[row] = INDEX_BLOCK;
        } else {
            open.copy_from_slice(&self.upper[row * self.levels * self.width..][..self.width]);
            self.room[row] = usize::MAX;
        }
    }
}
