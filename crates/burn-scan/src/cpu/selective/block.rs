//! One value for each channel of a block, with arithmetic that the compiler turns into vectors.

use std::ops::{Add, AddAssign, Mul};

use bytemuck::Zeroable;

use crate::cpu::number::Accumulator;

/// The channels in a block.
pub(super) const WIDTH: usize = 16;

#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct Block<V>(pub [V; WIDTH]);

// SAFETY: it holds nothing but values for which zeros are valid.
unsafe impl<V: Zeroable> Zeroable for Block<V> {}

impl<V: Accumulator> Block<V> {
    #[inline(always)]
    fn zip(mut self, other: Self, join: impl Fn(V, V) -> V) -> Self {
        for channel in 0..WIDTH {
            self.0[channel] = join(self.0[channel], other.0[channel]);
        }
        self
    }

    #[inline(always)]
    pub fn exp(mut self) -> Self {
        for value in &mut self.0 {
            *value = value.exponential();
        }
        self
    }

    /// The sum over the channels, in halves.
    #[inline(always)]
    pub fn sum(mut self) -> V {
        for level in (0..WIDTH.ilog2()).rev() {
            for channel in 0..1 << level {
                self.0[channel] = self.0[channel].plus(self.0[channel + (1 << level)]);
            }
        }
        self.0[0]
    }
}

impl<V: Accumulator> Add for Block<V> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.zip(other, V::plus)
    }
}

impl<V: Accumulator> AddAssign for Block<V> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<V: Accumulator> Mul for Block<V> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        self.zip(other, V::times)
    }
}

impl<V: Accumulator> Mul<V> for Block<V> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: V) -> Self {
        self * Self([factor; WIDTH])
    }
}
