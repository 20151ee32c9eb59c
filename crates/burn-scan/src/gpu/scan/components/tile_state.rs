//! What cubes publish to each other during a look-back, as in CUB's `ScanTileState`.

use cubecl::prelude::*;

use super::operator::State;

/// Stands for a total that has not arrived: -1.5e-38, or about -2^31. A true total with these bits
/// only costs time, since the fallback takes every word as it is.
pub(crate) const ABSENT: u32 = 0x80A5_A5A5;

#[derive(CubeType, CubeLaunch)]
pub(crate) struct TileState {
    totals: Box<[Atomic<u32>]>,
    stalls: Box<[Atomic<u32>]>,
    pub max_polls: usize,
}

#[cube]
impl TileState {
    pub fn publish(&self, slot: usize, total: State) {
        self.totals[slot].store(u32::reinterpret(total.extract(0usize)));
    }

    pub fn poll(&self, slot: usize) -> u32 {
        self.totals[slot].load()
    }

    /// Polls until a total has arrived, or `max_polls` times.
    pub fn wait(&self, slot: usize) -> u32 {
        let mut word = ABSENT.runtime();
        let mut gives_up = false;
        let mut polls = 0usize;
        while word == ABSENT && !gives_up {
            word = self.poll(slot);
            polls += 1;
            // Gives up once any cube has stalled, or the rest of its lane would each wait in turn.
            gives_up = self.stalls[0usize].load() > 0 || polls >= self.max_polls;
        }
        word
    }

    pub fn list_stall(&self, cube: usize) {
        let entry = self.stalls[0usize].fetch_add(1u32) as usize;
        self.stalls[entry + 1].store(cube as u32);
    }
}
