//! What an index means: by default, when it is ignored, and when it is out of range.

use burn::tensor::Float;

use crate::support::devices::{FLOATS, INTEGERS, is_gpu, supported};
use crate::support::host::places;
use crate::support::reference::{read_at, reduce_at, reductions};
use crate::support::*;

/// Along dim 1, with one list of indices if they have no other dims.
fn read(x: Tensor<3>, along: Indexing, indices: &Host<3>) -> Tensor<3> {
    let index = indices.on::<Int>(&x.device(), DType::I32);
    match indices.shape {
        [1, _, 1] => index_select(x, along, index.flatten(0, 2)),
        _ => gather(x, along, index),
    }
}

fn write(
    x: Tensor<3>,
    along: Indexing,
    indices: &Host<3>,
    added: Tensor<3>,
    way: (Reduce, bool),
) -> Tensor<3> {
    let (index, reduction) =
        (indices.on::<Int>(&x.device(), DType::I32), way.0.include_self(way.1));
    match indices.shape {
        [1, _, 1] => index_reduce(x, along, index.flatten(0, 2), added, reduction),
        _ => scatter_reduce(x, along, index, added, reduction),
    }
}

/// The table with one more row, of zeros. The references send ignored indices there.
fn with_spare_row(table: &Host<3>) -> Host<3> {
    let mut padded = Host::zeros([table.shape[0], table.shape[1] + 1, table.shape[2]]);
    places(table.shape).for_each(|place| *padded.at_mut(place) = table.at(place));
    padded
}

/// Reading and each of these ways of writing, with their gradients, where about a third of the indices
/// are `ignored` and their values are NaN.
#[track_caller]
fn assert_ignores(
    shape: [usize; 3],
    index_shape: [usize; 3],
    ignored: i64,
    ways: &[(Reduce, bool)],
    dtype: DType,
    device: &Device,
) {
    let (rows, mut random) = (shape[1] as i64, Random::new(100));
    let indices = random
        .integers(index_shape, 0..rows * 3 / 2)
        .map(|row| if row < rows as f64 { row } else { ignored as f64 });
    let spared = indices.clone().map(|row| if row == ignored as f64 { rows as f64 } else { row });
    let (table, upstream) = (random.integers(shape, -4..4), random.integers(shape, 1..4));
    let mut added = random.integers([shape[0], index_shape[1], shape[2]], -1..2);
    places(added.shape)
        .filter(|&place| spared.at(place) == rows as f64)
        .for_each(|place| *added.at_mut(place) = NAN);
    let own_rows = |padded: &Host<3>| Vec::from_iter(places(shape).map(|place| padded.at(place)));
    let leaf = |host: &Host<3>| host.on::<Float>(&device.clone().autodiff(), dtype).require_grad();
    let (along, tolerance) =
        (Indexing::along(1).ignore(ignored), if dtype.size() == 2 { 4e-3 } else { 1e-6 });

    let x = leaf(&table);
    let picked = read(x.clone(), along, &indices);
    assert_values(picked.clone(), &read_at(&with_spare_row(&table), 1, &spared).values);
    let gradient =
        x.grad(&(picked * added.on(device, dtype)).sum().backward()).expect("a gradient");
    let [sums, ..] =
        reduce_at(&with_spare_row(&Host::zeros(shape)), 1, &spared, &added, (Reduce::Sum, true));
    assert_close(&values(gradient), &own_rows(&sums), 0., &(shape, index_shape));

    for &way in ways {
        let case = (shape, index_shape, way, dtype);
        let [expected, of_table, of_values] =
            reduce_at(&with_spare_row(&table), 1, &spared, &added, way);
        let untracked =
            write(table.on(device, dtype), along, &indices, added.on(device, dtype), way);
        assert_close(&values(untracked), &own_rows(&expected), tolerance, &case);
        let (x, v) = (leaf(&table), leaf(&added));
        let y = write(x.clone(), along, &indices, v.clone(), way);
        assert_close(&values(y.clone()), &own_rows(&expected), tolerance, &case);
        let gradients = (y * upstream.on(device, dtype)).sum().backward();
        let arrived = read_at(&with_spare_row(&upstream), 1, &spared).values;
        for (leaf, weights, upstream) in
            [(x, own_rows(&of_table), &upstream.values), (v, of_values.values, &arrived)]
        {
            let expected =
                Vec::from_iter(weights.iter().zip(upstream).map(|(weight, up)| weight * up));
            assert_close(
                &values(leaf.grad(&gradients).expect("a gradient")),
                &expected,
                tolerance,
                &case,
            );
        }
    }
}

