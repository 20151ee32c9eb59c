//! Every call can be captured as a graph, and replayed.

use std::cell::RefCell;

use burn::tensor::{Float, capture};

use super::array::{AnyTensor, Kind, with_rank};
use super::entry::{Entry, SMALL, Sizes, Work, assert_arrays, dense, read};
use super::table;
use crate::support::devices::is_gpu;
use crate::support::*;

/// Sizes at which a GPU takes other kernels: several cubes for a lane or a row, and a sort of the indices.
const LONG: [(&str, Sizes); 7] = [
    ("cumsum", [1, 8500, 2]),
    ("index_add", [1, 100, 2]),
    ("index_reduce", [1, 100, 2]),
    ("gather_reduce", [1, 200, 2]),
    ("cross_entropy", [3, 4500, 1]),
    ("sort", [2, 2100, 1]),
    ("topk", [2, 2100, 1]),
];

/// The largest input that is not made of indices changes between replays.
fn assert_replays(entry: &Entry, sizes: Sizes, device: &Device) {
    let arrays = entry.inputs(sizes);
    let candidates = arrays.iter().enumerate().filter(|(_, array)| array.kind != Kind::Int);
    let (place, changing) =
        candidates.max_by_key(|(_, array)| array.values.len()).expect("an input");
    let held = dense(&arrays, device);
    // Nothing may be uploaded during a capture, so the loss has no weights.
    let squares =
        |y: AnyTensor| with_rank!(y.rank(), D => y.typed::<D, Float>().clamp(-9, 9).square().sum());
    let both_passes = |flat: Tensor<1>| {
        let x = with_rank!(changing.shape.len(), D => {
            let x = flat.reshape(changing.host::<D>().shape);
            if changing.kind == Kind::Bool { AnyTensor::from(x.greater_elem(0)) } else { x.into() }
        });
        let mut inputs = held.clone();
        inputs[place] = x;
        [entry.call(inputs.clone()), entry.with_loss(inputs, false, squares)].concat()
    };
    let (mut x, change) = (
        Host { shape: [changing.values.len()], values: changing.values.clone() }.floats(device),
        |x: Tensor<1>| x * -0.75 + 0.25,
    );
    // A graph reads the buffer that it captured. Nothing else holds this one, so it changes in place.
    let captured = RefCell::new(floats::<1>(x.to_data(), device));
    let mut graph = capture(device, || both_passes(captured.borrow().clone()));
    assert_eq!(graph.is_hardware(), is_gpu(device), "{entry:?}");
    let mut before = read(both_passes(x.clone()));
    for _ in 0..2 {
        x = floats(change(x).into_data(), device);
        let expected = read(both_passes(x.clone()));
        assert_ne!(expected, before, "{entry:?}: a replay that does nothing would pass");
        captured.borrow_mut().inplace(change);
        device.sync().expect("a working device");
        // SAFETY: the inputs outlive the graph, and only this thread uses them and the outputs.
        let outputs = unsafe { graph.replay() };
        assert_arrays(&read(outputs.clone()), &expected, 0., entry);
        before = expected;
    }
}

/// Threads can share a stream, so the test has a process of its own.
#[apply(on_every_backend)]
fn a_replay_gives_what_the_call_gives(device: &Device) {
    in_own_process(&[], || {
        for entry in table().iter().filter(|entry| entry.work != Work::ReadsBack) {
            let long = LONG.iter().filter(|(function, _)| *function == entry.function);
            for sizes in long.map(|(_, sizes)| *sizes).chain([SMALL]) {
                assert_replays(entry, sizes, device);
            }
        }
    });
}
