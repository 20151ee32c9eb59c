//! An operator, and the element that it is given.

use super::{Backward, MAX_FIELDS, MAX_INPUTS, MAX_OUTPUTS, Signature, Value};

/// An operator's state. Entries beyond what its signature declares are ignored.
pub(crate) type Fields<V> = [V; MAX_FIELDS - 1];

/// A quick total of some steps, which has one more field than the exact one.
pub(crate) type Draft<V> = [V; MAX_FIELDS];

/// Pads the fields that an operator uses.
#[inline(always)]
pub(crate) fn fields<V: Copy, const N: usize>(used: [V; N]) -> Fields<V> {
    [used[0], used[1.min(N - 1)], used[2.min(N - 1)], used[3.min(N - 1)]]
}

/// An associative operation, which need not commute.
///
/// A *total* stands for some consecutive elements: it is their `lift`s, joined by `combine`. A *running
/// state* is what a loop would hold. It begins as `start`, and moves on by a whole total with `pass` or
/// by one element with `step`. An output is `finish` of a running state.
///
/// Unless the signature [has a gain](Signature::has_gain), a running state is just the total of all
/// earlier elements, and the provided methods must stay as they are.
pub(crate) trait Operator: 'static {
    const SIGNATURE: Signature;
    /// `None` for an operator that only backward rules and other kernels use.
    const BACKWARD: Option<Backward>;

    /// The total of no elements, given the range of the input's type.
    fn identity<V: Value>(lowest: V, highest: V) -> Fields<V>;

    /// The total of one element.
    fn lift<V: Value>(element: &Element<V>) -> Fields<V>;

    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V>;

    #[inline(always)]
    fn finish<V: Value>(running: Fields<V>, _element: &Element<V>) -> [V; MAX_OUTPUTS] {
        [running[0], running[1], running[1]]
    }

    /// The running state before a lane or a segment, given any element of it.
    #[inline(always)]
    fn start<V: Value>(identity: Fields<V>, _element: &Element<V>) -> Fields<V> {
        identity
    }

    #[inline(always)]
    fn pass<V: Value>(running: Fields<V>, total: Fields<V>) -> Fields<V> {
        Self::combine(running, total)
    }

    #[inline(always)]
    fn step<V: Value>(running: Fields<V>, element: &Element<V>) -> Fields<V> {
        Self::pass(running, Self::lift(element))
    }

    /// Adds an element to a draft, which began as [`Gain::blank_draft`](super::Gain::blank_draft).
    fn draft_step<V: Value>(_draft: Draft<V>, _element: &Element<V>) -> Draft<V> {
        unreachable!("only an operator with a gain has drafts")
    }

    /// The total that a draft stands for, and whether it has failed. The leaf must then be totalled
    /// again with `combine`.
    fn draft_total<V: Value>(_draft: Draft<V>) -> (Fields<V>, V::Mask) {
        unreachable!("only an operator with a gain has drafts")
    }
}

/// One place in a lane.
#[derive(Clone, Copy)]
pub(crate) struct Element<V: Value> {
    pub inputs: [V; MAX_INPUTS],
    /// Whether a segment begins here, in scan order. Only set where there is a mask.
    pub head: V::Mask,
    /// Whether a segment or the lane ends here, so that what was read ahead belongs to another.
    pub tail: V::Mask,
    /// The call's option.
    pub exclusive: V::Mask,
}
