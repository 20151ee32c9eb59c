//! A call's tensors, and how a cube's units share a state.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::copy::copy_columns;
use crate::algebra::dtype::accumulator;
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{AttentionCall, AttentionInputs, AttentionSizes, SequenceModel, Spec};
use crate::gpu::arithmetic::math::exp;
use crate::gpu::device::limits::{Limits, UNITS};
use crate::gpu::device::tensor::{FlatTensor, matrix, sequence, sizes, vector_dividing};
use crate::gpu::device::view::FlatView;

/// The most keys whose part of a vector of columns one unit holds, forward and backward. The backward walks
/// need more registers for other things.
const KEYS_IN_UNIT: [usize; 2] = [16, 8];
const MOST_STAGED_TOKENS: usize = 8;

/// What the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub keys_in_unit: usize,
    /// The units that share a vector of columns: a power of two.
    pub team: usize,
    /// The tokens whose `q`, `k` and gates are in shared memory at once.
    pub staged_tokens: usize,
    /// Whether slow gates are [deferred](super::gates). They do not drift in f64.
    pub defers: bool,
    /// Where the staged keys that are added to the state begin. The delta rule also reads the state with its
    /// keys, and with deferred gates those are another copy.
    pub written_keys: usize,
}

impl Shape {
    pub fn new(
        call: &AttentionCall,
        keys: usize,
        wide: DType,
        vector: usize,
        limits: Limits,
    ) -> Result<Self> {
        let most_keys = KEYS_IN_UNIT[usize::from(call.inputs.is_gradient())];
        let keys_in_unit = keys.next_power_of_two().clamp(4, most_keys);
        let team = keys.div_ceil(keys_in_unit).next_power_of_two();
        // Two vectors of partial sums for each unit, and a word for the window's length.
        let room = limits.shared_bytes - 2 * UNITS * vector * wide.size() - 16;
        let defers = call.inputs.log_decay.is_some() && wide != DType::F64;
        let copies = usize::from(defers && call.inputs.beta.is_some());
        let keys_that_fit = (room / ((3 + copies) * wide.size())).min(UNITS * KEYS_IN_UNIT[1]);
        let staged_tokens = (keys_that_fit / (team * keys_in_unit)).min(MOST_STAGED_TOKENS);
        require!(
            staged_tokens > 0,
            "heads of {keys} keys do not fit in {} bytes of shared memory, which hold {} keys",
            limits.shared_bytes,
            1 << keys_that_fit.ilog2()
        );
        let written_keys = copies * staged_tokens * team * keys_in_unit;
        Ok(Self { keys_in_unit, team, staged_tokens, defers, written_keys })
    }

    pub fn padded_keys(&self) -> usize {
        self.team * self.keys_in_unit
    }
}

pub(super) struct AttentionJob<'a> {
    pub call: &'a AttentionCall,
    pub inputs: AttentionInputs<&'a CubeTensor>,
    pub sizes: AttentionSizes,
    pub wide: DType,
    /// The columns in a vector.
    pub vector: usize,
    pub shape: Shape,
    pub limits: Limits,
    /// On a device with few bindings, each head's gates and then its `beta`, in one tensor.
    joined_gates: Option<CubeTensor>,
}

impl<'a> AttentionJob<'a> {
    pub fn new(call: &'a AttentionCall, inputs: &'a [CubeTensor], limits: Limits) -> Result<Self> {
        let (sizes, _) = call.describe_forward(&Vec::from_iter(inputs.iter().map(Spec::of)))?;
        let inputs = call.inputs.name(inputs);
        let wide = accumulator(inputs.v.dtype, inputs.v.dtype);

        let tokens = [Some(inputs.v), inputs.of_output]
            .map(|tensor| (tensor, sizes.of_tokens(sizes.values)));
        let states = [inputs.state, inputs.of_last]
            .map(|tensor| (tensor.filter(|_| sizes.entries > 0), sizes.of_states()));
        let columns = tokens
            .into_iter()
            .chain(states)
            .filter_map(|(tensor, full)| Some(FlatTensor::rows(tensor?, &full)));
        let widest = vector_dividing(if wide == DType::F64 { 1 } else { 4 }, &[sizes.values]);
        let vector = columns.fold(widest, |most, tensor| tensor.vector_up_to(most));

        // Narrower vectors leave more shared memory for the keys.
        let shape_for =
            |vector: usize| Ok((Shape::new(call, sizes.keys, wide, vector, limits)?, vector));
        let (shape, vector) = shape_for(vector).or_else(|_: Refusal| shape_for(1))?;

        let mut job = Self { call, inputs, sizes, wide, vector, shape, limits, joined_gates: None };
        if let (Some(log_decay), Some(beta), ..0) =
            (job.inputs.log_decay, job.inputs.beta, job.spare_bindings())
        {
            let joined =
                matrix(beta, [sizes.batch * sizes.len * sizes.value_heads, sizes.gates + 1], wide);
            for (tensor, width, first) in [(log_decay, sizes.gates, 0), (beta, 1, sizes.gates)] {
                copy_columns(
                    &FlatTensor::rows(tensor, &sizes.of_tokens(width)),
                    &joined,
                    [width, sizes.gates + 1, first],
                    limits,
                );
            }
            job.joined_gates = Some(joined);
        }
        Ok(job)
    }

