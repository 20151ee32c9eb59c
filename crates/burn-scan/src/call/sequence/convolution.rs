//! A causal, depthwise convolution with a carried state, and its gradient.
//!
//! The kernels think of a sequence as *extended*: its state, followed by its tokens. Token `t` then sees the
//! `width` rows from `t` on, and the last state is the rows that follow the last token's first.

use burn_core::tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use super::{SequenceModel, Sequences, dtypes, named_inputs, require_mixable};
use crate::call::Spec;
use crate::call::shared::refusal::{Refusal, Result, require};

/// Gives `y` and the last states.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ConvolutionCall {
    pub silu: bool,
    pub inputs: ConvolutionInputs<()>,
}

named_inputs! { ConvolutionInputs { x, weight; bias } }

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

impl SequenceModel for ConvolutionCall {
    type Sizes = ConvolutionSizes;

    fn sequences(&mut self) -> &mut Sequences<()> {
        &mut self.inputs.sequences
    }

    fn describe_forward(&self, inputs: &[Spec]) -> Result<(ConvolutionSizes, [Spec; 2])> {
        let named = self.inputs.try_name(inputs)?;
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
        require_mixable(("x", named.x.dtype), dtypes(floats))?;

        let entries = named.count_entries(("x", named.x))?;
        let sizes = ConvolutionSizes { batch, len, channels, width, entries };
        let last = Spec { shape: Shape::new(sizes.of_states()), dtype: named.x.dtype };
        named.check(&last, "[sequences, width - 1, channels]", None)?;
        Ok((sizes, [named.x.clone(), last]))
    }

    /// Those of `weight` and `bias` have one more dim in front, with the sum of each span.
    fn describe_gradients(
        &self,
        inputs: &[Spec],
        sizes: ConvolutionSizes,
        dtype: DType,
    ) -> Vec<Spec> {
        let ConvolutionInputs { x, weight, bias, .. } = self.inputs.name(inputs);
        let by_span =
            |input: &Spec| Spec { shape: [&[sizes.spans()], input.sizes()].concat().into(), dtype };
        [x.clone(), by_span(weight)].into_iter().chain(bias.map(by_span)).collect()
    }
}
