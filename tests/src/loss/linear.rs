//! `linear_cross_entropy`, against a product and `cross_entropy`.

use super::cross_entropy::{CASES, Case, IGNORED, MEAN, ROWS};
use crate::support::attention::upstream;
use crate::support::devices::{is_gpu, supported};
use crate::support::gradient_check::check;
use crate::support::heap::{ONE_THREAD, bytes_taken};
use crate::support::*;

type Loss<'a> = &'a dyn Fn(&[Tensor<2>]) -> Tensor<1>;

/// `x`, a table of `[classes, width]` and a bias of one row, and labels of which every fourth is ignored.
fn inputs([rows, width, classes]: [usize; 3]) -> ([Host<2>; 3], Host<1>) {
    let mut random = Random::new(340);
    let mut labels = random.integers([rows], 0..classes as i64);
    labels.values.iter_mut().skip(1).step_by(4).for_each(|label| *label = IGNORED as f64);
    (
        [[rows, width], [classes, width], [1, classes]].map(|shape| random.between(shape, -1., 1.)),
        labels,
    )
}

fn fused(x: &[Tensor<2>], labels: &Host<1>, case: Case) -> Tensor<1> {
    let (bias, labels) =
        (x.get(2).map(|bias| bias.clone().squeeze_dim(0)), labels.on(&x[0].device(), DType::I32));
    linear_cross_entropy(x[0].clone(), x[1].clone().transpose(), bias, labels, case.options())
}

fn composed(x: &[Tensor<2>], labels: &Host<1>, case: Case) -> Tensor<1> {
    let logits =
        x[2..].iter().cloned().fold(x[0].clone().matmul(x[1].clone().transpose()), Tensor::add);
    cross_entropy(logits, labels.on(&x[0].device(), DType::I32), case.options())
}

/// The loss, and the gradient of each input that is not `frozen`.
fn both_passes(loss: Loss, inputs: &[Tensor<2>], frozen: Option<usize>) -> Vec<Vec<f64>> {
    let leaf = |(place, input): (usize, &Tensor<2>)| {
        Tensor::from_inner(input.clone()).set_require_grad(frozen != Some(place))
    };
    let leaves = Vec::from_iter(inputs.iter().enumerate().map(leaf));
    let loss = loss(&leaves);
    let gradients = (loss.clone()
        * (upstream(loss.dims()).map(|weight| weight + 1.5).on(&loss.device(), loss.dtype())))
    .sum()
    .backward();
    let found = leaves.iter().filter_map(|leaf| {
        leaf.grad(&gradients).inspect(|found| assert_eq!(found.dtype(), leaf.dtype()))
    });
    [values(loss)].into_iter().chain(found.map(values)).collect()
}

fn on(inputs: &[Host<2>], device: &Device, dtype: DType) -> Vec<Tensor<2>> {
    inputs.iter().map(|input| input.on(device, dtype)).collect()
}

#[apply(on_every_backend)]
fn every_option_matches_the_composed_form(device: &Device) {
    let (hosts, labels) = inputs([14, 3, 9]);
    // One chunk, or several of which the last is short.
    for (place, (case, budget)) in CASES.into_iter().zip([0, 0, usize::MAX, 5 * 9 * 4]).enumerate()
    {
        force::limit_logits(budget);
        let (x, frozen) = (
            on(&hosts[..2 + place % 2], device, DType::F32),
            [Some(1), Some(0), None, None][place],
        );
        let [got, expected] =
            [fused, composed].map(|loss| both_passes(&|x| loss(x, &labels, case), &x, frozen));
        assert_eq!(got.len(), 1 + x.len() - usize::from(frozen.is_some()));
        assert_close(&got.concat(), &expected.concat(), 1e-5, &case);
        assert!(
            got == both_passes(&|x| fused(x, &labels, case), &x, frozen),
            "{case:?} does not repeat"
        );
    }
}

#[apply(on_the_cpu)]
fn gradients_pass_the_check(device: &Device) {
    let (hosts, labels) = inputs([5, 2, 3]);
    force::limit_logits(0);
    for case in CASES {
        check(&|x| fused(x, &labels, case).unsqueeze(), &hosts, device)
            .unwrap_or_else(|fault| panic!("{case:?}: {fault}"));
    }
}

