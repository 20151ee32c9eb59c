//! Running products.

use super::recurrence::RecurrenceGradient;
use crate::algebra::{
    Backward, Draft, Element, Fields, Gain, MAX_OUTPUTS, Operator, OperatorId, Signature, Value,
    fields,
};

/// Integers wrap, so any grouping gives one result.
pub(super) struct IntegerProduct;

impl Operator for IntegerProduct {
    const SIGNATURE: Signature = Signature { floats: false, integers: true, ..Signature::PLAIN };
    const BACKWARD: Option<Backward> = None;

    #[inline(always)]
    fn identity<V: Value>(lowest: V, _highest: V) -> Fields<V> {
        fields([lowest.constant(1.)])
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        fields([element.inputs[0]])
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        fields([earlier[0].times(later[0])])
    }
}

/// A total is `[mantissa, exponent, residual]`: a gain, and what rounding has taken from its mantissa.
/// Nothing forgets an error in a product, so without the residual a long lane would drift.
///
/// A running state is the product, and NaN if any factor was not finite. That tells an infinite
/// input, which times zero is NaN, from finite factors that overflowed, which times zero are zero.
pub(super) struct Product;

impl Operator for Product {
    const SIGNATURE: Signature =
        Signature { fields: 3, has_gain: true, may_loop: true, ..Signature::PLAIN };
    const BACKWARD: Option<Backward> =
        Some(Backward::from_input_and_output(OperatorId::ProductGradient));

    #[inline(always)]
    fn identity<V: Value>(lowest: V, _highest: V) -> Fields<V> {
        fields([lowest.constant(1.), lowest.constant(0.)])
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        let x = element.inputs[0];
        fields([x, x.constant(0.)])
    }

    #[inline(always)]
    fn combine<V: Value>(
        [left, exponent, left_residual, _]: Fields<V>,
        later: Fields<V>,
    ) -> Fields<V> {
        let gain = Gain { mantissa: later[0], exponent: later[1] }.normalized();
        let (right, right_residual) = (gain.mantissa, later[2].over_power_of_16(later[0]));
        let product = left.times(right).pinned();
        let residual = rounding_error(left, right, product).plus(left.times(right_residual));
        fields([product, exponent.plus(gain.exponent), left_residual.times(right).plus(residual)])
    }

    #[inline(always)]
    fn finish<V: Value>(
        [product, non_finite, ..]: Fields<V>,
        _element: &Element<V>,
    ) -> [V; MAX_OUTPUTS] {
        let stands_for_zero = product.is_nan() & !non_finite.is_nan();
        [V::choose(stands_for_zero, product.constant(0.), product); MAX_OUTPUTS]
    }

    #[inline(always)]
    fn pass<V: Value>([product, non_finite, ..]: Fields<V>, total: Fields<V>) -> Fields<V> {
        let [mantissa, exponent, residual, _] = total;
        // A mantissa that is not finite has no residual.
        let marker = nan_unless_finite(mantissa);
        let mantissa = V::choose(marker.is_nan(), mantissa, mantissa.plus(residual));
        let product = Gain { mantissa, exponent }.normalized().apply(product, V::times);
        fields([product, non_finite.plus(marker)])
    }

    #[inline(always)]
    fn step<V: Value>([product, non_finite, ..]: Fields<V>, element: &Element<V>) -> Fields<V> {
        let x = element.inputs[0];
        fields([product.times(x), non_finite.plus(nan_unless_finite(x))])
    }

    #[inline(always)]
    fn draft_step<V: Value>(draft: Draft<V>, element: &Element<V>) -> Draft<V> {
        Gain::draft_step(draft, element.inputs[0])
    }

    #[inline(always)]
    fn draft_total<V: Value>(draft: Draft<V>) -> (Fields<V>, V::Mask) {
        let (gain, residual, has_failed) = Gain::of_draft(draft);
        (fields([gain.mantissa, gain.exponent, residual]), has_failed)
    }
}

#[inline(always)]
fn nan_unless_finite<V: Value>(value: V) -> V {
    value.minus(value.pinned())
}

