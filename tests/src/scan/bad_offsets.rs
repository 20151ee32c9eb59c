//! Bad offsets are refused: with a panic on the CPU, and on a GPU by poisoning every output.

use crate::support::devices::is_gpu;
use crate::support::gradient_check::by_backward;
use crate::support::sequences::{Model, on};
use crate::support::*;

/// `outputs` must panic with `cause`, or on a GPU give nothing but NaN.
#[track_caller]
fn assert_poisoned(cause: &str, device: &Device, outputs: impl FnOnce() -> Vec<f64>) {
    if !is_gpu(device) {
        return assert_refused(&["offsets", cause], outputs);
    }
    // The outputs are likely to be given this memory.
    for len in [8, 64, 1200] {
        assert_values(Tensor::<1>::full([len], -1234.5, device), &vec![-1234.5; len]);
    }
    let outputs = outputs();
    assert!(
        !outputs.is_empty() && outputs.iter().all(|value| value.is_nan()),
        "{cause}: {outputs:?}"
    );
}

fn packed(offsets: &[i32]) -> Options<3> {
    Options { offsets: Some(offsets.to_vec()), ..Options::along(1) }
}

#[apply(on_every_backend)]
fn each_kind_of_fault(device: &Device) {
    let mut long = vec![0; 9000];
    long[8191] = 1;
    for (offsets, cause) in [
        (&[2, 5][..], "start at 0, not 2"),
        (&[-1, 5], "start at 0, not -1"),
        (&[0, 2, 1], "1 follows 2"),
        (&[0, -7, 3], "-7 follows 0"),
        (&[0, 1, 6], "length, 5, not at 6"),
        (&[0, 1, i32::MAX], "length, 5, not at 2147483647"),
        // The fault lies between the shares of two cubes.
        (&long, "0 follows 1"),
    ] {
        assert_poisoned(cause, device, || {
            values(cumsum(Tensor::<3>::ones([2, 5, 1], device), packed(offsets).scan(device)))
        });
    }
    long[8191] = 0;
    assert_values(
        cumsum(Tensor::<3>::ones([1, 2, 1], device), packed(&long).scan(device)),
        &[1., 2.],
    );
}

#[apply(on_every_backend)]
fn in_every_scan_and_its_gradient(device: &Device) {
    let options = Options { segment_chunk: Some(2), reverse: true, ..packed(&[2, 5]) };
    for op in Op::ALL {
        let inputs = op.inputs([2, 5, 3], &[1], &mut Random::new(110));
        let scan = |x: &[Tensor<3>]| op.apply(x, options.scan(&x[0].device())).0;
        assert_poisoned("start at 0", device, || values(scan(&on(&inputs, device))));
        assert_poisoned("start at 0", device, || {
            by_backward(&scan, &inputs, &device.clone().autodiff(), DType::F32).concat()
        });
    }
}

#[apply(on_every_backend)]
fn in_every_sequence_model_and_its_gradient(device: &Device) {
    for model in [Model::Recurrence, Model::Selective { states: 3, groups: 1 }, Model::Associative]
    {
        // Several spans; a decoding step; and a single step, which has nothing to combine.
        for (len, offsets, cause) in [
            (600, &[0, 300, 600, 0, 0][..], "0 follows 600"),
            (3, &[0, 3, 1, 3], "1 follows 3"),
            (1, &[1, 1], "start at 0"),
        ] {
            let options = packed(offsets);
            let (inputs, function) = (
                model.inputs([1, len, 2], &options, &mut Random::new(111)),
                model.function(&options),
            );
            assert_poisoned(cause, device, || values(function(&on(&inputs, device))));
            assert_poisoned(cause, device, || {
                by_backward(&function, &inputs, &device.clone().autodiff(), DType::F32).concat()
            });
        }
    }
}

#[apply(on_every_backend)]
fn in_a_sequence_without_steps(device: &Device) {
    for model in [Model::Recurrence, Model::Selective { states: 3, groups: 1 }] {
        let options = packed(&[0, 4]);
        let inputs = on(&model.inputs([1, 0, 2], &options, &mut Random::new(112)), device);
        let held = values(inputs[inputs.len() - 1].clone());
        assert_poisoned("not at 4", device, || {
            values(model.apply(&inputs, options.scan(device)).1)
        });
        assert_values(inputs[inputs.len() - 1].clone(), &held);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn integers_and_positions_get_their_marker_on_a_gpu() {
    let device = &devices::wgpu();
    let scan = || Scan::along(0).offsets(ints([2, 5], device));
    let (maxima, positions) =
        cummax_with_indices(Tensor::<1, Int>::ones([5], (device, DType::U32)), scan());
    assert_values(maxima, &[U32_MARKER; 5]);
    assert_values(positions, &[I32_MARKER; 5]);
    assert_values(
        cumsum(Tensor::<1, Int>::ones([300_000], (device, DType::I32)), scan()),
        &vec![I32_MARKER; 300_000],
    );
}
