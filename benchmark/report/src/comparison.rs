//! Our time beside Burn's, from one measurement at one shape.

use serde::Serialize;

use crate::side::median;

/// A side wins only if its slowest round beats the other's fastest by this factor.
const MARGIN: f64 = 1.1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Winner {
    Ours,
    Burn,
    /// The difference is within the noise.
    Neither,
}

/// The time of a call, and its speed as a share of a copy's.
#[derive(Clone, Copy, Serialize)]
pub struct Speed {
    pub ms: f64,
    pub share: f64,
}

#[derive(Serialize)]
pub struct Comparison {
    pub shape: [usize; 3],
    pub ours: Speed,
    pub burn: Speed,
    pub winner: Winner,
}

impl Speed {
    /// From the milliseconds of each round. `copy_ms` is for as many bytes as the call moves.
    pub(crate) fn new(rounds: &[f64], copy_ms: f64) -> Self {
        let ms = median(rounds.to_vec());
        Self { ms, share: copy_ms / ms }
    }
}

impl Comparison {
    /// The arguments are as for [`Speed::new`].
    pub(crate) fn new(shape: [usize; 3], ours: &[f64], burn: &[f64], copy_ms: f64) -> Self {
        let beats = |side: &[f64], other: &[f64]| {
            side.iter().all(|ms| other.iter().all(|other_ms| ms * MARGIN < *other_ms))
        };
        let winner = match (beats(ours, burn), beats(burn, ours)) {
            (true, _) => Winner::Ours,
            (_, true) => Winner::Burn,
            _ => Winner::Neither,
        };
        Self { shape, ours: Speed::new(ours, copy_ms), burn: Speed::new(burn, copy_ms), winner }
    }

    /// How many times as fast as Burn we are.
    pub fn ratio(&self) -> f64 {
        self.burn.ms / self.ours.ms
    }
}
