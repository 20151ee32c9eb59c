//! Where a walk finds each sequence's first state, and where it leaves its last.

use burn_cubecl::tensor::CubeTensor;

use super::copy::copy_columns;
use super::job::AttentionJob;
use super::window::Windows;
use crate::call::Spec;
use crate::call::shared::layout::DimOrder;
use crate::gpu::device::tensor::{FlatTensor, reshaped, scratch};
use crate::gpu::index::fill::Fill;

/// In reverse, these are the gradients of the states. A forward pass also keeps a state here between windows.
pub(super) struct Carry<'a> {
    pub first: Option<&'a CubeTensor>,
    /// Those of so many `sequences`, unless that is none.
    pub last: Option<CubeTensor>,
    pub sequences: usize,
    /// Whether `last` begins with the first states.
    pub is_filled: bool,
}

impl<'a> Carry<'a> {
    pub fn in_place(job: &AttentionJob, state: &CubeTensor) -> Self {
        Self {
            first: None,
            last: Some(state.clone()),
            sequences: job.sizes.entries,
            is_filled: true,
        }
    }

    pub fn new(
        job: &AttentionJob,
        windows: &Windows,
        first: Option<&'a CubeTensor>,
        sequences: usize,
    ) -> Self {
        let sizes = job.sizes;
        let elements = sequences * sizes.value_heads * sizes.keys * sizes.values;
        let last = (sequences > 0).then(|| scratch(job.inputs.v, elements, job.wide));
        // No cube may come to an empty sequence, or the walk may have no binding left for the first states.
        let must_fill =
            windows.walks_by_slot(job) || (first.is_some() && job.spare_bindings() <= 0);
        let Some(filled) = last.as_ref().filter(|_| must_fill) else {
            return Self { first, last, sequences, is_filled: false };
        };
        match first {
            Some(first) => copy_columns(
                &FlatTensor::rows(first, &sizes.of_states()),
                filled,
                [1, 1, 0],
                job.limits,
            ),
            None => Fill::copy(None, &FlatTensor::list(filled)).run(job.limits),
        }
        Self { first: None, last, sequences, is_filled: true }
    }

    pub fn into_states(self, beside: &CubeTensor, spec: &Spec) -> CubeTensor {
        let last = self.last.unwrap_or_else(|| scratch(beside, 0, spec.dtype));
        reshaped(last, spec, &DimOrder::rows(spec.sizes()))
    }
}
