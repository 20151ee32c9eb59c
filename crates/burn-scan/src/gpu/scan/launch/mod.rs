//! The host's side: plans a call, and launches the routines that the plan names.

pub(crate) mod job;
pub(crate) mod launcher;
pub(crate) mod look_back;
pub(crate) mod plan;
pub(crate) mod spans;
#[cfg(feature = "autotune")]
pub(crate) mod tune;

use burn_cubecl::tensor::CubeTensor;

use crate::call::{ScanCall, Spec};
use crate::gpu::limits::Limits;
use job::Job;
use launcher::Launcher;
use plan::Strategy;

pub(crate) fn run(
    call: &ScanCall,
    inputs: Vec<CubeTensor>,
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let job = Job::new(call, &inputs, specs, limits);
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
