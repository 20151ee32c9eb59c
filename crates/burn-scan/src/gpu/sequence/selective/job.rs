//! A call's tensors, and the one scratch buffer that keeps its kernels within eight bindings.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::spans::{self, Spans, TILE};
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::{Refusal, Result};
use crate::call::{SelectiveCall, SelectiveInputs, SelectiveSizes, SequenceModel, Spec};
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tensor::{FlatTensor, buffer, scratch, sizes};
use crate::gpu::device::view::FlatViewLaunch;

/// States lie in vectors of this many.
pub(super) const QUAD: usize = 4;

pub(super) type Quad<A> = Vector<A, Const<QUAD>>;

/// Where each part of the workspace begins, in elements.
///
/// The first three are `[rows, states / 4, channels, 4]`, so that neighbouring units touch
/// neighbouring memory. The others are `[rows, states]`.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// In one round. Those past the call's last are zero.
    pub states: usize,
    /// The gradient of the states has a row for each span. So has the part at 0, which holds the
    /// initial states and later the gradient of `a`.
    pub of_states: usize,
    /// The states at the start of each tile.
    pub checkpoints: usize,
    /// For each cube's channels, the gradients of `b` and then of `c`.
    pub partial_sums: usize,
    /// `a`, `b`, `c` and the restarts follow each other.
    pub a: usize,
    pub end: usize,
}

impl Layout {
    /// Takes as many states in a round as a buffer holds.
    pub fn new(call: &SelectiveCall, inputs: &[Spec], limits: Limits) -> Result<Self> {
        let ((sizes, [_, last]), inputs) =
            (call.describe_forward(inputs)?, call.inputs.name(inputs));
        let ([sequence_count, spans], accumulator) =
            (spans::count(&sizes, inputs.offsets.is_some()), last.dtype);
        let lay_out = |states: usize| {
            let kept = |elements: usize| if inputs.is_gradient() { elements * states } else { 0 };
            let rows_of_b = sizes.steps() * sizes.groups;
            let cubes = sizes.channels_in_group().div_ceil(channels_in_cube(accumulator));
            let has_span_rows = inputs.is_gradient() || inputs.state.is_some();
            let of_states = if has_span_rows { spans * sizes.channels * states } else { 0 };
            let checkpoints = of_states + kept(spans * sizes.channels);
            let partial_sums =
                checkpoints + kept((sizes.steps() / TILE + sequence_count) * sizes.channels);
            let a = partial_sums + kept(cubes * 2 * rows_of_b);
            let restarts = inputs.restarts.map_or(0, |_| sizes.steps());
            let end = a + (sizes.channels + 2 * rows_of_b + restarts) * states;
            Layout { states, of_states, checkpoints, partial_sums, a, end }
        };
        let most = limits.addressable_elements(accumulator);
        let at_seams = (spans - sequence_count) * sizes.channels;
        let fits = |layout: &Layout| layout.end.max(at_seams * layout.states) <= most;
        let widest = match sizes.states {
            ..=QUAD => QUAD,
            // Halves then need wide copies of two gradients, and smaller checkpoints make up for it.
            17.. if inputs.is_gradient() && inputs.u.dtype.size() == 2 => 8,
            _ => 16,
        };
        [widest, QUAD].map(lay_out).into_iter().find(fits).ok_or_else(|| {
            Refusal(format!("the scratch for {sizes:?} is more than a buffer of {most} elements, which is this device's limit"))
        })
    }
}

pub(super) struct SelectiveJob<'a> {
    pub sizes: SelectiveSizes,
    pub inputs: SelectiveInputs<&'a CubeTensor>,
    pub reverse: bool,
    pub accumulator: DType,
    pub limits: Limits,
    pub spans: Spans,
    pub layout: Layout,
    pub workspace: CubeTensor,
}

/// The channels in a cube of the backward pass, whose sums must fit 16 KiB of shared memory.
pub(super) fn channels_in_cube(accumulator: DType) -> usize {
    256 / accumulator.size()
}