#[apply(on_every_backend)]
fn an_ignored_row_reaches_no_gradient(device: &Device) {
    let (mut hosts, labels) = inputs([6, 2, 5]);
    for case in [MEAN, ROWS] {
        let expected =
            both_passes(&|x| fused(x, &labels, case), &on(&hosts, device, DType::F32), None);
        hosts[0].values[2..4].copy_from_slice(&[NAN, INF]);
        let x = on(&hosts, device, DType::F32);
        assert!(both_passes(&|x| fused(x, &labels, case), &x, None) == expected, "{case:?}");
        let all_ignored =
            both_passes(&|x| fused(x, &labels.clone().map(|_| IGNORED as f64), case), &x, None);
        assert!(
            all_ignored.len() == 4 && all_ignored.concat().iter().all(|&value| value == 0.),
            "{case:?}"
        );
        hosts = inputs([6, 2, 5]).0;
    }
}

#[apply(on_every_backend)]
fn no_rows_give_zeros(device: &Device) {
    let (hosts, labels) = inputs([0, 2, 5]);
    let got = both_passes(&|x| fused(x, &labels, MEAN), &on(&hosts, device, DType::F32), None);
    assert_eq!(got, [vec![0.], vec![], vec![0.; 10], vec![0.; 5]]);
    assert_eq!(fused(&on(&hosts, device, DType::F32), &labels, ROWS).dims(), [0]);
}

#[apply(on_flex_and_wgpu)]
fn halves_sum_their_chunks_in_f32_and_keep_the_scale_of_the_loss(device: &Device) {
    force::limit_logits(0);
    // Each of 300 chunks adds the same term, which a half would soon round away.
    let (hosts, labels) = (
        [Host::zeros([300, 1]).map(|_| 1.), Host { shape: [2, 1], values: vec![0., -12.] }],
        Host::zeros([300]),
    );
    for dtype in supported(device, &[DType::F16, DType::BF16]) {
        // Without this scale, each row's gradient would vanish in f16.
        let loss = |x: &[Tensor<2>]| fused(x, &labels, MEAN) * 65536.;
        let [got, expected] = [dtype, DType::F32]
            .map(|dtype| both_passes(&loss, &on(&hosts, device, dtype), Some(0)).remove(1));
        assert_close(&[got[0] / expected[0], got[1] / expected[1]], &[1.; 2], 1e-2, &dtype);
    }
}

#[apply(on_every_backend)]
fn bad_labels_and_shapes_are_refused(device: &Device) {
    force::limit_logits(0);
    let (hosts, mut labels) = inputs([6, 2, 5]);
    let x = on(&hosts, device, DType::F32);
    labels.values[4] = 5.;
    if is_gpu(device) {
        assert_eq!(
            Vec::from_iter(values(fused(&x, &labels, ROWS)).into_iter().map(f64::is_nan)),
            [false, false, false, false, true, false]
        );
        assert!(values(fused(&x, &labels, MEAN))[0].is_nan());
    } else {
        assert_refused(&["linear_cross_entropy", "index 5 at position 4", "ignore(5)"], || {
            fused(&x, &labels, MEAN)
        });
    }
    let call = |weight: [usize; 2], bias: usize, labels: usize| {
        let (weight, bias) = (Tensor::zeros(weight, device), Some(Tensor::zeros([bias], device)));
        linear_cross_entropy(
            x[0].clone(),
            weight,
            bias,
            Tensor::zeros([labels], device),
            CrossEntropy::new(),
        )
    };
    assert_refused(&["[6, 2]", "[5, 2]", "[width, classes]"], || call([5, 2], 2, 6));
    assert_refused(&["[2, 5]", "[4]"], || call([2, 5], 4, 6));
    assert_refused(&["[6, 2]", "[7]"], || call([2, 5], 5, 7));
    assert_refused(&["no classes"], || call([2, 0], 0, 6));
}

#[test]
fn the_logits_are_never_all_held_and_a_frozen_table_is_not_copied() {
    in_own_process(&ONE_THREAD, || {
        force::limit_logits(0);
        let (device, classes) = (devices::flex().autodiff(), 4096);
        let bytes = |sizes @ [_, width, classes]: [usize; 3], is_tied: bool| {
            let (hosts, labels) = inputs(sizes);
            let table = hosts[1].floats(&device);
            let table = if is_tied {
                table
            } else {
                Host::zeros([width, classes]).floats(&device).transpose()
            };
            let leaves = || [hosts[0].floats(&device).require_grad(), table.clone()];
            // The first call also starts the threads.
            [(); 2].map(|()| {
                bytes_taken(&devices::flex(), leaves, |x| fused(&x, &labels, MEAN).backward())
            })[1]
        };
        assert!(bytes([128, 2, classes], true) < 128 * classes * 4 / 4);
        // Burn's product takes buffers of its own, whatever the layout is.
        assert!(
            bytes([32, 256, classes], true)
                < bytes([32, 256, classes], false) + 256 * classes * 4 / 4
        );
    });
}
