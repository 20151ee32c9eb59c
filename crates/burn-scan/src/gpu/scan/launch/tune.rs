//! Chooses a scan's plan by timing it.
//!
//! A trial is the call itself, so it needs no tensors of its own. Where the output takes the
//! input's place, the trial stores the input again, which moves as many bytes as the call would.

use super::launch;
use super::launcher::Launcher;
use super::plan::{Plan, Strategy};
use super::probe::is_rejected;
use super::spans::totals_len;
use crate::algebra::dtype::is_integer;
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tune::{Candidate, Tuner};
use crate::gpu::device::tuning::Tuning;

/// The most that a candidate's totals may take beyond those of the inferred plan.
const SPARE_BYTES: usize = 1 << 20;

pub(crate) const CANDIDATES: [Candidate; 7] = [
    ("inferred", |tuning| tuning),
    ("whole lanes", |tuning| Tuning { enough_cubes: tuning.enough_cubes / 16, ..tuning }),
    ("two passes", |tuning| Tuning { uncached_cubes: usize::MAX, ..split(tuning) }),
    ("short lag", |tuning| look_back(tuning, tuning.lag / 4)),
    ("look-back", |tuning| look_back(tuning, tuning.lag)),
    ("long lag", |tuning| look_back(tuning, tuning.lag * 4)),
    ("small tiles", |tuning| Tuning {
        leaves_in_row: 16,
        plenty_of_columns: tuning.plenty_of_columns / 16,
        ..tuning
    }),
];

static TUNER: Tuner = Tuner::new(module_path!(), &CANDIDATES);

fn split(tuning: Tuning) -> Tuning {
    Tuning { enough_cubes: tuning.plenty_of_cubes, ..tuning }
}

fn look_back(tuning: Tuning, lag: usize) -> Tuning {
    Tuning { uncached_cubes: 0, lag, ..split(tuning) }
}

/// `inferred`, with the plan that is fastest for its class of calls, or else with one that the device compiles.
pub(crate) fn fastest(inferred: Launcher) -> Launcher {
    let candidates = candidates(inferred);
    if candidates.iter().flatten().count() < 2 {
        return inferred;
    }
    let run = |place: usize| candidates[place].is_some_and(trial);
    let winner = candidates[TUNER.fastest(inferred.first_input(), &class(&inferred), &run)];
    // The calls of one class can differ in their kernels, and a trial in place has kernels of its own.
    let mut in_order = winner.into_iter().chain(candidates.iter().copied().flatten());
    in_order.find(|candidate| !is_rejected(candidate)).unwrap_or(inferred)
}

/// The plan of each candidate, but for those that repeat an earlier one or need more memory.
pub(crate) fn candidates(inferred: Launcher) -> Vec<Option<Launcher>> {
    let (job, lanes) = (inferred.job, inferred.lanes);
    let mut found: Vec<Option<Launcher>> = Vec::new();
    if lanes.elements() >= job.limits.tuning.tuned_from && is_exact(&inferred) {
        for (_, adjust) in CANDIDATES {
            let limits = Limits { tuning: adjust(job.limits.tuning), ..job.limits };
            let plan = Plan::new(&lanes, job.problem(), limits);
            let candidate = Launcher { plan, ..inferred };
            let is_new = found.iter().flatten().all(|earlier| earlier.plan != plan);
            let fits = scratch_bytes(&candidate) <= scratch_bytes(&inferred) + SPARE_BYTES;
            found.push((is_new && fits).then_some(candidate));
        }
    }
    found
}

/// Returns false, and launches nothing, if the device rejects one of the trial's kernels.
pub(crate) fn trial(candidate: Launcher) -> bool {
    let trial = Launcher { keeps_input: true, ..candidate };
    (!is_rejected(&trial)).then(|| launch(&trial)).is_some()
}

/// Whether every plan gives the same bits.
fn is_exact(launcher: &Launcher) -> bool {
    let signature = launcher.job.call.operator.signature();
    signature.fixed_order || signature.selects || is_integer(launcher.job.accumulator)
}

fn scratch_bytes(launcher: &Launcher) -> usize {
    match launcher.plan.strategy {
        Strategy::WholeLanes => 0,
        _ => (totals_len(launcher) + launcher.plan.cubes) * launcher.job.accumulator.size(),
    }
}

/// Calls whose sizes round up to the same powers of two share a plan.
fn class(launcher: &Launcher) -> String {
    let Launcher { job, lanes, plan, .. } = launcher;
    let sizes = [lanes.count, lanes.len, lanes.inner].map(usize::next_power_of_two);
    let dtypes = [launcher.first_input().dtype, job.call.dtype];
    let (operator, segmented, vector) = (job.op.operator, job.op.segmented, plan.tiling.vector);
    format!(
        "{operator:?} {dtypes:?} {sizes:?} vector {vector}, segmented {segmented}, in place {}",
        job.in_place
    )
}
