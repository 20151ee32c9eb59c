//! Kinds of fault that these operators have had in other frameworks, or have in Burn's own.
//!
//! Offsets past 32 bits are in the benchmark's `huge` binary.

use crate::support::devices::{is_gpu, supported};
use crate::support::reference::f32_sums;
use crate::support::*;

fn last(tensor: Tensor<1>) -> f64 {
    values(tensor).pop().expect("an element")
}

#[apply(on_every_backend)]
fn a_half_accumulator_does_not_stall(device: &Device) {
    for dtype in supported(device, &[DType::F16, DType::BF16]) {
        let count = if dtype == DType::F16 { 4096 } else { 1024 };
        assert_eq!(last(cumsum(Tensor::ones([count], (device, dtype)), 0)), count as f64);
    }
}

#[apply(on_every_backend)]
fn a_half_gradient_does_not_stall(device: &Device) {
    for dtype in supported(device, &[DType::F16]) {
        let x = Tensor::<1>::ones([1], (device, dtype));
        assert_values(
            gradient_of_sum(x.clone(), |x| index_select(x, 0, Tensor::zeros([4096], device))),
            &[4096.],
        );
        // Each state is 1, and has a gradient of 1 for its gate.
        let ones = Tensor::ones([4097], (device, dtype));
        assert_values(
            gradient_of_sum(x.zeros_like(), |a| linear_recurrence(a, ones, None, 0)),
            &[4096.],
        );
    }
}

#[apply(on_every_backend)]
fn sums_do_not_drift(device: &Device) {
    assert_eq!(last(cumsum(Tensor::<1, Int>::arange(0..10001, device).float(), 0)), 50_005_000.);
    assert!((last(cumsum(Tensor::full([65536], 0.1, device), 0)) - 6553.6).abs() < 0.01);
}

#[apply(on_every_backend)]
fn the_output_never_falls(device: &Device) {
    let million = Random::new(22).between([1_000_000], 0., 1.).floats(device);
    for x in [floats([16_777_216., 1., 1., 0.], device), million] {
        assert!(values(cumsum(x, 0)).is_sorted());
    }
}

#[apply(on_every_backend)]
fn reverse_is_not_made_by_subtracting(device: &Device) {
    let x = Host { shape: [64], values: [[1e8; 32], [1.; 32]].concat() };
    assert_eq!(values(cumsum(x.floats(device), Scan::along(0).reverse(true)))[32], 32.);
}

#[apply(on_every_backend)]
fn exclusive_is_not_made_by_subtracting(device: &Device) {
    let exclusive = || Scan::along(0).exclusive(true);
    assert_values(
        cumsum(floats::<1>([1., f32::INFINITY, 2.], device), exclusive()),
        &[0., 1., INF],
    );
    assert_values(cumsum(floats::<1>([1., 1e8], device), exclusive()), &[0., 1.]);
}

#[apply(on_every_backend)]
fn an_axis_of_length_one(device: &Device) {
    let scan = Scan::along(1).exclusive(true).reverse(true);
    assert_values(cumsum(floats::<2>([[5.], [7.]], device), scan), &[0., 0.]);
}

#[apply(on_every_backend)]
fn the_output_is_always_written(device: &Device) {
    for _ in 0..8 {
        assert_values(Tensor::<2>::full([1, 7], -1., device), &[-1.; 7]);
    }
    let x = Tensor::<1, Int>::arange(1..11, device).float().reshape([1, 10]).slice(s![.., 3..]);
    assert_values(cumsum(x.clone(), 0), &[4., 5., 6., 7., 8., 9., 10.]);
    assert_values(cumsum(x, 0), &[4., 5., 6., 7., 8., 9., 10.]);
}

#[apply(on_every_backend)]
fn a_strided_upstream_gradient(device: &Device) {
    let weights = Tensor::<1, Int>::arange(1..10, device).float().reshape([3, 3]);
    let gradient = gradient_of_sum(Tensor::<2>::ones([4, 3], device), |x| {
        index_select(x, 0, ints([0, 2, 0], device)).transpose() * weights
    });
    assert_values(gradient, &[4., 10., 16., 0., 0., 0., 2., 5., 8., 0., 0., 0.]);
}

