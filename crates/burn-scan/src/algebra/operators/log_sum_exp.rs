//! Sums of exponentials, scaled by their running maximum (Milakov and Gimelshein, "Online
//! normalizer calculation for softmax", 2018).

use crate::algebra::{
    Backward, Element, Fields, MAX_OUTPUTS, Operator, OperatorId, Saved, Signature, Value, fields,
};

/// The state `[peak, rest]` stands for `(1 + rest) * exp(peak)`. Keeping the peak's own term apart saves
/// the terms that are too small to be added to 1.
pub(super) struct LogSumExp;

impl Operator for LogSumExp {
    const SIGNATURE: Signature = Signature { fields: 2, ..Signature::PLAIN };
    const BACKWARD: Option<Backward> = Some(Backward {
        operator: OperatorId::LogSumExpGradient,
        reads: &[Saved::Input(0), Saved::Scan(OperatorId::LogSumExpParts)],
    });

    fn identity<V: Value>(lowest: V, _highest: V) -> Fields<V> {
        fields([lowest, lowest.constant(0.)])
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        let x = element.inputs[0];
        fields([x, x.constant(0.)])
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        let ([peak, high], low, ratio) = align(earlier, later);
        fields([peak, high.plus(low.plus(low.constant(1.)).times(ratio))])
    }

    #[inline(always)]
    fn finish<V: Value>([peak, rest, ..]: Fields<V>, _element: &Element<V>) -> [V; MAX_OUTPUTS] {
        [peak.plus(V::choose(rest.is_nan(), rest, rest.logarithm_of_one_plus())); MAX_OUTPUTS]
    }
}

/// The state with the greater peak, the second field of the other, and the ratio of their exponentials.
#[inline(always)]
fn align<V: Value>(earlier: Fields<V>, later: Fields<V>) -> ([V; 2], V, V) {
    let rises = later[0].at_least(earlier[0]);
    let high = |field: usize| V::choose(rises, later[field], earlier[field]);
    let low = |field: usize| V::choose(rises, earlier[field], later[field]);
    // Equal infinities have no difference.
    let gap = V::choose(low(0).equals(high(0)), low(0).constant(0.), low(0).minus(high(0)));
    // On a GPU, neither choosing the greater nor `exp` need keep a NaN.
    let undefined = earlier[0].is_nan() | later[0].is_nan();
    let ratio = V::choose(undefined, earlier[0].plus(later[0]), gap.exponential());
    ([high(0), high(1)], low(1), ratio)
}

/// Outputs the peak and the scale, `1 + rest`. Their sum as a logarithm loses the scale when the peak is large.
pub(super) struct LogSumExpParts;

impl Operator for LogSumExpParts {
    const SIGNATURE: Signature = Signature { fields: 2, outputs: 2, ..Signature::PLAIN };
    const BACKWARD: Option<Backward> = None;

    fn identity<V: Value>(lowest: V, highest: V) -> Fields<V> {
        LogSumExp::identity(lowest, highest)
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        LogSumExp::lift(element)
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        LogSumExp::combine(earlier, later)
    }

    #[inline(always)]
    fn finish<V: Value>([peak, rest, ..]: Fields<V>, _element: &Element<V>) -> [V; MAX_OUTPUTS] {
        // Below a peak of minus infinity, `rest` only counts how many empty totals were combined.
        let is_empty = is_lowest(peak) & !rest.is_nan();
        let scale = V::choose(is_empty, rest.constant(1.), rest.plus(rest.constant(1.)));
        [peak, scale, scale]
    }
}

/// Sums `dy / scale * exp(-peak)` as a peak and a scale, and multiplies by `exp(x)`.
pub(super) struct LogSumExpGradient;

impl Operator for LogSumExpGradient {
    const SIGNATURE: Signature = Signature {
        inputs: &["upstream", "x", "peak", "scale"],
        required_inputs: 4,
        ..Signature::GRADIENT
    };
    const BACKWARD: Option<Backward> = None;

    fn identity<V: Value>(lowest: V, highest: V) -> Fields<V> {
        LogSumExp::identity(lowest, highest)
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        let [upstream, _, peak, scale] = element.inputs;
        let (unused, zero) =
            (upstream.is_zero() | (is_lowest(peak) & !scale.is_nan()), peak.constant(0.));
        fields([zero.minus(peak), V::choose(unused, zero, upstream.divided_by(scale))])
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        // A term of zero is left out, whatever its peak.
        let ([peak, high], low, ratio) = align(earlier, later);
        let sum = [peak, high.plus(low.times(ratio))];
        let field = |field: usize| {
            let with_later = V::choose(earlier[1].is_zero(), later[field], sum[field]);
            V::choose(later[1].is_zero(), earlier[field], with_later)
        };
        fields([field(0), field(1)])
    }

    #[inline(always)]
    fn finish<V: Value>([peak, scale, ..]: Fields<V>, element: &Element<V>) -> [V; MAX_OUTPUTS] {
        let x = element.inputs[1];
        let gradient = scale.times(peak.plus(x).exponential());
        [V::choose(is_lowest(x) | scale.is_zero(), x.constant(0.), gradient); MAX_OUTPUTS]
    }
}

#[inline(always)]
fn is_lowest<V: Value>(value: V) -> V::Mask {
    value.is_infinite() & value.constant(0.).at_least(value)
}
