//! Cases of `linear_attention`, and a loop in f64 that gives their outputs and gradients.

use std::ops::Range;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    Absent,
    PerHead,
    PerKey,
}

pub const RULES: [(Gate, bool); 6] = [
    (Gate::Absent, false),
    (Gate::Absent, true),
    (Gate::PerHead, false),
    (Gate::PerHead, true),
    (Gate::PerKey, false),
    (Gate::PerKey, true),
];

/// The places of the inputs. All have rank 4, and a rule leaves out those that it does not use.
pub const Q: usize = 0;
pub const K: usize = 1;
pub const V: usize = 2;
pub const LOG_DECAY: usize = 3;
pub const BETA: usize = 4;
pub const STATE: usize = 5;
pub const SCALE: f64 = 0.375;

#[derive(Clone, Debug)]
pub struct Attention {
    pub rule: (Gate, bool),
    /// The batch, the tokens, the heads, the value heads, the keys and the values.
    pub sizes: [usize; 6],
    pub offsets: Option<Vec<i32>>,
}

/// Each sequence's row of the batch and its tokens. With offsets, the last one has no state.
pub fn sequences(
    offsets: &Option<Vec<i32>>,
    batch: usize,
    len: usize,
) -> Vec<(usize, Range<usize>)> {
    let Some(offsets) = offsets else { return (0..batch).map(|row| (row, 0..len)).collect() };
    let bounds = Vec::from_iter(offsets.iter().map(|&offset| offset as usize).chain([len]));
    bounds.windows(2).map(|pair| (0, pair[0]..pair[1])).collect()
}

/// The uneven gradient that reaches an output.
pub fn upstream<const D: usize>(shape: [usize; D]) -> Host<D> {
    Random::new(160).integers(shape, -8..9).map(|whole| whole / 8.)
}

/// Both outputs, and then the gradient of each leaf, or zeros if it is not used.
pub fn both_passes<const D: usize>(
    inputs: Vec<Tensor<D>>,
    call: impl FnOnce(&[Tensor<D>]) -> (Tensor<D>, Tensor<D>),
) -> Vec<Vec<f64>> {
    let leaves = Vec::from_iter(inputs.into_iter().map(|x| Tensor::from_inner(x).require_grad()));
    let outputs: [Tensor<D>; 2] = call(&leaves).into();
    let wide = if leaves[0].dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let term =
        |y: &Tensor<D>| (y.clone().cast(wide) * upstream(y.dims()).on(&y.device(), wide)).sum();
    let terms = outputs.iter().filter(|y| !y.dims().contains(&0)).map(term);
    let gradients = terms.reduce(|sum, term| sum + term).expect("an output").backward();
    let gradient = |leaf: &Tensor<D>| {
        let gradient = leaf.grad(&gradients).unwrap_or_else(|| leaf.zeros_like());
        assert_eq!((gradient.dims(), gradient.dtype()), (leaf.dims(), leaf.dtype()));
        gradient
    };
    outputs.iter().cloned().chain(leaves.iter().map(gradient)).map(values).collect()
}

/// Each tensor must be within `tolerance` of its own largest element.
#[track_caller]
pub fn assert_near(
    got: &[Vec<f64>],
    expected: &[Vec<f64>],
    tolerance: f64,
    case: &dyn std::fmt::Debug,
) {
    assert_eq!(got.len(), expected.len());
    for (number, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert_eq!(got.len(), expected.len(), "tensor {number}: {case:?}");
        let largest = expected.iter().fold(0., |largest: f64, value| largest.max(value.abs()));
        for (place, (got, expected)) in got.iter().zip(expected).enumerate() {
            let is_near =
                (got - expected).abs() <= tolerance * largest + f64::from(f32::MIN_POSITIVE);
            assert!(
                is_near,
                "element {place} of tensor {number} is {got:e}, not {expected:e}: {case:?}"
            );
        }
    }
}

impl Attention {
    pub fn new(rule: (Gate, bool), sizes: [usize; 6]) -> Self {
        Self { rule, sizes, offsets: None }
    }

    pub fn packed(self, offsets: &[i32]) -> Self {
        Self { offsets: Some(offsets.into()), ..self }
    }

    fn of_states(&self) -> [usize; 4] {
        let [batch, _, _, value_heads, keys, values] = self.sizes;
        [
            self.offsets.as_ref().map_or(batch, |offsets| offsets.len() - 1),
            value_heads,
            keys,
            values,
        ]
    }

    /// Keys have unit length, gates lie in `(-0.3, 0]`, and `beta` in `[0, 2)`.
    pub fn inputs(&self) -> Vec<Host<4>> {
        let ([batch, len, heads, value_heads, keys, values], mut random) =
            (self.sizes, Random::new(161));
        let mut draw = |shape: [usize; 4], low: f32, high: f32| random.between(shape, low, high);
        let mut inputs = vec![
            draw([batch, len, heads, keys], -1., 1.),
            draw([batch, len, heads, keys], -1., 1.),
            draw([batch, len, value_heads, values], -1., 1.),
            draw(
                [batch, len, value_heads, if self.rule.0 == Gate::PerKey { keys } else { 1 }],
                0.,
                -0.3,
            ),
            draw([batch, len, value_heads, 1], 0., 2.),
            draw(self.of_states(), -1., 1.),
        ];
        for key in inputs[K].values.chunks_mut(keys) {
            let norm = key.iter().map(|x| x * x).sum::<f64>().sqrt();
            key.iter_mut().for_each(|x| *x = f64::from((*x / norm) as f32));
        }
        inputs
    }

