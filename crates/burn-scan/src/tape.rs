//! What a backward rule is given, on any backend.

use burn_core::backend::ops::FloatTensorOps;
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};

use crate::backends::run;
use crate::call::{Call, ScanCall, Spec};
use crate::dtype::{accumulator, cast};
use crate::operators::OperatorId;
use crate::refusal::{Refusal, Result};

/// A gradient for each float input in order. One that is not wanted may be absent.
pub(crate) type Gradients = Vec<Option<DispatchTensor>>;

/// The record of one forward call.
pub(crate) struct Tape {
    /// Each float input's shape and dtype.
    pub specs: Vec<Spec>,
    /// Whether each float input needs a gradient.
    pub wanted: Vec<bool>,
    /// The float inputs that the call saves, in order, then its output if it saves that.
    pub saved: Vec<DispatchTensor>,
    /// The indices or the mask.
    pub guide: Option<DispatchTensor>,
}

impl Tape {
    pub fn backward(self, call: &Call, upstream: DispatchTensor) -> Result<Gradients> {
        match call {
            Call::Scan(scan) => scan.operator.backward(scan, self, upstream),
            Call::Index(index) => crate::indexing::backward(index, self, upstream),
            Call::MarkOffsets { .. } => Err(Refusal("offsets have no gradient".into())),
        }
    }

    /// Scans `upstream` and the saved tensors with `operator`, against the direction of `forward`
    /// and in the same segments.
    pub fn scan_back(
        self,
        forward: &ScanCall,
        operator: OperatorId,
        upstream: DispatchTensor,
        outputs: usize,
    ) -> Result<Vec<DispatchTensor>> {
        let call = Call::Scan(ScanCall {
            operator,
            reverse: !forward.reverse,
            dtype: self.specs[0].dtype,
            outputs,
            ..*forward
        });
        let inputs = [upstream].into_iter().chain(self.saved).chain(self.guide);
        run(&call, inputs.collect())
    }

    /// The backward rule of a scan with one input, whose gradient is the output of `operator`.
    pub fn gradient_by(
        self,
        forward: &ScanCall,
        operator: OperatorId,
        upstream: DispatchTensor,
    ) -> Result<Gradients> {
        Ok(vec![self.scan_back(forward, operator, upstream, 1)?.pop()])
    }
}

/// Sums a gradient over the dims on which its tensor was broadcast.
pub(crate) fn sum_to(gradient: DispatchTensor, spec: &Spec) -> DispatchTensor {
    let shape = gradient.shape();
    if shape == spec.shape {
        return gradient;
    }
    if shape.num_elements() == 0 {
        return Dispatch::float_zeros(spec.shape.clone(), &gradient.device(), spec.dtype.into());
    }
    // Burn's own sums may accumulate a half in its own type, and stall.
    let wide = accumulator(spec.dtype, spec.dtype);
    let dims: Vec<usize> = (0..shape.rank()).filter(|&dim| shape[dim] != spec.shape[dim]).collect();
    let sum = Dispatch::float_sum_dims(cast(gradient, wide), &dims);
    cast(sum, spec.dtype)
}
