//! What every kind of call provides, and the list of the kinds.

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;

use burn_core::backend::DispatchTensor;
use burn_core::tensor::DType;
use serde::{Deserialize, Serialize};

use super::shared::refusal::{Refusal, Result, require};
use super::{
    AttentionCall, BackwardContext, CheckOffsetsCall, ConvolutionCall, CrossEntropyCall, EdgesCall,
    Gradients, IndexCall, InterleaveCall, LogProbsCall, NonzeroCall, OffsetsCall,
    RecurrenceStepCall, ReduceCall, Saves, ScanCall, SearchCall, SelectiveCall, SortCall, Spec,
};

/// All that dispatch, autodiff, Fusion and a remote server need to know of a kind of call.
///
/// Inputs and outputs may be any number of tensors, of any kinds, in any order.
pub(crate) trait Family: Debug + Send + Sync {
    /// Refuses inputs and options that do not fit, which a remote client may have chosen freely.
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>>;

    /// Whether an output may take the first input's memory.
    fn may_reuse_input(&self) -> bool {
        false
    }

    /// Whether the second of two outputs is a state, which callers hand from call to call.
    fn hands_on_state(&self) -> bool {
        false
    }

    /// What [`Self::backward`] will read, given which inputs need a gradient.
    fn saves(&self, _inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves::default()
    }

    /// Must give a gradient for every input that wants one.
    fn backward(&self, context: BackwardContext) -> Result<Gradients>;
}

impl dyn Family {
    /// Checks the inputs and describes the outputs.
    pub fn outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        for input in inputs {
            require!(
                !matches!(input.dtype, DType::QFloat(_)),
                "a quantized tensor is not supported; call `dequantize()` on it first"
            );
        }
        let outputs = self.describe_outputs(inputs)?;
        for output in &outputs {
            require!(
                output.bytes() <= isize::MAX as u128,
                "an output of shape {:?} takes {} bytes, and at most {} can be addressed",
                output.sizes(),
                output.bytes(),
                isize::MAX
            );
        }
        Ok(outputs)
    }
}

/// Runs a call on the backend of its tensors, without recording it.
pub(crate) type Run = fn(&Call, Vec<DispatchTensor>) -> Result<Vec<DispatchTensor>>;

/// A family that has no kernel. Both of its passes are made of Burn's operations and of other calls.
pub(crate) trait Composed: Family {
    fn forward(&self, inputs: Vec<DispatchTensor>, run: Run) -> Result<Vec<DispatchTensor>>;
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

        impl Call {
            /// A copy that the graph of autodiff can keep.
            pub fn shared(&self) -> Arc<dyn Family> {
                match *self { $(Self::$name(call) => Arc::new(call),)+ }
            }
        }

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
    Edges(EdgesCall),
LogProbs(LogProbsCall),
}

pub(super) fn wrong_count(inputs: &[Spec]) -> Refusal {
    Refusal(format!("this call cannot take {} tensors", inputs.len()))
}

pub(crate) fn broadcasts(from: &[usize], to: &[usize]) -> bool {
    from.len() == to.len() && from.iter().zip(to).all(|(from, to)| from == to || *from == 1)
}
