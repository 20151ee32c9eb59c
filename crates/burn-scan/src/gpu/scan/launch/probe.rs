//! Finds out whether a device compiles a plan's kernels, without putting a tensor at risk.
//!
//! CubeCL marks all that a kernel would have written as unreadable if that kernel does not compile,
//! and a scan in place writes its input. So a probe launches the same kernels with no tiles to scan,
//! and binds a throwaway buffer in place of each tensor.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use burn_cubecl::tensor::CubeTensor;
use cubecl::CubeTuneId;
use cubecl::prelude::ElemType;

use super::job::ScanJob;
use super::launch;
use super::launcher::Launcher;
use super::plan::{Plan, Strategy};
use crate::gpu::device::tensor::FlatTensor;
use crate::gpu::scan::components::KernelConfig;

/// Room for the longest vector of any type.
const THROWAWAY_BYTES: usize = 64;

/// All that decides which kernels a launcher compiles.
#[derive(PartialEq, Eq, Hash)]
struct Kernels {
    device: CubeTuneId,
    strategy: Strategy,
    config: KernelConfig,
    types: [ElemType; 5],
    strided_axes: Vec<usize>,
}

static COMPILES: LazyLock<Mutex<HashMap<Kernels, bool>>> = LazyLock::new(Mutex::default);

/// Whether a probe has shown that the device rejects one of the launcher's kernels.
pub(super) fn is_rejected(launcher: &Launcher) -> bool {
    let (job, client) = (launcher.job, launcher.client());
    let kernels = Kernels {
        device: CubeTuneId::new(client, &launcher.first_input().device),
        strategy: launcher.plan.strategy,
        config: launcher.config(0..job.outputs.len()),
        types: launcher.types(),
        strided_axes: job.values.iter().chain(&job.masks).map(FlatTensor::strided_axes).collect(),
    };
    // The lock is not held during a probe, which waits for a thread that may be running a trial.
    let answers = || COMPILES.lock().expect("no holder panics");
    let known = answers().get(&kernels).copied();
    // A graph would record the probe.
    if known.is_some() || client.is_capturing() {
        return known == Some(false);
    }
    let compiles = probe(launcher);
    answers().insert(kernels, compiles);
    if !compiles {
        log::warn!(target: "burn_scan::plan", "the device rejects a kernel of: {}", launcher.plan);
    }
    !compiles
}

fn probe(launcher: &Launcher) -> bool {
    let (job, client) = (launcher.job, launcher.client());
    let throwaway = |tensor: &CubeTensor| {
        let mut throwaway = tensor.clone();
        throwaway.handle = client.empty(THROWAWAY_BYTES);
        throwaway
    };
    // An input may carry an earlier failure, which must not be taken for the kernels'.
    let inputs = Vec::from_iter(job.values.iter().chain(&job.masks).map(|x| throwaway(x.tensor)));
    let mut values = Vec::from_iter(
        job.values.iter().chain(&job.masks).zip(&inputs).map(|(x, tensor)| x.of(tensor)),
    );
    let job = ScanJob {
        masks: values.split_off(job.values.len()),
        values,
        outputs: job.outputs.iter().map(throwaway).collect(),
        order: job.order.clone(),
        ..*job
    };
    // The kernels access the tensors only for a tile, so with none they stay within the throwaways.
    let plan = Plan { tiles_per_span: 0, cubes: 0, ..launcher.plan };
    launch(&Launcher { job: &job, plan, ..*launcher });
    client.check(job.outputs.iter().map(|output| &output.handle)).is_ok()
}
