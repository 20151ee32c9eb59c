//! Linear attention with a matrix state, and its gradient.

use burn_core::tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use super::{SequenceModel, Sequences, dtypes, named_inputs, require_mixable};
use crate::algebra::dtype::accumulator;
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{Spec, broadcasts};

/// Gives `o` and the last states.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AttentionCall {
    pub scale: f64,
    pub inputs: AttentionInputs<()>,
}

named_inputs! {
    /// `log_decay` and `beta` have rank 4. A last dim of 1 serves all keys.
    AttentionInputs { q, k, v; log_decay, beta }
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

impl SequenceModel for AttentionCall {
    type Sizes = AttentionSizes;
    const REUSES_STATE: bool = true;

    fn sequences(&mut self) -> &mut Sequences<()> {
        &mut self.inputs.sequences
    }

    fn describe_forward(&self, inputs: &[Spec]) -> Result<(AttentionSizes, [Spec; 2])> {
        let named = self.inputs.try_name(inputs)?;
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
        let entries = named.count_entries(("q", named.q))?;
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
        require_mixable(("v", named.v.dtype), dtypes(floats))?;
        require!(self.scale.is_finite(), "`scale` must be finite, but it is {}", self.scale);

        let wide: DType = accumulator(named.v.dtype, named.v.dtype);
        let last = Spec { shape: Shape::new(sizes.of_states()), dtype: wide };
        named.check(&last, "[sequences, value_heads, keys, values]", None)?;
        Ok((sizes, [named.v.clone(), last]))
    }

    fn describe_gradients(&self, inputs: &[Spec], sizes: AttentionSizes, wide: DType) -> Vec<Spec> {
        let AttentionInputs { q, k, v, log_decay, beta, .. } = self.inputs.name(inputs);
        let unsummed = |(input, width): (Option<&Spec>, usize)| {
            let (input, shape) = (input?, Shape::new(sizes.of_tokens(width)));
            Some(Spec { dtype: if input.shape == shape { input.dtype } else { wide }, shape })
        };
        let gates = [(log_decay, sizes.gates), (beta, 1)].into_iter().filter_map(unsummed);
        [q, k, v].into_iter().cloned().chain(gates).collect()
    }
}
