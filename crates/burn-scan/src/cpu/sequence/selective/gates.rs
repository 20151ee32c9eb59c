//! The gates at the two ends of their range: those that close, and those so slow that a loop would drift.

use super::operands::Tile;
use crate::call::MAY_CLOSE;
use crate::cpu::simd::block::Block;

/// A state is *slow* in a tile if the logarithms of its gates add up to less than this.
const SLOW: f32 = 1. / 64.;

/// The greatest size of the rates `a`.
#[inline(always)]
pub(super) fn fastest<B: Block>(a: &[B]) -> B {
    a.iter().fold(a[0].constant(0.), |fastest, a| fastest.greater(a.magnitude()))
}

/// Clears the `states` whose gates are zero, where a product would keep a NaN.
#[inline(always)]
pub(super) fn close<B: Block>(states: &mut [B], (a, fastest): (&[B], B), delta: B) {
    if B::any(delta.magnitude().times(fastest).at_least(delta.constant(MAY_CLOSE))) {
        for (state, &a) in states.iter_mut().zip(a) {
            *state = B::choose(delta.times(a).exponential().is_zero(), a.constant(0.), *state);
        }
    }
}

/// Finds the slow ones among the states `after` a tile again, from those `before` it. The tile has no cut.
///
/// A loop rounds a gate near 1, and its product with the state, the same way at every step. Here the state
/// decays once for the whole tile. `advance` takes the rest of one state, from zero, through a row with a gate.
/// That rest is small, and so needs fewer digits.
#[inline(always)]
pub(super) fn mend_slow_states<B: Block>(
    (a, delta): (&[B], &Tile<B>),
    rows: impl Iterator<Item = usize> + Clone,
    (before, after): (&[B], &mut [B]),
    advance: impl Fn(B, usize, usize, B) -> B,
) {
    // An f64 has digits to spare.
    if const { size_of::<B::Element>() == 8 } {
        return;
    }
    let (zero, one) = (delta[0].constant(0.), delta[0].constant(1.));
    let (mut elapsed, mut extent) = (zero, zero);
    for row in rows.clone() {
        (elapsed, extent) = (elapsed.plus(delta[row]), extent.plus(delta[row].magnitude()));
    }
    for (state, ((&a, &before), after)) in a.iter().zip(before).zip(after).enumerate() {
        let reach = extent.times(a.magnitude());
        let is_slow = zero.constant(SLOW).at_least(reach) & !reach.is_zero();
        if B::any(is_slow) {
            let mut added = zero;
            for row in rows.clone() {
                let x = delta[row].times(a);
                added = advance(
                    added,
                    state,
                    row,
                    one.plus(x.times(one.plus(x.times(x.constant(0.5))))),
                );
            }
            let mended = before.plus(before.times(exp_minus_one(elapsed.times(a))).plus(added));
            // An infinite state would turn into NaN here.
            *after = B::choose(is_slow & !mended.is_nan(), mended, *after);
        }
    }
}

/// `e^x - 1`, up to [`SLOW`].
#[inline(always)]
fn exp_minus_one<B: Block>(x: B) -> B {
    x.plus(x.times(x).times(x.constant(0.5).plus(x.times(x.constant(1. / 6.)))))
}
