//! `linear_attention`, against a loop in f64.

use crate::support::attention::*;
use crate::support::devices::{is_gpu, supported};
use crate::support::gradient_check::{by_backward, check};
use crate::support::*;

const GATED_DELTA: (Gate, bool) = (Gate::PerHead, true);
const KIMI_DELTA: (Gate, bool) = (Gate::PerKey, true);
/// More tokens than a tile holds, with grouped heads, and sizes that fill no vector.
const SMALL: [usize; 6] = [2, 37, 2, 4, 5, 3];
/// Empty sequences, one of a single token, and tokens after the last offset.
const OFFSETS: [i32; 6] = [0, 0, 19, 20, 20, 41];

fn packed(rule: (Gate, bool)) -> Attention {
    Attention::new(rule, [1, 60, 1, 2, 5, 3]).packed(&OFFSETS)
}

fn tensors(inputs: &[Host<4>], device: &Device) -> Vec<Tensor<4>> {
    inputs.iter().map(|input| input.floats(device)).collect()
}

#[apply(on_every_backend)]
fn every_rule_matches_a_loop(device: &Device) {
    for case in RULES.map(|rule| Attention::new(rule, SMALL)) {
        case.assert_right(&case.inputs(), device, 1e-5);
    }
}

#[apply(on_every_backend)]
fn every_size_matches_a_loop(device: &Device) {
    // Single numbers, the tuned sizes, and more columns than a cube takes.
    for sizes in [
        [1, 1, 1, 1, 1, 1],
        [1, 18, 1, 1, 128, 64],
        [1, 9, 1, 1, 64, 128],
        [1, 17, 1, 3, 20, 133],
        [3, 16, 1, 9, 3, 8],
    ] {
        let case = Attention::new(GATED_DELTA, sizes);
        case.assert_right(&case.inputs()[..STATE], device, 1e-5);
    }
}

#[apply(on_every_backend)]
fn packed_sequences_match_a_loop(device: &Device) {
    for case in
        [packed(KIMI_DELTA), packed((Gate::PerHead, false)), packed(KIMI_DELTA).packed(&[0])]
    {
        case.assert_right(&case.inputs(), device, 1e-5);
    }
}

#[apply(on_every_backend)]
fn nan_in_a_token_reaches_no_earlier_one_and_no_other_sequence(device: &Device) {
    let case = packed(KIMI_DELTA);
    let clean = case.on_device(&case.inputs(), device);
    for input in [Q, K, V, LOG_DECAY, BETA] {
        let mut inputs = case.inputs();
        let width = inputs[input].values.len() / 60;
        inputs[input].values[10 * width..11 * width].fill(NAN);
        let got = case.on_device(&inputs, device);
        assert!(got[0][10 * 6].is_nan() && got[0][..10 * 6] == clean[0][..10 * 6], "input {input}");
        for (number, (got, clean)) in got.iter().zip(&clean).enumerate() {
            // The sequence with the NaN has the first 19 of 60 tokens, and the second of 5 states.
            let first =
                if matches!(number, 1 | 7) { got.len() / 5 * 2 } else { got.len() / 60 * 19 };
            assert_eq!(got[first..], clean[first..], "input {input}, tensor {number}");
        }
    }
}

#[apply(on_every_backend)]
fn any_gate_is_accurate_over_4096_tokens(device: &Device) {
    let mut random = Random::new(162);
    for (rule, low, high) in [
        (GATED_DELTA, 0., 0.),
        (KIMI_DELTA, -0.01, 0.),
        (GATED_DELTA, -11., -9.),
        (KIMI_DELTA, -60., 0.),
        ((Gate::PerKey, false), -60., -59.),
    ] {
        let case = Attention::new(rule, [1, 4096, 1, 1, 4, 2]);
        let mut inputs = case.inputs();
        inputs[LOG_DECAY] = random.between(inputs[LOG_DECAY].shape, low, high);
        inputs[LOG_DECAY].values[1000..1010].fill(-INF);
        inputs[BETA].values[2000..2500].fill(2.);
        case.assert_right(&inputs, device, 1e-4);
    }
}

