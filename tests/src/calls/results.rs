//! Every call gives its reference's values and gradients.

use super::entry::{SMALL, assert_arrays, dense, read};
use super::table;
use crate::support::devices::{flex, supported};
use crate::support::*;

const TOLERANCE: f64 = 1e-4;

#[apply(on_every_backend)]
fn values_and_gradients_match_the_reference(device: &Device) {
    for entry in table() {
        let inputs = entry.inputs(SMALL);
        let expected = entry.both_passes_by_reference(&inputs);
        let views = inputs.iter().map(|input| input.view_on(device)).collect();
        for (layout, tensors) in [("dense", dense(&inputs, device)), ("views", views)] {
            assert_arrays(
                &read(entry.both_passes(tensors, false)),
                &expected,
                TOLERANCE,
                &(&entry, layout),
            );
        }
    }
}

#[apply(on_every_backend)]
fn values_without_autodiff_match_the_reference(device: &Device) {
    for entry in table() {
        let inputs = entry.inputs([3, 37, 19]);
        assert_arrays(
            &read(entry.call(dense(&inputs, device))),
            &entry.by_reference(&inputs),
            TOLERANCE,
            &entry,
        );
    }
}

/// A GPU takes halves 8 at a time where the sizes allow, and those kernels differ from the others.
#[apply(on_every_backend)]
fn halves_in_whole_vectors_match_f32(device: &Device) {
    for half in supported(device, &[DType::F16]) {
        for entry in table() {
            let halves = dense(&entry.inputs([2, 24, 16]), device)
                .into_iter()
                .map(|input| input.floats_as(half));
            let halves = Vec::from_iter(halves);
            let expected = read(entry.both_passes(dense(&read(halves.clone()), &flex()), false));
            assert_arrays(&read(entry.both_passes(halves, false)), &expected, 2e-2, &entry);
        }
    }
}

#[apply(on_every_backend)]
fn empty_tensors_match_the_reference(device: &Device) {
    let empty = (0..7).map(|bits: usize| std::array::from_fn(|dim| (bits >> dim & 1) * SMALL[dim]));
    for sizes in empty {
        for entry in table().into_iter().filter(|entry| sizes[1] > 0 || !entry.needs_steps) {
            let inputs = entry.inputs(sizes);
            let got = read(entry.both_passes(dense(&inputs, device), false));
            assert_arrays(
                &got,
                &entry.both_passes_by_reference(&inputs),
                TOLERANCE,
                &(&entry, sizes),
            );
        }
    }
}

#[apply(on_every_backend)]
fn checkpointing_changes_no_bit(device: &Device) {
    for entry in table() {
        let inputs = entry.inputs(SMALL);
        let [kept, computed_again] = [false, true]
            .map(|checkpointing| read(entry.both_passes(dense(&inputs, device), checkpointing)));
        assert_arrays(&computed_again, &kept, 0., &entry);
    }
}

#[apply(on_every_backend)]
fn inputs_that_the_caller_holds_stay_unchanged(device: &Device) {
    for entry in table() {
        let inputs = entry.inputs(SMALL);
        let held = dense(&inputs, device);
        read(entry.call(held.clone()));
        read(entry.both_passes(held.clone(), false));
        assert_arrays(&read(held), &inputs, 0., &entry);
    }
}
