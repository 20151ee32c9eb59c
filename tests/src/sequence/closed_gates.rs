//! A gate of zero forgets the state before it, even one that is infinite or NaN.
//!
//! Each model runs on clean inputs, and again with everything before its closed gates spoilt. What follows the
//! gates must be the same, and so must its gradients.

use crate::support::attention::{Attention, Gate, LOG_DECAY, RULES, STATE, V, both_passes};
use crate::support::*;

/// Spoils `state`, and the steps of `tokens` before `step`.
fn spoil<const D: usize>(state: &mut Host<D>, tokens: &mut Host<D>, step: usize, stale: f64) {
    let before = tokens.values.len() / tokens.shape[1] * step;
    tokens.values[..before].fill(stale);
    state.values.fill(stale);
}

/// Compares two tensors of `len` steps from `step` on.
#[track_caller]
fn assert_same_from(
    step: usize,
    len: usize,
    [got, clean]: [&[f64]; 2],
    case: &dyn std::fmt::Debug,
) {
    let first = clean.len() / len * step;
    assert!(clean[first..].iter().all(|value| value.is_finite()), "{case:?}");
    assert_close(&got[first..], &clean[first..], 1e-5, case);
}

#[apply(on_every_backend)]
fn a_nan_in_a_slot_is_cleared_by_a_first_gate(device: &Device) {
    let tokens =
        |values: [f64; 2]| Host { shape: [1, 2, 1, 1], values: values.into() }.floats(device);
    let options = LinearAttention::new()
        .log_decay(tokens([-INF, 0.]))
        .state(Tensor::full([1; 4], NAN, device));
    assert_values(
        linear_attention(tokens([1.; 2]), tokens([1.; 2]), tokens([2., 3.]), options).0,
        &[2., 5.],
    );
}

#[apply(on_every_backend)]
fn nan_in_attention_ends_at_a_closed_gate(device: &Device) {
    const LEN: usize = 40;
    let rules = RULES.into_iter().filter(|rule| rule.0 != Gate::Absent);
    for (rule, (step, stale, closed)) in
        rules.zip([(0, NAN, -INF), (21, NAN, -INF), (16, INF, -1e4), (5, NAN, -INF)])
    {
        let case = Attention::new(rule, [1, LEN, 1, 2, 20, 4]);
        let mut clean = case.inputs();
        let gates = clean[LOG_DECAY].values.len() / LEN;
        clean[LOG_DECAY].values[step * gates..][..gates].fill(closed);
        case.assert_right(&clean, device, 1e-5);
        let mut spoilt = clean.clone();
        let [tokens, state] = spoilt.get_disjoint_mut([V, STATE]).expect("two inputs");
        spoil(state, tokens, step, stale);
        let [got, clean] = [spoilt, clean].map(|inputs| case.on_device(&inputs, device));
        for (number, (got, clean)) in got.iter().zip(&clean).enumerate() {
            // The last states have no tokens, and nor has the first state's gradient, which is spoilt unless it is zero.
            match number {
                1 => assert_same_from(0, 1, [got, clean], &(rule, number)),
                7 if step > 0 => {}
                _ => assert_same_from(step, LEN, [got, clean], &(rule, number)),
            }
        }
    }
}

#[apply(on_every_backend)]
fn nan_in_a_selective_scan_ends_at_a_closed_gate(device: &Device) {
    const LEN: usize = 300;
    // The gate closes by a long step, and in the last case at every step, by the rate.
    for (step, stale, rate) in [(0, NAN, -1.), (37, NAN, -1.), (140, INF, -1.), (3, NAN, -INF)] {
        let mut random = Random::new(190);
        let mut clean = [[1, LEN, 3], [1, LEN, 3], [1, 3, 2], [1, LEN, 2], [1, LEN, 2], [1, 3, 2]]
            .map(|shape| random.between(shape, 0.1, 0.2));
        clean[1].values[step * 3..][..3].fill(200.);
        clean[2].values.fill(rate);
        let mut spoilt = clean.clone();
        let [u, .., state] = &mut spoilt;
        spoil(state, u, step, stale);
        let [got, clean] = [spoilt, clean].map(|inputs| {
            both_passes(inputs.map(|x| x.floats(device)).into(), |x| {
                let [u, delta, a, b, c, state] = std::array::from_fn(|place| x[place].clone());
                selective_scan(u, delta, a.squeeze_dim(0), b, c, Some(state), 1)
            })
        });
        for number in [0, 2, 3, 5, 6] {
            assert_same_from(step, LEN, [&got[number], &clean[number]], &(step, number));
        }
        for number in [1].into_iter().chain([4, 7].into_iter().filter(|_| step == 0)) {
            assert_same_from(0, 1, [&got[number], &clean[number]], &(step, number));
        }
    }
}

#[apply(on_every_backend)]
fn nan_in_a_recurrence_ends_at_a_closed_gate(device: &Device) {
    for (len, step, packed) in
        [(1, 0, false), (40, 0, true), (40, 19, false), (5000, 4100, false), (5000, 300, true)]
    {
        let mut random = Random::new(191);
        let mut clean =
            [[1, len, 2], [1, len, 2], [1, 1, 2]].map(|shape| random.between(shape, 0.99, 1.));
        clean[0].values[step * 2..][..2].fill(0.);
        // The gate's own gradient is the state before it, which counts as zero if it is stale.
        clean[1].values[..step * 2].fill(0.);
        clean[2].values.fill(0.);
        let mut spoilt = clean.clone();
        let [_, b, state] = &mut spoilt;
        spoil(state, b, step, NAN);
        let recur = |x: &[Tensor<3>]| {
            let scan =
                Scan::along(1).offsets(packed.then(|| ints([0, len as i32], &x[0].device())));
            linear_recurrence_with_state(x[0].clone(), x[1].clone(), Some(x[2].clone()), scan)
        };
        let [spoilt, clean] =
            [spoilt, clean].map(|inputs| Vec::from(inputs.map(|x| x.floats(device))));
        let untracked = values(recur(&spoilt).0);
        let [got, clean] = [spoilt, clean].map(|inputs| both_passes(inputs, recur));
        for (got, clean) in [
            (&untracked, &clean[0]),
            (&got[0], &clean[0]),
            (&got[2], &clean[2]),
            (&got[3], &clean[3]),
        ] {
            assert_same_from(step, len, [got, clean], &(len, step));
        }
    }
}
