use burn_core::tensor::{Int, Tensor};

use crate::call::shared::refusal::{Result, or_panic};
use crate::call::{ConvolutionCall, ConvolutionInputs};
use crate::ops::given_once;
use crate::ops::scan::Scan;

/// The options of [`causal_conv1d`]. Each may be left out.
///
/// A second `state` replaces the first. Any other tensor panics if it is given twice.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CausalConv {
    bias: Option<Tensor<1>>,
    silu: bool,
    state: Option<Tensor<3>>,
    offsets: Option<Tensor<1, Int>>,
}

impl CausalConv {
    /// No bias, no activation, and zeros before the first token.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a bias of shape `[channels]`.
    #[track_caller]
    pub fn bias(self, bias: impl Into<Option<Tensor<1>>>) -> Self {
        Self { bias: given_once("CausalConv::bias", self.bias, bias.into()), ..self }
    }

    /// Applies SiLU, `z / (1 + exp(-z))`, after the bias.
    pub fn silu(self, silu: bool) -> Self {
        Self { silu, ..self }
    }

    /// The inputs before the first token, such as the last state of the call before. `None` gives zeros.
    pub fn state(self, state: impl Into<Option<Tensor<3>>>) -> Self {
        Self { state: state.into(), ..self }
    }

    /// Cuts a batch of 1 into packed sequences that do not see each other. See [`Scan::offsets`].
    ///
    /// The states then have an entry for each sequence. An empty sequence hands its state on. Tokens after
    /// the last offset start from zeros, and have no entry.
    #[track_caller]
    pub fn offsets(self, offsets: impl Into<Option<Tensor<1, Int>>>) -> Self {
        Self { offsets: given_once("CausalConv::offsets", self.offsets, offsets.into()), ..self }
    }
}

/// The short, depthwise convolution that comes before the scan in Mamba and in Gated DeltaNet. It gives `y`
/// and the last states:
///
/// ```text
/// y[t] = bias + the sum over j of weight[.., j] * x[t - (width - 1) + j]
/// ```
///
/// | Tensor | Shape |
/// |---|---|
/// | `x`, `y` | `[batch, len, channels]` |
/// | `weight`, whose last column meets the current token | `[channels, width]` |
/// | The last states, and `state`, which may broadcast | `[batch, width - 1, channels]` |
///
/// A state is its sequence's last `width - 1` inputs, the oldest first. f16, bf16 and f32 may be mixed, and
/// are summed in f32. Both outputs have the type of `x`.
///
/// # Gradient
///
/// For every tensor, through both outputs. Only the inputs are saved. Every run gives the same bits on one
/// device.
///
/// # Memory
///
/// The gradient takes partial sums of about a tenth of the size of `x`. With SiLU on a GPU, it also takes one
/// f32 tensor of that size.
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
/// use burn_scan::{CausalConv, causal_conv1d};
///
/// let device = Device::flex();
/// let weight = Tensor::<2>::from_floats([[10., 1.]], &device);
/// let x = Tensor::from_floats([[[1.], [2.]]], &device);
/// let (y, state) = causal_conv1d(x, weight.clone(), CausalConv::new());
/// assert_eq!(y.into_data(), [[[1f32], [12.]]].into());
///
/// let next = Tensor::from_floats([[[3.]]], &device);
/// let (y, _) = causal_conv1d(next, weight, CausalConv::new().state(state));
/// assert_eq!(y.into_data(), [[[23f32]]].into());
/// ```
#[track_caller]
#[must_use]
pub fn causal_conv1d(
    x: Tensor<3>,
    weight: Tensor<2>,
    options: CausalConv,
) -> (Tensor<3>, Tensor<3>) {
    or_panic("causal_conv1d", convolve(x, weight, options))
}

fn convolve(
    x: Tensor<3>,
    weight: Tensor<2>,
    CausalConv { bias, silu, state, offsets }: CausalConv,
) -> Result<(Tensor<3>, Tensor<3>)> {
    let scan = Scan::along(1).offsets(offsets);
    let named = ConvolutionInputs {
        x: x.clone().into_dispatch(),
        weight: weight.into_dispatch(),
        bias: bias.map(Tensor::into_dispatch),
        sequences: scan.sequences(&x, 1, state)?,
    };
    let (given, inputs) = named.pack();
    scan.run_model(ConvolutionCall { silu, inputs: given }, inputs, x)
}
