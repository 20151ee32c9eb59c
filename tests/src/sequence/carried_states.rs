//! `linear_recurrence_with_state`, against a loop over tokens.

use crate::support::devices::{FLOATS, supported};
use crate::support::sequences::{Model::Recurrence, cuts, on, thirds};
use crate::support::*;

/// Feeds pieces of these lengths in scan order, and gives every state and the last.
fn in_pieces(
    inputs: &[Tensor<3>],
    options: &Options<3>,
    lengths: &[usize],
) -> (Tensor<3>, Tensor<3>) {
    let (len, device) = (inputs[1].dims()[1], inputs[1].device());
    let (mut state, mut states, mut done) = (inputs[2].clone(), Vec::new(), 0);
    for &length in lengths {
        let start = if options.reverse { len - done - length } else { done };
        let [a, b] = [0, 1].map(|input| inputs[input].clone().narrow(1, start, length));
        let mut scan = Scan::along(1).reverse(options.reverse);
        if let Some(mask) = &options.restarts {
            scan = scan.restarts(mask.floats(&device).narrow(1, start, length).greater_elem(0.5));
        }
        let (h, last) = linear_recurrence_with_state(a, b, Some(state), scan);
        states.insert(if options.reverse { 0 } else { states.len() }, h);
        (state, done) = (last, done + length);
    }
    (Tensor::cat(states, 1), state)
}

#[apply(on_every_backend)]
fn every_cut_matches_the_loop(device: &Device) {
    for options in cuts(40) {
        let inputs = Recurrence.inputs([2, 40, 3], &options, &mut Random::new(72));
        Recurrence.assert_matches_loop(&on(&inputs, device), &options, 1e-5);
        Recurrence.assert_matches_loop(&on(&inputs[..2], device), &options, 1e-5);
        Recurrence.assert_gradients(&inputs, &options, device);
    }
}

#[apply(on_every_backend)]
fn decoding_steps_match_the_loop(device: &Device) {
    let packed =
        cuts(5).into_iter().filter(|options| options.offsets.is_some()).map(|options| (5, options));
    let masked =
        Options { restarts: Some(Random::new(73).mask([2, 1, 600], 2)), ..Options::along(1) };
    for (len, options) in packed.chain(
        [Options::along(1), Options { reverse: true, ..masked.clone() }, masked]
            .map(|options| (1, options)),
    ) {
        let inputs = Recurrence.inputs([2, len, 600], &options, &mut Random::new(74));
        Recurrence.assert_matches_loop(&on(&inputs, device), &options, 1e-6);
        Recurrence.assert_matches_loop(
            &on(&inputs, &device.clone().autodiff())
                .into_iter()
                .map(Tensor::require_grad)
                .collect::<Vec<_>>(),
            &options,
            1e-6,
        );
    }
}

#[apply(on_every_backend)]
fn a_state_enters_the_first_chunk_of_its_sequence(device: &Device) {
    let (along, packed) = (|| Scan::along(0), || Scan::along(0).offsets(ints([0, 2, 4], device)));
    for tracked in [false, true] {
        let run = |len: usize, state: &[f32], scan: Scan| {
            let b = Tensor::<1>::ones([len], &device.clone().autodiff()).set_require_grad(tracked);
            let (h, last) = linear_recurrence_with_state(
                floats([0.5], device),
                b,
                Some(floats(state, device)),
                scan,
            );
            [values(h), values(last)].concat()
        };
        assert_eq!(run(1, &[8.], along().chunks(64)), [5., 5.]);
        assert_eq!(run(2, &[8.], along().chunks(64)), [5., 3.5, 3.5]);
        assert_eq!(run(2, &[8.], along().segment_chunks(64)), [5., 3.5, 3.5]);
        assert_eq!(run(2, &[8.], along().chunks(64).reverse(true)), [3.5, 5., 3.5]);
        assert_eq!(run(3, &[8.], along().chunks(2)), [5., 3.5, 1., 1.]);
        assert_eq!(run(4, &[8., 4.], packed().chunks(2)), [5., 3.5, 3., 2.5, 3.5, 2.5]);
        assert_eq!(run(4, &[8., 4.], packed().segment_chunks(1)), [5., 1., 3., 1., 1., 1.]);
    }
    let ones = Tensor::<3>::ones([1, 2, 1], device);
    let (a, state) = (Tensor::zeros([1, 1], device), Some(floats([[[8.]]], device)));
    let (y, _) = selective_scan(
        ones.clone(),
        ones.clone(),
        a,
        ones.clone(),
        ones,
        state,
        Scan::along(1).chunks(64),
    );
    assert_values(y, &[9., 10.]);
}

#[apply(on_every_backend)]
fn one_initial_state_and_one_gate_serve_every_segment(device: &Device) {
    for len in [5, 40] {
        let options = &cuts(len)[2];
        let mut random = Random::new(75);
        let inputs = [
            random.between([1, 1, 3], -1., 1.),
            random.signed([2, len, 3]),
            random.signed([1, 1, 3]),
        ];
        Recurrence.assert_matches_loop(&on(&inputs, device), options, 1e-5);
        Recurrence.assert_gradients(&inputs, options, device);
    }
}