    /// How many bindings a walk leaves for a first state. Its others are CubeCL's own, `q`, `k`, `v`, the
    /// carried state, its output, and the optional inputs.
    pub fn spare_bindings(&self) -> isize {
        let optional =
            [self.inputs.log_decay, self.inputs.beta, self.inputs.offsets].iter().flatten().count();
        self.limits.buffers.min(16) as isize - 6 - optional as isize
            + isize::from(self.joined_gates.is_some())
    }

    /// The first state, unless it has no elements to bind.
    pub fn state(&self) -> Option<&'a CubeTensor> {
        self.inputs.state.filter(|_| self.sizes.entries > 0)
    }

    /// The batch's, or the segments and then what follows the last.
    pub fn sequences(&self) -> usize {
        self.sizes.entries + usize::from(self.inputs.offsets.is_some())
    }

    /// Also gives the types `Q`, `K`, `G` and `B`.
    pub fn bind_heads<Q: Numeric, K: Numeric, G: Numeric, B: Numeric>(
        &self,
        with_queries: bool,
        with_beta: bool,
    ) -> (HeadsLaunch<Q, K, G, B>, [DType; 4]) {
        let (AttentionInputs { q, k, beta, .. }, own) = (&self.inputs, self.sizes);
        let is_joined = self.joined_gates.is_some();
        let gates = match &self.joined_gates {
            Some(joined) => Some(FlatTensor::rows(joined, sizes(joined))),
            None => self
                .inputs
                .log_decay
                .map(|gates| FlatTensor::rows(gates, &own.of_tokens(own.gates))),
        };
        let beta = beta
            .filter(|_| with_beta && !is_joined)
            .map(|beta| FlatTensor::rows(beta, &own.of_tokens(1)));
        let dtype = |tensor: &Option<FlatTensor>| {
            tensor.as_ref().map_or(self.wide, |flat| flat.tensor.dtype)
        };
        let dtypes = [q.dtype, k.dtype, dtype(&gates), dtype(&beta)];
        let heads = HeadsLaunch::new(
            sequence(with_queries.then(|| FlatTensor::rows(q, sizes(q)).view(1))),
            FlatTensor::rows(k, sizes(k)).view(1),
            sequence(gates.map(|gates| gates.view(1))),
            sequence(beta.map(|beta| beta.view(1))),
            own.keys,
            own.value_heads,
            own.group(),
            own.gates + usize::from(is_joined),
            usize::from(own.gates > 1),
        );
        (heads, dtypes)
    }
}

/// The inputs that all columns of a state share. A `row` counts the value heads of all tokens.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Heads<Q: Numeric, K: Numeric, G: Numeric, B: Numeric> {
    q: Sequence<FlatView<Q, Const<1>>>,
    k: FlatView<K, Const<1>>,
    log_decay: Sequence<FlatView<G, Const<1>>>,
    /// Without this, a `beta` is the last column of `log_decay`.
    beta: Sequence<FlatView<B, Const<1>>>,
    pub keys: usize,
    pub value_heads: usize,
    group: usize,
    gate_pitch: usize,
    /// 0 if all keys share a gate.
    gate_stride: usize,
}

#[cube]
impl<Q: Numeric, K: Numeric, G: Numeric, B: Numeric> Heads<Q, K, G, B> {
    pub fn query<A: Float>(&self, row: usize, key: usize) -> A {
        A::cast_from(self.q[0usize].element(row / self.group * self.keys + key))
    }

    pub fn key<A: Float>(&self, row: usize, key: usize) -> A {
        A::cast_from(self.k.element(row / self.group * self.keys + key))
    }

    /// The logarithm of a gate.
    pub fn log_decay<A: Float>(&self, row: usize, key: usize) -> A {
        A::cast_from(self.log_decay[0usize].element(row * self.gate_pitch + key * self.gate_stride))
    }

    pub fn gate<A: Float>(&self, row: usize, key: usize) -> A {
        let mut gate = A::from_int(1);
        if self.log_decay.len().comptime() > 0 {
            gate = exp::<A>(self.log_decay::<A>(row, key));
        }
        gate
    }

    pub fn beta<A: Float>(&self, row: usize) -> A {
        if self.beta.len().comptime() > 0 {
            A::cast_from(self.beta[0usize].element(row))
        } else {
            A::cast_from(self.log_decay[0usize].element((row + 1) * self.gate_pitch - 1))
        }
    }
}