/// What `product` lacks of `left * right` (Dekker, "A floating-point technique for extending the
/// available precision", 1971). It needs no fused multiply-add, which not every device has.
#[inline(always)]
fn rounding_error<V: Value>(left: V, right: V, product: V) -> V {
    let (left_high, right_high) = (left.upper_half(), right.upper_half());
    let (left_low, right_low) = (left.minus(left_high).pinned(), right.minus(right_high).pinned());
    let error = left_high.times(right_high).minus(product).pinned();
    let error = error.plus(left_high.times(right_low)).pinned();
    error.plus(left_low.times(right))
}

/// A factor's gradient is the sum of `upstream * y` over the outputs that hold it, divided by that
/// factor. Each term of that sum is in range if the outputs are, and none has drifted.
///
/// Where one of those outputs, or the sum, is not a normal number, the quotient may be wrong. The gradient
/// then comes from a recurrence with gates `x`, no `b`, and an initial state of 1, which divides
/// nothing.
///
/// The last field is the sum, or NaN if it cannot be used. The others are the recurrence's.
pub(super) struct ProductGradient;

impl ProductGradient {
    /// This step's term of the sum.
    #[inline(always)]
    fn term<V: Value>(element: &Element<V>) -> V {
        let [upstream, x, ..] = element.inputs;
        let previous = Self::previous(element);
        let output = V::choose(element.exclusive, previous, previous.times(x));
        let term = V::choose(output.is_normal(), upstream.times(output), x.not_a_number());
        V::choose(upstream.is_zero(), x.constant(0.), term)
    }

    /// The product before this step.
    #[inline(always)]
    fn previous<V: Value>(element: &Element<V>) -> V {
        V::choose(element.tail, element.inputs[2].constant(1.), element.inputs[2])
    }

    #[inline(always)]
    fn with_sum<V: Value>([first, second, third, _]: Fields<V>, sum: V) -> Fields<V> {
        [first, second, third, sum]
    }
}

impl Operator for ProductGradient {
    const SIGNATURE: Signature = Signature {
        fields: 4,
        has_gain: true,
        needs_state_before: true,
        reads_ahead: Some(2),
        ..Signature::GRADIENT
    };
    const BACKWARD: Option<Backward> = None;

    #[inline(always)]
    fn identity<V: Value>(lowest: V, highest: V) -> Fields<V> {
        Self::with_sum(RecurrenceGradient::identity(lowest, highest), lowest.constant(0.))
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        Self::with_sum(RecurrenceGradient::lift(element), Self::term(element))
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        Self::with_sum(RecurrenceGradient::combine(earlier, later), earlier[3].plus(later[3]))
    }

    #[inline(always)]
    fn finish<V: Value>(running: Fields<V>, element: &Element<V>) -> [V; MAX_OUTPUTS] {
        let [upstream, x, y, _] = element.inputs;
        let inputs = [upstream, x, y, x.constant(1.)];
        let [_, by_recurrence, _] =
            RecurrenceGradient::finish(running, &Element { inputs, ..*element });
        let sum = V::choose(element.exclusive, running[3], running[3].plus(Self::term(element)));
        let divides = sum.is_normal() & x.is_normal();
        [V::choose(divides, sum.divided_by(x), by_recurrence); MAX_OUTPUTS]
    }

    #[inline(always)]
    fn start<V: Value>(identity: Fields<V>, element: &Element<V>) -> Fields<V> {
        RecurrenceGradient::start(identity, element)
    }

    #[inline(always)]
    fn pass<V: Value>(running: Fields<V>, total: Fields<V>) -> Fields<V> {
        Self::with_sum(RecurrenceGradient::pass(running, total), running[3].plus(total[3]))
    }

    #[inline(always)]
    fn step<V: Value>(running: Fields<V>, element: &Element<V>) -> Fields<V> {
        Self::with_sum(
            RecurrenceGradient::step(running, element),
            running[3].plus(Self::term(element)),
        )
    }

    #[inline(always)]
    fn draft_step<V: Value>(draft: Draft<V>, element: &Element<V>) -> Draft<V> {
        let mut draft = RecurrenceGradient::draft_step(draft, element);
        draft[4] = draft[4].plus(Self::term(element));
        draft
    }

    #[inline(always)]
    fn draft_total<V: Value>(draft: Draft<V>) -> (Fields<V>, V::Mask) {
        let (total, has_failed) = RecurrenceGradient::draft_total(draft);
        (Self::with_sum(total, draft[4]), has_failed)
    }
}
