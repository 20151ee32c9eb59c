//! A first-order recurrence as a scan of affine maps (Blelloch, "Prefix Sums and Their
//! Applications", 1990).
//!
//! A total `[offset, mantissa, exponent]` stands for the map `h -> gain * h + offset`. A running state
//! is `h` alone.

use crate::algebra::{
    Backward, Draft, Element, Fields, Gain, MAX_OUTPUTS, Operator, OperatorId, Saved, Signature,
    Value, fields,
};

#[inline(always)]
fn map<V: Value>(gain: Gain<V>, offset: V) -> Fields<V> {
    fields([offset, gain.mantissa, gain.exponent])
}

#[inline(always)]
fn normalized_gain<V: Value>([_, mantissa, exponent, _]: Fields<V>) -> Gain<V> {
    Gain { mantissa, exponent }.normalized()
}

/// Applies the map `total` to `state`. Here and below, `multiply` takes a factor and then a state.
#[inline(always)]
fn apply<V: Value>(total: Fields<V>, state: V, multiply: impl Fn(V, V) -> V) -> V {
    normalized_gain(total).apply(state, multiply).plus(total[0])
}

#[inline(always)]
fn compose<V: Value>(
    earlier: Fields<V>,
    later: Fields<V>,
    multiply: impl Fn(V, V) -> V,
) -> Fields<V> {
    let gain = normalized_gain(later);
    let mantissa = multiply(gain.mantissa, earlier[1]);
    map(
        Gain { mantissa, exponent: gain.exponent.plus(earlier[2]) },
        apply(later, earlier[0], multiply),
    )
}

pub(super) struct Recurrence;

impl Operator for Recurrence {
    const SIGNATURE: Signature = Signature {
        inputs: &["b", "a", "initial"],
        required_inputs: 2,
        fields: 3,
        has_gain: true,
        may_loop: true,
        ..Signature::PLAIN
    };
    const BACKWARD: Option<Backward> = Some(Backward {
        operator: OperatorId::RecurrenceGradient,
        reads: &[Saved::Input(1), Saved::Output { for_input: 1 }, Saved::Input(2)],
    });

    #[inline(always)]
    fn identity<V: Value>(lowest: V, _highest: V) -> Fields<V> {
        map(Gain::of(lowest.constant(1.)), lowest.constant(0.))
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        let [b, a, ..] = element.inputs;
        map(Gain::of(a), b)
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        compose(earlier, later, V::times_or_zero)
    }

    #[inline(always)]
    fn start<V: Value>(_identity: Fields<V>, element: &Element<V>) -> Fields<V> {
        fields([element.inputs[2]])
    }

    #[inline(always)]
    fn pass<V: Value>([h, ..]: Fields<V>, total: Fields<V>) -> Fields<V> {
        fields([apply(total, h, V::times_or_zero)])
    }

    #[inline(always)]
    fn step<V: Value>([h, ..]: Fields<V>, element: &Element<V>) -> Fields<V> {
        let [b, a, ..] = element.inputs;
        fields([V::choose(a.forgets(h), b, a.times(h).plus(b))])
    }

    #[inline(always)]
    fn draft_step<V: Value>(draft: Draft<V>, element: &Element<V>) -> Draft<V> {
        let mut draft = Gain::draft_step(draft, element.inputs[1]);
        draft[3] = element.inputs[1].times(draft[3]).plus(element.inputs[0]);
        draft
    }

    /// The draft's offset had plain products, which give NaN wherever the others would differ.
    #[inline(always)]
    fn draft_total<V: Value>(draft: Draft<V>) -> (Fields<V>, V::Mask) {
        let (gain, _, has_failed) = Gain::of_draft(draft);
        (map(gain, draft[3]), has_failed | draft[3].is_nan())
    }
}

/// A recurrence from zero that is given the logarithms of its gates, which may be out of range.
pub(super) struct LogGateRecurrence;