impl<'a> SelectiveJob<'a> {
    pub fn new(call: &SelectiveCall, inputs: &'a [CubeTensor], limits: Limits) -> Result<Self> {
        let specs = Vec::from_iter(inputs.iter().map(Spec::of));
        let ((sizes, [_, last]), layout) =
            (call.describe_forward(&specs)?, Layout::new(call, &specs, limits)?);
        let inputs = call.inputs.name(inputs);
        let sequences = &inputs.sequences;
        let accumulator = last.dtype;
        let spans = spans::plan(inputs.u, &sizes, sequences, call.reverse, limits);
        let workspace = scratch(inputs.u, layout.end, accumulator);
        let reverse = call.reverse;
        Ok(Self { sizes, inputs, reverse, accumulator, limits, spans, layout, workspace })
    }

    pub fn rounds(&self) -> usize {
        self.sizes.states.div_ceil(self.layout.states)
    }

    /// A unit for each channel of each span.
    pub fn walkers(&self) -> usize {
        self.spans.count * self.sizes.channels
    }

    pub fn bind_shape(&self, first_state: usize) -> ShapeLaunch {
        let (sizes, layout) = (&self.sizes, &self.layout);
        let b = layout.a + sizes.channels * layout.states;
        ShapeLaunch::new(
            buffer(&self.spans.table),
            self.spans.count,
            sizes.channels,
            sizes.groups,
            sizes.channels_in_group(),
            u32::from(self.inputs.sequences.state.is_some()),
            u32::from(self.inputs.of_last.is_some()),
            sizes.states,
            first_state,
            u32::from(self.reverse),
            layout.of_states,
            layout.checkpoints,
            layout.partial_sums,
            layout.a,
            b,
            sizes.steps() * sizes.groups * layout.states,
            layout.states,
            self.inputs.sequences.restarts.is_some(),
        )
    }
}

/// A tensor broadcast to `full`, in row-major order.
pub(super) fn broadcast<E: Numeric>(
    tensor: &CubeTensor,
    full: &[usize],
) -> FlatViewLaunch<E, Const<1>> {
    FlatTensor::broadcast(tensor, &DimOrder::rows(full), full).view(1)
}

pub(super) fn rows<E: Numeric>(tensor: &CubeTensor) -> FlatViewLaunch<E, Const<1>> {
    broadcast(tensor, sizes(tensor))
}

/// The kernels' side of a [`SelectiveJob`] in one round.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Shape {
    pub table: Box<[u32]>,
    pub spans: usize,
    pub channels: usize,
    pub groups: usize,
    pub channels_in_group: usize,
    pub has_initial: u32,
    pub has_of_last: u32,
    pub all_states: usize,
    pub first_state: usize,
    pub reverse: u32,
    pub of_states: usize,
    pub checkpoints: usize,
    pub partial_sums: usize,
    pub a: usize,
    pub b: usize,
    pub size_of_b: usize,
    #[cube(comptime)]
    pub states: usize,
    #[cube(comptime)]
    pub has_restarts: bool,
}

#[cube]
impl Shape {
    /// Where a step's `b` begins. Its `c` is `size_of_b` further on.
    pub fn row_of_b(&self, step: usize, group: usize) -> usize {
        self.b + (step * self.groups + group) * comptime![self.states]
    }

    pub fn row_of_restarts(&self, step: usize) -> usize {
        self.b + 2 * self.size_of_b + step * comptime![self.states]
    }

    /// Where the initial states begin, or if `backward` the gradient of the last ones.
    pub fn edges(&self, #[comptime] backward: bool) -> usize {
        if backward { self.of_states } else { 0usize.runtime() }
    }

    /// An element's place in `[rows, states / 4, channels, 4]`.
    pub fn place(&self, row: usize, channel: usize, state: usize) -> usize {
        ((row * comptime![self.states / QUAD] + state / QUAD) * self.channels + channel) * QUAD
            + state % QUAD
    }

    /// Whether one of this round's states is one of the call's.
    pub fn has_state(&self, state: usize) -> bool {
        self.first_state + state < self.all_states
    }

    /// Where one of this round's states lies in one of the call's tensors.
    pub fn flat_state(&self, row: usize, state: usize) -> usize {
        row * self.all_states + self.first_state + state
    }
}
