//! `selective_scan`, against a loop over tokens.

use crate::support::devices::{FLOATS, flex, supported};
use crate::support::gradient_check::{Function, by_backward};
use crate::support::sequences::{Model, cuts, on, thirds};
use crate::support::*;

const SMALL: Model = Model::Selective { states: 3, groups: 1 };

fn assert_both_passes(model: Model, shape: [usize; 3], options: &Options<3>, device: &Device) {
    let inputs = model.inputs(shape, options, &mut Random::new(80));
    model.assert_matches_loop(&on(&inputs, device), options, 1e-4);
    model.assert_gradients(&inputs, options, device);
}

#[apply(on_every_backend)]
fn every_cut_matches_the_loop(device: &Device) {
    // Several spans on a GPU.
    for options in cuts(300) {
        assert_both_passes(
            SMALL,
            [if options.offsets.is_some() { 1 } else { 2 }, 300, 2],
            &options,
            device,
        );
    }
}

#[apply(on_every_backend)]
fn long_short_and_empty_sequences_keep_their_own_states(device: &Device) {
    // On a GPU these have one to three spans, and the last span of 120..130 is empty.
    let offsets = Some(vec![0, 0, 120, 130, 130, 130, 420, 421, 700, 700]);
    for reverse in [false, true] {
        let options = Options { offsets: offsets.clone(), reverse, ..Options::along(1) };
        let inputs = SMALL.inputs([1, 900, 2], &options, &mut Random::new(91));
        SMALL.assert_matches_loop(&on(&inputs, device), &options, 1e-4);
        SMALL.assert_gradients(&inputs, &options, device);
    }
}

#[apply(on_every_backend)]
fn any_length(device: &Device) {
    for len in [1, 2, 16, 17, 128, 129] {
        assert_both_passes(SMALL, [2, len, 2], &Options::along(1), device);
    }
    // More spans than one unit sums.
    assert_both_passes(
        SMALL,
        [1, 8400, 1],
        &Options { reverse: true, ..Options::along(1) },
        device,
    );
}

#[apply(on_every_backend)]
fn any_channels_states_and_groups(device: &Device) {
    for (channels, states, groups) in [(70, 16, 1), (134, 1, 2), (6, 21, 3), (4, 5, 4), (2, 256, 1)]
    {
        assert_both_passes(
            Model::Selective { states, groups },
            [2, 19, channels],
            &Options::along(1),
            device,
        );
    }
}

#[apply(on_every_backend)]
fn the_initial_state_may_be_absent_or_shared(device: &Device) {
    let options = &cuts(9)[0];
    let mut inputs = SMALL.inputs([1, 9, 2], options, &mut Random::new(81));
    inputs[5] = Random::new(82).signed([1, 2, 3]);
    for inputs in [&inputs[..5], &inputs] {
        SMALL.assert_matches_loop(&on(inputs, device), options, 1e-5);
        SMALL.assert_gradients(inputs, options, device);
    }
}

#[apply(on_every_backend)]
fn either_output_alone_has_a_gradient(device: &Device) {
    let inputs = SMALL.inputs([2, 5, 2], &Options::along(1), &mut Random::new(83));
    for kept in [0, 1] {
        let outputs = |x: &[Tensor<3>]| <[Tensor<3>; 2]>::from(SMALL.apply(x, Scan::along(1)));
        let alone: Function<3> = &|x| outputs(x)[kept].clone();
        let beside: Function<3> = &|x| {
            let outputs = outputs(x);
            outputs[kept].clone() + (outputs[1 - kept].clone().sum() * 0.).unsqueeze()
        };
        let [alone, beside] = [alone, beside]
            .map(|function| by_backward(function, &inputs, &device.clone().autodiff(), DType::F32));
        assert_eq!(alone, beside);
    }
}

