//! No call's result depends on how many threads compute it, or on which make, call and read.

use burn_scan::force::{self, Forced};

use super::entry::{SMALL, Work, assert_arrays, dense, read};
use super::table;
use crate::runtime::threads::{on_thread, placements};
use crate::support::*;

#[apply(on_the_cpu)]
fn every_thread_count_gives_the_same_bits(device: &Device) {
    let pools = [1, 2, 5].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("a pool")
    });
    let eager = Forced { shrink: Some(1 << 12), ..Forced::default() };
    for entry in table() {
        let inputs = entry.inputs([6, 150, 20]);
        let run = || force::with(eager, || read(entry.both_passes(dense(&inputs, device), false)));
        let [(alone, _), shared @ ..] = pools.each_ref().map(|pool| pool.install(run));
        for (results, taken) in shared {
            assert!(
                taken.threads > 1 || matches!(entry.work, Work::ReadsBack | Work::BurnsOperators),
                "{entry:?} ran on one thread"
            );
            assert_arrays(&results, &alone, 0., &entry);
        }
    }
}

#[apply(on_every_backend)]
fn any_threads_may_make_call_and_read(device: &Device) {
    for entry in table() {
        let inputs = entry.inputs(SMALL);
        let run = |threads: [bool; 3]| {
            let [owned, tracked] =
                on_thread(threads[0], || [(); 2].map(|()| dense(&inputs, device)));
            let results = on_thread(threads[1], || {
                [entry.call(owned), entry.both_passes(tracked, false)].concat()
            });
            on_thread(threads[2], || read(results))
        };
        let expected = run([false; 3]);
        for threads in placements().skip(1) {
            assert_arrays(&run(threads), &expected, 0., &(&entry, threads));
        }
    }
}
