//! Each way of sorting, at sizes that would not take it by default.

use burn_core::tensor::DType;

use super::{are_equal, on_cpu, real_limits, run};
use crate::call::fixtures::Fixture;
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tuning::Tuning;

#[test]
#[ignore = "needs a GPU"]
fn every_sort_gives_the_cpus_sums() {
    let by_rank = Tuning { few_indices: usize::MAX, ..Tuning::LARGE_GPU };
    let by_digit = Tuning { few_indices: 0, ..Tuning::LARGE_GPU };
    let with_scanned_counts = Tuning { few_sort_tiles: 0, ..by_digit };
    // Blocks of two levels in a row of few, and keys of three digits.
    for (rows, items) in [(3, 9001), (70_000, 4097), (300, 17), (5, 16)] {
        let [_, sums @ ..] = Fixture::indexing([1, rows, 4], items, DType::F32);
        for fixture in sums {
            let expected = on_cpu(&fixture);
            for tuning in [by_rank, by_digit, with_scanned_counts] {
                let got = run(&fixture, Limits { tuning, ..real_limits() });
                assert!(
                    are_equal(&got, &expected),
                    "{:?}, {items} into {rows}, {tuning:?}",
                    fixture.call
                );
            }
        }
    }
}

/// A reduction that stores its blocks and their winners binds the most buffers.
#[test]
#[ignore = "needs a GPU"]
fn reductions_in_stored_blocks_give_the_cpus_results() {
    let tuning = Tuning { few_indices: 0, ..Tuning::LARGE_GPU };
    for fixture in Fixture::reductions([2, 3, 4], 300, DType::I32) {
        let got = run(&fixture, Limits { tuning, ..Limits::MINIMUM });
        assert!(are_equal(&got, &on_cpu(&fixture)), "{:?}", fixture.call);
    }
}
