//! Compositing the samples along packed rays, as volume rendering does (arXiv 2003.08934).

use burn::prelude::*;
use burn_scan::{Scan, Side, cumprod, index_add, searchsorted};

/// The colour of each ray, as `[rays, channels]`. A ray with no samples is black.
///
/// `opacities` is `[samples, 1]` and `colours` is `[samples, channels]`, with each ray's samples from near
/// to far. `offsets` has the place at which each ray starts, and then the number of samples.
fn composite(opacities: Tensor<2>, colours: Tensor<2>, offsets: Tensor<1, Int>) -> Tensor<2> {
    let (device, [samples, channels]) = (colours.device(), colours.dims());
    let black = Tensor::zeros([offsets.dims()[0] - 1, channels], (&device, colours.dtype()));
    // The share of the light that passes all the nearer samples of the ray. Its gradient is right even
    // behind a sample that is fully opaque.
    let along_rays = Scan::along(0).offsets(offsets.clone()).exclusive(true);
    let transmittance = cumprod(1. - opacities.clone(), along_rays);

    let places = Tensor::arange(0..samples as i64, (&device, offsets.dtype()));
    let ray_of_sample = searchsorted(offsets, places, Side::Right) - 1;
    index_add(black, 0, ray_of_sample, colours * (transmittance * opacities))
}

fn main() {
    let device = Device::flex();
    let opacities = Tensor::from_floats([[0.5], [1.], [0.9], [0.25]], &device);
    let colours = [[1., 0., 0.], [0., 1., 0.], [0., 0., 1.], [1., 1., 1.]];
    let offsets = Tensor::from_ints([0, 3, 3, 4], &device);
    println!("{}", composite(opacities, Tensor::from_floats(colours, &device), offsets));
}

#[test]
fn matches_blending_from_back_to_front_and_its_gradients() {
    use burn::tensor::{Distribution, Tolerance};

    const OFFSETS: [i64; 5] = [0, 25, 25, 26, 40];
    let device = Device::flex().autodiff();
    device.seed(0);
    let uniform = |shape: [usize; 2]| Tensor::<2>::random(shape, Distribution::Default, &device);
    let (colours, upstream) = (uniform([40, 3]), uniform([4, 3]));
    let opacities = (uniform([40, 1]) * 0.3).slice_fill(s![20], 1.).slice_fill(s![30], 0.);

    let blended = |opacities: Tensor<2>, colours: Tensor<2>| {
        let ray = |ends: &[i64]| {
            (ends[0]..ends[1]).rev().fold(Tensor::zeros([1, 3], &device), |behind, sample| {
                let [opacity, colour] = [&opacities, &colours].map(|x| x.clone().slice(s![sample]));
                colour * opacity.clone() + behind * (1. - opacity)
            })
        };
        Tensor::cat(OFFSETS.windows(2).map(ray).collect(), 0)
    };
    let ours =
        |opacities, colours| composite(opacities, colours, Tensor::from_ints(OFFSETS, &device));
    let run = |function: &dyn Fn(Tensor<2>, Tensor<2>) -> Tensor<2>| {
        let leaves = [&opacities, &colours].map(|leaf| leaf.clone().require_grad());
        let pixels = function(leaves[0].clone(), leaves[1].clone());
        let gradients = (pixels.clone() * upstream.clone()).sum().backward();
        let [first, second] = leaves.map(|leaf| leaf.grad(&gradients).expect("a gradient"));
        [pixels, first, second].map(Tensor::into_data)
    };
    for (got, expected) in run(&ours).iter().zip(run(&blended)) {
        got.assert_approx_eq::<f32>(&expected, Tolerance::absolute(1e-5));
    }
}