#[apply(on_every_backend)]
fn chained_selects(device: &Device) {
    let indices = ints::<1>([1, 2, 3], device);
    let rows = index_select(Tensor::<4>::ones([1, 3, 10, 10], device), 2, indices.clone());
    let corner = index_select(rows, 3, indices);
    assert_eq!(corner.dims(), [1, 3, 3, 3]);
    assert_values(corner, &[1.; 27]);
}

#[apply(on_every_backend)]
fn no_cache_key_misses_an_option(device: &Device) {
    let x = Random::new(23).signed([6, 6]);
    let chunks = |size: usize| Options { chunk: Some(size), ..Options::along(1) };
    let each: Vec<Options<2>> = [Options::along(0), Options::along(1), chunks(2), chunks(3)]
        .iter()
        .flat_map(Options::each_way)
        .collect();
    let tensor = x.floats(device);
    for options in each.iter().cycle().take(3 * each.len()) {
        // Neighbours that Fusion can join make it cache the whole sequence.
        let sums = cumsum(tensor.clone().neg().neg(), options.scan(device)).neg().neg();
        assert_values(sums, &f32_sums(&x, options));
    }
}

#[apply(on_every_backend)]
fn an_empty_axis_in_backward(device: &Device) {
    for op in Op::ALL {
        let others = op.inputs([2, 0], &[1], &mut Random::new(24));
        let gradient = gradient_of_sum(Tensor::<2>::zeros([2, 0], device), |x| {
            let others = others[1..].iter().map(|input| input.floats(&x.device()).require_grad());
            op.apply(&Vec::from_iter([x.clone()].into_iter().chain(others)), Scan::along(1)).0
        });
        assert_eq!(gradient.dims(), [2, 0]);
    }
    let (x, none) =
        (floats::<2>([[1., 2.], [3., 4.]], device), Tensor::<1, Int>::zeros([0], device));
    assert_eq!(index_select(x.clone(), 1, none.clone()).dims(), [2, 0]);
    assert_values(
        index_add(x.clone(), 1, none.clone(), Tensor::zeros([2, 0], device)),
        &[1., 2., 3., 4.],
    );
    assert_values(gradient_of_sum(x, |x| index_select(x, 1, none)), &[0.; 4]);
}

#[apply(on_every_backend)]
fn more_lanes_than_one_axis_of_cubes(device: &Device) {
    let sums = cumsum(Tensor::<3>::ones([2, 1280, 1280], device), 0).into_data();
    let (first, second) = sums.as_slice::<f32>().expect("f32").split_at(1280 * 1280);
    assert!(first.iter().all(|&sum| sum == 1.) && second.iter().all(|&sum| sum == 2.));
    for rows in [65535, 65536, 81920] {
        assert_values(cumsum(Tensor::<2>::ones([rows, 3], device), 1), &[1., 2., 3.].repeat(rows));
    }
}

#[apply(on_every_backend)]
fn runs_do_not_differ(device: &Device) {
    let mut random = Random::new(25);
    let x = random.signed([1_000_000]).floats(device);
    let (added, rows) = (random.signed([100, 3]).floats(device), random.integers([100], 0..5));
    let run = || {
        let table =
            index_add(Tensor::zeros([5, 3], device), 0, rows.on(device, DType::I32), added.clone());
        [cumsum(x.clone(), 0).into_data(), table.into_data()]
    };
    let first = run();
    assert!((0..3).all(|_| run() == first));
}

#[apply(on_every_backend)]
fn a_negative_index_in_backward(device: &Device) {
    let gradient = gradient_of_sum(Tensor::<1>::ones([3], device), |x| {
        index_select(x, wrapping(0), ints([-1, 0, -1], device))
    });
    assert_values(gradient, &[1., 0., 2.]);
}

#[apply(on_every_backend)]
fn a_bad_index_does_not_read_the_next_row(device: &Device) {
    let x = floats::<2>([[1., 2., 3.], [4., 5., 6.]], device);
    let mut cases = vec![(ints::<1>([3], device), "index 3".to_owned())];
    for dtype in supported(device, &[DType::I64, DType::U64]) {
        for index in [1 << 32, if dtype == DType::U64 { u64::MAX } else { i64::MAX as u64 }] {
            cases.push((Tensor::from_data([index], (device, dtype)), format!("index {index}")));
        }
    }
    for (index, named) in cases {
        assert!(check_indices(&index, 3).is_err_and(|error| error.to_string().contains(&named)));
        let by_list = || index_select(x.clone(), 1, index.clone());
        let by_element = || gather(x.clone(), 1, index.clone().unsqueeze::<2>().expand([2, 1]));
        if is_gpu(device) {
            assert_values(by_list(), &[NAN, NAN]);
            assert_values(by_element(), &[NAN, NAN]);
        } else {
            assert_refused(&[&named, "length 3"], by_list);
            assert_refused(&[&named, "length 3"], by_element);
        }
    }
}

