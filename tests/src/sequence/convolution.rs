//! `causal_conv1d`, against a loop in f64.

use crate::support::attention::{assert_near, both_passes, sequences, upstream};
use crate::support::devices::{is_gpu, supported};
use crate::support::gradient_check::check;
use crate::support::*;

/// The places of the inputs, which all have rank 3. The last two may be left out.
const X: usize = 0;
const WEIGHT: usize = 1;
const BIAS: usize = 2;
const STATE: usize = 3;

#[derive(Clone, Debug)]
pub struct Convolution {
    pub shape: [usize; 3],
    pub width: usize,
    pub silu: bool,
    pub offsets: Option<Vec<i32>>,
}

/// Sequences that are empty or shorter than a state, one that crosses a span, and tokens after the last offset.
fn packed() -> Convolution {
    Convolution {
        shape: [1, 90, 4],
        width: 4,
        silu: true,
        offsets: Some(vec![0, 0, 1, 3, 3, 70, 85]),
    }
}

impl Convolution {
    fn of_states(&self) -> [usize; 3] {
        [
            self.offsets.as_ref().map_or(self.shape[0], |offsets| offsets.len() - 1),
            self.width - 1,
            self.shape[2],
        ]
    }

    pub fn inputs(&self) -> Vec<Host<3>> {
        let (channels, mut random) = (self.shape[2], Random::new(170));
        [self.shape, [1, channels, self.width], [1, 1, channels], self.of_states()]
            .map(|shape| random.signed(shape))
            .into()
    }

    pub fn apply(&self, x: &[Tensor<3>]) -> (Tensor<3>, Tensor<3>) {
        let bias = x.get(BIAS).map(|bias| bias.clone().flatten(0, 2));
        let mut options = CausalConv::new().silu(self.silu).bias(bias).state(x.get(STATE).cloned());
        if let Some(offsets) = &self.offsets {
            options = options.offsets(ints(&offsets[..], &x[X].device()));
        }
        causal_conv1d(x[X].clone(), x[WEIGHT].clone().squeeze_dim(0), options)
    }

    fn on_device(&self, inputs: &[Host<3>], device: &Device) -> Vec<Vec<f64>> {
        both_passes(inputs.iter().map(|input| input.floats(device)).collect(), |x| self.apply(x))
    }

    pub fn by_loop(&self, x: &[Host<3>]) -> Vec<Vec<f64>> {
        let ([batch, len, channels], history) = (self.shape, self.width - 1);
        let (mut y, mut last) = (Host::zeros(self.shape), Host::zeros(self.of_states()));
        let (grad_y, grad_last) = (upstream(y.shape), upstream(last.shape));
        let mut grads = Vec::from_iter(x.iter().map(|input| Host::zeros(input.shape)));
        for (entry, (row, tokens)) in sequences(&self.offsets, batch, len).into_iter().enumerate() {
            for channel in 0..channels {
                // Where each row of the state, and then each token, comes from.
                let has_state = x.len() > STATE && entry < last.shape[0];
                let before =
                    (0..history).map(|kept| has_state.then_some((STATE, [entry, kept, channel])));
                let rows = Vec::from_iter(
                    before.chain(tokens.clone().map(|t| Some((X, [row, t, channel])))),
                );
                for (t, window) in tokens.clone().zip(rows.windows(self.width)) {
                    let terms = || {
                        window
                            .iter()
                            .enumerate()
                            .filter_map(|(tap, from)| Some(([0, channel, tap], (*from)?)))
                    };
                    let bias = x.get(BIAS).map_or(0., |bias| bias.values[channel]);
                    let sum = terms().fold(bias, |sum, (tap, (input, at))| {
                        sum + x[WEIGHT].at(tap) * x[input].at(at)
                    });
                    let sigmoid = if self.silu { 1. / (1. + (-sum).exp()) } else { 1. };
                    *y.at_mut([row, t, channel]) = sum * sigmoid;
                    let of_sum =
                        grad_y.at([row, t, channel]) * sigmoid * (1. + sum * (1. - sigmoid));
                    grads.get_mut(BIAS).into_iter().for_each(|bias| bias.values[channel] += of_sum);
                    for (tap, (input, at)) in terms() {
                        *grads[WEIGHT].at_mut(tap) += of_sum * x[input].at(at);
                        *grads[input].at_mut(at) += of_sum * x[WEIGHT].at(tap);
                    }
                }
                for (kept, from) in
                    rows[tokens.len()..].iter().enumerate().filter(|_| entry < grad_last.shape[0])
                {
                    let Some((input, at)) = *from else { continue };
                    *last.at_mut([entry, kept, channel]) = x[input].at(at);
                    *grads[input].at_mut(at) += grad_last.at([entry, kept, channel]);
                }
            }
        }
        [y, last].into_iter().chain(grads).map(|host| host.values).collect()
    }

