//! A gate near 1 rounds the same way at every token, which must not add up along a sequence.

use crate::support::attention::{Attention, BETA, Gate, K, LOG_DECAY, V, assert_near, both_passes};
use crate::support::*;

const LEN: usize = 4096;
const LOGARITHMS: [f32; 5] = [-1e-6, -3.3e-6, -1.7e-5, -6e-5, -4e-4];

#[apply(on_every_backend)]
fn attention_does_not_drift(device: &Device) {
    let rules = [(Gate::PerHead, false), (Gate::PerKey, true)];
    for (rule, logarithm) in
        rules.into_iter().flat_map(|rule| LOGARITHMS.map(|logarithm| (rule, logarithm)))
    {
        let case = Attention::new(rule, [1, LEN, 1, 1, 4, 2]);
        let mut inputs = case.inputs();
        inputs[LOG_DECAY].values.fill(logarithm.into());
        // A weak delta rule leaves the state as long a memory as the gates do.
        inputs[BETA].values.fill(0.0001_f32.into());
        case.assert_right(&inputs, device, 1e-4);
        // A state that only decays has no additions to vary its rounding.
        [K, V].into_iter().for_each(|input| inputs[input].values.fill(0.));
        case.assert_right(&inputs, device, 1e-4);
    }
}

#[apply(on_every_backend)]
fn a_selective_scan_does_not_drift(device: &Device) {
    let mut random = Random::new(192);
    for strength in [0., 1.] {
        let [u, b, c] = [5, 2, 2].map(|width| random.between([1, LEN, width], 0.5, 1.));
        let rates =
            Host { shape: [1, 5, 2], values: LOGARITHMS.map(|rate| [f64::from(rate); 2]).concat() };
        let inputs = [
            u.map(|u| u * strength),
            Host::zeros([1, LEN, 5]).map(|_| 1.),
            rates,
            b,
            c,
            random.between([1, 5, 2], 1., 2.),
        ];
        let [got, expected] =
            [(device.clone(), DType::F32), (devices::flex(), DType::F64)].map(|(device, dtype)| {
                both_passes(inputs.iter().map(|x| x.on(&device, dtype)).collect(), |x| {
                    let [u, delta, a, b, c, state] = std::array::from_fn(|place| x[place].clone());
                    selective_scan(u, delta, a.squeeze_dim(0), b, c, Some(state), 1)
                })
            });
        assert_near(&got, &expected, 5e-5, &strength);
    }
}