#[apply(on_every_backend)]
fn a_bad_index_does_not_write_the_next_row(device: &Device) {
    let (zeros, ones) = (Tensor::<2>::zeros([2, 3], device), Tensor::<2>::ones([2, 2], device));
    // Each beside a good index, so that it is the only extreme that is out of range.
    for bad in [3, 4, -1, -4] {
        let by_list = || index_add(zeros.clone(), 1, ints([2, bad], device), ones.clone());
        let by_element =
            || scatter_add(zeros.clone(), 1, ints([[2, bad], [bad, 2]], device), ones.clone());
        if is_gpu(device) {
            assert_values(by_list(), &[NAN; 6]);
            assert_values(by_element(), &[NAN; 6]);
        } else {
            assert_refused(&[&format!("index {bad} "), "length 3"], by_list);
            assert_refused(&[&format!("index {bad} "), "length 3"], by_element);
        }
    }
}

#[apply(on_every_backend)]
fn small_integers(device: &Device) {
    for dtype in supported(device, &[DType::U8]) {
        let ones = Tensor::<1, Int>::ones([300], (device, dtype));
        assert_eq!(values(cumsum(ones.clone(), 0))[299], 44.);
        assert_eq!(values(cumsum(ones, Scan::along(0).dtype(DType::I32)))[299], 300.);
    }
}

#[apply(on_every_backend)]
fn cumprod_backward_does_not_divide(device: &Device) {
    let gradient = |x: [f32; 4]| values(gradient_of_sum(floats::<1>(x, device), |x| cumprod(x, 0)));
    assert_eq!(gradient([2., 0., 3., 4.]), [1., 32., 0., 0.]);
    assert_eq!(gradient([2., 0., 0., 3.]), [1., 2., 0., 0.]);
    let extreme = gradient_of_sum(floats::<1>([1e-30, 1e-30, 1e30], device), |x| cumprod(x, 0));
    assert_close(&values(extreme), &[2., 1., 0.], 1e-6, &"");
}

#[apply(on_every_backend)]
fn minus_infinity_in_logcumsumexp(device: &Device) {
    let x = Host { shape: [7], values: vec![2., -INF, -INF, 1., -INF, -INF, 3.] }.floats(device);
    let sums = [2., 2., 2., 2.313262, 2.313262, 2.313262, 3.407606];
    assert_close(&values(logcumsumexp(x.clone(), 0)), &sums, 2e-6, &"");
    let gradient = values(gradient_of_sum(x, |x| logcumsumexp(x, 0)));
    assert_close(&gradient, &[5.437904, 0., 0., 0.896855, 0., 0., 0.665241], 2e-6, &"");
}

#[apply(on_every_backend)]
fn leading_minus_infinity_in_logcumsumexp(device: &Device) {
    let x = Host { shape: [4], values: vec![-INF, -INF, 0., 1.] }.floats(device);
    let gradient = values(gradient_of_sum(x, |x| logcumsumexp(x, 0).slice(2..)));
    assert_close(&gradient, &[0., 0., 1.268941, 0.731059], 2e-6, &"");
}

#[apply(on_every_backend)]
fn logcumsumexp_keeps_small_terms(device: &Device) {
    for (dtype, precision) in [(DType::F32, 4e-6), (DType::F64, 1e-13)] {
        for dtype in supported(device, &[dtype]) {
            let mut long = Random::new(26).between([600], -40., -20.).values;
            long[0] = 0.;
            for x in [vec![0., -20., -17.], vec![0., -80., -3., -0.75, -0.5], long] {
                let sums = values(logcumsumexp(
                    Host { shape: [x.len()], values: x.clone() }.on(device, dtype),
                    0,
                ));
                for (step, got) in sums.into_iter().enumerate() {
                    let expected = x[1..=step].iter().map(|x| x.exp()).sum::<f64>().ln_1p();
                    assert!(
                        (got - expected).abs() <= precision * expected,
                        "{dtype:?}, step {step}: {got} is not {expected}"
                    );
                }
            }
        }
    }
}