#[apply(on_the_cpu)]
fn an_ignored_index_takes_no_part_on_any_path(device: &Device) {
    let ways = Vec::from_iter(reductions());
    // Few and many items, light and heavy rows, a table that is mostly untouched, and one row of one.
    let lists = [
        ([3, 5, 1], 2),
        ([2, 5, 3], 9),
        ([1, 900, 1], 700),
        ([1, 3, 1], 400),
        ([2, 4, 6], 500),
        ([1, 9000, 2], 3),
        ([1, 1, 1], 9),
    ];
    for (shape, items) in lists {
        for index_shape in [[1, items, 1], [shape[0], items, shape[2]]] {
            for (dtype, ignored) in supported(device, &FLOATS[..3]).into_iter().zip([-1, 0, 9999]) {
                assert_ignores(shape, index_shape, ignored, &ways, dtype, device);
            }
        }
    }
}

#[apply(on_the_cpu)]
fn a_refusal_names_the_index_its_position_and_the_length(device: &Device) {
    let x = Tensor::<2>::ones([3, 2], device);
    let hints = ["ignore(-100)", "wrap_negative(true)"];
    assert_refused(
        &["index_select", "index -100 at position 1", "length 3", hints[0], hints[1]],
        || index_select(x.clone(), 0, ints([2, -100, 7], device)),
    );
    // Row-major positions, whatever the order in memory.
    let indices = ints::<2>([[0, 0, 9], [1, 8, 1]], device).transpose();
    assert_refused(&["gather", "index 8 at position 3", "[0, 3)"], || {
        gather(Tensor::<2>::ones([2, 3], device).transpose(), 0, indices)
    });
    assert_refused(&["take", "index -4 at position 2", "[-3, 3)"], || {
        take::<2, 2, 3, _>(x.clone(), wrapping(0), ints([[-3, 2], [-4, 0]], device))
    });
    assert_refused(&["index -2"], || {
        index_select(x, Indexing::along(0).ignore(-1), ints([-1, -2], device))
    });
}

#[test]
#[ignore = "needs a GPU"]
fn an_ignored_index_takes_no_part_on_a_gpu() {
    let (all, device) = (Vec::from_iter(reductions()), &devices::wgpu());
    assert_ignores([2, 5, 4], [1, 9, 1], -1, &all, DType::F32, device);
    assert_ignores(
        [2, 5, 3],
        [2, 200, 3],
        0,
        &[(Reduce::Mean, false), (Reduce::Max, true)],
        DType::F32,
        device,
    );
    // A radix sort, in which the key of an ignored index has one digit more than any row.
    assert_ignores(
        [1, 256, 4],
        [1, 9000, 1],
        -100,
        &[(Reduce::Sum, true), (Reduce::Last, true)],
        DType::F32,
        device,
    );
}

#[apply(on_every_backend)]
fn an_ignored_label_reads_no_class(device: &Device) {
    let (classes, label) =
        (Tensor::<1, Int>::arange(0..1000, device).float(), || ints::<1>([-100], device));
    match is_gpu(device) {
        true => assert_values(gather(classes.clone(), 0, label()), &[NAN]),
        false => {
            assert_refused(&["index -100", "length 1000"], || gather(classes.clone(), 0, label()))
        }
    }
    assert_values(gather(classes.clone(), Indexing::along(0).ignore(-100), label()), &[0.]);
    assert_values(gather(classes.clone(), wrapping(0), label()), &[900.]);
    // An index is compared before it is wrapped.
    assert_values(gather(classes, wrapping(0).ignore(999), ints([-1, 999], device)), &[999., 0.]);
}

#[apply(on_every_backend)]
fn padding_joins_no_row(device: &Device) {
    let add = |along: Indexing| {
        index_add(
            Tensor::<1>::zeros([3], device),
            along,
            ints([0, 1, -1, -1], device),
            floats([1., 2., 4., 8.], device),
        )
    };
    assert_values(add(Indexing::along(0).ignore(-1)), &[1., 2., 0.]);
    assert_values(add(wrapping(0)), &[1., 2., 12.]);
    match is_gpu(device) {
        true => assert_values(add(0.into()), &[NAN; 3]),
        false => assert_refused(&["index -1 at position 2"], || add(0.into())),
    }
}

#[apply(on_every_backend)]
fn an_ignored_index_is_compared_by_its_value(device: &Device) {
    let x = floats::<1>([5., 6.], device);
    for dtype in supported(device, &INTEGERS) {
        // All bits set: -1 if the type is signed, and else its greatest value.
        let ones = if dtype.is_int() {
            TensorData::from([-1_i64, 1])
        } else {
            TensorData::from([u64::MAX >> (64 - 8 * dtype.size()), 1])
        };
        let indices = Tensor::<1, Int>::from_data(ones.convert_dtype(dtype), (device, dtype));
        let along = Indexing::along(0).ignore(-1);
        assert_eq!(along.check(&indices, 2).is_ok(), dtype.is_int());
        let picked = || index_select(x.clone(), along, indices.clone());
        match (dtype.is_int(), is_gpu(device)) {
            (true, _) => assert_values(picked(), &[0., 6.]),
            (false, true) => assert_values(picked(), &[NAN, 6.]),
            (false, false) => assert_refused(&["position 0"], picked),
        }
    }
    assert_values(index_select(x, Indexing::along(0).ignore(1 << 32), ints([0], device)), &[5.]);
    let nothing = Tensor::<2>::zeros([0, 2], device);
    assert_values(
        index_select(nothing, Indexing::along(0).ignore(-1), ints([-1], device)),
        &[0., 0.],
    );
}

