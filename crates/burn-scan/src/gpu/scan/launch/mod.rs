//! The host's side: plans a call, and launches the routines that the plan names.

pub(crate) mod job;
pub(crate) mod launcher;
pub(crate) mod look_back;
pub(crate) mod plan;
#[cfg(feature = "autotune")]
mod probe;
pub(crate) mod spans;
#[cfg(feature = "autotune")]
pub(crate) mod tune;

use burn_cubecl::tensor::CubeTensor;

use super::components::ScanOp;
use crate::algebra::dtype::accumulator;
use crate::call::shared::refusal::{Result, require};
use crate::call::{ScanCall, Spec};
use crate::gpu::device::limits::Limits;
use job::ScanJob;
use launcher::Launcher;
use plan::Strategy;

/// No plan needs room for more states than this in shared memory.
pub(in crate::gpu) const MOST_STATES: usize = 512;

/// Refuses a scan whose states do not fit in the device's shared memory. Only the largest, those of the
/// gradient of a segmented f64 product, need more than WebGPU's minimum.
pub(crate) fn admit(call: &ScanCall, inputs: &[CubeTensor], limits: Limits) -> Result<()> {
    let op = ScanOp::new(call.operator, inputs.iter().any(|input| input.dtype.is_bool()));
    let needed = MOST_STATES * op.state_size() * accumulator(inputs[0].dtype, call.dtype).size();
    require!(
        needed <= limits.shared_bytes,
        "this scan needs {needed} bytes of shared memory, and the device offers {}",
        limits.shared_bytes
    );
    Ok(())
}

pub(crate) fn run(
    call: &ScanCall,
    inputs: Vec<CubeTensor>,
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let job = ScanJob::new(call, &inputs, specs, limits);
    if !specs[0].sizes().contains(&0) {
        for launcher in job.launchers() {
            #[cfg(feature = "autotune")]
            let launcher = tune::fastest(launcher);
            log::debug!(target: "burn_scan::plan", "{}", launcher.plan);
            launch(&launcher);
        }
    }
    job.outputs
}

pub(crate) fn launch(launcher: &Launcher) {
    match launcher.plan.strategy {
        Strategy::WholeLanes => spans::scan(launcher, None),
        Strategy::ReduceThenScan => {
            let span_totals = spans::allocate_totals(launcher);
            spans::reduce(launcher, &span_totals);
            spans::scan_totals(launcher, &span_totals);
            spans::scan(launcher, Some(&span_totals));
        }
        Strategy::LookBack => look_back::run(launcher, &spans::allocate_totals(launcher)),
    }
}
