use burn_core::tensor::Tensor;

use super::Scan;
use crate::algebra::OperatorId;
use crate::call::require_mixable;
use crate::call::shared::refusal::{or_panic, require};

/// The first-order recurrence `h[t] = a[t] * h[t-1] + b[t]`, with `h[-1] = initial`, or 0 without one.
///
/// The output has the shape of `b`. `a` and `initial` broadcast to it without being copied, and
/// `initial` has size 1 on the scanned dims. Every segment starts from `initial`. An exclusive scan
/// gives `h[t-1]`, and a reverse one computes `h[t] = a[t] * h[t+1] + b[t]`.
///
/// f16, bf16 and f32 may be mixed, and the output has the type of `b`. Keep gates near 1 in f32:
/// bf16 rounds 0.999 to 1.
///
/// To carry a state from one call to the next, see
/// [`linear_recurrence_with_state`](crate::linear_recurrence_with_state).
///
/// Gates may be zero or negative, and may decay past underflow. A zero gate forgets even a state that is
/// infinite or NaN, in both passes. A zero state stays zero under an infinite gate.
///
/// Wherever a loop's states are normal numbers, the result is the loop's but for rounding, relative to
/// the largest term that went into it. Gates whose product grows magnify that rounding, even in a state
/// that a loop would hold exactly still.
///
/// # Gradient
///
/// One reverse pass of `g[t] = dy[t] + a[t+1] * g[t+1]` gives `db[t] = g[t]`,
/// `da[t] = g[t] * h[t-1]` and `dinitial = a[0] * g[0]`, each summed where it was broadcast.
///
/// # Memory
///
/// That of [any scan](Scan#memory). If f16 and bf16 are mixed, they are copied to f32. The gradients of
/// `initial` and of a broadcast `a` have the size of `b` before they are summed. For halves, the gradient takes
/// one more f32 tensor of that size.
///
/// # Panics
///
/// If only some of the tensors are f64, if their shapes are not as above, on bad options (see
/// [`Scan`]), and on what [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let device = Device::flex();
/// let decay = Tensor::<1>::from_floats([0.5], &device);
/// let inputs = Tensor::from_floats([1., 2., 3.], &device);
/// let initial = Tensor::from_floats([2.], &device);
/// let states = burn_scan::linear_recurrence(decay, inputs, Some(initial), 0);
/// assert_eq!(states.into_data(), [2f32, 3., 4.5].into());
/// ```
#[track_caller]
#[must_use]
pub fn linear_recurrence<const D: usize>(
    a: Tensor<D>,
    b: Tensor<D>,
    initial: Option<Tensor<D>>,
    scan: impl Into<Scan>,
) -> Tensor<D> {
    let scan = scan.into();
    let run = || {
        let dims = scan.resolve_dims(D)?;
        if let Some(shape) = initial.as_ref().map(Tensor::dims) {
            require!(
                dims.size(&shape) == 1,
                "`initial` of shape {shape:?} must have size 1 on the scanned dims"
            );
        }
        let others = [("a", &a)].into_iter().chain(Some("initial").zip(initial.as_ref()));
        require_mixable(("b", b.dtype()), others.map(|(name, other)| (name, other.dtype())))?;
        let inputs = [b, a].into_iter().chain(initial).map(Tensor::into_dispatch);
        scan.run(OperatorId::Recurrence, inputs.collect())
    };
    Tensor::from_dispatch(or_panic("linear_recurrence", run()).swap_remove(0))
}
