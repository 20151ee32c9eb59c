//! A bitonic network in shared memory (Batcher, "Sorting networks and their applications", 1968).

use cubecl::prelude::*;

use super::lanes::Ranked;
use crate::gpu::device::limits::UNITS;

#[derive(CubeType)]
pub(in crate::gpu) struct Tile {
    highs: Shared<[u32]>,
    lows: Sequence<Shared<[u32]>>,
    positions: Shared<[u32]>,
}

#[cube]
impl Tile {
    /// Without `has_low_words`, the low word of every key is zero.
    pub fn new(#[comptime] len: usize, #[comptime] has_low_words: bool) -> Tile {
        let mut lows = Sequence::<Shared<[u32]>>::new();
        if has_low_words {
            lows.push(Shared::new_slice(len));
        }
        Tile { highs: Shared::new_slice(len), lows, positions: Shared::new_slice(len) }
    }

    pub fn get(&self, slot: usize) -> Ranked {
        let mut low = 0u32;
        if self.lows.len().comptime() > 0 {
            low = self.lows[0usize][slot];
        }
        Ranked { high: self.highs[slot], low, position: self.positions[slot] }
    }

    pub fn set(&mut self, slot: usize, ranked: &Ranked) {
        self.highs[slot] = ranked.high;
        self.positions[slot] = ranked.position;
        if self.lows.len().comptime() > 0 {
            self.lows.index_mut(0usize)[slot] = ranked.low;
        }
    }

    /// Makes a slot sort last.
    pub fn clear(&mut self, slot: usize) {
        self.set(slot, &Ranked { high: u32::MAX, low: u32::MAX, position: u32::MAX });
    }

    /// Sorts each run of `2^width_bits` among the first `slots`. It begins and ends with a barrier.
    pub fn sort(&mut self, width_bits: usize, slots: usize) {
        for merged_bits in 0..width_bits {
            for step in 0..merged_bits + 1 {
                sync_cube();
                // The first step of a merge compares mirrored slots, so every run is ascending.
                let stride = 1usize << (merged_bits - step);
                let across = select(step == 0, 2 * stride - 1, stride);
                for pair in range_stepped(UNIT_POS as usize, slots / 2, UNITS) {
                    let lower = 2 * pair - (pair & (stride - 1));
                    let (first, second) = (self.get(lower), self.get(lower ^ across));
                    if second.precedes(&first) {
                        self.set(lower, &second);
                        self.set(lower ^ across, &first);
                    }
                }
            }
        }
        sync_cube();
    }
}
