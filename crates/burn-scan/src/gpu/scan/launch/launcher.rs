//! The arguments that a job's kernels share.

use std::ops::Range;

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::client::Client;
use cubecl::prelude::{CubeCount, ElemType, InputScalar, Numeric, Size};

use super::job::ScanJob;
use super::plan::Plan;
use crate::call::shared::layout::Lanes;
use crate::gpu::device::tensor::{FlatTensor, range, scratch, sequence, types};
use crate::gpu::scan::components::{
    Bindings, InputsLaunch, KernelConfig, OutputsLaunch, ScanShapeLaunch,
};

/// A job's lanes of one length, and their plan.
#[derive(Clone, Copy)]
pub(crate) struct Launcher<'a> {
    pub job: &'a ScanJob<'a>,
    pub plan: Plan,
    pub lanes: Lanes,
    /// True in the trial of a scan in place, which stores the input again in place of the results.
    pub keeps_input: bool,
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

    /// A probe has no work for any cube, but CubeCL would not compile a kernel for an empty grid.
    pub fn grid(&self, cubes: usize) -> CubeCount {
        self.job.limits.grid(cubes.max(1))
    }

    pub fn columns(&self) -> usize {
        self.lanes.count * self.lanes.inner
    }

    fn is_wide(&self, input: &FlatTensor) -> bool {
        input.tensor.dtype.size() > self.input_dtype().size()
    }

    /// For a kernel that writes the given outputs.
    pub(crate) fn config(&self, outputs: Range<usize>) -> KernelConfig {
        let job = self.job;
        let in_place = job.in_place && !outputs.is_empty();
        let bindings = Bindings {
            in_place,
            keeps_input: in_place && self.keeps_input,
            first_output: outputs.start,
            outputs: outputs.len(),
            evenly_strided: job.evenly_strided,
            wide: std::array::from_fn(|input| {
                job.values.get(input).is_some_and(|x| self.is_wide(x))
            }),
        };
        let is_large = self.lanes.elements() >= job.limits.tuning.specialised_from;
        let [reverse, exclusive] =
            [job.call.reverse, job.call.exclusive].map(|option| is_large.then_some(option));
        let (op, tiling) = (job.op, self.plan.tiling);
        let chunked = self.lanes.len < self.lanes.row_len;
        KernelConfig { op, tiling, bindings, chunked, reverse, exclusive }
    }

    pub(crate) fn bind_inputs<I: Numeric, M: Numeric, A: Numeric, N: Size>(
        &self,
        config: KernelConfig,
    ) -> InputsLaunch<I, M, A, N> {
        let (job, vector) = (self.job, config.tiling.vector);
        let (wide, narrow): (Vec<&FlatTensor>, Vec<&FlatTensor>) =
            job.values[config.bindings.in_place.into()..].iter().partition(|x| self.is_wide(x));
        InputsLaunch::new(
            sequence(narrow.into_iter().map(|input| input.view(vector))),
            sequence(wide.into_iter().map(|input| input.view(vector))),
            sequence(job.masks.iter().map(|input| input.view(vector))),
            job.call.exclusive.into(),
        )
    }

    pub(crate) fn bind_outputs<O: Numeric, P: Numeric, N: Size>(
        &self,
        config: KernelConfig,
    ) -> OutputsLaunch<O, P, N> {
        let (job, vector) = (self.job, config.tiling.vector);
        let Bindings { first_output, outputs, .. } = config.bindings;
        let is_positions =
            |output: &usize| job.call.operator.signature().is_position_output(*output);
        let (positions, values): (Vec<usize>, Vec<usize>) =
            (first_output..first_output + outputs).partition(is_positions);
        let flat = |output: usize| FlatTensor::new(&job.outputs[output], &job.order);
        OutputsLaunch::new(
            sequence(values.into_iter().map(|output| flat(output).view(vector))),
            sequence(positions.into_iter().map(|output| flat(output).view(vector))),
        )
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
        )
    }
}
