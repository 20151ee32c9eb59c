//! What policy training, distillation and a z-loss need of a softmax.

use burn_core::tensor::{Int, Tensor};

use crate::backends::run;
use crate::call::shared::refusal::{Result, or_panic, require};
use crate::call::{LogProbsCall, resolve_dim};
use crate::ops::index::Indexing;
use crate::ops::sort::swap_with_last;

/// What [`gather_log_softmax`] finds. Each is f32, or f64 for f64 logits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogProbs<const D: usize> {
    /// The log-probability of the class at each index, in the shape of the indices. It is 0 at an ignored one.
    pub chosen: Tensor<D>,
    /// `ln Σ exp(logits)`, with size 1 on the dim.
    pub log_sum_exp: Tensor<D>,
    /// `-Σ p ln p`, with size 1 on the dim.
    pub entropy: Tensor<D>,
}

/// `gather(log_softmax(logits, dim), dim, indices)`, with each lane's log of the sum and its entropy, in one pass over
/// the logits.
///
/// A lane may have any number of indices, which follow [the index rule](crate#indices). A logit of `-inf` masks its
/// class, which adds no entropy. If every class is masked, the log of the sum is `-inf`, the entropy is 0, and a
/// chosen class gives NaN. A lane that has a NaN or `+inf` gives NaN.
///
/// # Gradient
///
/// Through all three results, in one more pass. A lane whose upstream gradients are all 0 gets 0, even if it is NaN.
///
/// # Memory
///
/// A few words for each lane and index. The gradient is written over the logits if they are row-major, `dim` is their
/// last, and nothing else holds them.
///
/// # Panics
///
/// As [`gather`](crate::gather) does, if there are lanes but no classes, and on a GPU if a lane has over 32,768 indices.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let device = Device::flex();
/// let logits = Tensor::<2>::from_floats([[3., f32::NEG_INFINITY, 3.]], &device);
/// let found = burn_scan::gather_log_softmax(logits, -1, Tensor::from_ints([[2]], &device));
/// assert_eq!(found.chosen.into_scalar::<f32>(), -std::f32::consts::LN_2);
/// assert_eq!(found.entropy.into_scalar::<f32>(), std::f32::consts::LN_2);
/// ```
#[track_caller]
#[must_use]
pub fn gather_log_softmax<const D: usize>(
    logits: Tensor<D>,
    dim: impl Into<Indexing>,
    indices: Tensor<D, Int>,
) -> LogProbs<D> {
    or_panic("gather_log_softmax", along(logits, dim.into(), indices))
}

fn along<const D: usize>(
    logits: Tensor<D>,
    Indexing { dim, rule }: Indexing,
    indices: Tensor<D, Int>,
) -> Result<LogProbs<D>> {
    let (dim, shapes) = (resolve_dim(dim, D)?, [indices.dims(), logits.dims()]);
    require!(
        (0..D).all(|other| other == dim || shapes[0][other] == shapes[1][other]),
        "`indices` of shape {:?} must match `logits` of shape {:?} on every dim but {dim}",
        shapes[0],
        shapes[1]
    );
    let inputs = vec![
        swap_with_last(logits, dim).into_dispatch(),
        swap_with_last(indices, dim).into_dispatch(),
    ];
    let mut outputs = run(&LogProbsCall { rule, upstream: None }.into(), inputs)?;
    let [chosen, log_sum_exp, entropy] =
        [(); 3].map(|()| swap_with_last(Tensor::from_dispatch(outputs.remove(0)), dim));
    Ok(LogProbs { chosen, log_sum_exp, entropy })
}
