//! Chooses the radix sort's digit by timing it. A trial sorts the call's own indices, in the
//! memory that the call is about to take.

use super::IndexJob;
use crate::gpu::device::tune::{Candidate, Tuner};
use crate::gpu::device::tuning::Tuning;

/// A shorter digit writes longer runs, in more passes.
pub(crate) const CANDIDATES: [Candidate; 3] = [
    ("inferred", |tuning| tuning),
    ("7 bits", |tuning| Tuning { digit_bits: 7, ..tuning }),
    ("6 bits", |tuning| Tuning { digit_bits: 6, ..tuning }),
];

static TUNER: Tuner = Tuner::new(module_path!(), &CANDIDATES);

pub(super) fn fastest_digit(job: &IndexJob) -> u32 {
    let (tuning, count) = (job.limits.tuning, job.indices.elements());
    // A key of one digit needs no second list, which a shorter digit would.
    if count < tuning.tuned_from || job.greatest_key().ilog2() < tuning.digit_bits {
        return tuning.digit_bits;
    }
    let bits = |place: usize| CANDIDATES[place].1(tuning).digit_bits;
    let trial = |place: usize| {
        job.radix_sort(bits(place));
        true
    };
    let class = format!("{:?}", [count, job.greatest_key() + 1].map(usize::next_power_of_two));
    bits(TUNER.fastest(job.indices.tensor, &class, &trial))
}
