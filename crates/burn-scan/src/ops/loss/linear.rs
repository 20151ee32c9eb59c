//! The last layer of a language model, and its loss.

use std::sync::Arc;

use burn_core::backend::TensorMetadata;
use burn_core::tensor::{Int, Tensor};

use super::CrossEntropy;
use crate::algebra::dtype::accumulator;
use crate::backends::{admit_output, run_composed};
use crate::call::shared::refusal::or_panic;
use crate::call::{LinearLoss, Spec, is_tracked};

/// The [`cross_entropy`](crate::cross_entropy) of the logits `x * weight + bias`, without ever holding them all.
///
/// `x` is `[rows, width]`, and `weight` is `[width, classes]` as in Burn's `Linear`. For a tied embedding, pass
/// `table.transpose()`. The products are Burn's, a chunk of rows at a time, and on the CPU the ignored rows are left
/// out of them. The result is the same on every run of one backend, as far as Burn's products are.
///
/// # Gradient
///
/// For `x`, `weight` and `bias`, and only for those that are tracked. An ignored row reaches none of them, even if it
/// is NaN. For halves, the chunks' gradients are summed in f32.
///
/// For a mean, this call finds the gradients itself, so evaluate without autodiff. With
/// [`per_row`](CrossEntropy::per_row), and in f16, the backward pass computes the logits again.
///
/// # Memory
///
/// The gradients, and about two chunks of logits. A chunk takes up to 120 MiB, or the size of the weight if that is
/// more. A transposed weight is read where it lies, except by ndarray's product.
///
/// # Panics
///
/// If the shapes or the dtypes do not fit, and as `cross_entropy` does.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{CrossEntropy, linear_cross_entropy};
///
/// let device = Device::flex();
/// let table = Tensor::<2>::from_floats([[1., 0.], [0., 1.]], &device);
/// let x = Tensor::<2>::from_floats([[3., 3.], [f32::NAN, 0.]], &device);
/// let targets = Tensor::from_ints([0, -100], &device);
/// let loss = linear_cross_entropy(x, table.transpose(), None, targets, CrossEntropy::new().ignore(-100));
/// assert_eq!(loss.into_scalar::<f32>(), std::f32::consts::LN_2);
/// ```
#[track_caller]
#[must_use]
pub fn linear_cross_entropy(
    x: Tensor<2>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
    targets: Tensor<1, Int>,
    options: CrossEntropy,
) -> Tensor<1> {
    let mut inputs = vec![x.into_dispatch(), weight.into_dispatch(), targets.into_dispatch()];
    inputs.extend(bias.map(Tensor::into_dispatch));
    let (dtype, wanted) = (inputs[0].dtype(), Vec::from_iter(inputs.iter().map(is_tracked)));
    let of_weight = Spec {
        dtype: if wanted[1] { accumulator(dtype, dtype) } else { dtype },
        ..Spec::of(&inputs[1])
    };
    let call = Arc::new(LinearLoss::new(options.0, dtype, wanted));
    let loss = admit_output(&inputs[1], &of_weight).and_then(|()| run_composed(call, inputs));
    Tensor::from_dispatch(or_panic("linear_cross_entropy", loss).remove(0))
}
