//! The scans of sequence models, along dim 1, and their loops over tokens in f64.

use burn::tensor::{DType, Device, Tensor};
use burn_scan::*;

use super::devices::flex;
use super::gradient_check::{by_backward, check};
use super::host::places;
use super::{Host, Options, Random, assert_close, values};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    /// Takes `a`, `b`, and perhaps `initial`.
    Recurrence,
    /// Takes `u`, `delta`, `a` with a leading 1, `b`, `c`, and perhaps `initial`.
    Selective { states: usize, groups: usize },
    /// The recurrence of `a` and `b` on `associative_scan`. Its outputs are the states and the gains.
    Associative,
}

impl Model {
    /// With an initial state for each sequence, if the model has any.
    pub fn inputs(
        self,
        shape: [usize; 3],
        options: &Options<3>,
        random: &mut Random,
    ) -> Vec<Host<3>> {
        let [batch, len, channels] = shape;
        let segments = options.offsets.as_ref().map(|offsets| offsets.len() - 1);
        let Self::Selective { states, groups } = self else {
            let mut inputs = vec![random.between(shape, -1., 1.), random.signed(shape)];
            let initial = random.signed([batch, segments.unwrap_or(1), channels]);
            inputs.extend((self == Self::Recurrence).then_some(initial));
            return inputs;
        };
        vec![
            random.between(shape, -1., 1.),
            random.between(shape, 0., 0.2),
            // Some states forget within a few steps, and some last for hundreds.
            random.between([1, channels, states], -1.5, 0.).map(|x| f64::from(x.powi(5) as f32)),
            random.between([batch, len, groups * states], -1., 1.),
            random.between([batch, len, groups * states], -1., 1.),
            random.signed([segments.unwrap_or(batch), channels, states]),
        ]
    }

    pub fn apply(self, inputs: &[Tensor<3>], scan: Scan) -> (Tensor<3>, Tensor<3>) {
        let [x, y] = [0, 1].map(|place| inputs[place].clone());
        match self {
            Self::Recurrence => linear_recurrence_with_state(x, y, inputs.get(2).cloned(), scan),
            Self::Selective { .. } => {
                let [a, b, c] = [2, 3, 4].map(|place| inputs[place].clone());
                selective_scan(x, y, a.squeeze_dim(0), b, c, inputs.get(5).cloned(), scan)
            }
            Self::Associative => {
                let [gains, states] = associative_scan([x, y], scan, |[a1, b1], [a2, b2]| {
                    [a1 * a2.clone(), a2 * b1 + b2]
                });
                (states, gains)
            }
        }
    }

    /// Both outputs as one tensor, for the gradient checks.
    pub fn function(self, options: &Options<3>) -> impl Fn(&[Tensor<3>]) -> Tensor<3> {
        move |inputs| {
            let (first, second) = self.apply(inputs, options.scan(&inputs[0].device()));
            let outputs = [first.cast(second.dtype()), second];
            Tensor::cat(outputs.map(|output| output.reshape([1, 1, -1])).into(), 2)
        }
    }

    pub fn by_loop(self, inputs: &[Host<3>], options: &Options<3>) -> [Host<3>; 2] {
        let shape = inputs[1].shape;
        let [batch, len, channels] = shape;
        let segments = options.offsets.as_ref().map(|offsets| offsets.len() - 1);
        let mut y = Host::zeros(shape);
        let mut second = Host::zeros(match self {
            Self::Recurrence => [batch, segments.unwrap_or(1), channels],
            Self::Selective { states, .. } => [segments.unwrap_or(batch), channels, states],
            Self::Associative => shape,
        });
        match self {
            Self::Recurrence => {
                for [row, _, channel] in places([batch, 1, channels]) {
                    let entry = |segment: usize| [row, segment, channel];
                    carry(
                        options,
                        [row, len, channel],
                        inputs.get(2),
                        &mut second,
                        entry,
                        |at, h| {
                            *y.at_mut(at) = inputs[0].at(at) * h + inputs[1].at(at);
                            y.at(at)
                        },
                    );
                }
            }
            Self::Selective { states, groups } => {
                for [row, channel, state] in places([batch, channels, states]) {
                    let entry = |segment: usize| [row + segment, channel, state];
                    carry(
                        options,
                        [row, len, channel],
                        inputs.get(5),
                        &mut second,
                        entry,
                        |at, h| {
                            let of_group =
                                [row, at[1], channel / (channels / groups) * states + state];
                            let (u, delta) = (inputs[0].at(at), inputs[1].at(at));
                            let gate = (delta * inputs[2].at([0, channel, state])).exp();
                            let h = gate * h + delta * u * inputs[3].at(of_group);
                            *y.at_mut(at) += inputs[4].at(of_group) * h;
                            h
                        },
                    );
                }
            }
            Self::Associative => options.for_each_segment(shape, |segment| {
                let (mut gain, mut h) = (1., 0.);
                for &(at, _) in segment {
                    (gain, h) = (inputs[0].at(at) * gain, inputs[0].at(at) * h + inputs[1].at(at));
                    (*second.at_mut(at), *y.at_mut(at)) = (gain, h);
                }
            }),
        }
        [y, second]
    }

    #[track_caller]
    pub fn assert_matches_loop(self, inputs: &[Tensor<3>], options: &Options<3>, tolerance: f64) {
        let expected = self.by_loop(&Vec::from_iter(inputs.iter().cloned().map(Host::of)), options);
        let (first, second) = self.apply(inputs, options.scan(&inputs[0].device()));
        for (output, (got, expected)) in [first, second].into_iter().zip(expected).enumerate() {
            let case = (self, output, inputs[1].dims(), options.reverse, &options.offsets);
            assert_eq!(got.dims(), expected.shape, "{case:?}");
            assert_close(&values(got), &expected.values, tolerance, &case);
        }
    }

