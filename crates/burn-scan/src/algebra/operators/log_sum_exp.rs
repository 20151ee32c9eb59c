//! Sums of exponentials, scaled by their running maximum (Milakov and Gimelshein, "Online
//! normalizer calculation for softmax", 2018).

use crate::algebra::{
    Backward, Element, MAX_OUTPUTS, Operator, OperatorId, Saved, Signature, Value,
};

/// The state `[peak, scale]` stands for `scale * exp(peak)`.
pub(super) struct LogSumExp;

impl Operator for LogSumExp {
    const SIGNATURE: Signature = Signature { fields: 2, ..Signature::PLAIN };
    const BACKWARD: Option<Backward> = Some(Backward {
        operator: OperatorId::LogSumExpGradient,
        reads: &[Saved::Input(0), Saved::Scan(OperatorId::LogSumExpParts)],
    });

    fn identity<V: Value>(lowest: V, _highest: V) -> [V; 2] {
        [lowest, lowest.constant(0)]
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> [V; 2] {
        let x = element.inputs[0];
        [x, x.constant(1)]
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: [V; 2], later: [V; 2]) -> [V; 2] {
        let rises = later[0].at_least(earlier[0]);
        let high = |field: usize| V::choose(rises, later[field], earlier[field]);
        let low = |field: usize| V::choose(rises, earlier[field], later[field]);
        // Equal infinities have no difference.
        let gap = V::choose(low(0).equals(high(0)), low(0).constant(0), low(0).minus(high(0)));
        // On a GPU, neither choosing the greater nor `exp` need keep a NaN.
        let undefined = earlier[0].is_nan() | later[0].is_nan();
        let ratio = V::choose(undefined, earlier[0].plus(later[0]), gap.exponential());
        [high(0), high(1).plus(low(1).times(ratio))]
    }

    #[inline(always)]
    fn finish<V: Value>([peak, scale]: [V; 2], _element: &Element<V>) -> [V; MAX_OUTPUTS] {
        let excess = V::choose(scale.is_zero() | scale.is_nan(), scale, scale.logarithm());
        [peak.plus(excess); MAX_OUTPUTS]
    }
}

/// Outputs the peak and the scale. Their sum as a logarithm loses the scale when the peak is large.
pub(super) struct LogSumExpParts;

impl Operator for LogSumExpParts {
    const SIGNATURE: Signature = Signature { fields: 2, outputs: 2, ..Signature::PLAIN };
    const BACKWARD: Option<Backward> = None;

    fn identity<V: Value>(lowest: V, highest: V) -> [V; 2] {
        LogSumExp::identity(lowest, highest)
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> [V; 2] {
        LogSumExp::lift(element)
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: [V; 2], later: [V; 2]) -> [V; 2] {
        LogSumExp::combine(earlier, later)
    }
}

/// Sums `dy / scale * exp(-peak)` in the same scaled form, and multiplies by `exp(x)`.
pub(super) struct LogSumExpGradient;

impl Operator for LogSumExpGradient {
    const SIGNATURE: Signature = Signature {
        inputs: &["upstream", "x", "peak", "scale"],
        required_inputs: 4,
        ..Signature::GRADIENT
    };
    const BACKWARD: Option<Backward> = None;

    fn identity<V: Value>(lowest: V, highest: V) -> [V; 2] {
        LogSumExp::identity(lowest, highest)
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> [V; 2] {
        let [upstream, _, peak, scale] = element.inputs;
        let (unused, zero) =
            (upstream.is_zero() | (is_lowest(peak) & !scale.is_nan()), peak.constant(0));
        [zero.minus(peak), V::choose(unused, zero, upstream.divided_by(scale))]
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: [V; 2], later: [V; 2]) -> [V; 2] {
        // A term of zero is left out, whatever its peak.
        let sum = LogSumExp::combine(earlier, later);
        let field = |field: usize| {
            let with_later = V::choose(earlier[1].is_zero(), later[field], sum[field]);
            V::choose(later[1].is_zero(), earlier[field], with_later)
        };
        [field(0), field(1)]
    }

    #[inline(always)]
    fn finish<V: Value>([peak, scale]: [V; 2], element: &Element<V>) -> [V; MAX_OUTPUTS] {
        let x = element.inputs[1];
        let gradient = scale.times(peak.plus(x).exponential());
        [V::choose(is_lowest(x) | scale.is_zero(), x.constant(0), gradient); MAX_OUTPUTS]
    }
}

/// The gradient from the rounded output, which older remote clients ask for.
pub(super) struct LogSumExpGradientFromOutput;

impl Operator for LogSumExpGradientFromOutput {
    const SIGNATURE: Signature = Signature::GRADIENT;
    const BACKWARD: Option<Backward> = None;

    fn identity<V: Value>(lowest: V, highest: V) -> [V; 2] {
        LogSumExp::identity(lowest, highest)
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> [V; 2] {
        let [upstream, _, y, _] = element.inputs;
        let (empty, zero) = (is_lowest(y), y.constant(0));
        [V::choose(empty, y, zero.minus(y)), V::choose(empty, zero, upstream)]
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: [V; 2], later: [V; 2]) -> [V; 2] {
        LogSumExp::combine(earlier, later)
    }

    #[inline(always)]
    fn finish<V: Value>(state: [V; 2], element: &Element<V>) -> [V; MAX_OUTPUTS] {
        LogSumExpGradient::finish(state, element)
    }
}

#[inline(always)]
fn is_lowest<V: Value>(value: V) -> V::Mask {
    value.is_infinite() & value.constant(0).at_least(value)
}