#[apply(on_every_backend)]
fn pieces_give_what_the_whole_gives(device: &Device) {
    for case in [KIMI_DELTA, (Gate::PerHead, false)].map(|rule| Attention::new(rule, SMALL)) {
        let inputs = case.inputs();
        let in_pieces = |x: &[Tensor<4>]| {
            let (mut state, mut outputs) = (x[STATE].clone(), Vec::new());
            for tokens in [0..1, 1..2, 2..21, 21..36, 36..37] {
                let piece = x[..STATE].iter().map(|x| x.clone().slice(s![.., tokens.clone()]));
                let (o, last) = case.apply(&Vec::from_iter(piece.chain([state])));
                state = last;
                outputs.push(o);
            }
            (Tensor::cat(outputs, 1), state)
        };
        assert_near(
            &both_passes(tensors(&inputs, device), in_pieces),
            &case.by_loop(&inputs),
            1e-5,
            &case,
        );
    }
}

#[apply(on_every_backend)]
fn decoding_overwrites_only_a_state_that_nothing_else_holds(device: &Device) {
    let case = Attention::new((Gate::Absent, true), [2, 3, 2, 2, 4, 4]);
    let (inputs, mut outputs) = (case.inputs(), Vec::new());
    let x = tensors(&inputs, device);
    let mut state = x[STATE].clone();
    for t in 0..3 {
        let [q, k, v, beta] = [Q, K, V, BETA].map(|input| x[input].clone().slice(s![.., t]));
        let (o, last) = linear_attention(
            q,
            k,
            v,
            LinearAttention::new().scale(0.375).beta(beta.squeeze_dim(3)).state(state),
        );
        state = last;
        outputs.push(o);
    }
    assert_near(
        &[values(Tensor::cat(outputs, 1)), values(state)],
        &case.by_loop(&inputs)[..2],
        1e-5,
        &case,
    );
    assert_values(x[STATE].clone(), &inputs[STATE].values);
}

#[apply(on_every_backend)]
fn broadcast_inputs_get_summed_gradients(device: &Device) {
    let case = Attention::new(KIMI_DELTA, SMALL);
    let (mut inputs, mut random) = (case.inputs(), Random::new(163));
    for (gates, beta, state) in
        [([1, 1, 4, 5], [2, 37, 1, 1], [1, 4, 5, 3]), ([1, 37, 1, 1], [1, 1, 1, 1], [2, 1, 1, 1])]
    {
        inputs[LOG_DECAY] = random.between(gates, -0.3, 0.);
        (inputs[BETA], inputs[STATE]) = (random.between(beta, 0., 1.), random.signed(state));
        case.assert_right(&inputs, device, 1e-5);
    }
}

#[apply(on_every_backend)]
fn halves_mix_and_the_state_stays_wide(device: &Device) {
    let case = Attention::new(GATED_DELTA, [1, 20, 1, 2, 8, 8]);
    for half in supported(device, &[DType::F16, DType::BF16]) {
        let dtypes = [half, DType::F32, half, DType::F32, half, half];
        let x = Vec::from_iter(
            case.inputs().iter().zip(dtypes).map(|(input, dtype)| input.on(device, dtype)),
        );
        let (o, last) = case.apply(&x);
        assert_eq!((o.dtype(), last.dtype()), (half, DType::F32));
        let expected = case.by_loop(&Vec::from_iter(x.iter().cloned().map(Host::of)));
        let got = both_passes(x, |x| case.apply(x));
        assert_near(&got, &expected, if half == DType::F16 { 1e-3 } else { 8e-3 }, &half);
        assert_near(&got[1..2], &expected[1..2], 1e-5, &half);
    }
}