    /// On the CPU, against central differences.
    #[track_caller]
    pub fn assert_differences(self, inputs: &[Host<3>], options: &Options<3>, device: &Device) {
        assert_eq!(check(&self.function(options), inputs, device), Ok(()), "{self:?} {options:?}");
    }

    /// In f32, with and without checkpointing, against flex in f64.
    #[track_caller]
    pub fn assert_gradients(self, inputs: &[Host<3>], options: &Options<3>, device: &Device) {
        let function = self.function(options);
        let expected = by_backward(&function, inputs, &flex().autodiff(), DType::F64);
        let tracked = device.clone().autodiff();
        let [kept, recomputed] = [tracked.clone(), tracked.gradient_checkpointing()]
            .map(|device| by_backward(&function, inputs, &device, DType::F32));
        assert_eq!(kept, recomputed, "{self:?}");
        for (input, (got, expected)) in kept.iter().zip(&expected).enumerate() {
            let case = (self, input, inputs[1].shape, options.reverse, &options.offsets);
            assert_close(got, expected, 3e-4, &case);
        }
    }

    /// A NaN in any input, at one step of the middle segment, reaches no other segment.
    #[track_caller]
    pub fn assert_nan_stays(self, options: &Options<3>, len: usize, device: &Device) {
        let clean = self.inputs([1, len, 2], options, &mut Random::new(71));
        let by_step =
            Vec::from_iter((0..clean.len()).filter(|&input| clean[input].shape[1] == len));
        let mut inputs = clean.clone();
        by_step.iter().for_each(|&input| *inputs[input].at_mut([0, len / 2, 0]) = f64::NAN);
        let outside = |values: &[f64]| {
            let width = values.len() / len;
            [&values[..len / 3 * width], &values[len * 2 / 3 * width..]].concat()
        };
        let results = |inputs: &[Host<3>]| {
            let tracked = device.clone().autodiff();
            let mut results = by_backward(&self.function(options), inputs, &tracked, DType::F32);
            results.push(values(self.apply(&on(inputs, device), options.scan(device)).0));
            results
        };
        let (got, expected) = (results(&inputs), results(&clean));
        assert!(got[inputs.len()].iter().any(|value| value.is_nan()));
        for result in by_step.into_iter().chain([inputs.len()]) {
            assert_close(
                &outside(&got[result]),
                &outside(&expected[result]),
                0.,
                &(self, result, options.reverse),
            );
        }
    }
}

/// Three equal segments, by offsets and by restarts, forward and in reverse.
pub fn thirds(len: usize) -> [Options<3>; 4] {
    let starts = [0, len / 3, len * 2 / 3, len];
    let values = (0..len).map(|step| f64::from(starts.contains(&step))).collect();
    let packed = Options { offsets: Some(starts.map(|at| at as i32).into()), ..Options::along(1) };
    let masked =
        Options { restarts: Some(Host { shape: [1, len, 1], values }), ..Options::along(1) };
    let reversed = |options: &Options<3>| Options { reverse: true, ..options.clone() };
    [reversed(&packed), reversed(&masked), packed, masked]
}

pub fn on(inputs: &[Host<3>], device: &Device) -> Vec<Tensor<3>> {
    inputs.iter().map(|input| input.floats(device)).collect()
}

/// Carries one state through each segment of a lane. `entry` places a segment among the states.
fn carry(
    options: &Options<3>,
    [row, len, channel]: [usize; 3],
    initial: Option<&Host<3>>,
    last: &mut Host<3>,
    entry: impl Fn(usize) -> [usize; 3],
    mut advance: impl FnMut([usize; 3], f64) -> f64,
) {
    let offsets = options.offsets.clone().unwrap_or(vec![0, len as i32]);
    for (segment, &start) in offsets.iter().enumerate() {
        let end = offsets.get(segment + 1).copied();
        let mut h =
            initial.filter(|_| end.is_some()).map_or(0., |initial| initial.at(entry(segment)));
        let mut steps = Vec::from_iter(start as usize..end.map_or(len, |end| end as usize));
        if options.reverse {
            steps.reverse();
        }
        for step in steps {
            let at = [row, step, channel];
            let is_cut = options.restarts_at((at, step));
            h = advance(at, if is_cut && !options.reverse { 0. } else { h });
            h = if is_cut && options.reverse { 0. } else { h };
        }
        if end.is_some() {
            *last.at_mut(entry(segment)) = h;
        }
    }
}

/// Each kind of cut of a lane of 5 steps or more, forward and in reverse.
pub fn cuts(len: usize) -> Vec<Options<3>> {
    let plain = Options::along(1);
    let offsets = Some(vec![0, 0, 1, len as i32 - 3, len as i32 - 3, len as i32 - 1]);
    let mut mask = Random::new(70).mask([1, len, 1], len as i64 / 2);
    mask.values[1] = 1.;
    let cuts = [
        Options { offsets: offsets.clone(), ..plain.clone() },
        Options { offsets: offsets.clone(), restarts: Some(mask.clone()), ..plain.clone() },
        Options { restarts: Some(mask), ..plain.clone() },
        Options { offsets: offsets.clone(), chunk: Some(len - 2), ..plain.clone() },
        Options { offsets, segment_chunk: Some(len / 2), ..plain.clone() },
        plain,
    ];
    cuts.into_iter()
        .flat_map(|cut| [false, true].map(|reverse| Options { reverse, ..cut.clone() }))
        .collect()
}
