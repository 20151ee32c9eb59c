//! Reducing at indices, against plain loops.

use burn::tensor::{Float, kind::Basic};

use crate::support::devices::{FLOATS, INTEGERS, is_gpu, supported};
use crate::support::reference::{add_in_blocks, read_at, reduce_at, reductions};
use crate::support::*;

/// Along dim 1: `index_reduce` if `indices` is one list, and else `scatter_reduce`.
fn reduce<K: Basic>(
    x: Tensor<3, K>,
    indices: &Host<3>,
    values: Tensor<3, K>,
    (reduce, include_self): (Reduce, bool),
) -> Tensor<3, K> {
    let (index, reduction) =
        (indices.on(&x.device(), DType::I32), reduce.include_self(include_self));
    match indices.shape {
        [1, _, 1] => index_reduce(x, 1, index.flatten(0, 2), values, reduction),
        _ => scatter_reduce(x, 1, index, values, reduction),
    }
}

/// The result and both gradients. Only a mean may be inexact.
#[track_caller]
fn assert_reduces(
    [table, added]: &[Host<3>; 2],
    indices: &Host<3>,
    way: (Reduce, bool),
    device: &Device,
) {
    let [expected, of_table, of_values] = reduce_at(table, 1, indices, added, way);
    let upstream = Random::new(50).integers(table.shape, 1..9);
    let [x, v] =
        [table, added].map(|input| input.floats(&device.clone().autodiff()).require_grad());
    let y = reduce(x.clone(), indices, v.clone(), way);
    let (case, tolerance) =
        ((way, table.shape, indices.shape), if way.0 == Reduce::Mean { 1e-6 } else { 0. });
    assert_close(&values(y.clone()), &expected.values, tolerance, &case);
    let gradients = (y * upstream.floats(device)).sum().backward();
    for (leaf, weights, upstream) in
        [(x, of_table, upstream.clone()), (v, of_values, read_at(&upstream, 1, indices))]
    {
        let expected = Vec::from_iter(
            weights.values.iter().zip(upstream.values).map(|(weight, up)| weight * up),
        );
        assert_close(
            &values(leaf.grad(&gradients).expect("a gradient")),
            &expected,
            tolerance,
            &case,
        );
    }
}

/// Small integers, which tie often and add exactly in any order.
fn inputs(shape: [usize; 3], items: usize) -> [Host<3>; 2] {
    let mut random = Random::new(51);
    [shape, [shape[0], items, shape[2]]].map(|shape| random.integers(shape, -4..4))
}

/// Row 0 gets most of them, and the last row none.
fn skewed(shape: [usize; 3], rows: usize) -> Host<3> {
    Random::new(52).between(shape, 0., 1.).map(|draw| (draw.powi(6) * (rows - 1) as f64).floor())
}

