//! `sort`, `topk` and `nonzero_along`, against the standard library's stable sort and a filter.

use burn::tensor::Float;
use burn::tensor::kind::Numeric;

use crate::support::devices::{FLOATS, INTEGERS, supported};
use crate::support::gradient_check::check;
use crate::support::*;

const ORDERS: [Order; 2] = [Order::Ascending, Order::Descending];

/// The positions of the first `k` of each lane, along the last dim.
fn first_positions(lanes: &[f64], len: usize, k: usize, order: Order) -> Vec<f64> {
    let ascending = |left: f64, right: f64| {
        left.partial_cmp(&right).unwrap_or(left.is_nan().cmp(&right.is_nan()))
    };
    let of_lane = |lane: &[f64]| {
        let mut positions = Vec::from_iter(0..len);
        positions.sort_by(|&left, &right| match order {
            Order::Ascending => ascending(lane[left], lane[right]),
            Order::Descending => ascending(lane[right], lane[left]),
        });
        positions.into_iter().take(k).map(|position| position as f64)
    };
    lanes.chunks(len).flat_map(of_lane).collect()
}

/// The values must be those at the positions, with the signs of their zeros.
#[track_caller]
fn assert_first<K: Numeric>(x: Tensor<2, K>, k: usize, order: Order) {
    let ([lanes, len], given) = (x.dims(), values(x.clone()));
    let (first, positions) =
        if k == len { sort(x.clone(), 1, order) } else { topk(x.clone(), k, -1, order) };
    let (case, expected) =
        ((x.dims(), x.dtype(), k, order), first_positions(&given, len, k, order));
    assert_eq!(
        (first.dims(), positions.dims(), first.dtype()),
        ([lanes, k], [lanes, k], x.dtype())
    );
    assert_close(&values(positions), &expected, 0., &case);
    for (place, (got, position)) in values(first).into_iter().zip(expected).enumerate() {
        let wanted = given[place / k * len + position as usize];
        assert!(
            got.to_bits() == wanted.to_bits() || got.is_nan() && wanted.is_nan(),
            "{got}, not {wanted}: {case:?}"
        );
    }
}

/// Many ties, and every special value.
fn awkward(shape: [usize; 2]) -> Host<2> {
    let special = [NAN, -NAN, INF, -INF, 0., -0.];
    Random::new(180)
        .integers(shape, -60..66)
        .map(|draw| if draw < 60. { draw / 4. } else { special[draw as usize - 60] })
}

#[apply(on_every_backend)]
fn every_length_is_sorted_stably(device: &Device) {
    for shape in [[1, 1], [3, 2], [700, 5], [9, 256], [2, 2048], [1, 2049], [3, 5000]] {
        ORDERS
            .iter()
            .for_each(|&order| assert_first(awkward(shape).floats(device), shape[1], order));
    }
}

#[apply(on_every_backend)]
fn topk_is_the_start_of_sort(device: &Device) {
    for (shape, ks) in [
        ([9, 256], &[0, 1, 8, 100, 255][..]),
        ([2, 2049], &[1, 512, 513]),
        ([2, 70_001], &[50, 400]),
    ] {
        for (&k, order) in ks.iter().flat_map(|k| ORDERS.map(|order| (k, order))) {
            assert_first(awkward(shape).floats(device), k, order);
            assert_first(Random::new(181).signed(shape).floats(device), k, order);
        }
    }
}

#[apply(on_every_backend)]
fn topk_of_sorted_equal_and_periodic_lanes(device: &Device) {
    let patterns: [fn(usize) -> f64; 4] =
        [|at| at as f64, |_| 1., |_| NAN, |at| (at % 2048) as f64];
    let values = patterns.iter().flat_map(|pattern| (0..9000).map(pattern)).collect();
    let x = Host { shape: [4, 9000], values }.floats(device);
    ORDERS.iter().for_each(|&order| assert_first(x.clone(), 20, order));
}

#[apply(on_every_backend)]
fn every_dtype_is_sorted(device: &Device) {
    for (shape, k, order) in [
        ([2, 40], 40, Order::Ascending),
        ([2, 2100], 7, Order::Descending),
        ([2, 2100], 2100, Order::Descending),
    ] {
        for dtype in supported(device, &FLOATS) {
            // In f64, some differ only in their lower words.
            let mut x = awkward(shape);
            x.values.iter_mut().zip(0..).for_each(|(x, at)| *x *= 1. + f64::from(at % 3) * 1e-12);
            assert_first::<Float>(x.on(device, dtype), k, order);
        }
        for dtype in supported(device, &INTEGERS) {
            // Both ends of the range, and for 64 bits both words.
            let half = 2_f64.powi(8 * dtype.size() as i32 - 1);
            let (lowest, step) = (if dtype.is_int() { -half } else { 0. }, half / 128.);
            let mut x = Random::new(182).integers(shape, 0..256).map(|draw| lowest + draw * step);
            x.values
                .iter_mut()
                .zip(0..)
                .filter(|_| dtype.size() == 8)
                .for_each(|(x, at)| *x += f64::from(at % 3) * 4096.);
            assert_first::<Int>(x.on(device, dtype), k, order);
        }
    }
}

