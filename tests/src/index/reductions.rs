//! Reducing at indices, against plain loops.

use burn::tensor::{Float, kind::Basic};

use crate::support::devices::{FLOATS, INTEGERS, supported};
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
        [1, _, 1] => index_reduce(x, wrapping(1), index.flatten(0, 2), values, reduction),
        _ => scatter_reduce(x, wrapping(1), index, values, reduction),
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

#[apply(on_every_backend)]
fn a_few_slices(device: &Device) {
    let indices = Host { shape: [1, 6, 1], values: vec![3., -5., 3., 1., -2., 0.] };
    reductions().for_each(|way| assert_reduces(&inputs([2, 5, 3], 6), &indices, way, device));
}

#[apply(on_every_backend)]
fn many_elements_in_each_lane(device: &Device) {
    reductions().for_each(|way| {
        assert_reduces(&inputs([2, 9, 3], 200), &skewed([2, 200, 3], 9), way, device)
    });
}

#[apply(on_every_backend)]
fn a_row_with_two_levels_of_blocks(device: &Device) {
    let indices = skewed([1, 9000, 1], 40);
    for way in [(Reduce::Mean, true), (Reduce::Max, false), (Reduce::Last, true)] {
        assert_reduces(&inputs([1, 40, 4], 9000), &indices, way, device);
    }
}

#[apply(on_every_backend)]
fn an_untracked_table_is_reduced_in_place_to_the_same_result(device: &Device) {
    let (indices, [table, added]) = (skewed([1, 70, 1], 9), inputs([2, 9, 8], 70));
    for way in [(Reduce::Mean, false), (Reduce::Min, true), (Reduce::Last, true)] {
        let [expected, ..] = reduce_at(&table, 1, &indices, &added, way);
        let got = reduce(table.floats(device), &indices, added.floats(device), way);
        assert_close(&values(got), &expected.values, 1e-6, &way);
    }
}

#[apply(on_every_backend)]
fn nan_in_a_reduction_wins_and_so_does_a_lone_infinity(device: &Device) {
    let table = Host { shape: [1, 5, 1], values: vec![NAN, 1., 0., 7., 7.] };
    let (added, rows) = ([2., NAN, NAN, 5., -0., -INF, INF], [0., 1., 1., 1., 2., 3., 4.]);
    let [added, indices] =
        [added, rows].map(|values| Host { shape: [1, 7, 1], values: values.into() });
    for way in reductions().filter(|way| matches!(way.0, Reduce::Max | Reduce::Min)) {
        assert_reduces(&[table.clone(), added.clone()], &indices, way, device);
    }
}

#[apply(on_every_backend)]
fn a_sum_without_the_table_keeps_the_order_of_adding(device: &Device) {
    let (indices, added) = (skewed([1, 300, 1], 3), Random::new(53).signed([2, 300, 3]));
    let mut expected =
        add_in_blocks(&Host::zeros([2, 3, 3]), 1, &indices, &added, |value| value as f32);
    host::places([2, 1, 3]).for_each(|[slab, _, column]| *expected.at_mut([slab, 2, column]) = INF);
    let table = Host::zeros([2, 3, 3]).map(|_| INF).floats(device);
    assert_values(
        reduce(table, &indices, added.floats(device), (Reduce::Sum, false)),
        &expected.values,
    );
}

#[apply(on_every_backend)]
fn every_dtype(device: &Device) {
    let list = |values: &[f64]| Host { shape: [1, values.len(), 1], values: values.into() };
    let indices = list(&[1., 0., 1.]);
    // An 8-bit sum of these would wrap.
    let (table, added) = (list(&[120., 100., 5.]), list(&[126., 2., 104.]));
    let cases = [(Reduce::Mean, [61., 110., 5.]), (Reduce::Max, [120., 126., 5.])];
    for (way, expected) in cases {
        for dtype in supported(device, &FLOATS) {
            let got = reduce::<Float>(
                table.on(device, dtype),
                &indices,
                added.on(device, dtype),
                (way, true),
            );
            assert_eq!(got.dtype(), dtype);
            assert_close(&values(got), &expected, 1e-6, &(way, dtype));
        }
        for dtype in supported(device, &INTEGERS) {
            let got = reduce::<Int>(
                table.on(device, dtype),
                &indices,
                added.on(device, dtype),
                (way, true),
            );
            assert_eq!((got.dtype(), values(got)), (dtype, expected.into()));
        }
    }
    let [table, added] = [table, added].map(|input| input.floats(device).greater_elem(110));
    assert_values(
        reduce(table.clone(), &indices, added.clone(), (Reduce::Max, true)).int(),
        &[1., 1., 0.],
    );
    assert_values(reduce(table, &indices, added, (Reduce::Last, true)).int(), &[0., 0., 0.]);
}

