//! A call's tensors, as its kernels will bind them.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::launcher::Launcher;
use super::plan::{Plan, Problem};
use crate::algebra::dtype::accumulator;
use crate::call::shared::layout::{DimOrder, Lanes};
use crate::call::{ScanCall, Spec};
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tensor;
use crate::gpu::device::tensor::{FlatTensor, order_of};
use crate::gpu::scan::components::ScanOp;

pub(crate) struct ScanJob<'a> {
    pub(crate) op: ScanOp,
    pub accumulator: DType,
    pub outputs: Vec<CubeTensor>,
    pub outputs_per_launch: usize,
    pub limits: Limits,
    pub call: &'a ScanCall,
    pub order: DimOrder,
    pub values: Vec<FlatTensor<'a>>,
    pub masks: Vec<FlatTensor<'a>>,
    pub in_place: bool,
    pub evenly_strided: bool,
}

impl<'a> ScanJob<'a> {
    /// Allocates the outputs, unless the first can take the place of the first input.
    pub fn new(
        call: &'a ScanCall,
        inputs: &'a [CubeTensor],
        specs: &[Spec],
        limits: Limits,
    ) -> Self {
        let order = order_of(&inputs[0], call.dims);
        let flat =
            inputs.iter().map(|input| FlatTensor::broadcast(input, &order, specs[0].sizes()));
        let (masks, values): (Vec<FlatTensor>, Vec<FlatTensor>) =
            flat.partition(|input| input.tensor.dtype.is_bool());

        // CubeCL's arguments take a binding, and so do the totals of spans.
        let outputs_per_launch = limits.buffers - inputs.len() - 2;
        let in_place = values[0].is_overwritable(&specs[0]) && specs.len() <= outputs_per_launch;
        let output = |(place, spec): (usize, &Spec)| match place {
            0 if in_place => inputs[0].clone(),
            _ => tensor::output(&inputs[0], spec, &order),
        };
        let long_dims = call.dims.iter().filter(|&dim| specs[0].sizes()[dim] > 1).count();
        let evenly_strided =
            long_dims <= 1 || values.iter().chain(&masks).all(FlatTensor::is_dense);
        Self {
            op: ScanOp::new(call.operator, !masks.is_empty()),
            accumulator: accumulator(inputs[0].dtype, call.dtype),
            outputs: specs.iter().enumerate().map(output).collect(),
            outputs_per_launch,
            limits,
            call,
            order,
            values,
            masks,
            in_place,
            evenly_strided,
        }
    }

    pub fn problem(&self) -> Problem {
        let outputs =
            Vec::from_iter(self.outputs.iter().map(|output| FlatTensor::new(output, &self.order)));
        let values = || self.values.iter().chain(&outputs);
        let vector = values().map(FlatTensor::vector).min().unwrap_or(1);
        // A mask is seldom as large as the values, so its own width does not cap theirs.
        Problem {
            accumulator_bytes: self.accumulator.size(),
            state_size: self.op.state_size(),
            element_bytes: values().map(|values| values.tensor.dtype.size()).min().unwrap_or(1),
            vector: self.masks.iter().fold(vector, |most, mask| mask.vector_up_to(most)),
            fixed_order: self.call.operator.signature().fixed_order,
        }
    }

    /// One for each length of lane, for a call that has elements.
    pub fn launchers(&self) -> impl Iterator<Item = Launcher<'_>> {
        Lanes::of(&self.order, self.call.chunk).map(move |lanes| Launcher {
            job: self,
            plan: Plan::new(&lanes, self.problem(), self.limits),
            lanes,
            keeps_input: false,
        })
    }
}