    #[track_caller]
    fn assert_right(&self, inputs: &[Host<3>], device: &Device) {
        assert_near(
            &self.on_device(inputs, device),
            &self.by_loop(inputs),
            1e-5,
            &(self, inputs.len()),
        );
    }
}

#[apply(on_every_backend)]
fn every_option_matches_a_loop(device: &Device) {
    for (silu, given) in [(false, BIAS), (true, STATE), (false, STATE + 1), (true, STATE + 1)] {
        let case = Convolution { shape: [3, 50, 4], width: 4, silu, offsets: None };
        case.assert_right(&case.inputs()[..given], device);
    }
}

#[apply(on_every_backend)]
fn every_size_matches_a_loop(device: &Device) {
    // Widths from 1 to more than the tokens, and more channels than a task takes.
    for (shape, width) in [
        ([1, 1, 1], 1),
        ([2, 70, 3], 1),
        ([2, 1, 5], 2),
        ([2, 3, 5], 9),
        ([1, 5, 301], 3),
        ([1, 200, 1], 70),
    ] {
        let case = Convolution { shape, width, silu: true, offsets: None };
        case.assert_right(&case.inputs(), device);
    }
}

#[apply(on_every_backend)]
fn packed_sequences_match_a_loop(device: &Device) {
    for case in [packed(), Convolution { offsets: Some(vec![0]), ..packed() }] {
        case.assert_right(&case.inputs(), device);
        case.assert_right(&case.inputs()[..STATE], device);
    }
    let mut inputs = packed().inputs();
    inputs[STATE] = Random::new(171).signed([1, 3, 1]);
    packed().assert_right(&inputs, device);
}

#[apply(on_every_backend)]
fn nan_in_a_token_reaches_no_other_sequence(device: &Device) {
    let (case, mut inputs) = (packed(), packed().inputs());
    let clean = case.on_device(&inputs, device);
    inputs[X].values[69 * 4..70 * 4].fill(NAN);
    let got = case.on_device(&inputs, device);
    assert!(got[0][69 * 4].is_nan() && got[0][..69 * 4] == clean[0][..69 * 4]);
    for tensor in [0, 2 + X] {
        assert_eq!(got[tensor][70 * 4..], clean[tensor][70 * 4..]);
    }
}

#[apply(on_every_backend)]
fn pieces_give_what_the_whole_gives(device: &Device) {
    let case = Convolution { shape: [2, 12, 4], width: 4, silu: true, offsets: None };
    let in_pieces = |x: &[Tensor<3>]| {
        let (mut x, whole) = (x.to_vec(), x[X].clone());
        let piece = |tokens: std::ops::Range<usize>| {
            x[X] = whole.clone().slice(s![.., tokens]);
            let y;
            (y, x[STATE]) = case.apply(&x);
            y
        };
        (Tensor::cat([0..1, 1..3, 3..11, 11..12].map(piece).into(), 1), x[STATE].clone())
    };
    let got =
        both_passes(case.inputs().iter().map(|input| input.floats(device)).collect(), in_pieces);
    assert_near(&got, &case.by_loop(&case.inputs()), 1e-5, &case);
}

#[apply(on_every_backend)]
fn halves_mix_and_may_be_views(device: &Device) {
    let case = Convolution { shape: [2, 9, 8], width: 3, silu: true, offsets: None };
    let transposed =
        |input: &Host<3>| Host::of(input.floats(device).transpose()).floats(device).transpose();
    let got = both_passes(case.inputs().iter().map(transposed).collect(), |x| case.apply(x));
    assert_near(&got, &case.by_loop(&case.inputs()), 1e-5, &case);
    for half in supported(device, &[DType::F16, DType::BF16]) {
        let dtypes = [half, DType::F32, half, DType::F32];
        let x = Vec::from_iter(
            case.inputs().iter().zip(dtypes).map(|(input, dtype)| input.on(device, dtype)),
        );
        let (y, last) = case.apply(&x);
        assert_eq!((y.dtype(), last.dtype()), (half, half));
        let expected = case.by_loop(&Vec::from_iter(x.iter().cloned().map(Host::of)));
        assert_near(
            &both_passes(x, |x| case.apply(x)),
            &expected,
            if half == DType::F16 { 1e-3 } else { 8e-3 },
            &half,
        );
    }
}

