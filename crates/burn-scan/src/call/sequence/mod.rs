//! What the calls that carry a state from one piece of a sequence to the next have in common.
//!
//! Each names its inputs in a struct that is generic over what stands for a tensor. With `()` for that, the
//! struct says only which inputs are given, and is part of the call.

pub(super) mod attention;
pub(super) mod convolution;
pub(super) mod interleave;
pub(super) mod recurrence_step;
pub(super) mod selective;

use std::fmt::Debug;

use burn_core::tensor::DType;
use serde::{Deserialize, Serialize};

use super::scan::offsets::count_segments;
use crate::algebra::dtype::accumulator;
use crate::call::shared::refusal::{Result, require};
use crate::call::{BackwardContext, Call, Family, Gradients, Saves, Spec, broadcasts};

/// The inputs that every sequence model may have. The state comes before the model's own, so that the last
/// state can take its place. The others come after them, so that the floats have the places of their gradients.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sequences<T> {
    pub state: Option<T>,
    pub offsets: Option<T>,
    /// A cut lies just below each marked index, and a state that crosses one becomes zero.
    pub restarts: Option<T>,
    /// The gradient of the first output. A call that has it gives the gradient of each float input.
    pub of_output: Option<T>,
    /// The gradient of the last states, if the loss depends on them.
    pub of_last: Option<T>,
}

impl<T> Sequences<T> {
    pub fn new(state: Option<T>, offsets: Option<T>, restarts: Option<T>) -> Self {
        Self { state, offsets, restarts, of_output: None, of_last: None }
    }

    pub fn is_gradient(&self) -> bool {
        self.of_output.is_some()
    }
}

/// Declares a model's inputs: the required ones, and then the optional ones.
macro_rules! named_inputs {
    ($(#[$doc:meta])* $name:ident { $($required:ident),+; $($optional:ident),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        pub(crate) struct $name<T> {
            $(pub $required: T,)+
            $(pub $optional: Option<T>,)*
            pub sequences: Sequences<T>,
        }

        impl<T> std::ops::Deref for $name<T> {
            type Target = Sequences<T>;

            fn deref(&self) -> &Sequences<T> {
                &self.sequences
            }
        }

        impl<T> $name<T> {
            /// Visits the inputs in their order. One that is optional is left out if it maps to `None`.
            fn map<U>(self, mut change: impl FnMut(T) -> Option<U>) -> Option<$name<U>> {
                let Sequences { state, offsets, restarts, of_output, of_last } = self.sequences;
                let state = state.and_then(&mut change);
                $(let $required = change(self.$required)?;)+
                $(let $optional = self.$optional.and_then(&mut change);)*
                let [offsets, restarts, of_output, of_last] =
                    [offsets, restarts, of_output, of_last].map(|input| input.and_then(&mut change));
                let sequences = Sequences { state, offsets, restarts, of_output, of_last };
                Some($name { $($required,)+ $($optional,)* sequences })
            }

            /// Which inputs are given, and those inputs in their order.
            pub fn pack(self) -> ($name<()>, Vec<T>) {
                let mut list = Vec::new();
                let given = self.map(|input| {
                    list.push(input);
                    Some(())
                });
                (given.expect("every input is kept"), list)
            }
        }

        impl $name<()> {
            /// Names the inputs of a call that has been checked, or the gradients that it gives.
            pub fn name<T>(self, tensors: impl IntoIterator<Item = T>) -> $name<T> {
                let mut tensors = tensors.into_iter();
                self.map(|()| tensors.next()).expect("a checked call")
            }

            fn try_name(self, inputs: &[Spec]) -> Result<$name<&Spec>> {
                let fits = self.pack().1.len() == inputs.len();
                fits.then(|| self.name(inputs)).ok_or_else(|| $crate::call::family::wrong_count(inputs))
            }
        }
    };
}
pub(super) use named_inputs;

/// A call that gives an output for each token and the last states, or else the gradients of its inputs.
pub(crate) trait SequenceModel: Copy + Debug + Send + Sync + Into<Call> {
    type Sizes;
    /// Whether the last states may take the place of `state`.
    const REUSES_STATE: bool = false;

    fn sequences(&mut self) -> &mut Sequences<()>;

    /// Checks a call of any size, even one without tokens, and describes the forward pass's outputs.
    fn describe_forward(&self, inputs: &[Spec]) -> Result<(Self::Sizes, [Spec; 2])>;

    /// The gradients of the model's own inputs. Those of broadcast inputs have not been summed yet.
    fn describe_gradients(&self, inputs: &[Spec], sizes: Self::Sizes, wide: DType) -> Vec<Spec>;

    fn given(mut self) -> Sequences<()> {
        *self.sequences()
    }
}

