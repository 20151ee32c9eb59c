//! A first-order recurrence as a scan of affine maps (Blelloch, "Prefix Sums and Their
//! Applications", 1990).

use crate::algebra::{
    Backward, Element, MAX_OUTPUTS, Operator, OperatorId, Saved, Signature, Value,
};

/// The state `[gain, offset]` stands for the map `h -> gain * h + offset`.
pub(super) struct Recurrence;

impl Operator for Recurrence {
    const SIGNATURE: Signature = Signature {
        inputs: &["b", "a", "initial"],
        required_inputs: 2,
        fields: 2,
        affine: true,
        ..Signature::PLAIN
    };
    const BACKWARD: Option<Backward> = Some(Backward {
        operator: OperatorId::RecurrenceGradient,
        reads: &[Saved::Input(1), Saved::Output { for_input: 1 }, Saved::Input(2)],
    });

    fn identity<V: Value>(lowest: V, _highest: V) -> [V; 2] {
        [lowest.constant(1), lowest.constant(0)]
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> [V; 2] {
        let [b, a, ..] = element.inputs;
        [a, b]
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: [V; 2], later: [V; 2]) -> [V; 2] {
        [later[0].times_or_zero(earlier[0]), advance(later, earlier[1])]
    }

    #[inline(always)]
    fn finish<V: Value>(state: [V; 2], element: &Element<V>) -> [V; MAX_OUTPUTS] {
        [advance(state, element.inputs[2]); MAX_OUTPUTS]
    }
}

#[inline(always)]
fn advance<V: Value>([gain, offset]: [V; 2], state: V) -> V {
    gain.times_or_zero(state).plus(offset)
}

/// `factor * gradient`, where zero times infinity is zero, and a zero gradient stays zero even if
/// the factor is NaN: no output that counts has used that factor.
#[inline(always)]
fn pass_back<V: Value>(factor: V, gradient: V) -> V {
    if !factor.guards_products() {
        return factor.times(gradient);
    }
    let stops = gradient.is_zero() | (factor.is_zero() & !gradient.is_nan());
    V::choose(stops, gradient.constant(0), factor.times(gradient))
}

/// Scans the gradient that each step hands to the state before it, which is a recurrence in the
/// same gates. Outputs the gradients of `b`, `a` and `initial`.
pub(super) struct RecurrenceGradient;

impl Operator for RecurrenceGradient {
    const SIGNATURE: Signature = Signature {
        inputs: &["upstream", "a", "h", "initial"],
        outputs: 3,
        affine: true,
        needs_state_before: true,
        reads_ahead: Some(2),
        ..Signature::GRADIENT
    };
    const BACKWARD: Option<Backward> = None;

    fn identity<V: Value>(lowest: V, highest: V) -> [V; 2] {
        Recurrence::identity(lowest, highest)
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> [V; 2] {
        let [upstream, a, ..] = element.inputs;
        // An exclusive output is the state before the gate, so its gradient does not pass through.
        [a, V::choose(element.exclusive, upstream, pass_back(a, upstream))]
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: [V; 2], later: [V; 2]) -> [V; 2] {
        [pass_back(later[0], earlier[0]), pass_back(later[0], earlier[1]).plus(later[1])]
    }

    #[inline(always)]
    fn finish<V: Value>([_, handed]: [V; 2], element: &Element<V>) -> [V; MAX_OUTPUTS] {
        let [upstream, _, h, initial] = element.inputs;
        let of_state = V::choose(element.exclusive, handed, handed.plus(upstream));
        let previous = V::choose(element.tail, initial, h);
        let of_previous = Self::combine([handed; 2], Self::lift(element))[1];
        [
            of_state,
            pass_back(previous, of_state),
            V::choose(element.tail, of_previous, h.constant(0)),
        ]
    }
}