#[apply(on_every_backend)]
fn gradients_pass_the_check(device: &Device) {
    // A GPU takes too long to compile every rule in f64. The loop checks the others there.
    for &rule in &RULES[if is_gpu(device) { 5 } else { 0 }..] {
        let case = Attention::new(rule, [1, 3, 1, 2, 2, 2]);
        let outputs = |x: &[Tensor<4>]| {
            let (o, last) = case.apply(x);
            let unused = x[LOG_DECAY].clone().sum() + x[BETA].clone().sum();
            Tensor::cat(vec![o.flatten(0, 3), last.flatten(0, 3), unused], 0).unsqueeze()
        };
        for dtype in supported(device, &[DType::F64]) {
            check(&outputs, &case.inputs(), device)
                .unwrap_or_else(|fault| panic!("{case:?}, {dtype:?}: {fault}"));
        }
        let plain = device.clone().autodiff();
        let [kept, recomputed] = [plain.clone(), plain.gradient_checkpointing()]
            .map(|device| by_backward(&outputs, &case.inputs(), &device, DType::F32));
        assert_eq!(kept, recomputed, "{case:?}");
    }
}

#[apply(on_every_backend)]
fn the_default_scale_is_the_inverse_root_of_the_keys(device: &Device) {
    let ones = |width: usize| Tensor::<4>::ones([1, 1, 1, width], device);
    assert_values(linear_attention(ones(4), ones(4), ones(1), LinearAttention::new()).0, &[2.]);
}

#[apply(on_every_backend)]
fn no_tokens_hand_the_state_on(device: &Device) {
    let (none, state) =
        (Tensor::<4>::zeros([2, 0, 1, 2], device), Random::new(164).signed([2, 1, 2, 2]));
    let options =
        LinearAttention::new().beta(Tensor::zeros([2, 0, 1], device)).state(state.floats(device));
    let (o, last) = linear_attention(none.clone(), none.clone(), none, options);
    assert_eq!(o.dims(), [2, 0, 1, 2]);
    assert_values(last, &state.values);
}

#[apply(on_every_backend)]
fn shapes_that_do_not_fit_are_refused(device: &Device) {
    let zeros = |shape: [usize; 4]| Tensor::<4>::zeros(shape, device);
    let (q, v, plain) = ([2, 3, 2, 4], [2, 3, 4, 5], LinearAttention::new);
    let refused = |words: &[&str], k: [usize; 4], v: [usize; 4], options: LinearAttention| {
        assert_refused(words, || linear_attention(zeros(q), zeros(k), zeros(v), options));
    };
    refused(
        &["[2, 3, 2, 5]", "[2, 3, 2, 4]", "[batch, len, heads, keys]"],
        [2, 3, 2, 5],
        v,
        plain(),
    );
    for v in [[2, 4, 3, 5], [2, 3, 3, 5], [2, 3, 4, 0]] {
        refused(
            &["[2, 3, 2, 4]", &format!("{v:?}"), "[batch, len, value_heads, values]"],
            q,
            v,
            plain(),
        );
    }
    let per_head = Tensor::<3>::zeros([2, 3, 2], device);
    refused(
        &["`beta` of shape [2, 3, 2]", "[2, 3, 4], which is [batch, len, value_heads]"],
        q,
        v,
        plain().beta(per_head.clone()),
    );
    refused(&["`log_decay` of shape [2, 3, 2]", "[2, 3, 4]"], q, v, plain().log_decay(per_head));
    refused(
        &["[2, 3, 4, 5]", "[2, 3, 4, 4]", "value_heads, keys]"],
        q,
        v,
        plain().log_decay(zeros(v)),
    );
    refused(
        &["[2, 4, 5, 4]", "[2, 4, 4, 5]", "keys, values]"],
        q,
        v,
        plain().state(zeros([2, 4, 5, 4])),
    );
    refused(&["the batch must be 1"], q, v, plain().offsets(ints([0, 3], device)));
    refused(&["`scale` must be finite"], q, v, plain().scale(NAN));
}

#[apply(on_every_backend)]
fn bad_offsets_are_refused(device: &Device) {
    for offsets in [[1, 2, 60], [0, 30, 20], [0, -5, 60], [0, 20, 1 << 30]] {
        let case = packed(KIMI_DELTA).packed(&offsets);
        if is_gpu(device) {
            assert!(
                case.on_device(&case.inputs(), device).concat().iter().all(|value| value.is_nan()),
                "{offsets:?}"
            );
        } else {
            assert_refused(&["linear_attention", "offsets must"], || {
                case.on_device(&case.inputs(), device)
            });
        }
    }
}