#[apply(on_every_backend)]
fn tokens_one_by_one_give_what_the_whole_gives(device: &Device) {
    let options = Options::along(1);
    let inputs = SMALL.inputs([2, 9, 2], &options, &mut Random::new(84));
    let (mut tensors, mut outputs) = (on(&inputs, device), Vec::new());
    for step in 0..9 {
        let mut token = tensors.clone();
        for input in [0, 1, 3, 4] {
            token[input] = token[input].clone().narrow(1, step, 1);
        }
        let (y, last) = SMALL.apply(&token, Scan::along(1));
        outputs.push(y);
        tensors[5] = last;
    }
    let [y, last] = SMALL.by_loop(&inputs, &options);
    assert_close(&values(Tensor::cat(outputs, 1)), &y.values, 1e-5, &"y");
    assert_close(&values(tensors[5].clone()), &last.values, 1e-5, &"last");
}

#[apply(on_every_backend)]
fn a_chain_of_states_has_the_gradients_of_the_whole(device: &Device) {
    let inputs = SMALL.inputs([2, 6, 2], &Options::along(1), &mut Random::new(89));
    let whole: Function<3> = &|x| SMALL.apply(x, Scan::along(1)).1;
    let chain: Function<3> = &|x| {
        (0..6).fold(x[5].clone(), |state, step| {
            let mut token = x.to_vec();
            for input in [0, 1, 3, 4] {
                token[input] = token[input].clone().narrow(1, step, 1);
            }
            token[5] = state;
            SMALL.apply(&token, Scan::along(1)).1
        })
    };
    let [whole, chain] = [whole, chain]
        .map(|function| by_backward(function, &inputs, &device.clone().autodiff(), DType::F32));
    for (input, (chain, whole)) in chain.iter().zip(&whole).enumerate() {
        assert_close(chain, whole, 1e-5, &input);
    }
}

#[apply(on_every_backend)]
fn every_float_type_has_wide_states(device: &Device) {
    let (model, options) = (Model::Selective { states: 18, groups: 1 }, Options::along(1));
    for dtype in supported(device, &FLOATS[1..]) {
        let (wide, tolerance) =
            if dtype == DType::F64 { (dtype, 1e-12) } else { (DType::F32, 8e-3) };
        let rounded = |input: &Host<3>| Host::of(input.on::<burn::tensor::Float>(device, dtype));
        let inputs = Vec::from_iter(
            model.inputs([1, 40, 2], &options, &mut Random::new(85)).iter().map(rounded),
        );
        // As in Mamba, `a` and the state are wide.
        let typed = |(place, input): (usize, &Host<3>)| {
            input.on(device, if place % 3 == 2 { wide } else { dtype })
        };
        let tensors = Vec::from_iter(inputs.iter().enumerate().map(typed));
        let (y, last) = model.apply(&tensors, Scan::along(1));
        assert_eq!((y.dtype(), last.dtype()), (dtype, wide));
        let expected = model.by_loop(&inputs, &options);
        assert_close(&values(y), &expected[0].values, tolerance, &dtype);
        assert_close(&values(last), &expected[1].values, tolerance.min(1e-5), &dtype);

        let function: Function<3> =
            &|x| model.apply(x, Scan::along(1)).0.cast(wide).sum().unsqueeze();
        let expected = by_backward(
            &|x| model.apply(x, Scan::along(1)).0.sum().unsqueeze(),
            &inputs,
            &flex().autodiff(),
            DType::F64,
        );
        for (got, expected) in
            by_backward(function, &inputs, &device.clone().autodiff(), dtype).iter().zip(&expected)
        {
            assert_close(got, expected, tolerance, &dtype);
        }
    }
}

#[apply(on_every_backend)]
fn sequences_without_steps_hand_their_states_on(device: &Device) {
    let packed = |offsets: Vec<i32>| Options { offsets: Some(offsets), ..Options::along(1) };
    for (shape, options) in [
        ([2, 0, 2], Options::along(1)),
        ([1, 0, 2], packed(vec![0, 0, 0])),
        ([0, 4, 2], Options::along(1)),
        ([1, 4, 2], packed(vec![0])),
    ] {
        SMALL.assert_matches_loop(
            &on(&SMALL.inputs(shape, &options, &mut Random::new(86)), device),
            &options,
            1e-5,
        );
    }
}