on_every_backend! {
    fn a_few_slices(device) {
        let indices = Host { shape: [1, 6, 1], values: vec![3., -5., 3., 1., -2., 0.] };
        reductions().for_each(|way| assert_reduces(&inputs([2, 5, 3], 6), &indices, way, device));
    }

    fn many_elements_in_each_lane(device) {
        reductions().for_each(|way| assert_reduces(&inputs([2, 9, 3], 200), &skewed([2, 200, 3], 9), way, device));
    }

    fn a_row_with_two_levels_of_blocks(device) {
        let indices = skewed([1, 9000, 1], 40);
        for way in [(Reduce::Mean, true), (Reduce::Max, false), (Reduce::Last, true)] {
            assert_reduces(&inputs([1, 40, 4], 9000), &indices, way, device);
        }
    }

    fn an_untracked_table_is_reduced_in_place_to_the_same_result(device) {
        let (indices, [table, added]) = (skewed([1, 70, 1], 9), inputs([2, 9, 8], 70));
        for way in [(Reduce::Mean, false), (Reduce::Min, true), (Reduce::Last, true)] {
            let [expected, ..] = reduce_at(&table, 1, &indices, &added, way);
            let got = reduce(table.floats(device), &indices, added.floats(device), way);
            assert_close(&values(got), &expected.values, 1e-6, &way);
        }
    }

    fn nan_in_a_reduction_wins_and_so_does_a_lone_infinity(device) {
        let table = Host { shape: [1, 5, 1], values: vec![NAN, 1., 0., 7., 7.] };
        let (added, rows) = ([2., NAN, NAN, 5., -0., -INF, INF], [0., 1., 1., 1., 2., 3., 4.]);
        let [added, indices] = [added, rows].map(|values| Host { shape: [1, 7, 1], values: values.into() });
        for way in reductions().filter(|way| matches!(way.0, Reduce::Max | Reduce::Min)) {
            assert_reduces(&[table.clone(), added.clone()], &indices, way, device);
        }
    }

    fn a_sum_without_the_table_keeps_the_order_of_adding(device) {
        let (indices, added) = (skewed([1, 300, 1], 3), Random::new(53).signed([2, 300, 3]));
        let mut expected = add_in_blocks(&Host::zeros([2, 3, 3]), 1, &indices, &added, |value| value as f32);
        host::places([2, 1, 3]).for_each(|[slab, _, column]| *expected.at_mut([slab, 2, column]) = INF);
        let table = Host::zeros([2, 3, 3]).map(|_| INF).floats(device);
        assert_values(reduce(table, &indices, added.floats(device), (Reduce::Sum, false)), &expected.values);
    }

    fn every_dtype(device) {
        let list = |values: &[f64]| Host { shape: [1, values.len(), 1], values: values.into() };
        let indices = list(&[1., 0., 1.]);
        // An 8-bit sum of these would wrap.
        let (table, added) = (list(&[120., 100., 5.]), list(&[126., 2., 104.]));
        let cases = [(Reduce::Mean, [61., 110., 5.]), (Reduce::Max, [120., 126., 5.])];
        for (way, expected) in cases {
            for dtype in supported(device, &FLOATS) {
                let got = reduce::<Float>(table.on(device, dtype), &indices, added.on(device, dtype), (way, true));
                assert_eq!(got.dtype(), dtype);
                assert_close(&values(got), &expected, 1e-6, &(way, dtype));
            }
            for dtype in supported(device, &INTEGERS) {
                let got = reduce::<Int>(table.on(device, dtype), &indices, added.on(device, dtype), (way, true));
                assert_eq!((got.dtype(), values(got)), (dtype, expected.into()));
            }
        }
        let [table, added] = [table, added].map(|input| input.floats(device).greater_elem(110));
        assert_values(reduce(table.clone(), &indices, added.clone(), (Reduce::Max, true)).int(), &[1., 1., 0.]);
        assert_values(reduce(table, &indices, added, (Reduce::Last, true)).int(), &[0., 0., 0.]);
    }

    fn an_integer_mean_rounds_down(device) {
        let (x, added) = (ints::<1>([-1, 1, -2], device), ints([-2, 2, -2], device));
        assert_values(index_reduce(x, 0, ints([0, 1, 2], device), added, Reduce::Mean), &[-2., 1., -2.]);
    }

    fn a_mean_of_halves_and_its_gradient_count_in_f32(device) {
        for dtype in supported(device, &[DType::F16, DType::BF16]) {
            let mean = |added: Tensor<1>| {
                let (x, indices) = (Tensor::zeros([1], (device, dtype)), Tensor::zeros([1 << 17], device));
                index_reduce(x, 0, indices, added, Reduce::Mean.include_self(false))
            };
            let added = Tensor::<1>::full([1 << 17], 3., (device, dtype));
            assert_values(mean(added.clone()), &[3.]);
            assert_eq!(values(gradient_of_sum(added, |added| mean(added) * 1024.))[0], 1. / 128.);
        }
    }

    fn nothing_to_reduce(device) {
        for (shape, items) in [([2, 3, 2], 0), ([0, 3, 2], 1), ([2, 3, 0], 1)] {
            for way in [(Reduce::Mean, false), (Reduce::Max, false)] {
                let [table, added] = inputs(shape, items);
                let reduced = |x| reduce(x, &Host::zeros([1, items, 1]), added.floats(device), way);
                assert_values(reduced(table.floats(device)), &table.values);
                assert_values(gradient_of_sum(table.floats(device), reduced), &vec![1.; table.values.len()]);
            }
        }
    }

    fn a_bad_index_changes_nothing(device) {
        // On a GPU, with and without a sort.
        for (items, way) in [(3, Reduce::Mean), (3, Reduce::Last), (70, Reduce::Mean), (70, Reduce::Last)] {
            let indices = Tensor::cat(vec![ints::<1>([1], device), Tensor::full([items - 1], 2, (device, DType::I32))], 0);
            let added = Tensor::arange(5..5 + items as i64, device).float();
            let reduced = || index_reduce(floats::<1>([1., 2.], device), 0, indices, added, way.include_self(false));
            if is_gpu(device) {
                assert_values(reduced(), &[1., 5.]);
            } else {
                assert_refused(&["index_reduce", "index 2", "length 2"], reduced);
            }
        }
    }
}
