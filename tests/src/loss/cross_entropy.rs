//! `cross_entropy`, against a loop in f64 and against Burn's own loss.

use burn::nn::loss::CrossEntropyLossConfig;

use crate::support::devices::{FLOATS, INTEGERS, is_gpu, supported};
use crate::support::gradient_check::{by_backward, check};
use crate::support::*;

pub const IGNORED: i64 = -100;

#[derive(Clone, Copy, Debug)]
pub struct Case {
    smoothing: f64,
    per_row: bool,
}

pub const MEAN: Case = Case { smoothing: 0., per_row: false };
pub const ROWS: Case = Case { smoothing: 0., per_row: true };
pub const SMOOTH_ROWS: Case = Case { smoothing: 0.1, per_row: true };
pub const CASES: [Case; 4] = [MEAN, ROWS, Case { smoothing: 0.25, per_row: false }, SMOOTH_ROWS];

impl Case {
    pub fn options(self) -> CrossEntropy {
        CrossEntropy::new().ignore(IGNORED).smoothing(self.smoothing).per_row(self.per_row)
    }

    /// The gradient that reaches each element of the loss.
    fn upstream(self, rows: usize) -> Host<1> {
        Random::new(7).between([if self.per_row { rows } else { 1 }], 0.5, 1.5)
    }

    /// The loss and the gradient of the logits, by their definitions.
    pub fn by_loop(self, logits: &Host<2>, labels: &Host<1>) -> [Vec<f64>; 2] {
        let ([rows, classes], upstream) = (logits.shape, self.upstream(labels.shape[0]));
        let counted = labels.values.iter().filter(|&&label| label != IGNORED as f64).count();
        let divisor = if self.per_row { 1. } else { counted as f64 };
        let (mut losses, mut gradient) = (vec![0.; rows], vec![0.; rows * classes]);
        for row in (0..rows).filter(|&row| labels.values[row] != IGNORED as f64) {
            let x = &logits.values[row * classes..][..classes];
            let max = x.iter().copied().fold(-INF, f64::max);
            let sum: f64 = x.iter().map(|x| (x - max).exp()).sum();
            let share = self.smoothing / x.iter().filter(|&&x| x != -INF).count() as f64;
            for (class, &x) in x.iter().enumerate() {
                let own = if class as f64 == labels.values[row] { 1. - self.smoothing } else { 0. };
                let wanted = own + if x == -INF { 0. } else { share };
                if wanted > 0. {
                    losses[row] += wanted * (max - x + sum.ln()) / divisor;
                }
                let scale = upstream.at([row]) / divisor;
                gradient[row * classes + class] = ((x - max).exp() / sum - wanted) * scale;
            }
        }
        [if self.per_row { losses } else { vec![losses.iter().sum()] }, gradient]
    }

    /// The loss, and the gradient of `leaf`. `logits` makes the call's input from that.
    fn on_device(
        self,
        leaf: Tensor<2>,
        logits: impl Fn(Tensor<2>) -> Tensor<2>,
        labels: Tensor<1, Int>,
    ) -> [Vec<f64>; 2] {
        let (device, [rows]) = (leaf.device(), labels.dims());
        let leaf = Tensor::from_inner(leaf).require_grad();
        let loss = cross_entropy(logits(leaf.clone()), labels, self.options());
        let wide = if leaf.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        assert_eq!((loss.dims(), loss.dtype()), ([if self.per_row { rows } else { 1 }], wide));
        let upstream = self.upstream(rows).on(&device, wide);
        let gradient = leaf.grad(&(loss.clone() * upstream).backward()).expect("a gradient");
        assert_eq!((gradient.dims(), gradient.dtype()), (leaf.dims(), leaf.dtype()));
        [values(loss), values(gradient)]
    }

    /// The gradient goes to a new tensor if the leaf is the input, and otherwise over the input.
    #[track_caller]
    fn assert_right(self, logits: &Host<2>, labels: &Host<1>, device: &Device, dtype: DType) {
        let x: Tensor<2> = logits.on(device, dtype);
        let [loss, gradient] = self.by_loop(&Host::of(x.clone()), labels);
        let (tolerance, rounding) = match dtype {
            DType::F64 => (1e-12, 1e-12),
            DType::F16 => (2e-6, 1e-3),
            DType::BF16 => (2e-6, 8e-3),
            _ => (2e-6, 2e-5),
        };
        for is_held in [true, false] {
            let input = |x: Tensor<2>| if is_held { x } else { x.mul_scalar(1.) };
            let got = self.on_device(x.clone(), input, labels.on(device, DType::I32));
            let case = (self, logits.shape, dtype, is_held);
            assert_close(&got[0], &loss, tolerance, &case);
            // Most gradients are tiny, so each is judged by its own size and by the mean of its row.
            for (got, expected) in
                got[1].chunks(logits.shape[1]).zip(gradient.chunks(logits.shape[1]))
            {
                let floor =
                    expected.iter().map(|value| value.abs()).sum::<f64>() / got.len() as f64;
                for (got, expected) in got.iter().zip(expected) {
                    let is_near =
                        (got - expected).abs() <= rounding * (expected.abs() + floor) + 1e-7;
                    assert!(is_near, "a gradient is {got}, not {expected}: {case:?}");
                }
            }
        }
    }
}