#[apply(on_every_backend)]
fn an_integer_mean_rounds_down(device: &Device) {
    let (x, added) = (ints::<1>([-1, 1, -2], device), ints([-2, 2, -2], device));
    assert_values(
        index_reduce(x, 0, ints([0, 1, 2], device), added, Reduce::Mean),
        &[-2., 1., -2.],
    );
}

#[apply(on_every_backend)]
fn a_mean_of_halves_and_its_gradient_count_in_f32(device: &Device) {
    for dtype in supported(device, &[DType::F16, DType::BF16]) {
        let mean = |added: Tensor<1>| {
            let (x, indices) =
                (Tensor::zeros([1], (device, dtype)), Tensor::zeros([1 << 17], device));
            index_reduce(x, 0, indices, added, Reduce::Mean.include_self(false))
        };
        let added = Tensor::<1>::full([1 << 17], 3., (device, dtype));
        assert_values(mean(added.clone()), &[3.]);
        assert_eq!(values(gradient_of_sum(added, |added| mean(added) * 1024.))[0], 1. / 128.);
    }
}

#[apply(on_every_backend)]
fn nothing_to_reduce(device: &Device) {
    for (shape, items) in [([2, 3, 2], 0), ([0, 3, 2], 1), ([2, 3, 0], 1)] {
        for way in [(Reduce::Mean, false), (Reduce::Max, false)] {
            let [table, added] = inputs(shape, items);
            let reduced = |x| reduce(x, &Host::zeros([1, items, 1]), added.floats(device), way);
            assert_values(reduced(table.floats(device)), &table.values);
            assert_values(
                gradient_of_sum(table.floats(device), reduced),
                &vec![1.; table.values.len()],
            );
        }
    }
}

#[apply(on_every_backend)]
fn an_integer_mean_does_not_overflow(device: &Device) {
    for dtype in supported(device, &INTEGERS) {
        let values = 1_i128 << (8 * dtype.size());
        let [least, greatest] =
            if dtype.is_int() { [-values / 2, values / 2 - 1] } else { [0, values - 1] };
        let tensor = |values: &[i128]| match dtype.is_int() {
            true => {
                TensorData::new(values.iter().map(|&value| value as i64).collect(), [values.len()])
            }
            false => {
                TensorData::new(values.iter().map(|&value| value as u64).collect(), [values.len()])
            }
        };
        let upload = |values: &[i128]| {
            Tensor::<1, Int>::from_data(tensor(values).convert_dtype(dtype), (device, dtype))
        };
        // On a GPU: without a sort, with a sort by rank, and with stored blocks.
        for items in [6, 300, 9000] {
            let table = [greatest, least, greatest - 3];
            let value = |item: i128| {
                [greatest - item % 7, least + item % 5, [least, greatest][item as usize % 2]]
                    [item as usize % 3]
            };
            let (added, rows) = (
                Vec::from_iter((0..items).map(value)),
                Vec::from_iter((0..items as i32).map(|item| item % 3)),
            );
            let mean = |row: usize| {
                (table[row] + added.iter().skip(row).step_by(3).sum::<i128>())
                    .div_euclid(items / 3 + 1)
            };
            let got = index_reduce(
                upload(&table),
                0,
                ints(&rows[..], device),
                upload(&added),
                Reduce::Mean,
            );
            assert_eq!(
                got.into_data(),
                tensor(&[0, 1, 2].map(mean)).convert_dtype(dtype),
                "{items} items"
            );
        }
    }
    let mean = scatter_reduce(
        ints::<2>([[0]], device),
        1,
        ints([[0, 0]], device),
        ints([[1_700_000_000, 1_700_000_100]], device),
        Reduce::Mean.include_self(false),
    );
    assert_values(mean, &[1_700_000_050.]);
}

#[apply(on_every_backend)]
fn a_float_mean_does_not_overflow(device: &Device) {
    for dtype in supported(device, &[DType::F32, DType::F64, DType::BF16]) {
        let huge = 2_f64.powi(if dtype == DType::F64 { 1023 } else { 127 });
        let table = Host { shape: [1, 5, 1], values: vec![huge, 1., INF, huge, -huge] };
        for (items, include_self) in [(12, true), (12, false), (9000, true)] {
            let indices = Host {
                shape: [1, items, 1],
                values: (0..items).map(|item| (item % 3) as f64).collect(),
            };
            let added = indices.clone().map(|row| [huge, -huge, 1.][row as usize]);
            let got = reduce::<Float>(
                table.on(device, dtype),
                &indices,
                added.on(device, dtype),
                (Reduce::Mean, include_self),
            );
            let share = (items / 3) as f64 / (items / 3 + usize::from(include_self)) as f64;
            let expected = [huge, -huge * share, if include_self { INF } else { 1. }, huge, -huge];
            assert_close(
                &values(got),
                &expected,
                if dtype == DType::BF16 { 4e-3 } else { 1e-6 },
                &(dtype, items),
            );
        }
    }
}
