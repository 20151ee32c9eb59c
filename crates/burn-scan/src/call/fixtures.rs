//! Calls for the kernels' own tests, which choose what the public API does not let a caller choose.

use burn_core::tensor::{BoolStore, DType, TensorData};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::algebra::OperatorId;
use crate::algebra::dtype::integer_range;
use crate::call::{
    AttentionCall, AttentionInputs, Call, ConvolutionCall, ConvolutionInputs, CrossEntropyCall,
    Dims, EdgePass, EdgesCall, Ignored, IndexAction, IndexCall, IndexRule, LogProbsCall, Reduce,
    ReduceCall, Reduction, ScanCall, SelectiveCall, SelectiveInputs, SequenceModel, Sequences,
    SortCall, Spec,
};

pub(crate) struct Fixture {
    pub call: Call,
    pub inputs: Vec<TensorData>,
}

/// Values in `[0, 1)` with no pattern that a tile could follow.
fn noise(shape: &[usize], seed: u64) -> impl Iterator<Item = f32> {
    let step = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(seed), step).skip(2);
    states.take(shape.iter().product()).map(|state| (state >> 40) as f32 / (1 << 24) as f32)
}

fn values(shape: &[usize], seed: u64, dtype: DType) -> TensorData {
    let scale = if dtype.is_float() { 1. } else { 50. };
    let values: Vec<f32> = noise(shape, seed).map(|value| scale * (2. * value - 1.)).collect();
    TensorData::new(values, shape.to_vec()).convert_dtype(dtype)
}

impl Fixture {
    /// A reverse scan along dim 1 with every input and output, and restarts if there is a `mask`.
    pub fn scan(
        operator: OperatorId,
        shape: [usize; 3],
        dtype: DType,
        mask: Option<BoolStore>,
    ) -> Self {
        let signature = operator.signature();
        let call = ScanCall {
            reverse: true,
            outputs: signature.outputs,
            ..ScanCall::new(operator, Dims::only(1), dtype)
        };
        let input = |(&name, seed): (&&str, u64)| {
            // A recurrence may read its initial state at any step, so a lane must have only one.
            let is_constant = operator == OperatorId::Recurrence && name == "initial";
            let steps = if is_constant { 1 } else { shape[1] };
            values(&[shape[0], steps, shape[2]], seed, dtype)
        };
        let mut inputs = Vec::from_iter(signature.inputs.iter().zip(0..).map(input));
        inputs.extend(mask.map(|store| {
            let restarts: Vec<bool> = noise(&shape, 9).map(|value| value < 0.002).collect();
            TensorData::new(restarts, shape).convert_dtype(DType::Bool(store))
        }));
        Self { call: Call::Scan(call), inputs }
    }

