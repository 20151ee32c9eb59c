//! The rules that the API takes from other frameworks.

use crate::support::devices::{FLOATS, INTEGERS, is_gpu, supported};
use crate::support::*;

const MATRIX: [[f32; 3]; 3] = [[4., 2., 5.], [2., 1., 2.], [4., 7., 1.]];

#[apply(on_every_backend)]
fn cumsum_takes_any_dim(device: &Device) {
    let x = floats::<2>(MATRIX, device);
    for dim in [0, -2] {
        assert_values(cumsum(x.clone(), dim), &[4., 2., 5., 6., 3., 7., 10., 10., 8.]);
    }
    for dim in [1, -1] {
        assert_values(cumsum(x.clone(), dim), &[4., 6., 11., 2., 3., 5., 4., 11., 12.]);
    }
}

#[apply(on_every_backend)]
fn select_removes_the_dim(device: &Device) {
    let x = floats::<2>(MATRIX, device);
    assert_values::<1, _>(select(x.clone(), 0, 1), &[2., 1., 2.]);
    assert_values::<1, _>(select(x, 0, ints::<1>([1], device)), &[2., 1., 2.]);
    let slice: Tensor<3> = select(Tensor::<4>::zeros([4, 2, 6, 3], device), 2, 5_usize);
    assert_eq!(slice.dims(), [4, 2, 3]);
    let element: Tensor<1> = select(floats::<1>([7., 8., 9.], device), 0, 2);
    assert_eq!(element.dims(), [1]);
    assert_values(element, &[9.]);
}

#[apply(on_every_backend)]
fn select_takes_every_kind(device: &Device) {
    let x = ints::<2>([[1, 2], [3, 4]], device);
    assert_values::<1, _>(select(x.clone(), 1, 1), &[2., 4.]);
    let flags: Tensor<1, Bool> = select(x.greater_elem(1), 0, 0);
    assert_values(flags.int(), &[0., 1.]);
}

#[apply(on_every_backend)]
fn exclusive_reverse_and_flatten(device: &Device) {
    let x = floats::<2>([[1., 2.], [3., 4.]], device);
    assert_values(cumsum(x.clone(), Scan::along(1).exclusive(true)), &[0., 1., 0., 3.]);
    assert_values(cumsum(x.clone(), Scan::along(1).reverse(true)), &[3., 2., 7., 4.]);
    assert_values(cumsum(x.clone(), Scan::all().exclusive(true).reverse(true)), &[9., 7., 4., 0.]);
    assert_values::<1, _>(cumsum(x.transpose(), Scan::all()).flatten(0, -1), &[1., 4., 6., 10.]);
}

#[apply(on_every_backend)]
fn every_dtype_is_kept(device: &Device) {
    let x = Host { shape: [4], values: vec![1., 2., 3., 4.] };
    for dtype in supported(device, &FLOATS) {
        let sums: Tensor<1> = cumsum(x.on(device, dtype), 0);
        assert_eq!(sums.dtype(), dtype);
        assert_values(sums, &[1., 3., 6., 10.]);
    }
    for dtype in supported(device, &INTEGERS) {
        let sums: Tensor<1, Int> = cumsum(x.on(device, dtype), 0);
        assert_eq!(sums.dtype(), dtype);
        assert_values(sums, &[1., 3., 6., 10.]);
    }
}

#[apply(on_every_backend)]
fn empty_input_comes_back_empty(device: &Device) {
    for (shape, dim) in [([0, 3], 0), ([0, 3], 1), ([3, 0], 0), ([3, 0], 1)] {
        let sums = cumsum(Tensor::<2>::zeros(shape, device), dim);
        assert_eq!(sums.dims(), shape);
        assert_values(sums, &[]);
    }
    let slice: Tensor<2> = select(Tensor::<3>::zeros([2, 3, 0], device), 0, 1);
    assert_eq!(slice.dims(), [3, 0]);
}

#[apply(on_every_backend)]
fn one_exclusive_element_is_zero(device: &Device) {
    assert_values(cumsum(floats::<1>([5.], device), Scan::along(0).exclusive(true)), &[0.]);
}

#[apply(on_every_backend)]
fn a_bad_axis_names_the_range_and_the_value(device: &Device) {
    let x = floats::<2>(MATRIX, device);
    assert_refused(&["cumsum", "dim 2", "[-2, 2)"], || cumsum(x.clone(), 2));
    assert_refused(&["dim -3", "[-2, 2)"], || cumsum(x.clone(), -3));
    assert_refused(&["select", "dim 5", "[-2, 2)"], || select::<2, 1, _>(x, 5, 0));
}

#[apply(on_every_backend)]
fn several_axes_make_one_scan(device: &Device) {
    let x = Tensor::<1, Int>::arange(1..9, device).reshape([2, 2, 2]);
    for dims in [[0, 2], [2, 0], [-1, 0]] {
        let sums = cumsum(x.clone(), Scan::over(dims));
        assert_eq!(sums.dims(), [2, 2, 2]);
        assert_values(sums, &[1., 3., 3., 7., 8., 14., 14., 22.]);
    }
}

