//! `gather_log_softmax`, against a loop in f64.

use crate::support::attention::upstream;
use crate::support::devices::{FLOATS, is_gpu, supported};
use crate::support::gradient_check::check;
use crate::support::heap::{ONE_THREAD, bytes_taken};
use crate::support::host::places;
use crate::support::*;

/// The three results along dim 1. A negative index is ignored.
pub fn by_loop(logits: &Host<3>, indices: &Host<3>) -> [Host<3>; 3] {
    let [outer, classes, inner] = logits.shape;
    let [mut chosen, mut log_sums, mut entropies] =
        [indices.shape, [outer, 1, inner], [outer, 1, inner]].map(Host::zeros);
    for lane @ [row, _, column] in places([outer, 1, inner]) {
        let x = Vec::from_iter((0..classes).map(|class| logits.at([row, class, column])));
        let max = x.iter().copied().fold(-INF, f64::max);
        let log_sum = x.iter().map(|x| (x - max).exp()).sum::<f64>().ln();
        let log = |x: f64| x - max - log_sum;
        *log_sums.at_mut(lane) = max + log_sum;
        *entropies.at_mut(lane) =
            x.iter().filter(|&&x| x != -INF).map(|&x| -log(x).exp() * log(x)).sum();
        for place in (0..indices.shape[1])
            .map(|at| [row, at, column])
            .filter(|&place| indices.at(place) >= 0.)
        {
            *chosen.at_mut(place) = log(x[indices.at(place) as usize]);
        }
    }
    [chosen, log_sums, entropies]
}

/// The gradient of the results that are `used`, each times its uneven upstream gradient.
fn gradient_by_loop(logits: &Host<3>, indices: &Host<3>, used: [bool; 3]) -> Vec<f64> {
    let results = by_loop(logits, indices);
    let [of_chosen, of_sums, of_entropies] = [0, 1, 2].map(|output| {
        upstream(results[output].shape).map(|weight| weight * f64::from(used[output]))
    });
    let slope = |place @ [row, class, column]: [usize; 3]| {
        let log = logits.at(place) - results[1].at(place);
        let picks =
            (0..indices.shape[1]).map(|at| [row, at, column]).filter(|&at| indices.at(at) >= 0.);
        let of_picks: f64 = picks
            .map(|at| of_chosen.at(at) * (f64::from(indices.at(at) == class as f64) - log.exp()))
            .sum();
        let of_entropy = if log == -INF { 0. } else { -log.exp() * (log + results[2].at(place)) };
        of_picks + of_sums.at(place) * log.exp() + of_entropies.at(place) * of_entropy
    };
    places(logits.shape).map(slope).collect()
}

fn call(logits: Tensor<3>, indices: &Host<3>) -> [Tensor<3>; 3] {
    let indices = indices.on(&logits.device(), DType::I32);
    let found = gather_log_softmax(logits, Indexing::along(1).ignore(-1), indices);
    [found.chosen, found.log_sum_exp, found.entropy]
}

/// The three results, and the gradient of those that are `used`.
fn both_passes(logits: Tensor<3>, indices: &Host<3>, used: [bool; 3]) -> Vec<Vec<f64>> {
    let leaf = Tensor::from_inner(logits).require_grad();
    let results = call(leaf.clone() * 1., indices);
    let terms = results.iter().zip(used).filter(|term| term.1).map(|(result, _)| {
        assert_eq!(
            result.dtype(),
            if leaf.dtype() == DType::F64 { DType::F64 } else { DType::F32 }
        );
        (result.clone() * upstream(result.dims()).on(&leaf.device(), result.dtype())).sum()
    });
    let gradient =
        leaf.grad(&terms.reduce(Tensor::add).expect("a result").backward()).expect("a gradient");
    assert_eq!(gradient.dtype(), leaf.dtype());
    results.into_iter().chain([gradient]).map(values).collect()
}

#[track_caller]
fn assert_right(logits: Tensor<3>, indices: &Host<3>, used: [bool; 3], tolerance: f64) {
    let (host, case) = (Host::of(logits.clone()), (logits.dims(), logits.dtype(), used));
    let got = both_passes(logits, indices, used);
    assert_close(
        &got[..3].concat(),
        &by_loop(&host, indices).map(|result| result.values).concat(),
        tolerance.min(1e-5),
        &case,
    );
    assert_close(&got[3], &gradient_by_loop(&host, indices, used), tolerance, &case);
}

#[apply(on_every_backend)]
fn every_shape_and_each_result_alone_match_a_loop(device: &Device) {
    // One class, few, rows that share a vector, rows that are cut into parts, and no index or many.
    let shapes =
        [([3, 1, 1], 1), ([40, 7, 1], 0), ([4, 1001, 1], 20), ([2, 70_001, 1], 2), ([2, 40, 3], 2)];
    let uses =
        [[true; 3], [false, false, true], [true, false, false], [true; 3], [false, true, false]];
    for ((shape @ [outer, classes, inner], picks), used) in shapes.into_iter().zip(uses) {
        let mut random = Random::new(341);
        // Whole numbers have many ties for the greatest, also in other parts of the row.
        let logits = random.integers(shape, 2990..3000).floats(device);
        assert_right(
            logits,
            &random.integers([outer, picks, inner], -1..classes.min(5) as i64),
            used,
            1e-5,
        );
    }
}

