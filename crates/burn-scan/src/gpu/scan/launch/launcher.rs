//! The arguments that a job's kernels share.

use std::ops::Range;

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::client::Client;
use cubecl::prelude::{CubeCount, ElemType, InputScalar, Numeric, Size};

use super::job::ScanJob;
use super::plan::Plan;
use crate::call::layout::Lanes;
use crate::gpu::scan::components::{Bindings, KernelConfig, OperandsLaunch, ScanShapeLaunch};
use crate::gpu::tensor::{FlatTensor, range, scratch, sequence, types};

/// A job's lanes of one length, and their plan.
#[derive(Clone, Copy)]
pub(crate) struct Launcher<'a> {
    pub job: &'a ScanJob<'a>,
    pub plan: Plan,
    pub lanes: Lanes,
    /// False in a trial that must leave the outputs alone.
    pub stores: bool,
}

impl Launcher<'_> {
    pub fn first_input(&self) -> &CubeTensor {
        self.job.values[0].tensor
    }

    /// The narrowest of the inputs' types. Any wider input has the accumulator's.
    fn input_dtype(&self) -> DType {
        let dtypes = self.job.values.iter().map(|input| input.tensor.dtype);
        dtypes.min_by_key(DType::size).unwrap_or(self.job.accumulator)
    }

    pub fn client(&self) -> &Client {
        &self.first_input().client
    }

    pub fn scratch(&self, len: usize, dtype: DType) -> CubeTensor {
        scratch(self.first_input(), len, dtype)
    }

    pub fn grid(&self, cubes: usize) -> CubeCount {
        self.job.limits.grid(cubes)
    }

    pub fn columns(&self) -> usize {
        self.lanes.count * self.lanes.inner
    }

    /// The inputs, and the given outputs.
    pub(crate) fn bind<I: Numeric, M: Numeric, O: Numeric, P: Numeric, A: Numeric, N: Size>(
        &self,
        outputs: Range<usize>,
    ) -> (OperandsLaunch<I, M, O, P, A, N>, KernelConfig) {
        let job = self.job;
        let is_wide = |input: &FlatTensor| input.tensor.dtype.size() > self.input_dtype().size();
        let bindings = Bindings {
            in_place: job.in_place && !outputs.is_empty(),
            first_output: outputs.start,
            outputs: outputs.len(),
            evenly_strided: job.evenly_strided,
            wide: std::array::from_fn(|input| job.values.get(input).is_some_and(is_wide)),
        };
        let (wide, narrow): (Vec<&FlatTensor>, Vec<&FlatTensor>) =
            job.values[bindings.in_place.into()..].iter().partition(|input| is_wide(input));
        let is_positions =
            |output: &usize| job.call.operator.signature().is_position_output(*output);
        let (positions, outputs): (Vec<usize>, Vec<usize>) = outputs.partition(is_positions);
        let flat = |output: usize| FlatTensor::new(&job.outputs[output], &job.order);
        let vector = self.plan.tiling.vector;
        let operands = OperandsLaunch::new(
            sequence(narrow.into_iter().map(|input| input.view(vector))),
            sequence(wide.into_iter().map(|input| input.view(vector))),
            sequence(job.masks.iter().map(|input| input.view(vector))),
            sequence(outputs.into_iter().map(|output| flat(output).view(vector))),
            sequence(positions.into_iter().map(|output| flat(output).view(vector))),
            job.call.exclusive.into(),
        );
        let is_large = self.lanes.elements() >= job.limits.tuning.specialised_from;
        let [reverse, exclusive] =
            [job.call.reverse, job.call.exclusive].map(|option| is_large.then_some(option));
        let (op, tiling) = (job.op, self.plan.tiling);
        let chunked = self.lanes.len < self.lanes.row_len;
        (operands, KernelConfig { op, tiling, bindings, chunked, reverse, exclusive })
    }

    /// Of the inputs, the mask, the outputs, the positions and the accumulator.
    pub fn types(&self) -> [ElemType; 5] {
        let ScanJob { call, masks, accumulator, .. } = self.job;
        let mask = masks.first().map_or(DType::U32, |mask| mask.tensor.dtype);
        types([self.input_dtype(), mask, call.dtype, call.position_dtype, *accumulator])
    }

    pub fn range(&self) -> [InputScalar; 2] {
        range(self.first_input().dtype, self.job.accumulator)
    }

    pub(crate) fn shape(&self) -> ScanShapeLaunch {
        let Lanes { count, len, inner, per_row, row_len, first } = self.lanes;
        let Plan { spans, tiles_per_span, .. } = self.plan;
        let reverse = self.job.call.reverse.into();
        let stored = if self.stores { len } else { 0 };
        ScanShapeLaunch::new(
            count,
            count * spans * inner,
            len,
            inner,
            row_len,
            first,
            spans,
            tiles_per_span,
            self.plan.states_per_column(),
            inner,
            spans,
            per_row,
            reverse,
            stored,
        )
    }
}
