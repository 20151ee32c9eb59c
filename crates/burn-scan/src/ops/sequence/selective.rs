use burn_core::tensor::Tensor;

use crate::call::shared::refusal::{or_panic, require};
use crate::call::{SelectiveCall, SelectiveInputs};
use crate::ops::scan::Scan;

/// Mamba's selective scan, which gives `y` and the last states:
///
/// ```text
/// h[t] = exp(delta[t] * a) * h[t-1] + delta[t] * u[t] * b[t]
/// y[t] = the sum of c[t] * h[t] over the states
/// ```
///
/// | Tensor | Shape |
/// |---|---|
/// | `u`, `delta`, `y` | `[batch, len, channels]` |
/// | `a` | `[channels, states]` |
/// | `b`, `c` | `[batch, len, groups * states]`; each group serves an equal run of channels |
/// | The last states, and `state`, which may broadcast | `[batch, channels, states]` |
///
/// Neither pass ever holds a state for every step, and every run gives the same bits. The softplus
/// of `delta`, the skip connection and the gate are the caller's.
///
/// f16, bf16 and f32 may be mixed. `y` has the type of `u`, and the states are f32 (f64 for f64).
///
/// The scan is along dim 1, and may be reversed. With [`offsets`](Scan::offsets) the batch is 1, and
/// the states have an entry for each segment. Segments, chunks and [`restarts`](Scan::restarts)
/// treat a state as they do in
/// [`linear_recurrence_with_state`](crate::linear_recurrence_with_state), and a mask of restarts
/// broadcasts to `[batch, len, 1]`. A gate of zero forgets even a state that is infinite or
/// NaN. Otherwise those follow plain arithmetic within a segment.
///
/// # Gradient
///
/// For every tensor, through both outputs. Only the inputs are saved, and the states are computed
/// again. The sums for `a`, `b` and `c` have a fixed order.
///
/// # Memory
///
/// The CPU copies `b` and `c` unless they are dense and f32 or f64. Its gradient takes partial sums of half the
/// size of `u`, and each thread keeps the states of 16 channels at every 16th step.
///
/// A GPU copies up to 16 states of `a`, `b` and `c`, and takes a quarter of the size of `u`. Its gradient takes
/// about twice `u`. Halves with more than 16 states add an f32 `y`, or two f32 gradients.
///
/// # Panics
///
/// If the shapes are not as above, if only some of the tensors are f64, if the scan is exclusive or
/// not along dim 1, on bad options (see [`Scan`]), and on what [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let device = Device::flex();
/// let u = Tensor::<3>::from_floats([[[1.], [2.], [3.]]], &device);
/// let (delta, a) = (u.ones_like(), Tensor::zeros([1, 2], &device));
/// let b = Tensor::ones([1, 3, 2], &device);
/// let (y, last) = burn_scan::selective_scan(u, delta, a, b.clone(), b, None, 1);
/// assert_eq!(y.into_data(), [[[2f32], [6.], [12.]]].into());
/// assert_eq!(last.into_data(), [[[6f32, 6.]]].into());
/// ```
#[track_caller]
#[must_use]
pub fn selective_scan(
    u: Tensor<3>,
    delta: Tensor<3>,
    a: Tensor<2>,
    b: Tensor<3>,
    c: Tensor<3>,
    state: Option<Tensor<3>>,
    scan: impl Into<Scan>,
) -> (Tensor<3>, Tensor<3>) {
    let scan = scan.into();
    let work = || {
        let dim = scan.single_inclusive_dim(3)?;
        require!(dim == 1, "this scan is along dim 1, but was given dim {dim}");
        let (dtype, sequences) = (scan.dtype.unwrap_or(u.dtype()), scan.sequences(&u, dim, state)?);
        let [delta, b, c] = [delta, b, c].map(Tensor::into_dispatch);
        let (given, inputs) = SelectiveInputs {
            u: u.clone().into_dispatch(),
            delta,
            a: a.into_dispatch(),
            b,
            c,
            sequences,
        }
        .pack();
        scan.run_model(SelectiveCall { reverse: scan.reverse, dtype, inputs: given }, inputs, u)
    };
    or_panic("selective_scan", work())
}