impl<M: SequenceModel> Family for M {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let ((sizes, outputs), given) = (self.describe_forward(inputs)?, self.given());
        require!(!outputs[0].sizes().contains(&0), "there are no tokens");
        if !given.is_gradient() {
            require!(given.of_last.is_none(), "a forward pass takes no gradient");
            return Ok(outputs.into());
        }
        let upstream = &inputs[inputs.len() - 1 - usize::from(given.of_last.is_some())..];
        for (upstream, output) in upstream.iter().zip(&outputs) {
            require!(upstream.shape == output.shape, "{upstream:?} is no gradient of {output:?}");
            require_mixable(("output", output.dtype), [("upstream", upstream.dtype)])?;
        }
        let [_, last] = outputs;
        let wide = accumulator(last.dtype, last.dtype);
        let of_state = given.state.map(|()| Spec { dtype: wide, ..last });
        Ok(of_state.into_iter().chain(self.describe_gradients(inputs, sizes, wide)).collect())
    }

    fn may_reuse_input(&self) -> bool {
        M::REUSES_STATE && self.given().state.is_some() && !self.given().is_gradient()
    }

    fn hands_on_state(&self) -> bool {
        !self.given().is_gradient()
    }

    /// No state is saved. The kernels compute them again, a few tokens at a time.
    fn saves(&self, inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: (0..inputs.len()).collect(), outputs: Vec::new() }
    }

    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        require!(!self.given().is_gradient(), "there is no second derivative");
        let (_, [output, _]) = self.describe_forward(&context.specs)?;
        // Training usually drops the last states, which can be far larger than the tokens.
        let (of_output, of_last) =
            (context.upstream_or_zeros(0, output)?, context.take_upstream(1).ok());
        let mut call = *self;
        (call.sequences().of_output, call.sequences().of_last) =
            (Some(()), of_last.as_ref().map(drop));
        let saved = std::mem::take(&mut context.inputs).into_iter().flatten();
        let gradients =
            (context.run)(&call.into(), saved.chain([of_output]).chain(of_last).collect())?;
        context.sum_to_inputs(gradients)
    }
}

impl Sequences<&Spec> {
    /// How many sequences of the `[batch, len, ..]` tensor `tokens` have a state.
    pub(super) fn count_entries(&self, (name, tokens): (&str, &Spec)) -> Result<usize> {
        let Some(offsets) = self.offsets else { return Ok(tokens.shape[0]) };
        require!(
            tokens.shape[0] == 1,
            "with `offsets` the batch must be 1, but `{name}` has shape {:?}",
            tokens.sizes()
        );
        count_segments(offsets, tokens.shape[1])
    }

    /// Checks `state` against the `last` states, whose dims are `layout`. A model that can restart gives the
    /// shape of its `steps`.
    pub(super) fn check(&self, last: &Spec, layout: &str, steps: Option<&[usize]>) -> Result<()> {
        if let Some(state) = self.state {
            let (given, wanted) = (state.sizes(), last.sizes());
            let each = if self.offsets.is_some() { "segment of `offsets`" } else { "sequence" };
            require!(
                broadcasts(given, wanted),
                "`state` of shape {given:?} does not broadcast to {wanted:?}, which is {layout}, with one state for each {each}"
            );
        }
        if let Some(restarts) = self.restarts {
            let (dtype, given, steps) =
                (restarts.dtype, restarts.sizes(), steps.unwrap_or_default());
            require!(dtype.is_bool(), "`restarts` has dtype {dtype:?}, which is no Bool");
            require!(
                !steps.is_empty() && broadcasts(given, steps),
                "`restarts` of shape {given:?} does not broadcast to {steps:?}"
            );
        }
        Ok(())
    }
}

/// The dtypes of those of the named inputs that are given.
pub(super) fn dtypes<'a, const N: usize>(
    inputs: [(&'a str, Option<&'a Spec>); N],
) -> impl Iterator<Item = (&'a str, DType)> {
    inputs.into_iter().filter_map(|(name, input)| Some((name, input?.dtype)))
}

/// f16, bf16 and f32 may be mixed.
pub(crate) fn require_mixable<'a>(
    (first_name, first): (&str, DType),
    others: impl IntoIterator<Item = (&'a str, DType)>,
) -> Result<()> {
    require!(first.is_float(), "`{first_name}` has dtype {first:?}, which is no float");
    for (name, other) in others {
        require!(other.is_float(), "`{name}` has dtype {other:?}, which is no float");
        require!(
            (first == DType::F64) == (other == DType::F64),
            "`{name}` has dtype {other:?} but `{first_name}` has {first:?}, and F64 mixes with no other"
        );
    }
    Ok(())
}
