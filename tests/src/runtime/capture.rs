//! Every operator can be captured as a graph, and replayed.
//!
//! Threads can share a stream, so each test has a process of its own.

use std::cell::RefCell;

use burn::tensor::capture;

use crate::support::devices::is_gpu;
use crate::support::sequences::{Model, on};
use crate::support::*;

/// `function` must not upload anything.
#[track_caller]
fn assert_replays(
    x: Tensor<2>,
    function: impl Fn(Tensor<2>) -> Tensor<2>,
    case: &dyn std::fmt::Debug,
) {
    // A graph reads the buffer that it captured. Nothing else holds this one, so it changes in place.
    let (device, change) = (x.device(), |x: Tensor<2>| x * -0.75);
    let input = RefCell::new(floats::<2>(x.to_data(), &device));
    let mut graph = capture(&device, || function(input.borrow().clone()));
    assert_eq!(graph.is_hardware(), is_gpu(&device), "{case:?}");
    let (mut before, mut x) = (values(function(x.clone())), x);
    for _ in 0..2 {
        x = floats(change(x).into_data(), &device);
        let expected = values(function(x.clone()));
        assert_ne!(expected, before, "{case:?}: a replay that does nothing would pass");
        input.borrow_mut().inplace(change);
        device.sync().expect("a working device");
        // SAFETY: the inputs outlive the graph, and only this thread uses them and the output.
        let output = unsafe { graph.replay() };
        assert_close(&values(output.clone()), &expected, 0., case);
        before = expected;
    }
}

fn with_gradient(x: Tensor<2>, function: impl Fn(Tensor<2>) -> Tensor<2>) -> Tensor<2> {
    let x = Tensor::from_inner(x).require_grad();
    x.grad(&function(x.clone()).square().sum().backward()).expect("a gradient")
}

#[apply(on_every_backend)]
fn scans(device: &Device) {
    in_own_process(&[], || {
        let offsets = ints::<1>([0, 1, 3], device);
        // The second shape is split between cubes.
        for (shape, ops) in [([4, 2], &Op::ALL[..]), ([8500, 2], &[Op::Sum])] {
            for op in ops {
                let inputs = Vec::from_iter(
                    op.inputs(shape, &[0], &mut Random::new(42))
                        .iter()
                        .map(|input| input.floats(device)),
                );
                let scan = |x: Tensor<2>| {
                    op.apply(
                        &[&[x], &inputs[1..]].concat(),
                        Scan::along(0).offsets(offsets.clone()),
                    )
                    .0
                };
                assert_replays(inputs[0].clone(), scan, op);
                assert_replays(inputs[0].clone(), |x| with_gradient(x, scan), op);
            }
        }
    });
}

#[apply(on_every_backend)]
fn sequence_models(device: &Device) {
    in_own_process(&[], || {
        let options = Options { offsets: Some(vec![0, 1, 1, 3]), ..Options::along(1) };
        let scan = options.scan(device);
        for model in
            [Model::Recurrence, Model::Selective { states: 3, groups: 1 }, Model::Associative]
        {
            let inputs = on(&model.inputs([1, 3, 2], &options, &mut Random::new(44)), device);
            let apply = |x: Tensor<2>| {
                model
                    .apply(&[&[x.unsqueeze()], &inputs[1..]].concat(), scan.clone())
                    .0
                    .squeeze_dim(0)
            };
            assert_replays(inputs[0].clone().squeeze_dim(0), apply, &model);
            assert_replays(inputs[0].clone().squeeze_dim(0), |x| with_gradient(x, apply), &model);
        }
    });
}

#[apply(on_every_backend)]
fn attention_and_its_convolution(device: &Device) {
    in_own_process(&[], || {
        let mut random = Random::new(46);
        let (x, weight) =
            (random.signed([9, 4]).floats(device), random.signed([4, 3]).floats(device));
        let (offsets, rate) = (ints::<1>([0, 4, 9], device), floats::<3>([[[-0.5]]], device));
        let layer = |x: Tensor<2>| {
            let (x, _) = causal_conv1d(
                x.unsqueeze(),
                weight.clone(),
                CausalConv::new().silu(true).offsets(offsets.clone()),
            );
            let x = x.unsqueeze_dim::<4>(2).tanh();
            let options = LinearAttention::new()
                .log_decay(rate.clone())
                .beta(-rate.clone())
                .offsets(offsets.clone());
            linear_attention(x.clone(), x.clone(), x, options).0.flatten(0, 2)
        };
        assert_replays(x.clone(), layer, &"forward");
        assert_replays(x, |x| with_gradient(x, layer), &"backward");
    });
}

#[apply(on_every_backend)]
fn sorting(device: &Device) {
    in_own_process(&[], || {
        // In one tile, by a tournament, and by the radix sort.
        for (len, k) in [(9, 9), (2100, 3), (2100, 2100)] {
            let x = Random::new(47).signed([2, len]).floats(device);
            let first = |x: Tensor<2>| topk(x, k, 1, Order::Descending).0;
            assert_replays(x.clone(), first, &(len, k));
            assert_replays(x.clone(), |x| with_gradient(x, first), &(len, k));
            assert_replays(x, |x| nonzero_along(x.greater_elem(0), 1, k).0.float(), &(len, k));
        }
    });
}

#[apply(on_every_backend)]
fn the_cross_entropy(device: &Device) {
    in_own_process(&[], || {
        let labels = ints::<1>([1, -100, 0], device);
        // The long rows are cut into parts.
        for (classes, per_row) in [(4, true), (4500, false)] {
            let x = Random::new(45).signed([3, classes]).floats(device);
            let options = CrossEntropy::new().ignore(-100).per_row(per_row);
            let loss = |x: Tensor<2>| cross_entropy(x * 2., labels.clone(), options).unsqueeze();
            assert_replays(x.clone(), loss, &classes);
            assert_replays(x, |x| with_gradient(x, loss), &classes);
        }
    });
}

#[apply(on_every_backend)]
fn indexing(device: &Device) {
    in_own_process(&[], || {
        let mut random = Random::new(43);
        let (x, added) =
            (random.signed([3, 2]).floats(device), random.signed([200, 2]).floats(device));
        let list = random.integers([200], 0..3).on::<Int>(device, DType::I32);
        let each = random.integers([200, 2], 0..3).on::<Int>(device, DType::I32);
        let one = ints::<1>([2], device);
        let calls: [&dyn Fn(Tensor<2>) -> Tensor<2>; 10] = [
            &|x| select::<2, 1, _>(x, 0, 1).unsqueeze(),
            &|x| select::<2, 1, _>(x, 0, one.clone()).unsqueeze(),
            &|x| index_select(x, 0, list.clone()),
            &|x| gather(x, 0, each.clone()),
            &|x| index_add(x, 0, list.clone(), added.clone()),
            &|x| scatter_add(x, 0, each.clone(), added.clone()),
            &|x| take::<2, 2, 3, _>(x, 0, each.clone()).flatten(0, 1),
            &|x| index_reduce(x, 0, list.clone(), added.clone(), Reduce::Mean),
            &|x| index_reduce(x.clone(), 0, list.clone(), added.clone(), Reduce::Max) * x,
            &|x| x.clone() * searchsorted(x.clone(), x, Side::Left).float(),
        ];
        for (number, call) in calls.iter().enumerate() {
            assert_replays(x.clone(), call, &number);
            assert_replays(x.clone(), |x| with_gradient(x, call), &number);
        }
    });
}