#[apply(on_every_backend)]
fn nan_in_one_segment_stays_there(device: &Device) {
    thirds(420).iter().for_each(|options| SMALL.assert_nan_stays(options, 420, device));
}

#[apply(on_every_backend)]
fn what_does_not_fit_is_refused(device: &Device) {
    let fitting = on(&SMALL.inputs([2, 4, 2], &Options::along(1), &mut Random::new(87)), device);
    let refuse = |words: &[&str], changes: &[(usize, [usize; 3])], scan: Scan| {
        let mut inputs = fitting.clone();
        changes.iter().for_each(|&(input, shape)| inputs[input] = Tensor::ones(shape, device));
        assert_refused(&[&["selective_scan"], words].concat(), || SMALL.apply(&inputs, scan));
    };
    let along = || Scan::along(1);
    refuse(&["`delta`", "[2, 4, 1]", "[2, 4, 2]"], &[(1, [2, 4, 1])], along());
    refuse(&["`a`", "[3, 3]", "2 channels"], &[(2, [1, 3, 3])], along());
    refuse(&["`b`", "[2, 4, 4]", "groups * 3"], &[(3, [2, 4, 4])], along());
    refuse(&["`b`", "[2, 5, 3]"], &[(3, [2, 5, 3])], along());
    refuse(&["`c`", "[2, 4, 6]", "[2, 4, 3]"], &[(4, [2, 4, 6])], along());
    refuse(&["2 channels", "3 groups"], &[(3, [2, 4, 9]), (4, [2, 4, 9])], along());
    refuse(&["`state`", "[3, 2, 3]", "[2, 2, 3]"], &[(5, [3, 2, 3])], along());
    refuse(&["batch must be 1"], &[], along().offsets(ints([0, 1, 4], device)));
    refuse(&["`restarts`", "[2, 4, 1]"], &[], along().restarts(fitting[0].clone().greater_elem(0)));
    refuse(&["`exclusive`"], &[], along().exclusive(true));
    refuse(&["along dim 1", "dim 2"], &[], Scan::along(-1));
    refuse(&["one dim"], &[], Scan::over([0, 1]));
    refuse(&["F64 mixes with no other"], &[], along().dtype(DType::F64));
}

#[apply(on_the_cpu)]
fn gradients_match_central_differences(device: &Device) {
    for options in cuts(6) {
        let model = Model::Selective { states: 2, groups: 2 };
        model.assert_differences(
            &model.inputs([1, 6, 2], &options, &mut Random::new(89)),
            &options,
            device,
        );
    }
}

#[apply(on_the_cpu)]
fn gradients_match_the_layer_on_linear_recurrence(device: &Device) {
    let composed: Function<3> = &|x| {
        let [u, delta] = [0, 1].map(|input| x[input].clone().unsqueeze_dim::<4>(3));
        let [b, c] = [3, 4].map(|input| x[input].clone().unsqueeze_dim::<4>(2));
        let gates = (delta.clone() * x[2].clone().unsqueeze()).exp();
        let h = linear_recurrence(gates, delta * u * b, Some(x[5].clone().unsqueeze_dim(1)), 1);
        (h * c).sum_dim(3).squeeze_dim(3)
    };
    // Several tiles, blocks and tasks.
    let inputs = Model::Selective { states: 5, groups: 1 }.inputs(
        [2, 37, 70],
        &Options::along(1),
        &mut Random::new(90),
    );
    let [got, expected] = [&|x: &[Tensor<3>]| SMALL.apply(x, Scan::along(1)).0, composed].map(
        |function: Function<3>| {
            by_backward(function, &inputs, &device.clone().autodiff(), DType::F64)
        },
    );
    got.iter().zip(&expected).for_each(|(got, expected)| assert_close(got, expected, 1e-11, &""));
}
