//! What the loss needs to know of some of a row's logits, and how a team of units combines that.

use cubecl::prelude::*;

use crate::algebra::dtype::MEAN_SCALE;
use crate::call::{Sums, WIDEST_GAP};
use crate::gpu::arithmetic::math::exp;
use crate::gpu::device::limits::UNITS;

/// A summary is one vector with these fields, so that it can be shared and stored like any value.
pub(super) type Fields = Const<FIELDS>;
pub(super) const FIELDS: usize = 4;
/// The greatest logit. It is finite even if every class is masked, so that it can be subtracted from `-inf`.
pub(super) const MAX: usize = 0;
/// The sum of `exp(x - max)` over all but the label, or for the entropy over all but the greatest logits.
pub(super) const SUM: usize = 1;
/// For smoothing, the sum of `max - x` over the classes that are not masked, times [`MEAN_SCALE`]. For the entropy,
/// the sum of `exp(x - max) * (max - x)`.
pub(super) const GAPS: usize = 2;
/// For smoothing, how many classes are not masked. For the entropy, how many logits are the greatest.
pub(super) const COUNT: usize = 3;

/// The summary of no logits. `lowest` is the least finite number.
#[cube]
pub(super) fn empty<A: Float>(lowest: A) -> Vector<A, Fields> {
    let mut summary = Vector::new(A::from_int(0));
    summary.insert(MAX, lowest);
    summary
}

/// The same logits, measured from a `max` that is no less than their own.
#[cube]
pub(super) fn raise<A: Float>(
    summary: Vector<A, Fields>,
    max: A,
    #[comptime] sums: Sums,
) -> Vector<A, Fields> {
    let mut raised = summary;
    raised.insert(MAX, max);
    let (rise, count) = (max - summary.extract(MAX), summary.extract(COUNT));
    let fall = exp::<A>(-rise);
    raised.insert(SUM, summary.extract(SUM) * fall);
    if comptime![sums == Sums::Entropy] {
        let (all, stays) = (summary.extract(SUM) + count, rise == A::from_int(0));
        raised.insert(SUM, select(stays, summary.extract(SUM), all * fall));
        raised.insert(GAPS, (summary.extract(GAPS) + all * min(rise, A::new(WIDEST_GAP))) * fall);
        raised.insert(COUNT, select(stays, count, A::from_int(0)));
    } else if comptime![sums == Sums::Smoothing] {
        // The rise from an empty summary may be infinite.
        let added = select(count > A::from_int(0), rise * A::new(MEAN_SCALE) * count, count);
        raised.insert(GAPS, summary.extract(GAPS) + added);
    }
    raised
}

#[cube]
pub(super) fn merge<A: Float>(
    left: Vector<A, Fields>,
    right: Vector<A, Fields>,
    #[comptime] sums: Sums,
) -> Vector<A, Fields> {
    let greater = max(left.extract(MAX), right.extract(MAX));
    let mut merged = raise::<A>(left, greater, sums) + raise::<A>(right, greater, sums);
    merged.insert(MAX, greater);
    merged
}

/// Merges the summaries of each run of `team` units into its first unit. All units call this together.
#[cube]
pub(super) fn merge_team<A: Float>(
    own: Vector<A, Fields>,
    #[comptime] team: usize,
    #[comptime] sums: Sums,
) -> Vector<A, Fields> {
    let mut merged = own;
    if comptime![team > 1] {
        let mut shared = Shared::<[Vector<A, Fields>]>::new_slice(UNITS);
        let unit = UNIT_POS as usize;
        shared[unit] = own;
        #[unroll]
        for level in 0..comptime![team.ilog2() as usize] {
            let half = comptime![team >> (level + 1)];
            sync_cube();
            if unit % team < half {
                merged = merge::<A>(merged, shared[unit + half], sums);
                shared[unit] = merged;
            }
        }
    }
    merged
}
