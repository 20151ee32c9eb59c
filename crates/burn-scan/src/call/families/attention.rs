//! Linear attention with a matrix state, and its gradient.

use burn_core::tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use super::sequences::{
    count_entries, require_mixable, require_state, require_upstream, run_gradient,
};
use super::{Call, Family, broadcasts, wrong_count};
use crate::algebra::dtype::accumulator;
use crate::call::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Gradients, Saves, Spec};

/// Takes the [`AttentionInputs`], and gives `o` and the last states.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AttentionCall {
    pub scale: f64,
    pub has_state: bool,
    pub has_log_decay: bool,
    pub has_beta: bool,
    pub has_offsets: bool,
    /// If this is set, the call also takes the gradients of both outputs, and gives that of each float
    /// input. The gradient of an input that is broadcast has not been summed yet.
    pub gradient: bool,
}

/// The inputs by name, in their order. The state comes first, so that the last state can take its place.
pub(crate) struct AttentionInputs<T> {
    pub state: Option<T>,
    pub q: T,
    pub k: T,
    pub v: T,
    /// These two have rank 4. A last dim of 1 serves all keys.
    pub log_decay: Option<T>,
    pub beta: Option<T>,
    pub offsets: Option<T>,
    pub upstream: Option<[T; 2]>,
}

/// The sizes of a call that has been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AttentionSizes {
    pub batch: usize,
    pub len: usize,
    pub heads: usize,
    pub value_heads: usize,
    pub keys: usize,
    pub values: usize,
    /// How many gates a value head has at each token: 1, or one for each key.
    pub gates: usize,
    /// The sequences that have a state: the batch's, or the segments between the offsets.
    pub entries: usize,
}

impl AttentionSizes {
    /// The value heads that share one head of `q` and `k`.
    pub fn group(&self) -> usize {
        self.value_heads / self.heads
    }

    /// The shape of a tensor with `width` numbers for each value head of each token.
    pub fn of_tokens(&self, width: usize) -> [usize; 4] {
        [self.batch, self.len, self.value_heads, width]
    }

    pub fn of_states(&self) -> [usize; 4] {
        [self.entries, self.value_heads, self.keys, self.values]
    }
}

impl AttentionCall {
    /// Names the inputs of this call. The outputs of a gradient have the same order.
    pub fn name<T>(&self, tensors: impl IntoIterator<Item = T>) -> Option<AttentionInputs<T>> {
        let mut tensors = tensors.into_iter();
        let mut take =
            |is_present: bool| if is_present { tensors.next().map(Some) } else { Some(None) };
        let inputs = AttentionInputs {
            state: take(self.has_state)?,
            q: take(true)??,
            k: take(true)??,
            v: take(true)??,
            log_decay: take(self.has_log_decay)?,
            beta: take(self.has_beta)?,
            offsets: take(self.has_offsets)?,
            upstream: take(self.gradient)?.zip(take(self.gradient)?).map(Into::into),
        };
        tensors.next().is_none().then_some(inputs)
    }

    /// Names the outputs of a call that gives gradients.
    pub fn name_gradients<T>(&self, outputs: impl IntoIterator<Item = T>) -> AttentionInputs<T> {
        let floats = Self { has_offsets: false, gradient: false, ..*self };
        floats.name(outputs).expect("a gradient for each float input")
    }