#[apply(on_every_backend)]
fn a_tensor_with_its_channels_first_gives_the_same_bits(device: &Device) {
    let cases = [
        ([2, 1100, 3], 4, None),
        ([3, 130, 2], 40, None),
        ([2, 70, 270], 3, None),
        ([1, 200, 5], 4, Some(vec![0, 2, 2, 150])),
    ];
    for (shape, width, offsets) in cases {
        let case = Convolution { shape, width, silu: true, offsets };
        let inputs = Vec::from_iter(case.inputs().iter().map(|input| input.floats(device)));
        for dtype in supported(device, &[DType::F32, DType::F16]) {
            let [plain, transposed] = [false, true].map(|transposes| {
                let laid_out = |x: Tensor<3>| {
                    if transposes {
                        Host::of(x.transpose()).on(device, dtype).transpose()
                    } else {
                        x.cast(dtype)
                    }
                };
                let x = Tensor::from_inner(laid_out(inputs[0].clone())).require_grad();
                let (y, last) = case.apply(&[std::slice::from_ref(&x), &inputs[1..]].concat());
                // The gradient of this product has the layout of its other factor.
                let loss = (y.clone() * laid_out(upstream(shape).floats(device))).sum();
                [values(y), values(last), values(x.grad(&loss.backward()).expect("a gradient"))]
            });
            assert!(plain == transposed, "{case:?}, {dtype:?}");
        }
    }
}

#[apply(on_every_backend)]
fn large_sums_saturate(device: &Device) {
    let case = Convolution { shape: [1, 2, 1], width: 1, silu: true, offsets: None };
    let inputs =
        [vec![-3000., 3000.], vec![1.]].map(|values| Host { shape: [1, values.len(), 1], values });
    case.assert_right(&inputs, device);
}

#[apply(on_every_backend)]
fn gradients_pass_the_check(device: &Device) {
    let case = Convolution { shape: [1, 4, 2], width: 3, silu: true, offsets: Some(vec![0, 1, 4]) };
    let outputs = |x: &[Tensor<3>]| {
        Tensor::cat(<[_; 2]>::from(case.apply(x)).map(|y| y.flatten::<1>(0, 2)).into(), 0)
            .unsqueeze()
    };
    for dtype in supported(device, &[DType::F64]) {
        check(&outputs, &case.inputs(), device)
            .unwrap_or_else(|fault| panic!("{dtype:?}: {fault}"));
    }
}

#[apply(on_every_backend)]
fn no_tokens_hand_the_state_on(device: &Device) {
    let state = Random::new(172).signed([2, 2, 3]);
    let (y, last) = causal_conv1d(
        Tensor::zeros([2, 0, 3], device),
        Tensor::ones([3, 3], device),
        CausalConv::new().state(state.floats(device)),
    );
    assert_eq!(y.dims(), [2, 0, 3]);
    assert_values(last, &state.values);
}

#[apply(on_every_backend)]
fn shapes_and_offsets_that_do_not_fit_are_refused(device: &Device) {
    let refused = |words: &[&str], weight: [usize; 2], options: CausalConv| {
        assert_refused(words, || {
            causal_conv1d(Tensor::zeros([2, 5, 3], device), Tensor::zeros(weight, device), options)
        });
    };
    refused(&["[2, 5, 3]", "[5, 4]", "[channels, width]"], [5, 4], CausalConv::new());
    refused(&["[3, 0]", "at least 1"], [3, 0], CausalConv::new());
    refused(
        &["`bias` has shape [4]", "[2, 5, 3]"],
        [3, 4],
        CausalConv::new().bias(Tensor::zeros([4], device)),
    );
    refused(
        &["[2, 3, 4]", "[2, 3, 3]", "width - 1, channels]"],
        [3, 4],
        CausalConv::new().state(Tensor::zeros([2, 3, 4], device)),
    );
    refused(&["the batch must be 1"], [3, 4], CausalConv::new().offsets(ints([0, 5], device)));
    for offsets in [[1, 2, 90], [0, 30, 20], [0, -5, 90], [0, 20, 1 << 30]] {
        let case = Convolution { offsets: Some(offsets.into()), ..packed() };
        if is_gpu(device) {
            assert!(
                case.on_device(&case.inputs(), device).concat().iter().all(|value| value.is_nan()),
                "{offsets:?}"
            );
        } else {
            assert_refused(&["causal_conv1d", "offsets must"], || {
                case.on_device(&case.inputs(), device)
            });
        }
    }
}
