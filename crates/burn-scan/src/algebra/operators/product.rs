//! Running products.

use super::recurrence::RecurrenceGradient;
use crate::algebra::{Backward, Element, MAX_OUTPUTS, Operator, OperatorId, Signature, Value};

/// The state is the product, and whether any factor was infinite or NaN. That tells an infinite
/// input, which times zero is NaN, from a group of factors that overflowed.
pub(super) struct Product;

impl Operator for Product {
    const SIGNATURE: Signature = Signature { fields: 2, integers: true, ..Signature::PLAIN };
    const BACKWARD: Option<Backward> =
        Some(Backward::from_input_and_output(OperatorId::ProductGradient));

    fn identity<V: Value>(lowest: V, _highest: V) -> [V; 2] {
        [lowest.constant(1), lowest.constant(0)]
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> [V; 2] {
        let x = element.inputs[0];
        if x.has_ieee_products() {
            return [x, x.minus(x)];
        }
        [x, x.flag(x.is_nan() | x.is_infinite())]
    }

    #[inline(always)]
    fn combine<V: Value>(
        [left, left_non_finite]: [V; 2],
        [right, right_non_finite]: [V; 2],
    ) -> [V; 2] {
        if !left.guards_products() {
            return [left.times(right), left.constant(0)];
        }
        if left.has_ieee_products() {
            return [left.times(right), left_non_finite.plus(right_non_finite)];
        }
        let finite_factors = left_non_finite.is_zero() & right_non_finite.is_zero();
        let product = V::choose(finite_factors, left.times_or_zero(right), left.times(right));
        [product, left.flag(!finite_factors)]
    }

    /// Among finite factors, a NaN spreads just as the zero that it stands for would. So one guard
    /// here does for all those that `combine` has left out.
    #[inline(always)]
    fn finish<V: Value>([product, non_finite]: [V; 2], _element: &Element<V>) -> [V; MAX_OUTPUTS] {
        if !(product.guards_products() && product.has_ieee_products()) {
            return [product; MAX_OUTPUTS];
        }
        let stands_for_zero = product.is_nan() & non_finite.is_zero();
        [V::choose(stands_for_zero, product.constant(0), product); MAX_OUTPUTS]
    }
}

/// A product is a recurrence with gates `x`, no `b`, and an initial state of 1.
pub(super) struct ProductGradient;

impl Operator for ProductGradient {
    const SIGNATURE: Signature = Signature {
        affine: true,
        needs_state_before: true,
        reads_ahead: Some(2),
        ..Signature::GRADIENT
    };
    const BACKWARD: Option<Backward> = None;

    fn identity<V: Value>(lowest: V, highest: V) -> [V; 2] {
        RecurrenceGradient::identity(lowest, highest)
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> [V; 2] {
        RecurrenceGradient::lift(element)
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: [V; 2], later: [V; 2]) -> [V; 2] {
        RecurrenceGradient::combine(earlier, later)
    }

    #[inline(always)]
    fn finish<V: Value>(state: [V; 2], element: &Element<V>) -> [V; MAX_OUTPUTS] {
        let [upstream, x, y, _] = element.inputs;
        let inputs = [upstream, x, y, x.constant(1)];
        let [_, of_gates, _] = RecurrenceGradient::finish(state, &Element { inputs, ..*element });
        [of_gates; MAX_OUTPUTS]
    }
}
