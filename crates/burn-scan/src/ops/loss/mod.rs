//! The loss of a classifier or a language model.

pub(crate) mod linear;
pub(crate) mod log_probs;
pub(crate) mod module;

use burn_core::tensor::{Int, Tensor};

use crate::backends::run_one;
use crate::call::shared::refusal::or_panic;
use crate::call::{Call, CrossEntropyCall};

/// The options of [`cross_entropy`] and [`linear_cross_entropy`](crate::linear_cross_entropy). By default they give
/// the mean over all rows, with no smoothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct CrossEntropy(CrossEntropyCall);

impl CrossEntropy {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a label, such as -100 or a padding token, to those whose rows are left out.
    ///
    /// Such a row has a loss of 0 and a gradient of 0, even if its logits are NaN, and does not count in
    /// the mean. The label may also be one of the classes.
    ///
    /// # Panics
    ///
    /// On a ninth label.
    #[track_caller]
    pub fn ignore(self, label: i64) -> Self {
        let ignored = or_panic("CrossEntropy::ignore", self.0.ignored.with(label));
        Self(CrossEntropyCall { ignored, ..self.0 })
    }

    /// Takes this share of the probability from the label, and spreads it evenly over all classes.
    ///
    /// It must lie in `[0, 1]`. This is PyTorch's `label_smoothing`, except that masked classes get none
    /// of it. PyTorch's loss is infinite if it smooths over one.
    pub fn smoothing(self, smoothing: f64) -> Self {
        Self(CrossEntropyCall { smoothing, ..self.0 })
    }

    /// Gives each row's loss instead of their mean. Without smoothing, these are the negated
    /// log-probabilities of the labels.
    ///
    /// ```
    /// # use burn::tensor::{Device, Tensor};
    /// # use burn_scan::{CrossEntropy, cross_entropy};
    /// let device = Device::flex();
    /// let logits = Tensor::<2>::from_floats([[0., 200.], [0., 1.]], &device);
    /// let tokens = Tensor::from_ints([0, -100], &device);
    /// let options = CrossEntropy::new().ignore(-100).per_row(true);
    /// let log_probabilities = -cross_entropy(logits, tokens, options);
    /// assert_eq!(Vec::from_iter(log_probabilities.into_data().iter::<f32>()), [-200., 0.]);
    /// ```
    pub fn per_row(self, per_row: bool) -> Self {
        Self(CrossEntropyCall { per_row, ..self.0 })
    }
}

/// The softmax cross-entropy of `logits`, `[rows, classes]`, with the label of each row in `targets`.
///
/// A row's loss is `-log_softmax(logits)[label]`. The result has shape `[1]`, and is the mean over the
/// rows that are not [ignored](CrossEntropy::ignore), or 0 if there are none. It is f32, or f64 for f64
/// logits. For `[batch, tokens, classes]`, call `flatten(0, 1)` on both tensors first.
///
/// A logit of `-inf` masks its class, which then has a probability of 0. The loss is infinite if the label
/// itself is masked. It is NaN if the row has a NaN or `+inf`, or if every class is masked.
///
/// The result is the same on every run and thread count of one backend.
///
/// # Gradient
///
/// A row's gradient is `softmax(logits) - one_hot(label)`, times that row's upstream gradient. It is
/// written over the logits if they are row-major and nothing else holds them, so pass them by value. No
/// other tensor of their size is made.
///
/// # Panics
///
/// If the shapes do not fit, if there are rows but no classes, if the smoothing is outside `[0, 1]`, and on
/// what [the crate refuses](crate#panics). A label that is neither ignored nor in `0..classes` is
/// [refused](crate#indices): on a GPU, its row's loss and gradient are NaN, and so is the mean.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{CrossEntropy, cross_entropy};
///
/// let device = Device::flex().autodiff();
/// let logits = Tensor::<2>::from_floats([[3., 3.], [1., 5.]], &device).require_grad();
/// let targets = Tensor::from_ints([0, -100], &device);
/// let loss = cross_entropy(logits.clone(), targets, CrossEntropy::new().ignore(-100));
/// let gradient = logits.grad(&loss.backward()).unwrap();
/// assert_eq!(loss.into_scalar::<f32>(), std::f32::consts::LN_2);
/// assert_eq!(gradient.into_data(), [[-0.5f32, 0.5], [0., 0.]].into());
/// ```
#[track_caller]
#[must_use]
pub fn cross_entropy(
    logits: Tensor<2>,
    targets: Tensor<1, Int>,
    options: CrossEntropy,
) -> Tensor<1> {
    let inputs = vec![logits.into_dispatch(), targets.into_dispatch()];
    let loss = run_one(&Call::CrossEntropy(options.0), inputs);
    Tensor::from_dispatch(or_panic("cross_entropy", loss))
}
