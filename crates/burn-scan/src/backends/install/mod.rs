//! A fuser that takes Burn's own scans and adding scatters from Fusion's queue.
//!
//! Fusion splits its queue into blocks, and asks its fusers only about the head of each. What they
//! leave it may run unfused, past any fuser: the operation that closed the last of them, the whole
//! tail at a sync, and the whole queue if the pieces cannot be put in order. So once this fuser sees
//! an operation that it wants, it claims every block whole, and hands the rest to the other fusers
//! itself.

mod claimed;
mod replacement;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use burn_cubecl::CubeDevice;
use burn_cubecl::fusion::{self, CubeFuser, CubeOptimization, OptimizationProvider};
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::OperationIr;

use claimed::Claimed;
use replacement::Replacement;

/// Whether the fuser is in place. It cannot be added once Fusion has started.
pub(crate) fn register() -> bool {
    static REGISTERED: OnceLock<bool> = OnceLock::new();
    *REGISTERED.get_or_init(|| {
        // Another version of this crate may have been first.
        fusion::register(Provider) != Err(fusion::RegistryError::ServiceRunning)
    })
}

struct Provider;

impl OptimizationProvider for Provider {
    type Operation = Claimed;

    fn fuser(&self, device: &CubeDevice) -> CubeFuser {
        CubeFuser::new(Fuser { device: device.clone(), seen: Vec::new(), search: Arc::default() })
    }
}

/// Each block of a search has a clone.
#[derive(Clone)]
struct Fuser {
    device: CubeDevice,
    seen: Vec<OperationIr>,
    search: Arc<Search>,
}

/// What the blocks of one search know of each other.
#[derive(Default)]
struct Search {
    has_replacement: AtomicBool,
    /// Tensors are numbered in the order of the queue.
    last_output: AtomicU64,
}

fn last_output(operation: &OperationIr) -> u64 {
    operation.outputs().map(|output| output.id.value()).max().unwrap_or(0)
}

impl OperationFuser<CubeOptimization> for Fuser {
    fn fuse(&mut self, operation: &OperationIr) {
        self.seen.push(operation.clone());
        self.search.last_output.fetch_max(last_output(operation), Ordering::Relaxed);
        if Replacement::of(operation, &self.device).is_some() {
            self.search.has_replacement.store(true, Ordering::Relaxed);
        }
    }

    fn finish(&mut self) -> CubeOptimization {
        let mut claimed = Claimed::plan(&self.seen, &self.device);
        if self.seen.last().map(last_output)
            == Some(self.search.last_output.load(Ordering::Relaxed))
        {
            claimed.release_unfused_end();
        }
        CubeOptimization::new(claimed)
    }

    fn reset(&mut self) {
        self.seen.clear();
        self.search = Arc::default();
    }

    /// It never holds the queue open, and is still shown the rest of the block.
    fn status(&self) -> FuserStatus {
        if self.seen.is_empty() { FuserStatus::Open } else { FuserStatus::Closed }
    }

    fn properties(&self) -> FuserProperties {
        let ready = self.len() > 0;
        FuserProperties { ready, score: if ready { u32::MAX.into() } else { 0 } }
    }

    fn len(&self) -> usize {
        if self.search.has_replacement.load(Ordering::Relaxed) { self.seen.len() } else { 0 }
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<CubeOptimization>> {
        Box::new(self.clone())
    }
}
