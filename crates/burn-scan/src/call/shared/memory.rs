//! What the kernels of every backend share about memory.
//!
//! Burn's own CPU operations abort the process if they cannot allocate. Before we ask one of them for
//! a large tensor, we try the allocation ourselves, so that the call can be refused instead.

use std::sync::atomic::{AtomicBool, Ordering};

use burn_core::backend::{
    BackendTensor, DispatchDevice, DispatchTensor, DispatchTensorKind, TensorMetadata,
};
use burn_core::tensor::Device;

use super::refusal::{Result, require};
use crate::call::Spec;

/// Smaller allocations are not worth the cost of trying them.
const LARGE_BYTES: u128 = 32 << 10;

static MARKS_FRESH_MEMORY: AtomicBool = AtomicBool::new(false);

/// From now on, fills every new output and all of a GPU's scratch with a marker, so that a test sees an element
/// that no kernel has written.
#[cfg(feature = "_force")]
pub fn mark_fresh_memory() {
    MARKS_FRESH_MEMORY.store(true, Ordering::Relaxed);
}

/// The bits to fill fresh memory with, if any. They are NaN in every float type, and no plausible integer.
pub(crate) fn marker_of_fresh_memory() -> Option<u64> {
    (cfg!(feature = "_force") && MARKS_FRESH_MEMORY.load(Ordering::Relaxed))
        .then_some(0x7ff5_7ff5_7ff5_7ff5)
}

/// Refuses unless the host has room for all of `tensors` at once, if `beside` is on a CPU backend.
pub(crate) fn require_room(beside: &DispatchTensor, tensors: &[&Spec]) -> Result<()> {
    if tensors.iter().all(|tensor| tensor.bytes() < LARGE_BYTES) || !is_on_host(beside) {
        return Ok(());
    }
    let mut reserved = Vec::new();
    for tensor in tensors {
        let mut bytes = Vec::<u8>::new();
        require!(
            bytes.try_reserve_exact(tensor.bytes().try_into().unwrap_or(usize::MAX)).is_ok(),
            "a temporary of shape {:?} takes {} bytes, more than this machine will allocate",
            tensor.sizes(),
            tensor.bytes()
        );
        reserved.push(bytes);
    }
    // The compiler may otherwise remove allocations that nothing uses.
    drop(std::hint::black_box(reserved));
    Ok(())
}

/// Whether a matrix lies in memory column by column. Only flex tells.
pub(crate) fn is_column_major(matrix: &DispatchTensor) -> bool {
    match &matrix.kind {
        #[cfg(feature = "flex")]
        DispatchTensorKind::Flex(BackendTensor::Float(matrix)) => matrix.layout().strides()[1] > 1,
        _ => false,
    }
}

pub(crate) fn is_on_host(tensor: &DispatchTensor) -> bool {
    match Device::new(tensor.device()).without_autodiff().as_dispatch() {
        #[cfg(feature = "flex")]
        DispatchDevice::Flex(_) => true,
        #[cfg(feature = "ndarray")]
        DispatchDevice::NdArray(_) => true,
        #[allow(unreachable_patterns, reason = "depends on Burn's features")]
        _ => false,
    }
}
