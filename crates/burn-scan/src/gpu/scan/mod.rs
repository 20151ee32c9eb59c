//! The scan traversal: plans a call, and launches its passes.

mod double;
pub(super) mod far;
pub(super) mod job;
mod leaf;
mod operands;
mod operator;
pub(super) mod plan;
pub(super) mod relay;
mod tile;
mod traced;
mod tree;
mod walk;

use burn_cubecl::tensor::CubeTensor;

use super::limits::Limits;
use crate::call::{ScanCall, Spec};
use job::{Batch, Job};

pub(super) fn run(
    call: &ScanCall,
    inputs: Vec<CubeTensor>,
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let job = Job::new(call, &inputs, specs, limits);
    if !specs[0].sizes().contains(&0) {
        job.batches().for_each(|batch| scan(&batch));
    }
    job.outputs
}

fn scan(batch: &Batch) {
    let far = (batch.plan.spans > 1).then(|| far::allocate(batch));
    if let Some(far) = &far {
        if batch.plan.relayed {
            return relay::run(batch, far);
        }
        walk::run(batch, Some(far), 0..0);
        far::join(batch, far);
    }
    let (outputs, per_launch) = (batch.job.outputs.len(), batch.job.outputs_per_launch);
    for first in (0..outputs).step_by(per_launch) {
        walk::run(batch, far.as_ref(), first..outputs.min(first + per_launch));
    }
}
