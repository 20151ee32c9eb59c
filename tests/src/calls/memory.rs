//! Every call takes the memory that the manual says, and fails cleanly if it cannot have it.

use burn::tensor::Float;

use super::array::{AnyTensor, Array, with_rank};
use super::entry::{Sizes, Work, dense};
use super::table;

use crate::support::heap::{ONE_THREAD, assert_never_aborts, bytes_taken};
use crate::support::*;

/// Tensors of this size take far more than a thread's own tiles.
const LARGE: Sizes = [2, 256, 256];
/// Long sequences and many short ones, whose tensors are just large enough to be refused.
const REFUSABLE: [Sizes; 2] = [[2, 128, 32], [2048, 2, 2]];

#[apply(on_every_backend)]
fn an_input_that_nothing_else_holds_is_reused(device: &Device) {
    in_own_process(&ONE_THREAD, || {
        for entry in table() {
            let Some(reused) = entry.reuses else { continue };
            let inputs = entry.inputs(LARGE);
            let [if_held, if_owned] = [true, false].map(|is_held| {
                bytes_taken(
                    device,
                    || {
                        let tensors = dense(&inputs, device);
                        (is_held.then(|| tensors[reused].clone()), tensors)
                    },
                    |(held, tensors)| (entry.call(tensors), held),
                )
            });
            let size = 4 * inputs[reused].values.len();
            assert!(
                if_owned + size * 3 / 4 <= if_held,
                "{entry:?} takes {if_owned} bytes, or {if_held} if {size} are held"
            );
        }
    });
}

#[apply(on_every_backend)]
fn views_are_read_where_they_lie(device: &Device) {
    in_own_process(&ONE_THREAD, || {
        for entry in
            table().iter().filter(|entry| entry.work == Work::OurKernels && !entry.copies_views)
        {
            let inputs = entry.inputs(LARGE);
            let [if_dense, if_views] = [Array::on, Array::view_on].map(|lay_out| {
                bytes_taken(
                    device,
                    || Vec::from_iter(inputs.iter().map(|input| lay_out(input, device))),
                    |held| (entry.call(held.clone()), held),
                )
            });
            // A copy would take at least a byte for each element.
            assert!(
                if_views < if_dense + LARGE.iter().product::<usize>(),
                "{entry:?} takes {if_dense} bytes, and {if_views} for views"
            );
        }
    });
}

#[apply(on_the_cpu)]
fn memory_that_is_short_is_a_panic(device: &Device) {
    // Burn's own operators abort, so the loss is made of ours.
    let first_element = |y: AnyTensor| {
        with_rank!(y.rank(), D => {
            let y = y.typed::<D, Float>();
            let first = ints::<1>([0], &y.device());
            (0..D).fold(y, |y, dim| index_select(y, dim, first.clone())).sum()
        })
    };
    in_own_process(&ONE_THREAD, || {
        for entry in table().iter().filter(|entry| entry.work == Work::OurKernels) {
            for sizes in REFUSABLE {
                let inputs = dense(&entry.inputs(sizes), device);
                assert_never_aborts(
                    &(entry, sizes),
                    || (),
                    |()| entry.with_loss(inputs.clone(), false, first_element),
                );
            }
        }
    });
}