impl Operator for LogGateRecurrence {
    const SIGNATURE: Signature =
        Signature { inputs: &["b", "log_a"], required_inputs: 2, fields: 3, ..Signature::PLAIN };
    const BACKWARD: Option<Backward> = None;

    #[inline(always)]
    fn identity<V: Value>(lowest: V, highest: V) -> Fields<V> {
        Recurrence::identity(lowest, highest)
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        let [b, log_a, ..] = element.inputs;
        map(Gain::of_logarithm(log_a), b)
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        Recurrence::combine(earlier, later)
    }
}

/// `factor * gradient`, which is zero if either is. A zero factor hides what came before it from every later
/// output, and with a zero gradient no output that counts has used the factor.
#[inline(always)]
fn pass_back<V: Value>(factor: V, gradient: V) -> V {
    let stops = gradient.is_zero() | factor.is_zero();
    V::choose(stops, gradient.constant(0.), factor.times(gradient))
}

/// What a step hands to the state before it, given what it was `handed`.
#[inline(always)]
fn hand_back<V: Value>(handed: V, element: &Element<V>, multiply: impl Fn(V, V) -> V) -> V {
    let [upstream, a, ..] = element.inputs;
    // An exclusive output is the state before the gate, so its gradient does not pass through.
    let passed = multiply(a, V::choose(element.exclusive, handed, handed.plus(upstream)));
    V::choose(element.exclusive, passed.plus(upstream), passed)
}

/// Scans the gradient that each step hands to the state before it, which is a recurrence in the
/// same gates. Outputs the gradients of `b`, `a` and `initial`.
pub(super) struct RecurrenceGradient;

impl Operator for RecurrenceGradient {
    const SIGNATURE: Signature = Signature {
        inputs: &["upstream", "a", "h", "initial"],
        fields: 3,
        outputs: 3,
        has_gain: true,
        may_loop: true,
        needs_state_before: true,
        reads_ahead: Some(2),
        ..Signature::GRADIENT
    };
    const BACKWARD: Option<Backward> = None;

    #[inline(always)]
    fn identity<V: Value>(lowest: V, highest: V) -> Fields<V> {
        Recurrence::identity(lowest, highest)
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        let [upstream, a, ..] = element.inputs;
        map(Gain::of(a), V::choose(element.exclusive, upstream, pass_back(a, upstream)))
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        compose(earlier, later, pass_back)
    }

    #[inline(always)]
    fn finish<V: Value>([handed, ..]: Fields<V>, element: &Element<V>) -> [V; MAX_OUTPUTS] {
        let [upstream, a, h, initial] = element.inputs;
        let of_state = V::choose(element.exclusive, handed, handed.plus(upstream));
        let previous = V::choose(element.tail, initial, h);
        // A stale state that a closed gate has cleared must not come back in that gate's gradient.
        let previous = V::choose(a.is_zero() & !previous.is_finite(), a, previous);
        [
            of_state,
            pass_back(previous, of_state),
            V::choose(element.tail, hand_back(handed, element, pass_back), h.constant(0.)),
        ]
    }

    #[inline(always)]
    fn start<V: Value>(_identity: Fields<V>, element: &Element<V>) -> Fields<V> {
        fields([element.inputs[0].constant(0.)])
    }

    #[inline(always)]
    fn pass<V: Value>([handed, ..]: Fields<V>, total: Fields<V>) -> Fields<V> {
        fields([apply(total, handed, pass_back)])
    }

    #[inline(always)]
    fn step<V: Value>([handed, ..]: Fields<V>, element: &Element<V>) -> Fields<V> {
        fields([hand_back(handed, element, pass_back)])
    }

    #[inline(always)]
    fn draft_step<V: Value>(draft: Draft<V>, element: &Element<V>) -> Draft<V> {
        let mut draft = Gain::draft_step(draft, element.inputs[1]);
        draft[3] = hand_back(draft[3], element, V::times);
        draft
    }

    #[inline(always)]
    fn draft_total<V: Value>(draft: Draft<V>) -> (Fields<V>, V::Mask) {
        Recurrence::draft_total(draft)
    }
}