    /// The state is left out if `x` does not have it.
    pub fn apply(&self, x: &[Tensor<4>]) -> (Tensor<4>, Tensor<4>) {
        let mut options = LinearAttention::new().scale(SCALE).state(x.get(STATE).cloned());
        options = match self.rule.0 {
            Gate::Absent => options,
            Gate::PerHead => options.log_decay(x[LOG_DECAY].clone().squeeze_dim::<3>(3)),
            Gate::PerKey => options.log_decay(x[LOG_DECAY].clone()),
        };
        if self.rule.1 {
            options = options.beta(x[BETA].clone().squeeze_dim(3));
        }
        if let Some(offsets) = &self.offsets {
            options = options.offsets(ints(&offsets[..], &x[Q].device()));
        }
        linear_attention(x[Q].clone(), x[K].clone(), x[V].clone(), options)
    }

    pub fn on_device(&self, inputs: &[Host<4>], device: &Device) -> Vec<Vec<f64>> {
        both_passes(inputs.iter().map(|input| input.floats(device)).collect(), |x| self.apply(x))
    }

    #[track_caller]
    pub fn assert_right(&self, inputs: &[Host<4>], device: &Device, tolerance: f64) {
        assert_near(&self.on_device(inputs, device), &self.by_loop(inputs), tolerance, self);
    }

    /// What [`both_passes`] should give. The loop keeps every state.
    pub fn by_loop(&self, x: &[Host<4>]) -> Vec<Vec<f64>> {
        let ([batch, len, heads, value_heads, keys, values], (gate, has_beta)) =
            (self.sizes, self.rule);
        let (mut o, mut last) = (Host::zeros(x[V].shape), Host::zeros(self.of_states()));
        let (grad_o, grad_last) = (upstream(o.shape), upstream(last.shape));
        let mut grads = Vec::from_iter(x.iter().map(|input| Host::zeros(input.shape)));
        for (entry, (row, tokens)) in sequences(&self.offsets, batch, len).into_iter().enumerate() {
            for (value_head, column) in
                (0..value_heads * values).map(|at| (at / values, at % values))
            {
                let (head, has_entry) = (value_head / (value_heads / heads), entry < last.shape[0]);
                let of_state = |key: usize| [entry, value_head, key, column];
                let entry_of = |states: Option<&Host<4>>| {
                    Vec::from_iter((0..keys).map(|key| {
                        states.filter(|_| has_entry).map_or(0., |states| states.at(of_state(key)))
                    }))
                };
                let decay = |t: usize, key: usize| {
                    if gate == Gate::Absent {
                        1.
                    } else {
                        x[LOG_DECAY].at([row, t, value_head, key]).exp()
                    }
                };
                let beta =
                    |t: usize| if has_beta { x[BETA].at([row, t, value_head, 0]) } else { 1. };
                let dot = |input: usize, t: usize, state: &[f64]| {
                    (0..keys).map(|key| x[input].at([row, t, head, key]) * state[key]).sum::<f64>()
                };

                let (mut state, mut history) = (entry_of(x.get(STATE)), Vec::new());
                for t in tokens.clone() {
                    let decayed = Vec::from_iter((0..keys).map(|key| decay(t, key) * state[key]));
                    let error = x[V].at([row, t, value_head, column])
                        - if has_beta { dot(K, t, &decayed) } else { 0. };
                    state = (0..keys)
                        .map(|key| decayed[key] + x[K].at([row, t, head, key]) * beta(t) * error)
                        .collect();
                    *o.at_mut([row, t, value_head, column]) = SCALE * dot(Q, t, &state);
                    history.push((decayed, error, state.clone()));
                }

                let mut gradient = entry_of(Some(&grad_last));
                for (t, (decayed, error, after)) in tokens.clone().zip(history).rev() {
                    let of_o = SCALE * grad_o.at([row, t, value_head, column]);
                    (0..keys).for_each(|key| gradient[key] += x[Q].at([row, t, head, key]) * of_o);
                    let of_update = dot(K, t, &gradient);
                    *grads[V].at_mut([row, t, value_head, column]) = beta(t) * of_update;
                    let of_error = if has_beta { beta(t) * of_update } else { 0. };
                    if has_beta {
                        *grads[BETA].at_mut([row, t, value_head, 0]) += of_update * error;
                    }
                    for key in 0..keys {
                        *grads[Q].at_mut([row, t, head, key]) += after[key] * of_o;
                        *grads[K].at_mut([row, t, head, key]) +=
                            gradient[key] * beta(t) * error - decayed[key] * of_error;
                        gradient[key] -= x[K].at([row, t, head, key]) * of_error;
                        if gate != Gate::Absent {
                            *grads[LOG_DECAY].at_mut([row, t, value_head, key]) +=
                                gradient[key] * decayed[key];
                        }
                        gradient[key] *= decay(t, key);
                    }
                }
                for key in (0..keys).filter(|_| has_entry) {
                    *last.at_mut(of_state(key)) = state[key];
                    grads
                        .get_mut(STATE)
                        .into_iter()
                        .for_each(|grad| *grad.at_mut(of_state(key)) += gradient[key]);
                }
            }
        }
        [o, last].into_iter().chain(grads).map(|host| host.values).collect()
    }
}
