//! Running maxima and minima.

use crate::algebra::{
    Backward, Element, Fields, MAX_OUTPUTS, Operator, OperatorId, Signature, Value, fields,
};

#[inline(always)]
fn wins<V: Value, const MAX: bool>(challenger: V, holder: V) -> V::Mask {
    let (high, low) = if MAX { (challenger, holder) } else { (holder, challenger) };
    (high.at_least(low) & !holder.is_nan()) | challenger.is_nan()
}

/// The state is the winner, and its position if `POSITIONS`.
pub(super) struct Extreme<const MAX: bool, const POSITIONS: bool>;

impl<const MAX: bool, const POSITIONS: bool> Operator for Extreme<MAX, POSITIONS> {
    const SIGNATURE: Signature = Signature {
        fields: 1 + POSITIONS as usize,
        outputs: 1 + POSITIONS as usize,
        integers: true,
        positions: POSITIONS,
        selects: true,
        ..Signature::PLAIN
    };
    const BACKWARD: Option<Backward> = Some(Backward::from_input_and_output(if MAX {
        OperatorId::MaxGradient
    } else {
        OperatorId::MinGradient
    }));

    fn identity<V: Value>(lowest: V, highest: V) -> Fields<V> {
        fields([if MAX { lowest } else { highest }, lowest.no_position()])
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        fields([element.inputs[0], element.inputs[1]])
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        let mut takes = wins::<V, MAX>(later[0], earlier[0]);
        if POSITIONS {
            // The identity ties with a real `-inf`, and must not take its position.
            takes = takes & !later[1].equals(later[1].no_position());
        }
        fields([V::choose(takes, later[0], earlier[0]), V::choose(takes, later[1], earlier[1])])
    }
}

/// Sums the upstream gradient back to the element that won. The state is whether a winner lies
/// among its elements, and the sum that flows on past them.
pub(super) struct ExtremeGradient<const MAX: bool>;

impl<const MAX: bool> Operator for ExtremeGradient<MAX> {
    const SIGNATURE: Signature = Signature { needs_state_before: true, ..Signature::GRADIENT };
    const BACKWARD: Option<Backward> = None;

    fn identity<V: Value>(lowest: V, _highest: V) -> Fields<V> {
        fields([lowest.constant(0.)])
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        let [upstream, x, y, _] = element.inputs;
        let won = wins::<V, MAX>(x, y);
        let kept = won & !element.exclusive;
        fields([x.flag(won), V::choose(kept, x.constant(0.), upstream)])
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        let passes = later[0].is_zero();
        fields([
            V::choose(passes, earlier[0], later[0]),
            V::choose(passes, earlier[1].plus(later[1]), later[1]),
        ])
    }

    #[inline(always)]
    fn finish<V: Value>([_, flowing, ..]: Fields<V>, element: &Element<V>) -> [V; MAX_OUTPUTS] {
        let [upstream, x, y, _] = element.inputs;
        let total = V::choose(element.exclusive, flowing, flowing.plus(upstream));
        [V::choose(wins::<V, MAX>(x, y), total, x.constant(0.)); MAX_OUTPUTS]
    }
}
