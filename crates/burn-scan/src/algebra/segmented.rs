//! Turns any operator into one that restarts at segments, by adding a flag to its state
//! (Blelloch, "Prefix Sums and Their Applications", 1990).

use super::{Draft, Element, Fields, Gain, MAX_FIELDS, MAX_OUTPUTS, Operator, Value};

/// An operator's fields, then, in a segmented scan, whether a segment begins among its elements.
pub(crate) type State<V> = [V; MAX_FIELDS];

/// A draft, and that flag.
pub(crate) type SegmentedDraft<V> = [V; MAX_FIELDS + 1];

/// An operator as the traversals use it: restarting at segments if `SEGMENTED`.
pub(crate) struct Segmented<O, const SEGMENTED: bool>(O);

#[inline(always)]
fn unflagged<V: Copy>([first, second, third, fourth, _]: State<V>) -> Fields<V> {
    [first, second, third, fourth]
}

impl<O: Operator, const SEGMENTED: bool> Segmented<O, SEGMENTED> {
    const FLAG: usize = O::SIGNATURE.fields;
    pub const FIELDS: usize = Self::FLAG + SEGMENTED as usize;

    #[inline(always)]
    fn flagged<V: Value>([first, second, third, fourth]: Fields<V>, flag: V) -> State<V> {
        let mut state = [first, second, third, fourth, flag];
        state[Self::FLAG] = flag;
        state
    }

    /// A running state has no use for the flag.
    #[inline(always)]
    fn running<V: Value>(fields: Fields<V>) -> State<V> {
        Self::flagged(fields, fields[0].constant(0.))
    }

    /// Choosing, where a product with zero would do, keeps NaN inside its segment.
    #[inline(always)]
    fn choose<V: Value>(restarts: V::Mask, chosen: State<V>, otherwise: Fields<V>) -> Fields<V> {
        if !SEGMENTED {
            return otherwise;
        }
        [
            V::choose(restarts, chosen[0], otherwise[0]),
            V::choose(restarts, chosen[1], otherwise[1]),
            V::choose(restarts, chosen[2], otherwise[2]),
            V::choose(restarts, chosen[3], otherwise[3]),
        ]
    }

    pub fn identity<V: Value>(lowest: V, highest: V) -> State<V> {
        Self::flagged(O::identity(lowest, highest), lowest.constant(0.))
    }

    #[inline(always)]
    pub fn lift<V: Value>(element: &Element<V>) -> State<V> {
        Self::flagged(O::lift(element), element.inputs[0].flag(element.head))
    }

    #[inline(always)]
    pub fn combine<V: Value>(earlier: State<V>, later: State<V>) -> State<V> {
        let joined = O::combine(unflagged(earlier), unflagged(later));
        if !SEGMENTED {
            return Self::flagged(joined, joined[0]);
        }
        let restarts = !later[Self::FLAG].is_zero();
        let flag = V::choose(restarts, later[Self::FLAG], earlier[Self::FLAG]);
        Self::flagged(Self::choose(restarts, later, joined), flag)
    }

    #[inline(always)]
    pub fn start<V: Value>(identity: State<V>, element: &Element<V>) -> State<V> {
        Self::running(O::start(unflagged(identity), element))
    }

    #[inline(always)]
    pub fn pass<V: Value>(running: State<V>, total: State<V>, start: State<V>) -> State<V> {
        let running = Self::choose(!total[Self::FLAG].is_zero(), start, unflagged(running));
        Self::running(O::pass(running, unflagged(total)))
    }

    #[inline(always)]
    pub fn step<V: Value>(running: State<V>, element: &Element<V>, start: State<V>) -> State<V> {
        Self::running(O::step(Self::choose(element.head, start, unflagged(running)), element))
    }

    /// `before` says that `running` stops short of `element`.
    #[inline(always)]
    pub fn finish<V: Value>(
        running: State<V>,
        element: &Element<V>,
        before: V::Mask,
        start: State<V>,
    ) -> [V; MAX_OUTPUTS] {
        O::finish(Self::choose(before & element.head, start, unflagged(running)), element)
    }

    /// The draft of no elements, in the type of `like`.
    #[inline(always)]
    pub fn blank_draft<V: Value>(like: V) -> SegmentedDraft<V> {
        let [first, second, third, fourth, fifth] = Gain::blank_draft(like);
        [first, second, third, fourth, fifth, like.constant(0.)]
    }

    #[inline(always)]
    pub fn draft_step<V: Value>(
        draft: SegmentedDraft<V>,
        element: &Element<V>,
    ) -> SegmentedDraft<V> {
        let [first, second, third, fourth, fifth, mut flag] = draft;
        let mut draft: Draft<V> = [first, second, third, fourth, fifth];
        if SEGMENTED {
            for (field, blank) in draft.iter_mut().zip(Gain::blank_draft(flag)) {
                *field = V::choose(element.head, blank, *field);
            }
            flag = V::choose(element.head, flag.constant(1.), flag);
        }
        let [first, second, third, fourth, fifth] = O::draft_step(draft, element);
        [first, second, third, fourth, fifth, flag]
    }

    #[inline(always)]
    pub fn draft_total<V: Value>(draft: SegmentedDraft<V>) -> (State<V>, V::Mask) {
        let [first, second, third, fourth, fifth, flag] = draft;
        let (total, has_failed) = O::draft_total([first, second, third, fourth, fifth]);
        (Self::flagged(total, flag), has_failed)
    }
}
