//! The tuner and its candidates, with thresholds so low that small tensors have a choice.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use burn_core::tensor::{BoolStore, DType};

use super::{are_equal, download, emitter, on_cpu, real_limits, run, upload, upload_one};
use crate::algebra::OperatorId;
use crate::call::Call;
use crate::call::fixtures::Fixture;
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tune::Tuner;
use crate::gpu::device::tuning::Tuning;
use crate::gpu::index;
use crate::gpu::scan::launch::job::ScanJob;
use crate::gpu::scan::launch::launch;
use crate::gpu::scan::launch::launcher::Launcher;
use crate::gpu::scan::launch::tune::{CANDIDATES, candidates, trial};

const EAGER: Tuning = Tuning {
    tuned_from: 0,
    short_span: 1,
    enough_cubes: 16,
    uncached_cubes: 40,
    lag: 4,
    few_indices: 0,
    ..Tuning::LARGE_GPU
};

fn limits(tuning: Tuning) -> Limits {
    Limits { tuning, ..real_limits() }
}

/// Calls `check` with the place and the plan of each candidate, on a job of its own, in place.
fn for_each_candidate(fixture: &Fixture, tuning: Tuning, mut check: impl FnMut(usize, Launcher)) {
    let Call::Scan(call) = &fixture.call else { unreachable!() };
    for place in 0..CANDIDATES.len() {
        let inputs = upload(fixture);
        let job = ScanJob::new(call, &inputs, &fixture.outputs(), limits(tuning));
        assert!(job.in_place);
        let inferred = job.launchers().next().expect("elements");
        if let Some(&Some(candidate)) = candidates(inferred).get(place) {
            check(place, candidate);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_candidate_of_a_scan_gives_the_cpus_results_and_its_trial_changes_no_input() {
    let mut tried = BTreeSet::new();
    for fixture in [
        Fixture::scan(OperatorId::Sum, [2, 90_000, 1], DType::F32, None),
        Fixture::scan(OperatorId::Sum, [2, 5000, 5], DType::F32, None),
        Fixture::scan(OperatorId::MaxWithPositions, [2, 9000, 1], DType::F32, Some(BoolStore::U32)),
    ] {
        let expected = on_cpu(&fixture);
        for_each_candidate(&fixture, EAGER, |place, candidate| {
            tried.insert(place);
            assert!(trial(candidate), "{}", candidate.plan);
            assert!(
                download(candidate.first_input().clone()) == fixture.inputs[0],
                "{}",
                candidate.plan
            );
            launch(&candidate);
            let got = Vec::from_iter(candidate.job.outputs.iter().cloned().map(download));
            assert!(are_equal(&got, &expected), "{}", candidate.plan);
        });
    }
    assert_eq!(tried.len(), CANDIDATES.len(), "{tried:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn every_candidate_of_a_sort_gives_the_cpus_sums() {
    let fixture = Fixture::add([1, 70_000, 4], 9001, DType::F32);
    for (name, adjust) in index::tune::CANDIDATES {
        let tuning = Tuning { tuned_from: usize::MAX, ..adjust(EAGER) };
        assert!(are_equal(&run(&fixture, limits(tuning)), &on_cpu(&fixture)), "{name}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_call_that_tunes_gives_the_cpus_results() {
    for fixture in [
        Fixture::scan(OperatorId::Sum, [2, 90_000, 1], DType::F32, None),
        Fixture::add([1, 70_000, 4], 9001, DType::F32),
    ] {
        assert!(are_equal(&run(&fixture, limits(EAGER)), &on_cpu(&fixture)), "{:?}", fixture.call);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_small_call_has_no_candidates_and_nor_has_one_whose_bits_could_change() {
    for (operator, tuning) in [
        (OperatorId::Sum, Tuning { tuned_from: Tuning::LARGE_GPU.tuned_from, ..EAGER }),
        (OperatorId::Product, EAGER),
        (OperatorId::Recurrence, EAGER),
        (OperatorId::LogSumExp, EAGER),
    ] {
        let fixture = Fixture::scan(operator, [2, 90_000, 1], DType::F32, None);
        for_each_candidate(&fixture, tuning, |_, candidate| {
            panic!("{operator:?}: {}", candidate.plan)
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_class_is_timed_once_and_not_while_a_graph_is_captured() {
    static TUNER: Tuner = Tuner::new(module_path!(), &CANDIDATES);
    let fixture = Fixture::scan(OperatorId::Sum, [1, 8, 1], DType::F32, None);
    let tensor = upload(&fixture).swap_remove(0);
    let trials = AtomicUsize::new(0);
    let choose = || {
        let only_the_third = |place: usize| {
            trials.fetch_add(1, Ordering::Relaxed);
            let scan = || {
                crate::gpu::run(
                    &fixture.call,
                    vec![tensor.clone()],
                    &fixture.outputs(),
                    real_limits(),
                )
            };
            place == 2 && scan().is_ok()
        };
        let fastest = TUNER.fastest(&tensor, &"class".into(), &only_the_third);
        (fastest, trials.swap(0, Ordering::Relaxed) > 0)
    };
    tensor.client.graph_prepare().expect("wgpu has graphs");
    assert_eq!(choose(), (0, false));
    // This ends a capture that never began to record, and says so.
    drop(tensor.client.stop_capture());
    assert_eq!([choose(), choose()], [(2, true), (2, false)]);
}

/// The emitter's timings are empty, as those of Metal can be.
#[test]
#[ignore = "needs a GPU"]
fn a_class_whose_trials_are_not_measured_takes_the_inferred_plan() {
    static TUNER: Tuner = Tuner::new(module_path!(), &CANDIDATES);
    let mut tensor = upload_one(&[0f32].into());
    tensor.client = emitter::open(2).0;
    assert_eq!(TUNER.fastest(&tensor, &"class".into(), &|_| true), 0);
}