#[apply(on_every_backend)]
fn a_bad_write_is_refused_and_no_other_covers_it(device: &Device) {
    // On a GPU: without a sort, with a sort by rank, and with a radix sort. Some tables have more
    // rows than the call has units.
    let cases = [
        (2, 3, Reduce::Sum),
        (70_000, 2, Reduce::Last),
        (2, 70, Reduce::Max),
        (300_000, 17, Reduce::Sum),
        (255, 9000, Reduce::Mean),
    ];
    for (rows, items, reduce) in cases {
        for bad in [rows as f64, -1.] {
            let mut indices = Host::zeros([1, items, 1]);
            indices.values[items / 2] = bad;
            let (x, added) =
                (Tensor::zeros([1, rows, 1], device), Tensor::ones([1, items, 1], device));
            let written = || write(x.clone(), 1.into(), &indices, added, (reduce, false));
            let gradient = || gradient_of_sum(x.clone(), |x| read(x, 1.into(), &indices));
            if is_gpu(device) {
                assert_values(written(), &vec![NAN; rows]);
                assert_values(gradient(), &vec![NAN; rows]);
            } else {
                let words = format!(
                    "index {bad} at position {} is out of range for length {rows}",
                    items / 2
                );
                assert_refused(&[&words], written);
                assert_refused(&[&words], gradient);
            }
        }
    }
}

#[apply(on_every_backend)]
fn check_indices_agrees(device: &Device) {
    let indices = ints::<2>([[0, 2], [-1, 1]], device);
    let error = check_indices(&indices, 3).expect_err("a negative index");
    assert_eq!((error.index, error.position, error.len), (-1, 2, 3));
    assert_eq!(
        [wrapping(0), Indexing::along(0).ignore(-1)].map(|along| along.check(&indices, 3)),
        [Ok(()); 2]
    );
    assert_eq!(wrapping(0).check(&indices, 2).map_err(|error| error.index), Err(2));
}

#[test]
#[ignore = "needs a GPU"]
fn a_bad_write_of_integers_on_a_gpu_gives_their_marker() {
    let device = &devices::wgpu();
    for (dtype, marker) in [(DType::I32, I32_MARKER), (DType::U32, U32_MARKER)] {
        for items in [2, 40] {
            let mut indices = Host::zeros([2, items]);
            *indices.at_mut([1, 0]) = 3.;
            let [x, added] =
                [3, items].map(|len| Tensor::<2, Int>::ones([2, len], (device, dtype)));
            assert_eq!(
                values(scatter_add(x, 1, indices.on(device, DType::I32), added))[3..],
                [marker; 3]
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn no_sum_or_product_of_markers_passes_for_a_count() {
    let device = &devices::wgpu();
    for dtype in devices::supported(device, &[DType::I32, DType::U32, DType::I64, DType::U64]) {
        for bins in [2, 4, 1000] {
            let [zeros, ones] = [(bins, 0), (4, 1)]
                .map(|(len, value)| Tensor::<1, Int>::full([len], value, (device, dtype)));
            let histogram = index_add(zeros, 0, ints([0, 1, 1, bins], device), ones);
            for folded in [cumsum(histogram.clone(), 0), cumprod(histogram, 0)] {
                assert!(values(folded).iter().all(|value| value.abs() > 1e5), "{dtype:?}, {bins}");
            }
        }
    }
}

#[apply(on_every_backend)]
fn every_index_that_is_named_is_ignored(device: &Device) {
    let skipping = Indexing::along(0).ignore(0).ignore(-100).ignore(0).ignore(2);
    let (x, indices) = (floats::<1>([1., 2., 4.], device), ints::<1>([0, 1, -100, 2, 1], device));
    assert!(skipping.check(&indices, 3).is_ok());
    assert_values(index_select(x.clone(), skipping, indices.clone()), &[0., 2., 0., 0., 2.]);
    assert_values(
        index_add(x.clone(), skipping, indices.clone(), Tensor::ones([5], device)),
        &[1., 4., 4.],
    );
    assert_values(gradient_of_sum(x, |x| gather(x, skipping, indices)), &[0., 2., 0.]);
    assert_refused(&["Indexing::ignore", "at most 8"], || {
        (0..9).fold(Indexing::along(0), Indexing::ignore)
    });
}
