//! Adding at indices equals the reference order, to the bit, on every backend.

use crate::support::devices::{FLOATS, supported};
use crate::support::reference::add_in_blocks;
use crate::support::*;

/// `index_add` or `scatter_add` on a kept table and on an owned one, and the adjoint's gradient.
#[track_caller]
fn assert_exact(shape: [usize; 3], indices: &Host<3>, dtype: DType, device: &Device) {
    let mut random = Random::new(30);
    let mut stored =
        |shape: [usize; 3]| Host::of(random.signed(shape).on::<burn::tensor::Float>(device, dtype));
    let (table, added) = (stored(shape), stored([shape[0], indices.shape[1], shape[2]]));
    let index = indices.on::<Int>(device, DType::I32);
    let list = (indices.shape[0] * indices.shape[2] == 1).then(|| index.clone().flatten(0, 2));
    let add = |x: Tensor<3>| match &list {
        Some(list) => index_add(x, wrapping(1), list.clone(), added.on(device, dtype)),
        None => scatter_add(x, wrapping(1), index.clone(), added.on(device, dtype)),
    };
    let read = |x: Tensor<3>| match &list {
        Some(list) => index_select(x, wrapping(1), list.clone()),
        None => gather(x, wrapping(1), index.clone()),
    };
    let expected = |table: &Host<3>| {
        let sums = match dtype {
            DType::F64 => add_in_blocks(table, 1, indices, &added, |value| value),
            _ => add_in_blocks(table, 1, indices, &added, |value| value as f32),
        };
        values(sums.on::<burn::tensor::Float>(device, dtype))
    };
    let (case, kept) = ((shape, indices.shape, dtype), table.on(device, dtype));
    assert_close(&values(add(kept.clone())), &expected(&table), 0., &case);
    assert_close(&values(add(table.on(device, dtype))), &expected(&table), 0., &case);
    let gradient = gradient_of_sum(kept, |x| read(x) * added.on(device, dtype));
    assert_close(&values(gradient), &expected(&Host::zeros(shape)), 0., &case);
}

/// Row `r` gets `counts[r]` values, mixed with those of the other rows.
fn mixed(counts: &[usize]) -> Host<3> {
    let rows = counts.iter().enumerate().flat_map(|(row, &count)| vec![row as f64; count]);
    let sorted: Vec<f64> = rows.collect();
    let values = Vec::from_iter((0..sorted.len()).map(|item| sorted[item * 7919 % sorted.len()]));
    Host { shape: [1, values.len(), 1], values }
}

#[apply(on_every_backend)]
fn rows_on_both_sides_of_each_block(device: &Device) {
    let indices = mixed(&[0, 1, 63, 64, 65, 127, 128, 129, 256, 4095, 4096, 4097, 8192 + 128 + 3]);
    for dtype in supported(device, &FLOATS) {
        assert_exact([1, 13, 1], &indices, dtype, device);
        assert_exact([2, 13, 4], &mixed(&[63, 64, 4096 + 65]), dtype, device);
    }
}

#[apply(on_every_backend)]
fn three_levels_of_blocks(device: &Device) {
    assert_exact([1, 2, 1], &mixed(&[64 * 64 * 64 + 4096 + 64 + 2, 3]), DType::F32, device);
}

#[apply(on_every_backend)]
fn rows_that_threads_share_out(device: &Device) {
    assert_exact([1, 6, 300], &mixed(&[200, 3, 64, 0, 70, 600]), DType::F32, device);
}

#[apply(on_every_backend)]
fn an_index_for_each_element(device: &Device) {
    let mut random = Random::new(31);
    // Some lanes have a heavy row and some do not.
    for (shape, items) in [([9, 3, 1], 170), ([2, 3, 3], 500)] {
        assert_exact(
            shape,
            &random.integers([shape[0], items, shape[2]], -3..3),
            DType::F32,
            device,
        );
    }
}

#[apply(on_every_backend)]
fn rows_of_a_large_table_that_look_alike(device: &Device) {
    // Many light rows with the same low bits, and then one heavy row among them.
    let mut indices = mixed(&[5; 30]).map(|row| row * 256.);
    assert_exact([1, 8000, 1], &indices, DType::F32, device);
    indices.values[20..120].fill(512.);
    assert_exact([1, 8000, 1], &indices, DType::F32, device);
    assert_exact([1, 8000, 33], &indices, DType::F32, device);
}

#[apply(on_every_backend)]
fn a_row_that_turns_heavy_at_the_last_value(device: &Device) {
    let mut indices = Host {
        shape: [1, 9000, 1],
        values: Vec::from_iter((0..9000).map(|item| f64::from(item % 143))),
    };
    indices.values[8999] = 0.;
    assert_exact([1, 143, 1], &indices, DType::F32, device);
}

#[apply(on_every_backend)]
fn a_long_list_with_and_without_a_heavy_row(device: &Device) {
    let mut indices = Random::new(29).integers([1, 270_000, 1], 0..30_000);
    assert_exact([1, 30_000, 1], &indices, DType::F32, device);
    indices.values[1000..1200].fill(7.);
    assert_exact([1, 30_000, 1], &indices, DType::F32, device);
}

#[apply(on_every_backend)]
fn a_count_that_wraps_a_byte(device: &Device) {
    assert_exact([1, 8, 1], &mixed(&[256 + 5, 9]), DType::F32, device);
}

#[apply(on_every_backend)]
fn a_heavy_row_does_not_drift(device: &Device) {
    let tenths = Tensor::<1>::full([1_000_000], 0.1, device);
    let total =
        index_add(Tensor::zeros([1], device), 0, Tensor::zeros([1_000_000], device), tenths);
    assert_close(&values(total), &[100_000.], 1e-5, &"");
}
