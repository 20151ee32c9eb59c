//! A call's tensors, and how a kernel reads an extended sequence.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::algebra::dtype::accumulator;
use crate::call::shared::refusal::Result;
use crate::call::{ConvolutionCall, ConvolutionInputs, ConvolutionSizes, SequenceModel, Spec};
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tensor::{FlatTensor, sequence, sizes, vector_dividing};
use crate::gpu::device::view::FlatView;
use crate::gpu::scan::offsets::{Segments, bind_segments};

pub(super) struct ConvolutionJob<'a> {
    pub silu: bool,
    pub inputs: ConvolutionInputs<&'a CubeTensor>,
    pub sizes: ConvolutionSizes,
    pub wide: DType,
    /// The channels in a vector.
    pub vector: usize,
    pub limits: Limits,
}

impl<'a> ConvolutionJob<'a> {
    pub fn new(call: &ConvolutionCall, inputs: &'a [CubeTensor], limits: Limits) -> Result<Self> {
        let (sizes, _) = call.describe_forward(&Vec::from_iter(inputs.iter().map(Spec::of)))?;
        let inputs = call.inputs.name(inputs);
        let wide = accumulator(inputs.x.dtype, inputs.x.dtype);
        let mut job = Self { silu: call.silu, inputs, sizes, wide, vector: 1, limits };

        let others =
            [inputs.of_output.map(whole), job.states(inputs.state), job.states(inputs.of_last)];
        let widest = vector_dividing(whole(job.inputs.x).vector(), &[sizes.channels]);
        job.vector = others.iter().flatten().fold(widest, |most, tensor| tensor.vector_up_to(most));
        Ok(job)
    }

    /// The rows in all the states.
    pub fn state_rows(&self) -> usize {
        self.sizes.entries * (self.sizes.width - 1)
    }

    /// A tensor broadcast to the states, unless those have no elements to bind.
    pub fn states(&self, tensor: Option<&'a CubeTensor>) -> Option<FlatTensor<'a>> {
        tensor
            .filter(|_| self.state_rows() > 0)
            .map(|tensor| FlatTensor::rows(tensor, &self.sizes.of_states()))
    }

    pub fn vectors(&self) -> usize {
        self.sizes.channels / self.vector
    }

    /// Also gives the types `I` and `W` of the offsets.
    pub fn bind_layout<I: Numeric>(&self) -> (LayoutLaunch<I>, [DType; 2]) {
        let ConvolutionSizes { batch, len, width, entries, .. } = self.sizes;
        let (segments, dtypes) = bind_segments(self.inputs.offsets, batch, len);
        (LayoutLaunch::new(segments, batch * len, entries, width - 1, self.vectors()), dtypes)
    }

    /// Also gives the types `X` and `S`.
    pub fn bind_extended<X: Numeric, S: Numeric, N: Size>(
        &self,
    ) -> (ExtendedLaunch<X, S, N>, [DType; 2]) {
        let (x, state) = (self.inputs.x, self.inputs.state);
        let view = self.states(state).map(|state| state.view(self.vector));
        (
            ExtendedLaunch::new(whole(x).view(self.vector), sequence(view)),
            [x.dtype, state.unwrap_or(x).dtype],
        )
    }
}

pub(super) fn whole(tensor: &CubeTensor) -> FlatTensor<'_> {
    FlatTensor::rows(tensor, sizes(tensor))
}

#[derive(CubeType, CubeLaunch)]
pub(super) struct Layout<I: Numeric> {
    pub segments: Segments<I>,
    pub tokens: usize,
    pub entries: usize,
    /// The rows in a state.
    pub history: usize,
    /// In a row.
    pub vectors: usize,
}

/// A sequence's number, and its tokens. Even malformed offsets give tokens that exist.
#[derive(CubeType, Clone, Copy)]
pub(super) struct Bounds {
    pub sequence: usize,
    pub start: usize,
    pub end: usize,
}

#[cube]
impl<I: Numeric> Layout<I> {
    pub fn of_entry<W: Numeric>(&self, sequence: usize) -> Bounds {
        let start = self.segments.start::<W>(sequence);
        Bounds { sequence, start, end: max(start, self.segments.start::<W>(sequence + 1)) }
    }

    pub fn of_token<W: Numeric>(&self, token: usize) -> Bounds {
        let found = self.of_entry::<W>(self.segments.find::<W>(token));
        Bounds {
            sequence: found.sequence,
            start: min(found.start, token),
            end: max(found.end, token + 1),
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub(super) struct Extended<X: Numeric, S: Numeric, N: Size> {
    x: FlatView<X, N>,
    state: Sequence<FlatView<S, N>>,
}

#[cube]
impl<X: Numeric, S: Numeric, N: Size> Extended<X, S, N> {
    /// A vector of the row at `position` of a sequence that begins at token `start`.
    pub fn load<A: Float, I: Numeric>(
        &self,
        layout: &Layout<I>,
        sequence: usize,
        start: usize,
        position: usize,
        column: usize,
    ) -> Vector<A, N> {
        let mut row = Vector::new(A::from_int(0));
        if position >= layout.history {
            row = Vector::cast_from(
                self.x.vector((start + position - layout.history) * layout.vectors + column),
            );
        } else if self.state.len().comptime() > 0 {
            let at = (min(sequence, layout.entries - 1) * layout.history + position)
                * layout.vectors
                + column;
            row = select(
                sequence < layout.entries,
                Vector::cast_from(self.state[0usize].vector(at)),
                row,
            );
        }
        row
    }
}

/// One column of `[channels, width]`, for a vector of channels.
#[cube]
pub(super) fn load_tap<E: Numeric, A: Float, N: Size>(
    weight: &FlatView<E, Const<1>>,
    width: usize,
    tap: usize,
    column: usize,
) -> Vector<A, N> {
    let mut vector = Vector::new(A::from_int(0));
    #[unroll]
    for slot in 0..N::value() {
        vector
            .insert(slot, A::cast_from(weight.element((column * N::value() + slot) * width + tap)));
    }
    vector
}
