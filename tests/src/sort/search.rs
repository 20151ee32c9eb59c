//! `searchsorted`, against counting.

use burn::tensor::Float;

use crate::support::devices::{FLOATS, INTEGERS, flex, supported};
use crate::support::reference::count_below;
use crate::support::*;

const SIDES: [Side; 2] = [Side::Left, Side::Right];

/// Rising whole numbers, with runs of equal ones.
fn rising(shape: [usize; 3]) -> Host<3> {
    Host::of(cumsum(Random::new(60).integers(shape, 0..3).floats(&flex()), 2))
}

#[apply(on_every_backend)]
fn every_length_and_broadcast(device: &Device) {
    let lengths = [0, 1, 2, 3, 7, 8, 9, 1000].map(|len| ([2, 3, len], [2, 3, 41]));
    let broadcast = [
        ([1, 3, 9], [4, 3, 5]),
        ([4, 1, 9], [4, 3, 1]),
        ([1, 1, 9], [4, 3, 5]),
        ([1, 1, 9], [0, 3, 5]),
        ([2, 3, 9], [2, 3, 0]),
    ];
    for ((lanes, shape), side) in
        lengths.iter().chain(&broadcast).flat_map(|&case| SIDES.map(|side| (case, side)))
    {
        let (sorted, wanted) =
            (rising(lanes), Random::new(61).integers(shape, -1..lanes[2] as i64 + 3));
        let positions = searchsorted(sorted.floats(device), wanted.floats(device), side);
        assert_eq!(positions.dims(), shape);
        assert_close(
            &values(positions),
            &count_below(&sorted, &wanted, side),
            0.,
            &(lanes, shape, side),
        );
    }
}

#[apply(on_every_backend)]
fn values_that_threads_share_out(device: &Device) {
    let (sorted, wanted) = (rising([1, 3, 20]), Random::new(62).integers([1, 3, 9001], 0..25));
    assert_values(
        searchsorted(sorted.floats(device), wanted.floats(device), Side::Left),
        &count_below(&sorted, &wanted, Side::Left),
    );
}

#[apply(on_every_backend)]
fn every_dtype_is_searched(device: &Device) {
    let [sorted, wanted] = [vec![1., 3., 3., 120.], vec![0., 3., 127.]]
        .map(|values| Host { shape: [values.len()], values });
    let dtype_of_positions = cummax_with_indices(sorted.floats(device), 0).1.dtype();
    for dtype in supported(device, &FLOATS) {
        let positions = searchsorted::<1, Float>(
            sorted.on(device, dtype),
            wanted.on(device, dtype),
            Side::Right,
        );
        assert_eq!((positions.dtype(), values(positions)), (dtype_of_positions, vec![0., 3., 4.]));
    }
    for dtype in supported(device, &INTEGERS) {
        assert_values(
            searchsorted::<1, Int>(sorted.on(device, dtype), wanted.on(device, dtype), Side::Left),
            &[0., 1., 4.],
        );
    }
}

#[apply(on_every_backend)]
fn nan_in_a_search_sorts_last(device: &Device) {
    let sorted = floats::<1>([-INF, -0., 0., INF, NAN, NAN], device);
    let wanted = floats::<1>([-INF, 0., INF, NAN], device);
    assert_values(searchsorted(sorted.clone(), wanted.clone(), Side::Left), &[0., 1., 3., 4.]);
    assert_values(searchsorted(sorted, wanted, Side::Right), &[1., 3., 4., 6.]);
}

#[apply(on_every_backend)]
fn an_unsorted_lane_gives_a_position_in_range(device: &Device) {
    let [unsorted, wanted] =
        [[2, 3, 37], [2, 3, 41]].map(|shape| Random::new(63).signed(shape).floats(device));
    for side in SIDES {
        assert!(
            values(searchsorted(unsorted.clone(), wanted.clone(), side))
                .iter()
                .all(|position| (0. ..=37.).contains(position))
        );
    }
}

#[apply(on_every_backend)]
fn tracked_inputs_keep_their_other_gradients(device: &Device) {
    let picked = |weights: Tensor<1>| {
        let positions =
            searchsorted(cumsum(weights.clone(), 0), floats([0.5, 3.5, 4.], device), Side::Right);
        gather(weights, 0, positions)
    };
    assert_values(gradient_of_sum(floats([1., 2., 3.], device), picked), &[1., 0., 2.]);
}

// On ndarray, Burn's `expand` allocates.
#[apply(on_flex_and_wgpu)]
fn lanes_may_be_views(device: &Device) {
    // Copied for each value, the lanes would take 16 GiB.
    let (len, count) = (1 << 16, 1 << 16);
    let sorted = cumsum(Tensor::<2>::ones([1, len], device), 1);
    let positions = searchsorted(sorted, cumsum(Tensor::ones([count, 1], device), 0), Side::Left);
    assert_values(positions, &Vec::from_iter((0..count).map(|position| position as f64)));
}