    /// Checks a call of any size, even one without tokens, and describes `o` and the last states.
    pub fn describe_forward(&self, inputs: &[Spec]) -> Result<(AttentionSizes, [Spec; 2])> {
        let named = self.name(inputs).ok_or_else(|| wrong_count(inputs))?;
        let [q, k, v] = [named.q, named.k, named.v].map(Spec::sizes);
        let mismatch = || {
            Refusal(format!(
                "`q` has shape {q:?} and `v` {v:?}, but they must be [batch, len, heads, keys] and [batch, len, value_heads, values], where value_heads is a multiple of heads and only batch and len may be 0"
            ))
        };
        let (&[batch, len, heads, keys], &[_, _, value_heads, values]) = (q, v) else {
            return Err(mismatch());
        };
        let has_heads = ![heads, keys, value_heads, values].contains(&0);
        if q[..2] != v[..2] || !has_heads || !value_heads.is_multiple_of(heads) {
            return Err(mismatch());
        }
        require!(
            k == q,
            "`k` has shape {k:?} but `q` has {q:?}, and both must be [batch, len, heads, keys]"
        );
        let entries = count_entries(named.offsets, ("q", named.q))?;
        let is_per_head = named.log_decay.is_none_or(|gate| gate.sizes().last() == Some(&1));
        let gates = if is_per_head { 1 } else { keys };
        let sizes = AttentionSizes { batch, len, heads, value_heads, keys, values, gates, entries };

        for (name, input, width) in [("log_decay", named.log_decay, gates), ("beta", named.beta, 1)]
        {
            let (Some(given), full) = (input.map(Spec::sizes), sizes.of_tokens(width)) else {
                continue;
            };
            // The caller gave a tensor of rank 3 for each head.
            let (rank, keys) = if width == 1 { (3, "") } else { (4, ", keys") };
            require!(
                broadcasts(given, &full),
                "`{name}` of shape {:?} does not broadcast to {:?}, which is [batch, len, value_heads{keys}]",
                given.get(..rank).unwrap_or(given),
                &full[..rank]
            );
        }
        let floats = [
            ("q", Some(named.q)),
            ("k", Some(named.k)),
            ("log_decay", named.log_decay),
            ("beta", named.beta),
            ("state", named.state),
        ];
        let dtypes = floats.into_iter().filter_map(|(name, input)| Some((name, input?.dtype)));
        require_mixable(("v", named.v.dtype), dtypes)?;
        require!(self.scale.is_finite(), "`scale` must be finite, but it is {}", self.scale);

        let wide: DType = accumulator(named.v.dtype, named.v.dtype);
        let last = Spec { shape: Shape::new(sizes.of_states()), dtype: wide };
        require_state(named.state, &last, "[sequences, value_heads, keys, values]")?;
        Ok((sizes, [named.v.clone(), last]))
    }
}

impl Family for AttentionCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let (sizes, outputs) = self.describe_forward(inputs)?;
        require!(sizes.batch > 0 && sizes.len > 0, "there are no tokens");
        let named = self.name(inputs).ok_or_else(|| wrong_count(inputs))?;
        let Some(upstream) = named.upstream else { return Ok(outputs.into()) };
        require_upstream(("v", named.v.dtype), upstream, &outputs)?;
        let [_, last] = outputs;
        let unsummed = |input: Option<&Spec>, width: usize| {
            let shape = Shape::new(sizes.of_tokens(width));
            input.map(|input| Spec {
                dtype: if input.shape == shape { input.dtype } else { last.dtype },
                shape,
            })
        };
        let gates = [unsummed(named.log_decay, sizes.gates), unsummed(named.beta, 1)];
        let required = [named.q, named.k, named.v].map(Spec::clone);
        Ok(named
            .state
            .map(|_| last)
            .into_iter()
            .chain(required)
            .chain(gates.into_iter().flatten())
            .collect())
    }

    fn may_reuse_input(&self) -> bool {
        self.has_state && !self.gradient
    }

    fn hands_on_state(&self) -> bool {
        !self.gradient
    }

    /// No state is saved. The kernels compute them again, a few tokens at a time.
    fn saves(&self, inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: (0..inputs.len()).collect(), outputs: Vec::new() }
    }

    fn backward(&self, context: BackwardContext) -> Result<Gradients> {
        require!(!self.gradient, "there is no second derivative");
        let (_, outputs) = self.describe_forward(&context.specs)?;
        run_gradient(&Call::Attention(Self { gradient: true, ..*self }), context, outputs)
    }
}
