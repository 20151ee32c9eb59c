//! A causal, depthwise convolution with a carried state, and its gradient.
//!
//! The kernels think of a sequence as *extended*: its state, followed by its tokens. Token `t` then sees the
//! `width` rows from `t` on, and the last state is the rows that follow the last token's first.

use burn_core::tensor::Shape;
use serde::{Deserialize, Serialize};

use super::sequences::{
    count_entries, require_mixable, require_state, require_upstream, run_gradient,
};
use super::{Call, Family, wrong_count};
use crate::algebra::dtype::accumulator;
use crate::call::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Gradients, Saves, Spec};

/// Takes the [`ConvolutionInputs`], and gives `y` and the last states.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ConvolutionCall {
    pub silu: bool,
    pub has_bias: bool,
    pub has_state: bool,
    pub has_offsets: bool,
    /// If this is set, the call also takes the gradients of both outputs, and gives that of each float
    /// input. Those of `weight` and `bias` have one more dim in front, with the sum of each span.
    pub gradient: bool,
}

/// The inputs by name, in their order.
pub(crate) struct ConvolutionInputs<T> {
    pub x: T,
    pub weight: T,
    pub bias: Option<T>,
    pub state: Option<T>,
    pub offsets: Option<T>,
    pub upstream: Option<[T; 2]>,
}

/// The sizes of a call that has been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConvolutionSizes {
    pub batch: usize,
    pub len: usize,
    pub channels: usize,
    pub width: usize,
    /// The sequences that have a state: the batch's, or the segments between the offsets.
    pub entries: usize,
}

impl ConvolutionSizes {
    pub fn tokens(&self) -> usize {
        self.batch * self.len
    }

    /// The tokens in a *span*, counted through the batch. Their sums take a small share of the size of `x`.
    pub fn span(&self) -> usize {
        (16 * self.width).clamp(64, 1024)
    }

    pub fn spans(&self) -> usize {
        self.tokens().div_ceil(self.span())
    }

    pub fn of_states(&self) -> [usize; 3] {
        [self.entries, self.width - 1, self.channels]
    }
}

impl ConvolutionCall {
    pub fn name<T>(&self, tensors: impl IntoIterator<Item = T>) -> Option<ConvolutionInputs<T>> {
        let mut tensors = tensors.into_iter();
        let mut take =
            |is_present: bool| if is_present { tensors.next().map(Some) } else { Some(None) };
        let inputs = ConvolutionInputs {
            x: take(true)??,
            weight: take(true)??,
            bias: take(self.has_bias)?,
            state: take(self.has_state)?,
            offsets: take(self.has_offsets)?,
            upstream: take(self.gradient)?.zip(take(self.gradient)?).map(Into::into),
        };
        tensors.next().is_none().then_some(inputs)
    }

    /// Names the outputs of a call that gives gradients.
    pub fn name_gradients<T>(&self, outputs: impl IntoIterator<Item = T>) -> ConvolutionInputs<T> {
        let floats = Self { has_offsets: false, gradient: false, ..*self };
        floats.name(outputs).expect("a gradient for each float input")
    }

    /// Checks a call of any size, even an empty one, and describes `y` and the last states.
    pub fn describe_forward(&self, inputs: &[Spec]) -> Result<(ConvolutionSizes, [Spec; 2])> {
        let named = self.name(inputs).ok_or_else(|| wrong_count(inputs))?;
        let (x, weight) = (named.x.sizes(), named.weight.sizes());
        let (batch, len, channels, width) = match (x, weight) {
            (&[batch, len, channels], &[rows, width]) if rows == channels && width > 0 => {
                (batch, len, channels, width)
            }
            _ => {
                return Err(Refusal(format!(
                    "`x` has shape {x:?} and `weight` {weight:?}, but they must be [batch, len, channels] and [channels, width], with a width of at least 1"
                )));
            }
        };
        if let Some(bias) = named.bias.map(Spec::sizes) {
            require!(
                bias == [channels],
                "`bias` has shape {bias:?} but `x` has {x:?}, so it must be [channels]"
            );
        }
        let floats = [("weight", Some(named.weight)), ("bias", named.bias), ("state", named.state)];
        let dtypes = floats.into_iter().filter_map(|(name, input)| Some((name, input?.dtype)));
        require_mixable(("x", named.x.dtype), dtypes)?;

        let entries = count_entries(named.offsets, ("x", named.x))?;
        let sizes = ConvolutionSizes { batch, len, channels, width, entries };
        let last = Spec { shape: Shape::new(sizes.of_states()), dtype: named.x.dtype };
        require_state(named.state, &last, "[sequences, width - 1, channels]")?;
        Ok((sizes, [named.x.clone(), last]))
    }
}

impl Family for ConvolutionCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let (sizes, outputs) = self.describe_forward(inputs)?;
        require!(!inputs[0].sizes().contains(&0), "`x` has no elements");
        let named = self.name(inputs).ok_or_else(|| wrong_count(inputs))?;
        let Some(upstream) = named.upstream else { return Ok(outputs.into()) };
        require_upstream(("x", named.x.dtype), upstream, &outputs)?;
        let dtype = accumulator(named.x.dtype, named.x.dtype);
        let by_span =
            |input: &Spec| Spec { shape: [&[sizes.spans()], input.sizes()].concat().into(), dtype };
        let [y, last] = outputs;
        let optional = [named.bias.map(by_span), named.state.map(|_| Spec { dtype, ..last })];
        Ok([y, by_span(named.weight)].into_iter().chain(optional.into_iter().flatten()).collect())
    }

    fn may_reuse_input(&self) -> bool {
        false
    }

    fn hands_on_state(&self) -> bool {
        !self.gradient
    }

    fn saves(&self, inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: (0..inputs.len()).collect(), outputs: Vec::new() }
    }

    fn backward(&self, context: BackwardContext) -> Result<Gradients> {
        require!(!self.gradient, "there is no second derivative");
        let (_, outputs) = self.describe_forward(&context.specs)?;
        run_gradient(&Call::Convolution(Self { gradient: true, ..*self }), context, outputs)
    }
}