#[apply(on_every_backend)]
fn any_dim_of_a_view_is_sorted(device: &Device) {
    let x = Random::new(183)
        .integers([5, 8, 7], 0..9)
        .floats(device)
        .slice(s![1.., .., ..6])
        .permute([2, 0, 1]);
    for dim in 0..3 {
        let ((first, positions), len) = (topk(x.clone(), 3, dim, Order::Descending), x.dims()[dim]);
        assert_values(
            positions.clone().swap_dims(dim, 2),
            &first_positions(&values(x.clone().swap_dims(dim, 2)), len, 3, Order::Descending),
        );
        assert_values(first, &values(gather(x.clone(), dim, positions)));
    }
}

#[apply(on_every_backend)]
fn empty_tensors_and_a_large_k(device: &Device) {
    for shape in [[0, 3], [3, 0]] {
        let (first, positions) = sort(Tensor::<2>::zeros(shape, device), 1, Order::Ascending);
        assert_eq!([first.dims(), positions.dims()], [shape; 2]);
    }
    let x = Tensor::<2>::zeros([2, 3], device);
    assert_refused(&["topk", "`k` is 4", "only 3"], || topk(x.clone(), 4, 1, Order::Ascending));
    assert_refused(&["sort", "dim 2"], || sort(x.clone(), 2, Order::Ascending));
}

#[apply(on_every_backend)]
fn gradients_go_back_to_their_positions(device: &Device) {
    let x = Random::new(184).signed([3, 6]);
    for (k, dim, order) in
        [(6, 1, Order::Ascending), (2, 1, Order::Descending), (2, 0, Order::Ascending)]
    {
        for dtype in supported(device, &[DType::F64]) {
            check(&|x| topk(x[0].clone(), k, dim, order).0, std::slice::from_ref(&x), device)
                .unwrap_or_else(|fault| panic!("{dtype:?}: {fault}"));
        }
    }
    let weighted = |x: Tensor<1>| topk(x, 2, 0, Order::Descending).0 * floats([10., 20.], device);
    assert_values(gradient_of_sum(floats([3., 1., 3., 3.], device), weighted), &[10., 0., 20., 0.]);
}

#[apply(on_every_backend)]
fn nonzero_along_matches_a_filter(device: &Device) {
    for (shape, size) in
        [([3, 1], 2), ([5, 40], 0), ([5, 40], 13), ([2, 5000], 1700), ([3, 0], 2), ([0, 3], 2)]
    {
        let mask = Random::new(185).mask(shape, 3);
        let lanes = (0..shape[0]).map(|lane| {
            Vec::from_iter(
                (0..shape[1]).filter(|&at| mask.at([lane, at]) == 1.).map(|at| at as f64),
            )
        });
        let counts = Vec::from_iter(lanes.clone().map(|found| found.len() as f64));
        let expected = Vec::from_iter(
            lanes.flat_map(|found| found.into_iter().chain(std::iter::repeat(-1.)).take(size)),
        );
        let mask = mask.floats(device).greater_elem(0);
        let along_rows = nonzero_along(mask.clone(), -1, size);
        let (positions, count) = nonzero_along(mask.transpose(), 0, size);
        for (positions, count) in [along_rows, (positions.transpose(), count.transpose())] {
            assert_eq!([positions.dims(), count.dims()], [[shape[0], size], [shape[0], 1]]);
            assert_close(
                &[values(positions), values(count)].concat(),
                &[expected.clone(), counts.clone()].concat(),
                0.,
                &(shape, size),
            );
        }
    }
}

#[apply(on_every_backend)]
fn nonzero_along_takes_columns_and_views(device: &Device) {
    for (shape, size) in [([2, 530, 70], 530), ([3, 21, 2], 4), ([1, 600, 500], 190)] {
        let mask = Random::new(188).mask(shape, 3).floats(device).greater_elem(0);
        let dense = |mask: Tensor<3, Bool>| Host::of(mask.int()).floats(device).greater_elem(0);
        for mask in [mask.clone(), mask.slice(s![.., 1.., 1..])] {
            let (positions, counts) = nonzero_along(mask.clone(), 1, size);
            let expected = nonzero_along(dense(mask.swap_dims(1, 2)), 2, size);
            assert_values(positions.swap_dims(1, 2), &values(expected.0));
            assert_values(counts.swap_dims(1, 2), &values(expected.1));
        }
    }
}
