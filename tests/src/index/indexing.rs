//! Reading and adding at indices, against plain loops.

use crate::support::devices::{FLOATS, INTEGERS, supported};
use crate::support::reference::{add_at, read_at};
use crate::support::*;

/// Small integers add exactly in any order, so one lost or doubled item shows.
#[track_caller]
fn assert_indexing(shape: [usize; 3], indices: &Host<3>, device: &Device) {
    let mut random = Random::new(20);
    let table = random.integers(shape, -8..8);
    let picked = read_at(&table, 1, indices);
    let added = random.integers(picked.shape, -8..8);
    let (x, index) = (table.floats(device), indices.on::<Int>(device, DType::I32));
    let list = (indices.shape[0] * indices.shape[2] == 1).then(|| index.clone().flatten(0, 2));
    let read = |x: Tensor<3>| match &list {
        Some(list) => index_select(x, wrapping(1), list.clone()),
        None => gather(x, wrapping(1), index.clone()),
    };
    let add = |x: Tensor<3>| match &list {
        Some(list) => index_add(x, wrapping(1), list.clone(), added.floats(device)),
        None => scatter_add(x, wrapping(1), index.clone(), added.floats(device)),
    };
    let case = (shape, indices.shape);
    assert_close(&values(read(x.clone())), &picked.values, 0., &case);
    let sums = add_at(&table, 1, indices, &added).values;
    assert_close(&values(add(x.clone())), &sums, 0., &case);
    assert_close(&values(add(table.floats(device))), &sums, 0., &case);
    let gradient = gradient_of_sum(x, |x| read(x) * added.floats(device));
    assert_close(
        &values(gradient),
        &add_at(&Host::zeros(shape), 1, indices, &added).values,
        0.,
        &case,
    );
}

fn uniform(shape: [usize; 3], rows: usize) -> Host<3> {
    Random::new(21).integers(shape, -(rows as i64)..rows as i64)
}

#[apply(on_every_backend)]
fn slices_of_every_shape(device: &Device) {
    for (shape, items) in [
        ([1, 9, 1], 1),
        ([2, 5, 4], 16),
        ([3, 9, 1], 17),
        ([1, 50, 12], 63),
        ([2, 7, 5], 65),
        ([1, 3000, 300], 40),
    ] {
        assert_indexing(shape, &uniform([1, items, 1], shape[1]), device);
    }
}

#[apply(on_every_backend)]
fn elements_of_every_shape(device: &Device) {
    for (shape, items) in [([40, 9, 1], 1), ([3, 9, 1], 20), ([2, 3, 4], 300), ([300, 300, 1], 30)]
    {
        assert_indexing(shape, &uniform([shape[0], items, shape[2]], shape[1]), device);
    }
}

#[apply(on_every_backend)]
fn tables_on_both_sides_of_a_digit(device: &Device) {
    for (rows, items) in
        [(255, 4095), (256, 4096), (257, 4097), (65535, 9000), (65536, 9000), (70000, 9000)]
    {
        assert_indexing([1, rows, 1], &uniform([1, items, 1], rows), device);
    }
}

#[apply(on_every_backend)]
fn groups_on_both_sides_of_a_block(device: &Device) {
    let sizes = [1, 63, 64, 65, 127, 128, 129, 4095, 4096, 4097, 8192 + 64 + 1];
    let rows = sizes.iter().enumerate().flat_map(|(row, &size)| vec![row as f64; size]);
    let sorted: Vec<f64> = rows.collect();
    let shuffled = Vec::from_iter((0..sorted.len()).map(|item| sorted[item * 7919 % sorted.len()]));
    let indices = Host { shape: [1, sorted.len(), 1], values: shuffled };
    assert_indexing([2, 12, 4], &indices, device);
    let two_lanes = Host { shape: [2, sorted.len(), 1], values: [sorted, indices.values].concat() };
    assert_indexing([2, 12, 1], &two_lanes, device);
}

#[apply(on_every_backend)]
fn every_index_the_same(device: &Device) {
    assert_indexing([1, 3, 1], &Host::zeros([1, 64 * 64 * 64 + 70, 1]).map(|_| 1.), device);
}

#[apply(on_every_backend)]
fn every_dtype_of_values_and_indices(device: &Device) {
    let x = Host { shape: [3], values: vec![1., 2., 3.] };
    let indices = Host { shape: [3], values: vec![2., 0., 2.] };
    for dtype in supported(device, &FLOATS) {
        let (x, indices) =
            (x.on::<burn::tensor::Float>(device, dtype), indices.on(device, DType::I32));
        assert_values(index_select(x.clone(), 0, indices.clone()), &[3., 1., 3.]);
        assert_values(index_add(x.clone(), 0, indices, x), &[3., 2., 7.]);
    }
    for dtype in supported(device, &INTEGERS) {
        let (x, indices) = (x.on::<Int>(device, dtype), indices.on(device, dtype));
        assert_values(index_select(x.clone(), 0, indices.clone()), &[3., 1., 3.]);
        assert_values(index_add(x.clone(), 0, indices, x), &[3., 2., 7.]);
    }
}

#[apply(on_every_backend)]
fn take_has_the_dims_of_its_indices(device: &Device) {
    let mut random = Random::new(22);
    let (x, indices) = (
        random.signed([2, 5, 3]).floats(device),
        random.integers([4, 2], 0..5).on::<Int>(device, DType::I32),
    );
    let taken: Tensor<4> = take(x.clone(), -2, indices.clone());
    assert_eq!(taken.dims(), [2, 4, 2, 3]);
    assert_values(taken, &values(x.clone().take::<2, 4>(1, indices)));
    let flags: Tensor<2, Bool> = take(
        ints::<1>([0, 1], device).greater_elem(0),
        wrapping(0),
        ints::<2>([[1, 0], [-1, -1]], device),
    );
    assert_values(flags.int(), &[1., 0., 1., 1.]);
    assert_values::<2, _>(
        take(ints::<1>([4, 5], device), 0, ints::<2>([[1], [0]], device)),
        &[5., 4.],
    );
    let none: Tensor<4> = take(x, 0, Tensor::<2, Int>::zeros([3, 0], device));
    assert_eq!(none.dims(), [3, 0, 5, 3]);
}

#[apply(on_every_backend)]
fn halves_add_in_f32(device: &Device) {
    for dtype in supported(device, &[DType::F16, DType::BF16]) {
        let ones = Tensor::<2>::ones([2, 4096], (device, dtype));
        let zeros = Tensor::<2>::zeros([2, 2], (device, dtype));
        let indices = Tensor::<1, Int>::ones([4096], device);
        assert_values(
            index_add(zeros.clone(), 1, indices.clone(), ones.clone()),
            &[0., 4096., 0., 4096.],
        );
        assert_values(
            scatter_add(zeros, 1, indices.unsqueeze::<2>().expand([2, 4096]), ones),
            &[0., 4096., 0., 4096.],
        );
    }
}
