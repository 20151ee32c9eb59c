//! Float `cumsum` equals the reference tree, to the bit, in every kernel.

use crate::support::devices::{FLOATS, supported};
use crate::support::reference::{f32_sums, tree_sums};
use crate::support::*;

/// Both directions, inclusive and exclusive, on a kept input and on an owned one.
#[track_caller]
fn assert_exact(shape: [usize; 3], device: &Device) {
    let x = Random::new(shape.iter().sum::<usize>() as u64).signed(shape);
    let kept = x.floats(device);
    let mut ways = Options::along(1).each_way().to_vec();
    if x.values.len() > 60_000 {
        ways = vec![ways[0].clone(), ways[3].clone()];
    }
    for options in ways {
        let input = if options.reverse { x.floats(device) } else { kept.clone() };
        let sums = values(cumsum(input, options.scan(device)));
        assert_close(&sums, &f32_sums(&x, &options), 0., &(shape, options));
    }
    assert_values(kept, &x.values);
}

fn around(boundaries: &[usize]) -> impl Iterator<Item = usize> {
    boundaries.iter().flat_map(|&boundary| [boundary - 1, boundary, boundary + 1])
}

#[apply(on_every_backend)]
fn short_lanes(device: &Device) {
    for len in around(&[2, 4, 16, 32, 64, 128, 256]).chain([20, 100]) {
        assert_exact([70, len, 1], device);
    }
}

#[apply(on_every_backend)]
fn lanes_of_about_a_tile(device: &Device) {
    for len in around(&[512, 1024, 2048, 4096, 8192]).chain([4092, 4100]) {
        assert_exact([3, len, 1], device);
    }
}

#[apply(on_every_backend)]
fn lanes_of_many_tiles(device: &Device) {
    for len in around(&[1 << 16, 1 << 17]) {
        assert_exact([1, len, 1], device);
    }
    assert_exact([3, (1 << 17) + 4100, 1], device);
}

#[apply(on_every_backend)]
fn one_long_lane(device: &Device) {
    for len in [1 << 20, (1 << 20) + 4097] {
        assert_exact([1, len, 1], device);
    }
}

#[apply(on_every_backend)]
fn a_narrow_inner(device: &Device) {
    for (len, inner) in around(&[4, 16, 256, 4096]).zip([2, 3, 4, 5, 8].into_iter().cycle()) {
        assert_exact([3, len, inner], device);
    }
    for len in [24, 40, 100] {
        assert_exact([5, len, 7], device);
    }
}

#[apply(on_every_backend)]
fn a_tall_middle_axis(device: &Device) {
    for len in around(&[8192]) {
        assert_exact([2, len, 5], device);
    }
    assert_exact([1, (1 << 17) + 300, 3], device);
    assert_exact([1, 4200, 70], device);
}

#[apply(on_every_backend)]
fn a_wide_inner(device: &Device) {
    for (len, inner) in around(&[16, 256]).zip([64, 65, 100].into_iter().cycle()) {
        assert_exact([2, len, inner], device);
    }
    for inner in around(&[1024]) {
        assert_exact([1, 19, inner], device);
    }
    assert_exact([2, 18, 1 << 16], device);
}

#[apply(on_every_backend)]
fn chunks_are_trees_of_their_own(device: &Device) {
    let mut random = Random::new(1);
    for (shape, chunk) in [
        ([3, 1000, 1], 64),
        ([3, 1024, 1], 64),
        ([2, 9001, 1], 4100),
        ([2, 700, 3], 300),
        ([2, 70, 80], 32),
        ([2, 9, 1], 50),
    ] {
        let x = random.signed(shape);
        for options in (Options { chunk: Some(chunk), ..Options::along(1) }).each_way() {
            let sums = values(cumsum(x.floats(device), options.scan(device)));
            assert_close(&sums, &f32_sums(&x, &options), 0., &(shape, options));
        }
    }
}

#[apply(on_every_backend)]
fn a_sum_of_halves_is_rounded_to_the_nearest(device: &Device) {
    for half in supported(device, &[DType::F16]) {
        let x = floats::<2>([[1., 3. / 4096.], [65504., 32.], [-65504., -15.]], device).cast(half);
        let expected = [1.0009765625, INF, -65504.];
        assert_values(cumsum(x.clone(), 1).slice(s![.., 1..]), &expected);
        let (first, second) = (x.clone().slice(s![.., ..1]), x.slice(s![.., 1..]));
        assert_values(index_add(first, 1, ints::<1>([0], device), second), &expected);
    }
}

#[apply(on_every_backend)]
fn every_float_type_rounds_once(device: &Device) {
    let dtypes = supported(device, &FLOATS);
    let pairs =
        dtypes.iter().flat_map(|&dtype| [(dtype, dtype), (dtype, DType::F32), (DType::F32, dtype)]);
    for ((input, output), shape) in
        pairs.flat_map(|pair| [(pair, [2, 4400, 1]), (pair, [2, 300, 3])])
    {
        let x: Tensor<3> = Random::new(2).signed(shape).on(device, input);
        let (host, options) = (Host::of(x.clone()), Options::along(1));
        let exact = match [input, output].contains(&DType::F64) {
            true => tree_sums(&host, &options, |value| value),
            false => tree_sums(&host, &options, |value| value as f32),
        };
        let sums = cumsum(x, Scan::along(1).dtype(output));
        assert_eq!(sums.dtype(), output);
        let expected = TensorData::new(exact.values, shape).convert_dtype(output);
        assert_close(&values(sums), &Vec::from_iter(expected.iter()), 0., &(input, output, shape));
    }
}
