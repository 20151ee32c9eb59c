//! Has CubeCL's tuner time the candidates for a class of calls, once on each device.

use burn_cubecl::tensor::CubeTensor;
use cubecl::CubeTuneId;
use cubecl::tune::{InputGenerator, LocalTuner, Tunable, TunableSet, TuneInputs};

use super::tuning::Tuning;

/// A named change to the thresholds, which leads to another plan.
pub(crate) type Candidate = (&'static str, fn(Tuning) -> Tuning);

/// Launches a call's work under a candidate, or returns false if that is not worth timing.
type Trial<'a> = &'a (dyn Fn(usize) -> bool + Sync);

pub(crate) struct Tuner {
    tuner: LocalTuner<String, CubeTuneId>,
    /// The first changes nothing.
    candidates: &'static [Candidate],
}

impl Tuner {
    pub const fn new(name: &'static str, candidates: &'static [Candidate]) -> Self {
        Self { tuner: LocalTuner::new(name), candidates }
    }

    /// The place of the fastest candidate for `class`, on the device of `beside`.
    pub fn fastest(&self, beside: &CubeTensor, class: &String, trial: Trial) -> usize {
        let (id, candidates) = (CubeTuneId::new(&beside.client, &beside.device), self.candidates);
        let set = self.tuner.init(&id, move || tunables(candidates));
        let known = || self.tuner.fastest_identity(&id, &set, class);
        // Timing waits for the device, which a graph's recording does not allow.
        if known().is_none() && !beside.client.is_capturing() {
            let request = Request { class, trial, timed: false };
            self.tuner.execute::<Requests, _, _>(&id, &beside.client, set.clone(), request);
        }
        let name = known();
        candidates.iter().position(|candidate| Some(candidate.0) == name).unwrap_or(0)
    }
}

#[derive(Clone, Copy)]
struct Request<'a> {
    class: &'a String,
    trial: Trial<'a>,
    /// The tuner ends by running the winner, which is the caller's job here.
    timed: bool,
}

struct Requests;

impl TuneInputs for Requests {
    type At<'a> = Request<'a>;
}

impl InputGenerator<String, Self> for Requests {
    fn generate<'a>(
        &self,
        _class: &String,
        request: &<Self as TuneInputs>::At<'a>,
    ) -> <Self as TuneInputs>::At<'a> {
        Request { timed: true, ..*request }
    }
}

fn tunables(candidates: &[Candidate]) -> TunableSet<String, Requests, (), &'static str> {
    let set = TunableSet::new(|request: &Request| request.class.clone(), Requests);
    // CubeCL panics if every candidate runs and none is measured, as can happen on Metal. It does not if
    // one has declined, so a last one always does.
    let names = candidates.iter().map(|candidate| candidate.0).chain(["none"]);
    names.enumerate().fold(set, |set, (place, name)| {
        let exists = place < candidates.len();
        set.with(Tunable::identified(name, move |request: Request| {
            let ran = !request.timed || (exists && (request.trial)(place));
            ran.then_some(())
                .ok_or("it repeats another candidate, needs more memory, or does not compile")
        }))
    })
}