#[apply(on_every_backend)]
fn a_nan_rate_reaches_a_selective_scan(device: &Device) {
    for dtype in supported(device, &[DType::F32, DType::F64]) {
        let ones = Tensor::<3>::ones([1, 2, 1], (device, dtype));
        let a = Host { shape: [1, 1], values: vec![NAN] }.on(device, dtype);
        let (y, last) = selective_scan(ones.clone(), ones.clone(), a, ones.clone(), ones, None, 1);
        assert_values(Tensor::cat(vec![y, last], 1), &[NAN; 3]);
    }
}

#[apply(on_every_backend)]
fn ties_in_cummax(device: &Device) {
    let x = floats::<1>([1., 3., 3., 2., 3.], device);
    assert_values(cummax_with_indices(x.clone(), 0).1, &[0., 1., 2., 2., 4.]);
    assert_values(gradient_of_sum(x, |x| cummax(x, 0)), &[1., 1., 2., 0., 1.]);
}

#[apply(on_every_backend)]
fn nan_in_cummax(device: &Device) {
    let x = floats::<1>([1., f32::NAN, 2., f32::NAN, 5.], device);
    let (maxima, positions) = cummax_with_indices(x.clone(), 0);
    assert_values(maxima, &[1., NAN, NAN, NAN, NAN]);
    assert_values(positions, &[0., 1., 1., 3., 3.]);
    assert_values(gradient_of_sum(x, |x| cummax(x, 0)), &[1., 2., 0., 2., 0.]);
}

#[apply(on_every_backend)]
fn offsets_may_end_before_the_lane(device: &Device) {
    let counts = |offsets: &[i32], reverse: bool| {
        let options =
            Options::<1> { offsets: Some(offsets.to_vec()), reverse, ..Options::along(0) };
        cumsum(Tensor::<1>::ones([6], device), options.scan(device))
    };
    assert_values(counts(&[0, 2, 4], false), &[1., 2., 1., 2., 1., 2.]);
    assert_values(counts(&[0, 1, 1], true), &[1., 5., 4., 3., 2., 1.]);
    assert_values(counts(&[0], false), &[1., 2., 3., 4., 5., 6.]);
}

#[apply(on_every_backend)]
fn flex32_made_by_a_cast(device: &Device) {
    if !device.supports_dtype(DType::Flex32) || !is_gpu(device) {
        let x = floats::<1>([1.], device);
        return assert_refused(&["Flex32"], || cumsum(x, Scan::along(0).dtype(DType::Flex32)));
    }
    for from in supported(device, &[DType::F32, DType::F16]) {
        let x = || floats::<1>([1., 2.], device).cast(from).cast(DType::Flex32);
        assert_values(cumsum(x(), 0), &[1., 3.]);
        assert_values(cumsum(x().cast(DType::F32), 0), &[1., 3.]);
        assert_values(index_add(x(), 0, ints([1, 1], device), x()), &[1., 5.]);
        assert_values(index_select(x(), 0, ints([1], device)), &[2.]);
        assert_values(linear_recurrence(x(), x().cast(from), None, 0), &[1., 4.]);
        let gradient = gradient_of_sum(floats::<1>([1., 2.], device), |x| {
            cumprod(x.cast(from).cast(DType::Flex32), 0)
        });
        assert_values(gradient, &[3., 1.]);
    }
}

#[apply(on_ndarray_and_wgpu)]
fn a_dtype_that_the_device_lacks_is_named(device: &Device) {
    // No wgpu adapter has bf16 under WGSL.
    let (x, name) = (floats::<1>([1.], device), if is_gpu(device) { "Wgpu" } else { "ndarray" });
    assert_refused(&["BF16", name], || cumsum(x.clone(), Scan::along(0).dtype(DType::BF16)));
    assert_refused(&["BF16", name], || cumprod(x.clone(), Scan::along(0).dtype(DType::BF16)));
    assert_values(cumsum(x, 0), &[1.]);
}
