//! What the loss needs to know of some of a row's logits, and how a team of units combines that.

use cubecl::prelude::*;

use crate::algebra::dtype::MEAN_SCALE;
use crate::gpu::arithmetic::math::exp;
use crate::gpu::device::limits::UNITS;

/// A summary is one vector with these fields, so that it can be shared and stored like any value.
pub(super) type Fields = Const<FIELDS>;
pub(super) const FIELDS: usize = 4;
/// The greatest logit. It is finite even if every class is masked, so that it can be subtracted from `-inf`.
pub(super) const MAX: usize = 0;
/// The sum of `exp(x - max)` over all but the label.
pub(super) const SUM: usize = 1;
/// The sum of `max - x` over the classes that are not masked, times [`MEAN_SCALE`]. Only for smoothing.
pub(super) const GAPS: usize = 2;
/// How many those are. Only for smoothing.
pub(super) const UNMASKED: usize = 3;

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
    #[comptime] smooths: bool,
) -> Vector<A, Fields> {
    let mut raised = summary;
    raised.insert(MAX, max);
    raised.insert(SUM, summary.extract(SUM) * exp::<A>(summary.extract(MAX) - max));
    if smooths {
        let (rise, unmasked) = (max - summary.extract(MAX), summary.extract(UNMASKED));
        // The rise from an empty summary may be infinite.
        let added =
            select(unmasked > A::from_int(0), rise * A::new(MEAN_SCALE) * unmasked, unmasked);
        raised.insert(GAPS, summary.extract(GAPS) + added);
    }
    raised
}

#[cube]
pub(super) fn merge<A: Float>(
    left: Vector<A, Fields>,
    right: Vector<A, Fields>,
    #[comptime] smooths: bool,
) -> Vector<A, Fields> {
    let greater = max(left.extract(MAX), right.extract(MAX));
    let mut merged = raise::<A>(left, greater, smooths) + raise::<A>(right, greater, smooths);
    merged.insert(MAX, greater);
    merged
}

/// Merges the summaries of each run of `team` units into its first unit. All units call this together.
#[cube]
pub(super) fn merge_team<A: Float>(
    own: Vector<A, Fields>,
    #[comptime] team: usize,
    #[comptime] smooths: bool,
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
                merged = merge::<A>(merged, shared[unit + half], smooths);
                shared[unit] = merged;
            }
        }
    }
    merged
}
