//! The complex recurrence of a linear recurrent unit (arXiv 2303.06349), on `associative_scan`.

use burn::prelude::*;
use burn_scan::associative_scan;

/// Real and imaginary parts.
type Complex = [Tensor<2>; 2];

fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a.clone() * c.clone() - b.clone() * d.clone(), a * d + b * c]
}

/// `h[t] = pole * h[t-1] + x[t]`, for `x` of `[tokens, states]` and a pole for each state.
fn recur(radius: Tensor<1>, angle: Tensor<1>, [real, imaginary]: Complex) -> Complex {
    let [cosine, sine] = [angle.clone().cos(), angle.sin()]
        .map(|part| (part * radius.clone()).unsqueeze::<2>().expand(real.shape()));
    let elements = [cosine, sine, real, imaginary];
    let [_, _, real, imaginary] =
        associative_scan(elements, 0, |[p1, q1, x1, y1], [p2, q2, x2, y2]| {
            let [p, q] = times([p2.clone(), q2.clone()], [p1, q1]);
            let [x, y] = times([p2, q2], [x1, y1]);
            [p, q, x + x2, y + y2]
        });
    [real, imaginary]
}

fn main() {
    let device = Device::flex();
    let impulse = Tensor::zeros([8, 1], &device).slice_fill(s![0], 1.);
    let [radius, angle] = [0.9, 1.].map(|value| Tensor::from_floats([value], &device));
    let [real, _] = recur(radius, angle, [impulse.clone(), impulse.zeros_like()]);
    println!("the response to an impulse: {}", real.transpose());
}

#[test]
fn matches_a_loop_over_tokens_and_its_gradient() {
    let device = Device::flex().autodiff();
    device.seed(0);
    let radius = Tensor::<1>::from_floats([0.5, 0.99], &device).require_grad();
    let angle = Tensor::<1>::from_floats([2., 0.1], &device);
    let x: Complex = [(); 2].map(|()| Tensor::random([21, 2], Default::default(), &device));
    let pole: Complex =
        [angle.clone().cos(), angle.clone().sin()].map(|part| (part * radius.clone()).unsqueeze());
    let (mut h, mut looped) = ([(); 2].map(|()| Tensor::zeros([1, 2], &device)), Vec::new());
    for (real, imaginary) in x[0].clone().iter_dim(0).zip(x[1].clone().iter_dim(0)) {
        let [p, q] = times(pole.clone(), h);
        h = [p + real, q + imaginary];
        looped.push(Tensor::cat(h.to_vec(), 1));
    }
    let [scanned, looped] =
        [Tensor::cat(recur(radius.clone(), angle, x).into(), 1), Tensor::cat(looped, 0)];
    assert!(scanned.clone().all_close(looped.clone(), Some(1e-5), Some(1e-5)));
    let [got, expected] =
        [scanned, looped].map(|h| radius.grad(&h.sum().backward()).expect("a gradient"));
    assert!(got.all_close(expected, Some(1e-4), None));
}