/// Logits within ±4, and labels of which every fifth is ignored.
fn inputs([rows, classes]: [usize; 2]) -> (Host<2>, Host<1>) {
    let mut random = Random::new(150);
    let mut labels = random.integers([rows], 0..classes as i64);
    labels.values.iter_mut().skip(1).step_by(5).for_each(|label| *label = IGNORED as f64);
    (random.between([rows, classes], -4., 4.), labels)
}

fn row_losses<const N: usize>(logits: Tensor<2>, labels: [i32; N], case: Case) -> Vec<f64> {
    let labels = ints(labels, &logits.device());
    values(cross_entropy(logits, labels, case.options()))
}

#[apply(on_every_backend)]
fn every_option_matches_a_loop(device: &Device) {
    let (logits, labels) = inputs([12, 37]);
    for case in CASES.into_iter().chain([Case { smoothing: 1., per_row: true }]) {
        case.assert_right(&logits, &labels, device, DType::F32);
    }
}

#[apply(on_every_backend)]
fn every_shape_matches_a_loop(device: &Device) {
    // Few classes and many rows, rows that share a vector, and rows that are cut into parts.
    for shape in [
        [1, 1],
        [8, 1],
        [9000, 2],
        [7, 3],
        [8, 10],
        [150, 17],
        [70, 32],
        [5, 33],
        [6, 64],
        [4, 1001],
        [2, 4100],
        [1, 70_001],
        [4, 66_001],
    ] {
        let (logits, labels) = inputs(shape);
        CASES[2].assert_right(&logits, &labels, device, DType::F32);
    }
}

#[apply(on_every_backend)]
fn every_dtype_accumulates_widely(device: &Device) {
    for (dtype, shape) in supported(device, &FLOATS)
        .into_iter()
        .flat_map(|dtype| [(dtype, [8, 5]), (dtype, [8, 5001])])
    {
        let (logits, labels) = inputs(shape);
        SMOOTH_ROWS.assert_right(&logits, &labels, device, dtype);
    }
    let (logits, labels) =
        (floats::<2>([[0., 200.], [0., 100.]], device), Host { shape: [2], values: vec![1., 0.] });
    for dtype in supported(device, &INTEGERS) {
        assert_values(
            cross_entropy(logits.clone(), labels.on(device, dtype), ROWS.options()),
            &[0., 100.],
        );
    }
}

#[apply(on_every_backend)]
fn large_logits_lose_no_digits(device: &Device) {
    for (shift, shape) in [(3000., [12, 37]), (-3000., [12, 37]), (3000., [2, 9000])] {
        let (logits, labels) = inputs(shape);
        let logits = logits.map(|x| x + shift);
        [MEAN, SMOOTH_ROWS]
            .iter()
            .for_each(|case| case.assert_right(&logits, &labels, device, DType::F32));
    }
    assert_eq!(
        row_losses(floats([[3000., -3000.], [3000., -3000.]], device), [0, 1], ROWS),
        [0., 6000.]
    );
    // These losses fit, but their sum does not.
    assert_close(
        &row_losses(floats([[3e38, 0.], [3e38, 0.]], device), [1, 1], MEAN),
        &[3e38],
        1e-6,
        &"",
    );
}

#[apply(on_every_backend)]
fn minus_infinity_in_a_row_masks_its_class(device: &Device) {
    // In the long rows, whole blocks and parts are masked, the first among them.
    for (shape, open) in [([12, 37], 5..9), ([2, 70_000], 66_000..66_100), ([2, 70_000], 10..20)] {
        let (mut logits, labels) = inputs(shape);
        let labels = labels.map(|label| if label < 0. { label } else { open.start as f64 });
        logits
            .values
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| !open.contains(&(at % shape[1])))
            .for_each(|(_, x)| *x = -INF);
        [MEAN, SMOOTH_ROWS]
            .iter()
            .for_each(|case| case.assert_right(&logits, &labels, device, DType::F32));
    }
    assert_close(
        &row_losses(floats([[-INF, 0.], [-INF, -INF]], device), [0, 0], ROWS),
        &[INF, NAN],
        0.,
        &"",
    );
}

