//! What the public functions ask of a backend, as plain data. It may use `algebra`.
//!
//! `outputs` is the one gate before any kernel: the public functions and a remote server
//! both pass through it, and the kernels rely on what it checks.

mod family;
#[cfg(test)]
pub(crate) mod fixtures;
mod index;
mod loss;
mod scan;
mod sequence;
pub(crate) mod shared;
mod sort;

pub(crate) use family::{Call, Composed, Family, Run, broadcasts};
pub(crate) use index::edges::{EdgeInputs, EdgePass, EdgesCall};
pub(crate) use index::parts::Parts;
pub(crate) use index::reduce::ReduceCall;
pub use index::reduction::{Reduce, Reduction};
pub use index::rule::IndexError;
pub(crate) use index::rule::{Ignored, IndexRule};
pub(crate) use index::{IndexAction, IndexCall};
pub(crate) use loss::linear::LinearLoss;
#[cfg(feature = "_force")]
pub use loss::linear::limit_logits;
pub(crate) use loss::log_probs::{DOMINANT_BELOW, LogProbsCall, Pick, WIDEST_GAP};
pub(crate) use loss::{CrossEntropyCall, STATISTICS, Sums, bad_label};
pub(crate) use scan::ScanCall;
pub(crate) use scan::check_offsets::CheckOffsetsCall;
pub(crate) use scan::offsets::OffsetsCall;
pub(crate) use sequence::attention::{AttentionCall, AttentionInputs, AttentionSizes};
pub(crate) use sequence::convolution::{ConvolutionCall, ConvolutionInputs, ConvolutionSizes};
pub(crate) use sequence::interleave::{InterleaveCall, StridedSteps};
pub(crate) use sequence::recurrence_step::{RecurrenceInputs, RecurrenceStepCall};
pub(crate) use sequence::selective::{
    LOWEST_RATE, MAY_CLOSE, SelectiveCall, SelectiveInputs, SelectiveSizes,
};
pub(crate) use sequence::{SequenceModel, Sequences, require_mixable};
pub(crate) use shared::backward::{BackwardContext, Gradients, Saves};
pub(crate) use shared::convert::{
    cast, integers, is_tracked, make_readable, position_dtype, reshape, settings,
    zeros_beside_empty,
};
pub(crate) use shared::dims::{Dims, resolve_dim};
#[cfg(feature = "_force")]
pub use shared::memory::mark_fresh_memory;
pub(crate) use shared::memory::{marker_of_fresh_memory, require_room};
pub(crate) use shared::spec::Spec;
pub(crate) use sort::SortCall;
pub(crate) use sort::nonzero::NonzeroCall;
pub(crate) use sort::search::SearchCall;
