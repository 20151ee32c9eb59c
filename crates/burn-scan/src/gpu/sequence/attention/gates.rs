//! Turns the staged logarithms of the gates into the factors that a walk applies.
//!
//! A state that is multiplied by a gate near 1 rounds the same way at every token, and so drifts. Slow gates
//! are therefore *deferred*: their logarithms are summed, and the state in the registers lacks that decay until
//! the sum has grown. Meanwhile whatever reads the state is multiplied by the decay, and whatever is added to it
//! is divided by the decay, which is always near 1.

use cubecl::prelude::*;

use super::shape::Shape;
use super::window::TILE;
use crate::gpu::arithmetic::math::exp;
use crate::gpu::device::limits::UNITS;

/// A sum of logarithms is deferred while it is less than this.
const MOST_DEFERRED: f32 = 1. / 16.;

/// The sums that a unit has deferred, for every 256th key.
#[derive(CubeType)]
pub(super) struct Deferred<A: Float> {
    sums: Array<A>,
    #[cube(comptime)]
    shape: Shape,
    #[cube(comptime)]
    has_beta: bool,
    /// Whether the walk stores its state at the edge of each tile.
    #[cube(comptime)]
    stores_tiles: bool,
    #[cube(comptime)]
    is_reverse: bool,
}

#[cube]
impl<A: Float> Deferred<A> {
    pub fn new(
        #[comptime] shape: Shape,
        #[comptime] has_beta: bool,
        #[comptime] stores_tiles: bool,
        #[comptime] is_reverse: bool,
    ) -> Deferred<A> {
        let rounds = comptime![shape.padded_keys().div_ceil(UNITS)];
        let mut sums = Array::<A>::new(rounds);
        #[unroll]
        for round in 0..rounds {
            sums[round] = A::from_int(0);
        }
        Deferred::<A> { sums, shape, has_beta, stores_tiles, is_reverse }
    }

    /// Takes the tokens that are staged from `step` on, of the `count` in the window.
    pub fn apply(
        &mut self,
        queries: &mut Shared<[A]>,
        keys: &mut Shared<[A]>,
        gates: &mut Shared<[A]>,
        step: usize,
        count: usize,
    ) {
        let (padded_keys, is_reverse) =
            (comptime![self.shape.padded_keys()], comptime![self.is_reverse]);
        let (written, one) = (comptime![self.shape.written_keys], A::from_int(1));
        #[unroll]
        for round in 0..comptime![padded_keys.div_ceil(UNITS)] {
            let key = UNIT_POS as usize + comptime![round * UNITS];
            if key < padded_keys {
                for ahead in 0..comptime![self.shape.staged_tokens] {
                    let (at, left) =
                        (ahead * padded_keys + key, count - min(step + ahead + 1, count));
                    if comptime![self.shape.defers] {
                        let (before, sum) = (self.sums[round], self.sums[round] + gates[at]);
                        // A state that is stored must lack nothing.
                        let mut is_stored = left == 0;
                        if comptime![self.stores_tiles] {
                            let edge = if is_reverse { left } else { step + ahead + 1 };
                            is_stored = is_stored || edge % TILE == 0;
                        }
                        let is_slow = sum.abs() < A::new(MOST_DEFERRED);
                        let waits = is_slow && !is_stored;
                        self.sums[round] = select(waits, sum, A::from_int(0));
                        gates[at] = select(
                            waits,
                            one,
                            select(is_slow, exp_near_zero::<A>(sum), exp::<A>(sum)),
                        );

                        // In reverse, a token's gate comes after its other work.
                        let lacking = if is_reverse { before } else { self.sums[round] };
                        let (decay, inverse) =
                            (exp_near_zero::<A>(lacking), exp_near_zero::<A>(-lacking));
                        let key = keys[at];
                        if comptime![is_reverse || !self.stores_tiles] {
                            queries[at] *= if is_reverse { inverse } else { decay };
                        }
                        if comptime![self.has_beta || !is_reverse] {
                            keys[written + at] = key * inverse;
                        }
                        if comptime![self.has_beta || is_reverse] {
                            keys[at] = key * decay;
                        }
                    } else {
                        gates[at] = exp::<A>(gates[at]);
                    }
                }
            }
        }
    }
}

/// `e^x` up to [`MOST_DEFERRED`], rounded correctly but for a small share of the last place. A GPU's own may be
/// off by several, always in the same direction.
#[cube]
fn exp_near_zero<A: Float>(x: A) -> A {
    let series = A::new(0.5) + x * (A::new(comptime![1. / 6.]) + x * A::new(comptime![1. / 24.]));
    A::from_int(1) + x * (A::from_int(1) + x * series)
}