#[apply(on_every_backend)]
fn nan_in_a_row_stays_there(device: &Device) {
    let logits =
        floats::<2>([[NAN, 0., 0.], [0., -INF, -INF], [0., INF, 0.], [NAN, NAN, INF]], device);
    let labels = ints([1, 0, 0, IGNORED], device);
    let [loss, gradient] = ROWS.on_device(logits.clone(), |x| x, labels.clone());
    assert_close(&loss, &[NAN, 0., NAN, 0.], 0., &"");
    assert_close(&gradient, &[[NAN; 3], [0.; 3], [NAN; 3], [0.; 3]].concat(), 0., &"");
    // A row whose loss is not used passes nothing back.
    let second = |x: Tensor<2>| cross_entropy(x, labels.clone(), ROWS.options()).slice(s![1]);
    assert_values(gradient_of_sum(logits, second), &[0.; 12]);
}

#[apply(on_every_backend)]
fn a_mean_of_no_rows_is_zero(device: &Device) {
    let (logits, labels) = inputs([12, 37]);
    let labels = labels.map(|_| IGNORED as f64);
    for case in CASES {
        let got = case.on_device(logits.floats(device), |x| x, labels.on(device, DType::I32));
        assert!(got.concat().iter().all(|&value| value == 0.), "{case:?}");
    }
    for classes in [0, 5] {
        let (logits, labels) =
            (Tensor::<2>::zeros([0, classes], device), Tensor::zeros([0], device));
        assert_eq!(MEAN.on_device(logits.clone(), |x| x, labels.clone()), [vec![0.], vec![]]);
        assert_eq!(cross_entropy(logits, labels, ROWS.options()).dims(), [0]);
    }
}

#[apply(on_every_backend)]
fn a_class_can_be_the_ignored_label(device: &Device) {
    let logits = floats::<2>([[0., 200.], [0., 100.], [0., 50.]], device);
    assert_values(
        cross_entropy(logits, ints([0, 1, 0], device), CrossEntropy::new().ignore(1)),
        &[125.],
    );
}

#[apply(on_every_backend)]
fn every_kind_of_view_gives_the_right_loss(device: &Device) {
    type View = fn(Tensor<2>) -> Tensor<2>;
    let views: [([usize; 2], View); 4] = [
        ([37, 12], |x| x.mul_scalar(1.).transpose()),
        ([13, 40], |x| x.mul_scalar(1.).slice(s![1.., 2..39])),
        ([12, 37], |x| x.mul_scalar(1.).flip([0, 1])),
        ([1, 37], |x| x.mul_scalar(1.).expand([12, 37])),
    ];
    let labels: Tensor<1, Int> = inputs([12, 37]).1.on(device, DType::I32);
    let strided = Tensor::stack::<2>(vec![labels.clone(), labels.zeros_like()], 1)
        .slice(s![.., 0])
        .squeeze_dim(1);
    for (shape, view) in views {
        let x = Random::new(151).signed(shape).floats(device);
        let expected = SMOOTH_ROWS.by_loop(&Host::of(view(x.clone())), &Host::of(labels.clone()));
        let weights = Host { shape: [12, 37], values: expected[1].clone() };
        let gradient = gradient_of_sum(x.clone(), |x| view(x) * weights.floats(device));
        let got = SMOOTH_ROWS.on_device(x, view, strided.clone());
        assert_close(
            &got.concat(),
            &[expected[0].clone(), values(gradient)].concat(),
            2e-6,
            &shape,
        );
    }
}

#[apply(on_every_backend)]
fn gradients_pass_the_check(device: &Device) {
    let (logits, labels) = inputs([3, 4]);
    for case in CASES {
        let loss = |x: &[Tensor<2>]| {
            cross_entropy(x[0].clone(), labels.on(device, DType::I32), case.options()).unsqueeze()
        };
        for dtype in supported(device, &[DType::F64]) {
            check(&loss, std::slice::from_ref(&logits), device)
                .unwrap_or_else(|fault| panic!("{case:?}, {dtype:?}: {fault}"));
        }
        let plain = device.clone().autodiff();
        let [kept, recomputed] = [plain.clone(), plain.gradient_checkpointing()]
            .map(|device| by_backward(&loss, std::slice::from_ref(&logits), &device, DType::F32));
        assert_eq!(kept, recomputed, "{case:?}");
    }
}

#[apply(on_every_backend)]
fn logits_that_are_used_again_are_not_overwritten(device: &Device) {
    let (logits, labels) = inputs([12, 37]);
    // The rule of `square` reads the logits too, in whichever order the two rules run.
    let both = |x: Tensor<2>| {
        let x = x.mul_scalar(1.);
        let loss = || cross_entropy(x.clone(), labels.on(device, DType::I32), MEAN.options());
        loss() + x.clone().square().sum() + loss()
    };
    let [_, once] = MEAN.by_loop(&logits, &labels);
    let scale = 2. / MEAN.upstream(12).values[0];
    let expected =
        Vec::from_iter(once.iter().zip(&logits.values).map(|(once, x)| scale * once + 2. * x));
    assert_close(&values(gradient_of_sum(logits.floats(device), both)), &expected, 1e-6, &"");
}