#[apply(on_every_backend)]
fn pieces_give_what_the_whole_gives(device: &Device) {
    for options in cuts(12).iter().filter(|options| options.offsets.is_none()) {
        let inputs = Recurrence.inputs([2, 12, 3], options, &mut Random::new(76));
        let [states, last] = Recurrence.by_loop(&inputs, options);
        for lengths in [&[1; 12][..], &[1, 7, 3, 1]] {
            let got = in_pieces(&on(&inputs, device), options, lengths);
            assert_close(&values(got.0), &states.values, 1e-5, &(options, lengths));
            assert_close(&values(got.1), &last.values, 1e-5, &(options, lengths));
        }
    }
}

#[apply(on_every_backend)]
fn a_state_in_half_precision_does_not_stall(device: &Device) {
    for dtype in supported(device, &FLOATS[2..]) {
        let [a, b] = [1., 0.01].map(|value| Tensor::<1>::full([1], value, (device, dtype)));
        let mut state = None;
        for _ in 0..2048 {
            let (h, last) = linear_recurrence_with_state(a.clone(), b.clone(), state, 0);
            assert_eq!((h.dtype(), last.dtype()), (dtype, DType::F32));
            state = Some(last);
        }
        let (whole, last) = linear_recurrence_with_state(a, b.clone().expand([2048]), None, 0);
        assert_eq!((whole.dtype(), last.dtype()), (dtype, DType::F32));
        for got in [last, state.expect("a state")] {
            assert_close(&values(got), &[2048. * values(b.clone())[0]], 1e-4, &dtype);
        }
    }
}

#[apply(on_every_backend)]
fn sequences_without_steps_hand_their_states_on(device: &Device) {
    let packed = |offsets: Vec<i32>| Options { offsets: Some(offsets), ..Options::along(1) };
    for (shape, options) in [
        ([2, 0, 3], Options::along(1)),
        ([2, 0, 3], packed(vec![0, 0, 0])),
        ([0, 4, 3], Options::along(1)),
        ([2, 4, 3], packed(vec![0])),
    ] {
        Recurrence.assert_matches_loop(
            &on(&Recurrence.inputs(shape, &options, &mut Random::new(77)), device),
            &options,
            1e-5,
        );
    }
}

#[apply(on_every_backend)]
fn nan_in_one_segment_stays_there(device: &Device) {
    thirds(30).iter().for_each(|options| Recurrence.assert_nan_stays(options, 30, device));
}

#[apply(on_every_backend)]
fn infinity_in_a_state_is_forgotten_by_a_zero_gate(device: &Device) {
    for (len, scan) in [
        (1, Scan::along(0)),
        (2, Scan::along(0)),
        (2, Scan::along(0).offsets(ints([0, 2], device))),
    ] {
        let (a, b) = (Tensor::<1>::zeros([len], device), Tensor::ones([len], device));
        assert_values(
            linear_recurrence_with_state(a, b, Some(floats([INF], device)), scan).0,
            &vec![1.; len],
        );
    }
}

#[apply(on_every_backend)]
fn what_does_not_fit_is_refused(device: &Device) {
    let x = || Tensor::<2>::ones([2, 4], device);
    let refuse = |words: &[&str], a: Tensor<2>, initial: [usize; 2], scan: Scan| {
        assert_refused(&[&["linear_recurrence_with_state"], words].concat(), || {
            linear_recurrence_with_state(a, x(), Some(Tensor::ones(initial, device)), scan)
        });
    };
    refuse(&["`a`", "[2, 3]", "[2, 4]"], Tensor::ones([2, 3], device), [2, 1], Scan::along(1));
    refuse(&["`state`", "[2, 2]", "[2, 1]"], x(), [2, 2], Scan::along(1));
    refuse(
        &["`state`", "[2, 2]", "[2, 3]", "each segment"],
        x(),
        [2, 2],
        Scan::along(1).offsets(ints([0, 1, 2, 4], device)),
    );
    refuse(
        &["`restarts`", "[2, 3]"],
        x(),
        [2, 1],
        Scan::along(1).restarts(Tensor::<2>::ones([2, 3], device).greater_elem(0)),
    );
    refuse(&["`exclusive`"], x(), [2, 1], Scan::along(1).exclusive(true));
    refuse(&["one dim", "[0, 1]"], x(), [1, 1], Scan::all());
    refuse(&["I32", "no float"], x(), [2, 1], Scan::along(1).dtype(DType::I32));
}

#[apply(on_the_cpu)]
fn gradients_match_central_differences(device: &Device) {
    for options in cuts(6) {
        Recurrence.assert_differences(
            &Recurrence.inputs([2, 6, 2], &options, &mut Random::new(78)),
            &options,
            device,
        );
    }
}
