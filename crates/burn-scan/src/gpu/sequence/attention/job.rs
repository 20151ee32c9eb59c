//! A call's tensors.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::copy::copy_columns;
use super::shape::Shape;
use crate::algebra::dtype::accumulator;
use crate::call::shared::refusal::Result;
use crate::call::{AttentionCall, AttentionInputs, AttentionSizes, SequenceModel, Spec};
use crate::gpu::arithmetic::math::exp;
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tensor::{FlatTensor, matrix, sequence, sizes, vector_dividing};
use crate::gpu::device::view::FlatView;

pub(super) struct AttentionJob<'a> {
    pub call: &'a AttentionCall,
    pub inputs: AttentionInputs<&'a CubeTensor>,
    pub sizes: AttentionSizes,
    pub wide: DType,
    /// The most columns in a vector.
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

        let shape = Shape::choose(call, &sizes, wide, vector, limits)?;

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