#[apply(on_every_backend)]
fn every_dtype_accumulates_widely(device: &Device) {
    let mut random = Random::new(342);
    let (logits, indices) =
        (random.between([3, 500, 1], -4., 4.), random.integers([3, 2, 1], 0..500));
    for dtype in supported(device, &FLOATS) {
        let tolerance = [(8, 1e-12), (4, 1e-5), (2, 1e-2)]
            .iter()
            .find(|known| known.0 == dtype.size())
            .expect("a size")
            .1;
        assert_right(logits.on(device, dtype), &indices, [true; 3], tolerance);
    }
}

#[apply(on_the_cpu)]
fn gradients_pass_the_check(device: &Device) {
    let (logits, indices) =
        (Random::new(343).signed([3, 4, 2]), Random::new(344).integers([3, 3, 2], -1..4));
    check(&|x| Tensor::cat(call(x[0].clone(), &indices).into(), 1), &[logits], device)
        .expect("right gradients");
}

#[apply(on_every_backend)]
fn minus_infinity_in_a_row_adds_no_entropy(device: &Device) {
    for (classes, open) in [(6, 2..5), (70_000, 66_000..66_100), (70_000, 10..11)] {
        let mut logits = Random::new(345).between([1, classes, 1], -4., 4.);
        (0..classes)
            .filter(|class| !open.contains(class))
            .for_each(|class| logits.values[class] = -INF);
        let indices = Host { shape: [1; 3], values: vec![open.start as f64] };
        assert_right(logits.floats(device), &indices, [true; 3], 1e-5);
    }
    let logits = floats::<2>([[-INF, -INF], [-INF, 0.], [3e38, -3e38]], device).unsqueeze_dim(2);
    let got = both_passes(logits, &Host::zeros([3, 1, 1]), [false, false, true]);
    assert_close(
        &got.concat(),
        &[[NAN, -INF, 0.], [-INF, 0., 3e38], [0.; 3], [0.; 3], [0.; 3]].concat(),
        1e-6,
        &"",
    );
}

#[apply(on_every_backend)]
fn nan_in_a_row_stays_there(device: &Device) {
    let logits = floats::<2>([[NAN, 0.], [0., INF], [0., -INF]], device).unsqueeze_dim(2);
    let got = both_passes(
        logits,
        &Host { shape: [3, 1, 1], values: vec![-1., -1., 0.] },
        [true, false, false],
    );
    assert_close(
        &got.concat(),
        &[[0.; 3], [NAN, NAN, 0.], [NAN, NAN, 0.], [0.; 3], [0.; 3]].concat(),
        0.,
        &"",
    );
}

#[apply(on_every_backend)]
fn a_nearly_certain_class_keeps_its_digits(device: &Device) {
    for (classes, gap) in [(2, 18.), (5000, 40.)] {
        let mut logits = Host::zeros([1, classes, 1]);
        logits.values[1] = gap;
        let others = (classes - 1) as f64 * (-gap).exp();
        let got = both_passes(
            logits.floats(device),
            &Host { shape: [1; 3], values: vec![1.] },
            [true, false, false],
        );
        let ratios = [
            got[0][0] / -others,
            got[2][0] / (others * (1. + gap)),
            got[3][1] / (others * upstream([1]).values[0]),
        ];
        assert_close(&ratios, &[1.; 3], 2e-5, &classes);
    }
}

#[apply(on_every_backend)]
fn bad_indices_and_shapes_are_refused(device: &Device) {
    let (logits, indices) =
        (Tensor::<3>::zeros([2, 3, 1], device), Host { shape: [2, 1, 1], values: vec![0., 3.] });
    if is_gpu(device) {
        let got = both_passes(logits.clone(), &indices, [true; 3]);
        assert!(
            got[0][1].is_nan()
                && got[3][3].is_nan()
                && got[1..3].concat().iter().all(|value| value.is_finite())
        );
    } else {
        assert_refused(&["gather_log_softmax", "index 3 at position 1"], || {
            call(logits.clone(), &indices)
        });
    }
    assert_refused(&["[3, 1, 1]", "[2, 3, 1]", "every dim but 1"], || {
        call(logits, &Host::zeros([3, 1, 1]))
    });
    assert_refused(&["no classes"], || call(Tensor::empty([2, 0, 1], device), &indices));
    let last = gather_log_softmax(
        floats::<1>([-INF, 0.], device),
        Indexing::along(0).wrap_negative(true),
        ints([-1], device),
    );
    assert_values(last.chosen, &[0.]);
}

#[apply(on_every_backend)]
fn the_gradient_takes_the_place_of_the_logits(device: &Device) {
    in_own_process(&ONE_THREAD, || {
        let prepare = || {
            let logits =
                Host::zeros([16, 8192]).floats(&device.clone().autodiff()).require_grad() * 1.;
            let found = gather_log_softmax(logits, 1, Tensor::zeros([16, 1], device));
            (found.chosen + found.entropy).sum()
        };
        let bytes = bytes_taken(device, prepare, |loss| loss.backward());
        assert!(bytes < 16 * 8192 * 4 / 4, "{bytes} bytes");
    });
}
