//! The families of calls, a file for each.

mod attention;
mod check_offsets;
mod convolution;
mod cross_entropy;
mod index;
mod interleave;
mod nonzero;
mod offsets;
mod recurrence_step;
mod reduce;
mod scan;
mod search;
mod selective;
mod sequences;
mod sort;

use std::fmt::Debug;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

pub(crate) use attention::{AttentionCall, AttentionInputs, AttentionSizes};
pub(crate) use check_offsets::CheckOffsetsCall;
pub(crate) use convolution::{ConvolutionCall, ConvolutionInputs, ConvolutionSizes};
pub(crate) use cross_entropy::{CrossEntropyCall, STATISTICS};
pub(crate) use index::{IndexAction, IndexCall};
pub(crate) use interleave::{InterleaveCall, StridedSteps};
pub(crate) use nonzero::NonzeroCall;
pub(crate) use offsets::OffsetsCall;
pub(crate) use recurrence_step::{RecurrenceInputs, RecurrenceStepCall};
pub(crate) use reduce::ReduceCall;
pub(crate) use scan::ScanCall;
pub(crate) use search::SearchCall;
pub(crate) use selective::{
    LOWEST_RATE, MAY_CLOSE, SelectiveCall, SelectiveInputs, SelectiveSizes,
};
pub(crate) use sequences::{SequenceModel, Sequences, require_mixable};
pub(crate) use sort::SortCall;

use super::refusal::{Refusal, Result};
use super::{BackwardContext, Gradients, Saves, Spec};

/// All that dispatch, autodiff, Fusion and a remote server need to know of a kind of call.
///
/// Inputs and outputs may be any number of tensors, of any kinds, in any order.
pub(crate) trait Family: Debug + Send + Sync {
    /// Refuses inputs and options that do not fit, which a remote client may have chosen freely.
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>>;

    /// Whether an output may take the first input's memory.
    fn may_reuse_input(&self) -> bool;

    /// Whether the second of two outputs is a state, which callers hand from call to call.
    fn hands_on_state(&self) -> bool {
        false
    }

    /// What [`Self::backward`] will read, given which inputs need a gradient.
    fn saves(&self, inputs: &[Spec], wanted: &[bool]) -> Saves;

    /// Must give a gradient for every input that wants one.
    fn backward(&self, context: BackwardContext) -> Result<Gradients>;
}

macro_rules! register {
    ($($name:ident($family:ty),)+) => {
        /// One operation.
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        pub(crate) enum Call { $($name($family),)+ }

        $(impl From<$family> for Call {
            fn from(call: $family) -> Self {
                Self::$name(call)
            }
        })+

        impl Deref for Call {
            type Target = dyn Family;

            fn deref(&self) -> &Self::Target {
                match self { $(Self::$name(call) => call,)+ }
            }
        }
    };
}

register! {
    Scan(ScanCall),
    Offsets(OffsetsCall),
    Index(IndexCall),
    Reduce(ReduceCall),
    Search(SearchCall),
    RecurrenceStep(RecurrenceStepCall),
    Selective(SelectiveCall),
    Interleave(InterleaveCall),
    CheckOffsets(CheckOffsetsCall),
    CrossEntropy(CrossEntropyCall),
    Attention(AttentionCall),
    Convolution(ConvolutionCall),
    Sort(SortCall),
    Nonzero(NonzeroCall),
}

fn wrong_count(inputs: &[Spec]) -> Refusal {
    Refusal(format!("this call cannot take {} tensors", inputs.len()))
}

pub(crate) fn broadcasts(from: &[usize], to: &[usize]) -> bool {
    from.len() == to.len() && from.iter().zip(to).all(|(from, to)| from == to || *from == 1)
}
