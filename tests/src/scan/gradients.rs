//! Backward rules: against central differences on the CPU, and the GPU's against the CPU's.

use crate::support::devices::{flex, wgpu};
use crate::support::gradient_check::{Function, by_backward, check};
use crate::support::*;

/// Each way of choosing lanes and cutting them, for a tensor of `[2, len, 2]`.
fn cuts(len: usize) -> Vec<Options<3>> {
    let offsets = Some(vec![0, 1, 1, len as i32 - 2, len as i32]);
    vec![
        Options::along(1),
        Options::over(&[0, 1]),
        Options { chunk: Some(len - 2), ..Options::along(1) },
        Options { offsets, ..Options::along(1) },
        Options {
            restarts: Some(Random::new(11).mask([2, len, 2], len as i64 / 2)),
            ..Options::along(1)
        },
    ]
}

/// Gives `test` each indexing operator as a function of its float inputs.
fn for_each_indexing(test: impl Fn(Function<3>, &[Host<3>])) {
    let mut random = Random::new(12);
    let inputs = [random.signed([2, 4, 3]), random.signed([2, 5, 3])];
    let along = wrapping(1).ignore(-3);
    let places = random.integers([2, 5, 3], -4..4);
    let list = |x: &Tensor<3>| ints::<1>([3, 0, -1, 3, -3], &x.device());
    let each = |x: &Tensor<3>| places.on(&x.device(), DType::I32);
    test(&|x| index_select(x[0].clone(), along, list(&x[0])), &inputs[..1]);
    test(&|x| gather(x[0].clone(), along, each(&x[0])), &inputs[..1]);
    test(&|x| select::<3, 2, _>(x[0].clone(), 1, -2).unsqueeze(), &inputs[..1]);
    test(
        &|x| select::<3, 2, _>(x[0].clone(), 2, ints::<1>([1], &x[0].device())).unsqueeze(),
        &inputs[..1],
    );
    test(&|x| index_add(x[0].clone(), along, list(&x[0]), x[1].clone()), &inputs);
    test(&|x| scatter_add(x[0].clone(), along, each(&x[0]), x[1].clone()), &inputs);
    test(
        &|x| take::<3, 2, 4, _>(x[0].clone(), along, list(&x[0]).unsqueeze_dim(1)).flatten(1, 2),
        &inputs[..1],
    );
    for (reduce, include_self) in reference::reductions() {
        let reduction = reduce.include_self(include_self);
        test(&|x| index_reduce(x[0].clone(), along, list(&x[0]), x[1].clone(), reduction), &inputs);
        test(
            &|x| scatter_reduce(x[0].clone(), along, each(&x[0]), x[1].clone(), reduction),
            &inputs,
        );
    }
}

fn scan_of<const D: usize>(op: Op, options: &Options<D>) -> impl Fn(&[Tensor<D>]) -> Tensor<D> {
    move |inputs| op.apply(inputs, options.scan(&inputs[0].device())).0
}

#[apply(on_the_cpu)]
fn scans_match_central_differences(device: &Device) {
    for options in cuts(5).iter().flat_map(Options::each_way) {
        for op in Op::ALL {
            let inputs = op.inputs([2, 5, 2], &options.dims, &mut Random::new(13));
            assert_eq!(
                check(&scan_of(op, &options), &inputs, device),
                Ok(()),
                "{op:?} {options:?}"
            );
        }
    }
}

#[apply(on_the_cpu)]
fn lanes_of_several_leaves_match_central_differences(device: &Device) {
    for options in Options::along(0).each_way() {
        for op in Op::ALL {
            let inputs = op.inputs([35], &[0], &mut Random::new(14));
            assert_eq!(
                check(&scan_of(op, &options), &inputs, device),
                Ok(()),
                "{op:?} {options:?}"
            );
        }
    }
}

#[apply(on_the_cpu)]
fn broadcast_gates_match_central_differences(device: &Device) {
    let mut random = Random::new(15);
    for (options, gates) in
        cuts(5).iter().zip([[1, 1, 1], [2, 1, 2], [1, 5, 1], [1, 1, 2], [2, 5, 1]])
    {
        let inputs =
            [random.signed([2, 5, 2]), random.between(gates, -1., 1.), random.signed([1, 1, 2])];
        assert_eq!(check(&scan_of(Op::RecurrenceFromInitial, options), &inputs, device), Ok(()));
    }
}

#[apply(on_the_cpu)]
fn indexing_matches_central_differences(device: &Device) {
    for_each_indexing(|function, inputs| assert_eq!(check(function, inputs, device), Ok(())));
}

#[test]
fn the_checker_rejects_a_wrong_rule() {
    // The value of a forward scan, with the gradient of another: one that forgets to turn round,
    // and one that forgets the element itself.
    for wrong in [Scan::along(0).reverse(true), Scan::along(0).exclusive(true)] {
        let function = |x: &[Tensor<1>]| {
            let other = cumsum(x[0].clone(), wrong.clone());
            cumsum(x[0].clone(), 0).detach() + (other.clone() - other.detach())
        };
        assert!(check(&function, &[Random::new(16).signed([6])], &flex()).is_err());
    }
}

#[track_caller]
fn assert_gpu_agrees<const D: usize>(
    function: Function<D>,
    inputs: &[Host<D>],
    case: &dyn std::fmt::Debug,
) {
    let expected = by_backward(function, inputs, &flex().autodiff(), DType::F64);
    let got = by_backward(function, inputs, &wgpu().autodiff(), DType::F32);
    for (got, expected) in got.iter().zip(&expected) {
        let scale = expected.iter().fold(f64::MIN_POSITIVE, |scale, value| scale.max(value.abs()));
        let scaled = |values: &[f64]| Vec::from_iter(values.iter().map(|value| value / scale));
        assert_close(&scaled(got), &scaled(expected), 2e-5, case);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_gpus_scan_gradients_match_the_cpus() {
    let rows = (Options::along(1), [2, 4500, 1]);
    for (options, shape) in cuts(300).into_iter().map(|cut| (cut, [2, 300, 2])).chain([rows]) {
        for (options, op) in options.each_way().iter().flat_map(|way| Op::ALL.map(|op| (way, op))) {
            let inputs = op.inputs(shape, &options.dims, &mut Random::new(17));
            let case = (op, &options.dims, options.exclusive, options.reverse, options.chunk);
            assert_gpu_agrees(&scan_of(op, options), &inputs, &case);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_gpus_indexing_gradients_match_the_cpus() {
    for_each_indexing(|function, inputs| assert_gpu_agrees(function, inputs, &"indexing"));
}

#[apply(on_every_backend)]
fn only_some_inputs_need_a_gradient(device: &Device) {
    let inputs = Op::RecurrenceFromInitial.inputs([2, 9], &[1], &mut Random::new(19));
    let options = Options::along(1);
    let function = scan_of(Op::RecurrenceFromInitial, &options);
    let all = by_backward(&function, &inputs, &device.clone().autodiff(), DType::F32);
    for tracked in 0..3 {
        let with_constants = |x: &[Tensor<2>]| {
            let mut tensors = Vec::from_iter(inputs.iter().map(|input| input.floats(device)));
            tensors[tracked] = x[0].clone();
            function(&tensors)
        };
        let one = by_backward(
            &with_constants,
            &inputs[tracked..=tracked],
            &device.clone().autodiff(),
            DType::F32,
        );
        assert_close(&one[0], &all[tracked], 1e-6, &tracked);
    }
}