#[apply(on_every_backend)]
fn the_backward_is_the_flipped_scan(device: &Device) {
    let mut random = Random::new(3);
    let (x, upstream) = (random.signed([2, 300]), random.signed([2, 300]));
    for options in Options::<2>::along(1).each_way() {
        let weighted = |x: Tensor<2>| cumsum(x, options.scan(device)) * upstream.floats(device);
        let flipped = options.scan(device).reverse(!options.reverse);
        let expected = values(cumsum(upstream.floats(device), flipped));
        assert_values(gradient_of_sum(x.floats(device), weighted), &expected);
    }
}

#[apply(on_every_backend)]
fn dtype_sets_the_output_and_not_the_gradient(device: &Device) {
    for dtype in supported(device, &FLOATS) {
        for op in [Op::Sum, Op::Max] {
            let gradient = gradient_of_sum(floats::<1>([1., 2., 3.], device), |x| {
                let (output, _) = op.apply(&[x], Scan::along(0).dtype(dtype));
                assert_eq!(output.dtype(), dtype);
                output
            });
            assert_eq!(gradient.dtype(), DType::F32);
            assert_values(gradient, if op == Op::Sum { &[3., 2., 1.] } else { &[1., 1., 1.] });
        }
    }
}

#[apply(on_every_backend)]
fn integers_wrap_unless_widened(device: &Device) {
    let x = ints::<1>([i32::MAX, 1], device);
    assert_values(cumsum(x.clone(), 0), &[i32::MAX.into(), i32::MIN.into()]);
    for dtype in supported(device, &[DType::I64]) {
        assert_values(
            cumsum(x.clone(), Scan::along(0).dtype(dtype)),
            &[i32::MAX.into(), 2f64.powi(31)],
        );
    }
}

#[apply(on_every_backend)]
fn select_counts_a_negative_index_from_the_end(device: &Device) {
    let x = floats::<2>(MATRIX, device);
    assert_values::<1, _>(select(x.clone(), -1, -3), &[4., 2., 4.]);
    let gradient = gradient_of_sum::<2, 1>(x, |x| select(x, 0, ints::<1>([-1], device)));
    assert_values(gradient, &[0., 0., 0., 0., 0., 0., 1., 1., 1.]);
}

#[apply(on_every_backend)]
fn the_later_of_equals_wins_and_nan_sticks(device: &Device) {
    let x = floats::<1>([2., 1., 1., f32::NAN, 0.], device);
    let (minima, positions) = cummin_with_indices(x.clone(), 0);
    assert_values(minima, &[2., 1., 1., NAN, NAN]);
    assert_values(positions, &[0., 1., 2., 3., 3.]);
    assert_values(cummax(x, 0), &[2., 2., 2., NAN, NAN]);
}

#[apply(on_every_backend)]
fn a_bad_index_never_gives_a_plausible_number(device: &Device) {
    let (x, bad) = (ints::<1>([5, 6, 7], device), ints::<1>([1, 3, -4], device));
    let error = check_indices(&bad, 3).expect_err("3 is out of range");
    assert_eq!((error.index, error.len), (3, 3));
    let awaited = |len| burn::tensor::read_sync(check_indices_async(&bad, len));
    assert_eq!(awaited(3), Err(error));
    assert_eq!(awaited(4).map_err(|error| error.index), Err(-4));
    assert_eq!(burn::tensor::read_sync(wrapping(0).check_async(&bad, 4)), Ok(()));
    assert_refused(&["index -4", "length 3"], || select::<1, 1, _>(x.clone(), 0, -4));
    assert_refused(&["18446744073709551615"], || select::<1, 1, _>(x.clone(), 0, u64::MAX));
    if !is_gpu(device) {
        assert_refused(&["index 3", "length 3"], || index_select(x.clone(), 0, bad.clone()));
        assert_refused(&["index 3", "length 3"], || index_add(x.clone(), 0, bad, x));
        return;
    }
    assert_values(index_select(x.clone().float(), 0, bad.clone()), &[6., NAN, NAN]);
    assert_values(index_select(x.clone(), 0, bad.clone()), &[6., I32_MARKER, I32_MARKER]);
    assert_values(
        index_select(x.clone().cast(DType::U32), 0, bad.clone()),
        &[6., U32_MARKER, U32_MARKER],
    );
    assert_values(index_select(x.clone().greater_elem(0), 0, bad.clone()).int(), &[1., 0., 0.]);
    assert_values(index_select(Tensor::<1>::zeros([0], device), 0, bad.clone()), &[NAN; 3]);
    assert_values(index_add(x.clone(), 0, bad, x), &[I32_MARKER; 3]);
}

/// The GPU's tests are run once with Fusion and once without.
#[cfg(feature = "gpu-no-fusion")]
#[test]
#[ignore = "needs a GPU"]
fn wgpu_is_under_fusion_only_when_asked() {
    let backend = std::any::type_name::<burn::backend::Cube>();
    assert_eq!(backend.contains("Fusion"), cfg!(feature = "gpu"), "{backend}");
}
