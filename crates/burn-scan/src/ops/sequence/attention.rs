use burn_core::backend::DispatchTensor;
use burn_core::tensor::{Int, Tensor};

use crate::call::shared::refusal::{Result, or_panic};
use crate::call::{AttentionCall, AttentionInputs};
use crate::ops::given_once;
use crate::ops::scan::Scan;

/// The options of [`linear_attention`]. Each may be left out.
///
/// A second `state` replaces the first. Any other tensor panics if it is given twice.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LinearAttention {
    log_decay: Option<Box<DispatchTensor>>,
    beta: Option<Tensor<3>>,
    scale: Option<f64>,
    state: Option<Tensor<4>>,
    offsets: Option<Tensor<1, Int>>,
}

impl LinearAttention {
    /// Plain linear attention: no gate, no `beta`, and a state that starts from zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// The logarithm `g` of the gate, which is usually 0 or less. `-inf` forgets the state, even one
    /// that is NaN, so a first gate of `-inf` clears a slot that is used again.
    ///
    /// A `Tensor<3>` has a gate for each head, `[batch, len, value_heads]`. A `Tensor<4>` has one for each
    /// key, `[batch, len, value_heads, keys]`. Any dim of size 1 is broadcast.
    #[track_caller]
    pub fn log_decay<const D: usize>(self, log_decay: impl Into<Option<Tensor<D>>>) -> Self {
        const { assert!(D == 3 || D == 4, "`log_decay` must have rank 3 or 4") };
        let log_decay = log_decay.into().map(Tensor::into_dispatch).map(|gates| match D {
            3 => for_all_keys(Tensor::from_dispatch(gates)),
            _ => gates,
        });
        Self {
            log_decay: given_once(
                "LinearAttention::log_decay",
                self.log_decay,
                log_decay.map(Box::new),
            ),
            ..self
        }
    }

    /// Turns on the delta rule, with this strength for each token and head, `[batch, len, value_heads]`.
    ///
    /// For keys of unit length the rule is stable from 0 to 2. Any dim of size 1 is broadcast.
    #[track_caller]
    pub fn beta(self, beta: impl Into<Option<Tensor<3>>>) -> Self {
        Self { beta: given_once("LinearAttention::beta", self.beta, beta.into()), ..self }
    }

    /// Multiplies the output. The default is `1 / sqrt(keys)`.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// The state to start from, such as the last state of the call before. `None` starts from zero.
    ///
    /// If nothing else holds it and nothing is tracked, the last state takes its place in memory.
    pub fn state(self, state: impl Into<Option<Tensor<4>>>) -> Self {
        Self { state: state.into(), ..self }
    }

    /// Cuts a batch of 1 into packed sequences, as `cu_seqlens` do. See [`Scan::offsets`].
    ///
    /// The states then have an entry for each sequence. An empty sequence hands its state on. Tokens after
    /// the last offset start from zero, and have no entry.
    #[track_caller]
    pub fn offsets(self, offsets: impl Into<Option<Tensor<1, Int>>>) -> Self {
        Self {
            offsets: given_once("LinearAttention::offsets", self.offsets, offsets.into()),
            ..self
        }
    }
}

/// `Tensor::reshape` would read a size of 0 as "keep this dim", which is right for the first three.
fn for_all_keys(per_head: Tensor<3>) -> DispatchTensor {
    let [batch, len, heads] = per_head.dims();
    per_head.reshape([batch, len, heads, 1]).into_dispatch()
}

/// Linear attention, whose state `S` is a matrix of keys by values. It gives `o` and the last states:
///
/// ```text
/// D = exp(g[t]) * S
/// u = beta[t] * (v[t] - Dᵀ k[t]), or v[t] without beta
/// S = D + k[t] uᵀ
/// o[t] = scale * Sᵀ q[t]
/// ```
///
/// This is ONNX's `LinearAttention`. With [its options](LinearAttention) it is Gated DeltaNet, Kimi Delta
/// Attention, gated linear attention, RetNet or Mamba-2. It does not normalise `q` or `k`.
///
/// | Tensor | Shape |
/// |---|---|
/// | `q`, `k` | `[batch, len, heads, keys]` |
/// | `v`, `o` | `[batch, len, value_heads, values]`; each head serves an equal run of value heads |
/// | The last states, and `state`, which may broadcast | `[batch, value_heads, keys, values]` |
///
/// f16, bf16 and f32 may be mixed. `o` has the type of `v`, and the states are f32 (f64 for f64), so a
/// sequence that is fed in pieces gives the whole's result but for rounding. No NaN passes to an earlier
/// token, or to another sequence.
///
/// # Gradient
///
/// For every tensor, through both outputs. Only the inputs are saved, and the states are computed again.
/// Nothing is divided by a gate. Every run gives the same bits on one device.
///
/// # Memory
///
/// The last states overwrite a row-major `state` that nothing else holds, except on a GPU if the sequences are
/// packed and too long for one launch, which takes at most 1024 tokens. The forward pass takes a state for each
/// thread, and nothing on a GPU. The gradient keeps some states, which take about as much as the inputs and their
/// gradients at most. On a GPU, very short sequences still keep three states each.
///
/// # Panics
///
/// If the shapes are not as above, if only some of the tensors are f64, on [bad offsets](Scan::offsets),
/// and on what [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{LinearAttention, linear_attention};
///
/// let device = Device::flex();
/// let tokens = |values: [f32; 2]| Tensor::<1>::from_floats(values, &device).reshape([1, 2, 1, 1]);
/// let (q, k, v) = (tokens([1., 1.]), tokens([1., 1.]), tokens([3., 5.]));
/// let (sums, _) = linear_attention(q.clone(), k.clone(), v.clone(), LinearAttention::new());
/// assert_eq!(sums.flatten::<1>(0, 3).into_data(), [3f32, 8.].into());
///
/// // The delta rule replaces what a key held.
/// let options = LinearAttention::new().beta(Tensor::ones([1, 1, 1], &device));
/// let (latest, _state) = linear_attention(q, k, v, options);
/// assert_eq!(latest.flatten::<1>(0, 3).into_data(), [3f32, 5.].into());
/// ```
#[track_caller]
#[must_use]
pub fn linear_attention(
    q: Tensor<4>,
    k: Tensor<4>,
    v: Tensor<4>,
    options: LinearAttention,
) -> (Tensor<4>, Tensor<4>) {
    or_panic("linear_attention", attend(q, k, v, options))
}

fn attend(
    q: Tensor<4>,
    k: Tensor<4>,
    v: Tensor<4>,
    LinearAttention { log_decay, beta, scale, state, offsets }: LinearAttention,
) -> Result<(Tensor<4>, Tensor<4>)> {
    let scale = scale.unwrap_or((q.dims()[3] as f64).sqrt().recip());
    let scan = Scan::along(1).offsets(offsets);
    let named = AttentionInputs {
        q: q.into_dispatch(),
        k: k.into_dispatch(),
        v: v.clone().into_dispatch(),
        log_decay: log_decay.map(|log_decay| *log_decay),
        beta: beta.map(for_all_keys),
        sequences: scan.sequences(&v, 1, state)?,
    };
    let (given, inputs) = named.pack();
    scan.run_model(AttentionCall { scale, inputs: given }, inputs, v)
}
