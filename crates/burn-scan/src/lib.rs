//! Differentiable scans and selections for [Burn](https://burn.dev), with their own kernels.
//!
//! ```
//! use burn::tensor::{Device, Tensor};
//! use burn_scan::{cumsum, select};
//!
//! let device = Device::flex().autodiff();
//! let x = Tensor::<2>::from_floats([[4., 2., 5.], [2., 1., 2.]], &device).require_grad();
//! let last_row: Tensor<1> = select(cumsum(x.clone(), 1), 0, -1);
//! let gradient = x.grad(&last_row.sum().backward()).unwrap();
//! assert_eq!(gradient.into_data(), [[0f32, 0., 0.], [3., 2., 1.]].into());
//! ```
//!
//! These are free functions because `Tensor`'s own methods would shadow a trait's. A tensor that is
//! passed by value, and that nothing else holds, is scanned or added to in place if it is dense and
//! keeps its dtype. Several scanned dims must also be neighbours in memory, in row-major order, and
//! on a GPU the calling thread must have made the tensor.
//!
//! | Kind | Functions |
//! |---|---|
//! | Scans, with the options of [`Scan`] | [`cumsum`], [`cumprod`], [`cummax`], [`cummin`], [`cummax_with_indices`], [`cummin_with_indices`], [`logcumsumexp`], [`linear_recurrence`] |
//! | Sequence models | [`linear_recurrence_with_state`], [`selective_scan`], [`linear_attention`], [`causal_conv1d`], [`associative_scan`] |
//! | Reading at indices | [`select`], [`unbind`], [`split`], [`index_select`], [`take`], [`gather`] |
//! | Adding and reducing at indices | [`index_add`], [`scatter_add`], [`index_reduce`], [`scatter_reduce`] |
//! | Their options | [`Indexing`] |
//! | Graphs, embedding bags and sparse products, along [`Edges`] | [`gather_reduce`] |
//! | The loss of a classifier, with the options of [`CrossEntropy`] | [`cross_entropy`], [`linear_cross_entropy`] |
//! | Log-probabilities and the entropy | [`gather_log_softmax`] |
//! | Sorting and searching | [`sort`], [`topk`], [`unique`], [`nonzero_along`], [`searchsorted`] |
//! | Modules to use in place of Burn's | [`modules`] |
//! | Our kernels under Burn's own operators, on a GPU | [`install`] |
//!
//! # Features
//!
//! Turn on the feature of each backend that you use: `flex` (default), `ndarray`, `wgpu`, `vulkan`,
//! `metal`, `webgpu`, `cuda`, `rocm` or `remote`. `autodiff` (default) brings the backward rules. With
//! `autotune` (default), the first large call of each kind on a GPU times several plans, which all
//! give the same bits, and later calls take the fastest. `fusion` turns Burn's Fusion on, for
//! [`install`]. Features that begin with `_` are internal.
//!
//! On Linux, large outputs ask for huge pages unless `BURN_SCAN_NO_HUGE_PAGES=1` is set.
//!
//! In a browser, on `wasm32-unknown-unknown`, no operator blocks or starts a thread, and nothing is
//! tuned. A panic there ends the program.
//!
//! # The same bits
//!
//! A float [`cumsum`], adding and reducing at indices, and the gradients of the selections work in a
//! fixed order, so their bits do not depend on the backend, the threads, the layout or the batch.
//! That is tested on two software GPU drivers, one of which reorders additions where it can, and on
//! no real GPU. It leaves out subnormal numbers, the sign of a zero, a NaN's payload and a mean's
//! division. Other scans, and any with offsets or restarts, repeat on one backend.
//!
//! # Indices
//!
//! An index lies in `0..len`. [`Indexing`] can name indices to ignore, such as padding, and can count
//! negative ones from the end, as [`select`] always does. Any other index is refused:
//!
//! - On a CPU backend, the call panics with the index, its position and the length.
//! - A GPU cannot report it without a wait, so it *poisons* the result with NaN, `false`, or an integer
//!   whose bits begin `0x9E3779B9`, which is -1,640,531,527 in I32. A bad read poisons what it would have
//!   given. A bad write poisons at least its whole lane, and so does the gradient of a bad read.
//!
//! [`check_indices`] and [`check_indices_async`] give the error on any backend.
//!
//! # Panics
//!
//! Every operator panics at the call, with the cause, and leaves the device usable, if:
//!
//! - its tensors are on different devices, or one is quantized;
//! - the device lacks the dtype of an input or of the output;
//! - the device cannot hold the output or the scratch, or on a GPU a tensor has 2^31 elements or more;
//! - the backend, or autodiff, is on in Burn but its feature is off here.
//!
//! A remote server finds a bad index or a size over its limits later, and ends the client's session.
#![warn(missing_docs)]
#![cfg_attr(
    not(all(feature = "autodiff", feature = "flex", feature = "_gpu")),
    allow(unused, reason = "shared code serves backends that are off; a full build checks it")
)]

mod algebra;
mod backends;
mod call;
#[cfg(feature = "_cpu")]
mod cpu;
#[cfg(feature = "_gpu")]
mod gpu;
mod ops;

#[cfg(feature = "remote")]
pub use backends::register_scan_ops;
pub use call::{IndexError, Reduce, Reduction};
#[cfg(feature = "_force")]
#[doc(hidden)]
pub use cpu::force;
pub use ops::index::{
    Edges, Indexing, SelectIndex, check_indices, check_indices_async, gather, gather_reduce,
    index_add, index_reduce, index_select, scatter_add, scatter_reduce, select, split, take,
    unbind,
};
pub use ops::install::{InstallError, install};
pub use ops::loss::linear::linear_cross_entropy;
pub use ops::loss::log_probs::{LogProbs, gather_log_softmax};
pub use ops::loss::{CrossEntropy, cross_entropy};
pub use ops::scan::{
    Scan, cummax, cummax_with_indices, cummin, cummin_with_indices, cumprod, cumsum,
    linear_recurrence, logcumsumexp,
};
pub use ops::sequence::{
    CausalConv, LinearAttention, associative_scan, causal_conv1d, linear_attention,
    linear_recurrence_with_state, selective_scan,
};
pub use ops::sort::nonzero::nonzero_along;
pub use ops::sort::search::{Side, searchsorted};
pub use ops::sort::unique::unique;
pub use ops::sort::{Order, sort, topk};

/// Modules with the fields, methods, records and results of those in `burn::nn`, so that a port changes one import.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::modules::{CrossEntropyLossConfig, EmbeddingConfig};
///
/// let device = Device::flex();
/// let logits = EmbeddingConfig::new(10, 4).init(&device).forward(Tensor::from_ints([[7, 0]], &device));
/// let loss = CrossEntropyLossConfig::new().with_pad_tokens(Some(vec![0])).init(&device);
/// assert!(loss.forward(logits.flatten(0, 1), Tensor::from_ints([3, 0], &device)).into_scalar::<f32>() > 0.);
/// ```
pub mod modules {
    pub use crate::ops::index::module::{Embedding, EmbeddingConfig};
    pub use crate::ops::loss::module::{CrossEntropyLoss, CrossEntropyLossConfig};
}

/// Stands for the tests under `gpu`, so that they are reported as ignored where they are not built.
#[cfg(not(feature = "_gpu-tests"))]
#[test]
#[ignore = "needs a GPU"]
fn the_gpu_kernels() {
    panic!("run the GPU's tests with `--features gpu`");
}