#[apply(on_every_backend)]
fn burns_own_loss_agrees(device: &Device) {
    let logits = inputs([12, 37]).0.floats(device);
    let labels: Tensor<1, Int> = Random::new(152).integers([12], 0..4).on(device, DType::I32);
    for smoothing in [None, Some(0.125)] {
        let config =
            CrossEntropyLossConfig::new().with_pad_tokens(Some(vec![2])).with_smoothing(smoothing);
        let options = CrossEntropy::new().ignore(2).smoothing(smoothing.unwrap_or(0.).into());
        let burns = |x: Tensor<2>| config.init(device).forward(x, labels.clone());
        let ours = |x: Tensor<2>| cross_entropy(x, labels.clone(), options);
        assert_close(
            &values(ours(logits.clone())),
            &values(burns(logits.clone())),
            1e-5,
            &smoothing,
        );
        assert_close(
            &values(gradient_of_sum(logits.clone(), ours)),
            &values(gradient_of_sum(logits.clone(), burns)),
            1e-6,
            &smoothing,
        );
    }
}

#[apply(on_every_backend)]
fn a_bad_label_is_refused(device: &Device) {
    let logits = floats::<2>([[0., 200.], [0., 100.]], device);
    for bad in [2, -1, i32::MAX, i32::MIN] {
        let run = |case: Case| case.on_device(logits.clone(), |x| x, ints([1, bad], device));
        if is_gpu(device) {
            assert_close(&run(ROWS).concat(), &[0., NAN, 0., 0., NAN, NAN], 0., &bad);
            assert_close(&run(MEAN).concat(), &[NAN, 0., 0., NAN, NAN], 0., &bad);
        } else {
            let fault = format!("index {bad} at position 1 is out of range for length 2");
            assert_refused(
                &["cross_entropy", &fault, &format!("CrossEntropy::new().ignore({bad})")],
                || run(MEAN),
            );
        }
    }
}

#[apply(on_every_backend)]
fn calls_that_do_not_fit_are_refused(device: &Device) {
    let call = |shape: [usize; 2], labels: usize, smoothing: f64| {
        cross_entropy(
            Tensor::zeros(shape, device),
            Tensor::zeros([labels], device),
            CrossEntropy::new().smoothing(smoothing),
        )
    };
    assert_refused(&["[3, 4]", "[4]", "[rows, classes]"], || call([3, 4], 4, 0.));
    assert_refused(&["[3, 0]", "no classes"], || call([3, 0], 3, 0.));
    for smoothing in [-0.1, 1.5, NAN] {
        assert_refused(&["`smoothing`", &smoothing.to_string()], || call([3, 4], 3, smoothing));
    }
}

#[apply(on_every_backend)]
fn a_small_loss_and_its_gradient_keep_their_digits(device: &Device) {
    // The label lies in a first vector, in a padded one, and in a later part of a long row.
    for ((classes, label), gap) in [(2, 0), (40, 17), (37, 35), (70_000, 66_000), (3, 2)]
        .into_iter()
        .zip([18., 30., 12., 50., 80.])
    {
        let mut logits = Host::zeros([1, classes]);
        logits.values[label] = gap;
        let (other, others) = ((-gap).exp(), (classes - 1) as f64 * (-gap).exp());
        for case in [MEAN, ROWS] {
            let [loss, gradient] =
                case.on_device(logits.floats(device), |x| x, ints([label as i32], device));
            let scale = case.upstream(1).values[0] / (1. + others);
            let ratios = [
                loss[0] / others.ln_1p(),
                gradient[label] / (-others * scale),
                gradient[1] / (other * scale),
            ];
            assert_close(&ratios, &[1.; 3], 2e-5, &(classes, case));
        }
    }
}

#[apply(on_every_backend)]
fn every_label_that_is_named_is_ignored(device: &Device) {
    let (logits, labels) = (Random::new(151).signed([4, 3]), [0, 1, 2, 2]);
    let burns = burn::nn::loss::CrossEntropyLossConfig::new().with_pad_tokens(Some(vec![0, 1]));
    let expected = burns
        .init(&devices::flex())
        .forward(logits.floats(&devices::flex()), ints(labels, &devices::flex()));
    let loss = cross_entropy(
        logits.floats(device),
        ints(labels, device),
        CrossEntropy::new().ignore(0).ignore(1),
    );
    assert_close(&values(loss), &values(expected), 1e-6, &"");
}