    /// A scan of about `elements`, in a few lanes that are long, with seeded shape and options.
    pub fn random_scan(operator: OperatorId, seed: u64, elements: usize, dtype: DType) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let (outer, inner) = (random.random_range(1..3), [1, 2, 5, 67][random.random_range(0..4)]);
        let len = random.random_range(elements * 3 / 4..elements) / (outer * inner);
        let (shape, signature) = ([outer, len, inner], operator.signature());
        let call = ScanCall {
            exclusive: random.random(),
            reverse: random.random(),
            chunk: random.random_bool(0.25).then(|| random.random_range(len / 2..len)),
            outputs: signature.outputs,
            ..ScanCall::new(operator, Dims::only(1), dtype)
        };
        let mut input = |place: usize| {
            // Factors near 1 carry a state from one end of the lane to the other.
            let is_factor = place > 0 || operator == OperatorId::Product;
            let (centre, spread) = if is_factor { (1., 0.002) } else { (0., 2.) };
            let shape =
                if signature.inputs[place] == "initial" { [outer, 1, inner] } else { shape };
            let values =
                noise(&shape, random.random()).map(|value| match signature.inputs[place] {
                    // Mostly zero, or the differences between two backends' `exp` would add up.
                    "log_a" => 0.1 * (value - 0.5) * f32::from((value - 0.5).abs() > 0.495),
                    _ => centre + spread * (value - 0.5),
                });
            TensorData::new(values.collect(), shape).convert_dtype(dtype)
        };
        let mut inputs = Vec::from_iter((0..signature.inputs.len()).map(&mut input));
        if random.random_bool(0.3) {
            let restarts = noise(&shape, seed).map(|value| value * (len as f32) < 2.);
            let mask = TensorData::new(restarts.collect(), shape);
            inputs.push(mask.convert_dtype(DType::Bool(BoolStore::Native)));
        }
        Self { call: Call::Scan(call), inputs }
    }

    /// Factors near 1, or odd, which carry a state from one end of a lane to the other. An optional
    /// input has one step, or is left out.
    pub fn scan_of_factors(
        operator: OperatorId,
        shape: [usize; 3],
        dtype: DType,
        random: &mut StdRng,
    ) -> Self {
        let signature = operator.signature();
        let inputs = 0..random.random_range(signature.required_inputs..=signature.inputs.len());
        let input = |place: usize| {
            let shape =
                if place < signature.required_inputs { shape } else { [shape[0], 1, shape[2]] };
            let factor = |value: f32| {
                if dtype.is_float() {
                    return 0.999 + 0.002 * value;
                }
                let [lowest, highest] =
                    integer_range(dtype).map(|bound| bound.clamp(-10_000, 20_000) as f32);
                lowest + (value * (highest - lowest - 1.) / 2.).floor() * 2. + 1.
            };
            TensorData::new(noise(&shape, random.random()).map(factor).collect(), shape)
                .convert_dtype(dtype)
        };
        Self {
            call: Call::Scan(ScanCall::new(operator, Dims::only(1), dtype)),
            inputs: inputs.map(input).collect(),
        }
    }

    /// Skewed indices along dim 1 of a table of `shape`.
    pub fn index(action: IndexAction, shape: [usize; 3], items: usize, dtype: DType) -> Self {
        let indices: Vec<i32> =
            noise(&[items], 9).map(|value| (value.powi(3) * shape[1] as f32) as i32).collect();
        let (table, added) =
            (values(&shape, 0, dtype), values(&[shape[0], items, shape[2]], 1, dtype));
        let mut inputs = match action {
            IndexAction::Read => vec![table],
            IndexAction::AddToZeros { .. } => vec![added],
            IndexAction::ReadWon => {
                let winners = noise(&shape, 2).map(|value| (value * items as f32) as i32);
                vec![table, TensorData::new(winners.collect(), shape)]
            }
        };
        inputs.push(TensorData::new(indices, [items]));
        Self { call: Call::Index(IndexCall { action, dim: 1, rule: IndexRule::default() }), inputs }
    }

    /// A reduction at such indices, with its winners.
    pub fn reduce(reduction: Reduction, shape: [usize; 3], items: usize, dtype: DType) -> Self {
        let added = Self::index(IndexAction::AddToZeros { len: shape[1] }, shape, items, dtype);
        let winners = reduction.reduce.selects();
        Self {
            call: Call::Reduce(ReduceCall {
                reduction,
                dim: 1,
                rule: IndexRule::default(),
                winners,
            }),
            inputs: [vec![values(&shape, 0, dtype)], added.inputs].concat(),
        }
    }

    pub fn add(shape: [usize; 3], items: usize, dtype: DType) -> Self {
        Self::reduce(Reduction::ADD, shape, items, dtype)
    }

    /// A read, its gradient, and a sum at such indices.
    pub fn indexing(shape: [usize; 3], items: usize, dtype: DType) -> [Self; 3] {
        let [read, gradient] = [IndexAction::Read, IndexAction::AddToZeros { len: shape[1] }]
            .map(|action| Self::index(action, shape, items, dtype));
        [read, gradient, Self::add(shape, items, dtype)]
    }

    /// Every reduction of such indices, with its winners, and in turn with and without the table.
    pub fn reductions(shape: [usize; 3], items: usize, dtype: DType) -> impl Iterator<Item = Self> {
        use Reduce::*;
        [Mean, Sum, Max, Min, Last].into_iter().zip([true, false].into_iter().cycle()).map(
            move |(reduce, include_self)| {
                Self::reduce(reduce.include_self(include_self), shape, items, dtype)
            },
        )
    }

    /// Both passes of a reverse selective scan with every input, packed as two sequences and a rest.
    pub fn selective([len, channels, states]: [usize; 3], mask: BoolStore) -> [Self; 2] {
        let (of_u, of_b, of_states) = ([1, len, channels], [1, len, states], [2, channels, states]);
        let restarts =
            TensorData::new(noise(&[len], 9).map(|value| value < 0.01).collect(), [1, len, 1]);
        let offsets = TensorData::from([0, 3, len as i32 - 2]);
        let (state, restarts) =
            (values(&of_states, 5, DType::F32), restarts.convert_dtype(DType::Bool(mask)));
        let named = SelectiveInputs {
            u: values(&of_u, 0, DType::F32),
            // States decay.
            delta: TensorData::new(noise(&of_u, 1).collect(), of_u),
            a: TensorData::new(
                noise(&of_states[1..], 2).map(|rate| -rate).collect(),
                [channels, states],
            ),
            b: values(&of_b, 3, DType::F32),
            c: values(&of_b, 4, DType::F32),
            sequences: Sequences::new(Some(state), Some(offsets), Some(restarts)),
        };
        let (given, inputs) = named.pack();
        Self::both_passes(SelectiveCall { reverse: true, dtype: DType::F32, inputs: given }, inputs)
    }

    /// A smoothed loss of `[rows, classes]` that ignores class 1, and the call for its gradient.
    pub fn cross_entropy(shape: [usize; 2], dtype: DType, per_row: bool) -> [Self; 2] {
        let ignored = Ignored::default().with(1).expect("room");
        let call = CrossEntropyCall { ignored, smoothing: 0.1, per_row, gradient: false };
        let labels = noise(&shape[..1], 1).map(|value| (value * shape[1] as f32) as i32);
        let inputs = vec![values(&shape, 0, dtype), TensorData::new(labels.collect(), [shape[0]])];
        let forward = Self { call: Call::CrossEntropy(call), inputs };
        let outputs = forward.outputs();
        let saved = outputs.iter().rev().map(|spec| values(spec.sizes(), 2, spec.dtype));
        let inputs = forward.inputs.iter().cloned().chain(saved).collect();
        [
            forward,
            Self { call: Call::CrossEntropy(CrossEntropyCall { gradient: true, ..call }), inputs },
        ]
    }

    /// The log-probabilities of two classes in each row of `[rows, classes]`, and the call for their gradient.
    pub fn log_probs(shape: [usize; 2]) -> [Self; 2] {
        let call = LogProbsCall { rule: IndexRule::default(), upstream: None };
        let picks = [shape[0], 2];
        let indices = noise(&picks, 1).map(|value| (value * shape[1] as f32) as i32);
        let inputs = vec![values(&shape, 0, DType::F32), TensorData::new(indices.collect(), picks)];
        let forward = Self { call: call.into(), inputs };
        let saved =
            [3, 0, 1, 2].map(|output| values(forward.outputs()[output].sizes(), 2, DType::F32));
        let inputs = [&forward.inputs[..], &saved].concat();
        [forward, Self { call: LogProbsCall { upstream: Some([true; 3]), ..call }.into(), inputs }]
    }

    /// Attention under the rule with the most inputs, on packed sequences, and the call for its gradient.
    pub fn attention(sizes: [usize; 4]) -> [Self; 2] {
        Self::packed_attention(sizes, &[0, 3, sizes[0] as i32 / 2])
    }

    pub fn packed_attention(
        [len, value_heads, keys, columns]: [usize; 4],
        offsets: &[i32],
    ) -> [Self; 2] {
        // Small keys and gates near 1 keep the state in range.
        let small = |shape: [usize; 4], seed: u64| {
            TensorData::new(
                noise(&shape, seed).map(|value| (value - 0.6) / keys as f32).collect(),
                shape,
            )
        };
        let state = values(&[offsets.len() - 1, value_heads, keys, columns], 0, DType::F32);
        let named = AttentionInputs {
            q: small([1, len, 1, keys], 1),
            k: small([1, len, 1, keys], 2),
            v: values(&[1, len, value_heads, columns], 3, DType::F32),
            log_decay: Some(small([1, len, value_heads, keys], 4)),
            beta: Some(values(&[1, len, value_heads, 1], 5, DType::F32)),
            sequences: Sequences::new(Some(state), Some(offsets.into()), None),
        };
        let (given, inputs) = named.pack();
        Self::both_passes(AttentionCall { scale: 0.5, inputs: given }, inputs)
    }

    /// A convolution with every input, and the call for its gradient.
    pub fn convolution([len, channels]: [usize; 2]) -> [Self; 2] {
        let state = values(&[2, 3, channels], 3, DType::F32);
        let named = ConvolutionInputs {
            x: values(&[1, len, channels], 0, DType::F32),
            weight: values(&[channels, 4], 1, DType::F32),
            bias: Some(values(&[channels], 2, DType::F32)),
            sequences: Sequences::new(Some(state), Some([0, 2, len as i32 / 2].into()), None),
        };
        let (given, inputs) = named.pack();
        Self::both_passes(ConvolutionCall { silu: true, inputs: given }, inputs)
    }

    /// A weighted, tracked maximum along edges between the rows of `shape`, and the calls for both gradients.
    pub fn edges(shape: [usize; 3], edges: usize) -> [Self; 3] {
        let ends = |seed: u64| {
            TensorData::new(
                noise(&[edges], seed)
                    .map(|value| (value.powi(3) * shape[0] as f32) as i32)
                    .collect(),
                [edges],
            )
        };
        let winners = TensorData::new(
            noise(&shape, 5).map(|value| (value * edges as f32) as i32).collect(),
            shape,
        );
        let inputs = [
            values(&shape, 0, DType::F32),
            ends(1),
            ends(2),
            values(&[edges, shape[1]], 3, DType::F32),
        ];
        [
            (EdgePass::Forward { winners: true }, vec![]),
            (EdgePass::OfX { nodes: shape[0] }, vec![winners.clone()]),
            (EdgePass::OfWeights, vec![values(&shape, 4, DType::F32), winners]),
        ]
        .map(|(pass, more)| {
            let call = EdgesCall {
                pass,
                reduce: Reduce::Max,
                rows: shape[0],
                rule: IndexRule::default(),
                bags: false,
                weighted: true,
            };
            Self { call: call.into(), inputs: [&inputs[..], &more].concat() }
        })
    }

    pub fn sort(shape: [usize; 2], k: usize, dtype: DType) -> Self {
        let call = SortCall { k, descending: true, position_dtype: DType::I32 };
        Self { call: Call::Sort(call), inputs: vec![values(&shape, 0, dtype)] }
    }

    /// A model's forward pass, and its backward pass from a gradient of each output.
    fn both_passes(mut call: impl SequenceModel, inputs: Vec<TensorData>) -> [Self; 2] {
        let forward = Self { call: call.into(), inputs };
        let upstream =
            forward.outputs().into_iter().map(|output| values(output.sizes(), 9, output.dtype));
        let inputs = forward.inputs.iter().cloned().chain(upstream).collect();
        (call.sequences().of_output, call.sequences().of_last) = (Some(()), Some(()));
        [forward, Self { call: call.into(), inputs }]
    }

    /// The calls that are neither scans nor at indices, along dim 1 of a `shape` with 3 steps.
    #[cfg(feature = "wgpu")]
    pub fn short_calls([outer, inner]: [usize; 2]) -> [Self; 4] {
        use crate::call::{InterleaveCall, RecurrenceInputs, RecurrenceStepCall, SearchCall};

        let input = |len: usize, seed: u64| values(&[outer, len, inner], seed, DType::F32);
        let sorted = (0..outer * 3 * inner).map(|place| (place % inner) as f32 / inner as f32);
        let interleave = |splits: bool| InterleaveCall { dim: 1, ends: [1, 0], ways: 2, splits };
        [
            Self {
                call: Call::RecurrenceStep(RecurrenceStepCall {
                    dim: 1,
                    reverse: false,
                    dtype: DType::F32,
                    inputs: RecurrenceInputs {
                        b: (),
                        a: (),
                        sequences: Sequences::new(Some(()), Some(()), None),
                    },
                }),
                inputs: vec![input(3, 0), input(3, 1), input(3, 2), TensorData::from([0, 1, 2, 3])],
            },
            Self {
                call: Call::Search(SearchCall { counts_equal: false, dtype: DType::I32 }),
                inputs: vec![TensorData::new(sorted.collect(), [outer, 3, inner]), input(3, 0)],
            },
            Self { call: Call::Interleave(interleave(true)), inputs: vec![input(3, 0)] },
            Self {
                call: Call::Interleave(interleave(false)),
                inputs: Vec::from([0, 1, 2].map(|seed| input(1, seed))),
            },
        ]
    }

    pub fn outputs(&self) -> Vec<Spec> {
        let spec = |data: &TensorData| Spec { shape: data.shape().clone(), dtype: data.dtype() };
        self.call.outputs(&Vec::from_iter(self.inputs.iter().map(spec))).expect("a valid call")
    }
}
