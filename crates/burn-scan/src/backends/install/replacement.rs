//! One of Burn's operations as a call of this crate.

use burn_core::backend::TensorMetadata;
use burn_core::backend::cubecl::dtype_to_elem_type;
use burn_core::backend::ops::FloatTensorOps;
use burn_core::tensor::{DType, IndexingUpdateOp::Add, Shape};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_cubecl::kernel::cast;
use burn_cubecl::ops::reshape;
use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{CubeBackend, CubeDevice};
use burn_fusion::stream::Context;
use burn_ir::{
    BackendIr, BaseOperationIr, DimOpIr, NumericOperationIr, OperationIr, TensorHandle, TensorIr,
    TensorStatus,
};
use cubecl::features::AtomicUsage;
use cubecl::ir::Type;
use serde::{Deserialize, Serialize};

use crate::algebra::OperatorId;
use crate::backends::ScanBackend;
use crate::call::shared::refusal::{Refusal, Result, or_panic, require};
use crate::call::{Call, Dims, IndexRule, ReduceCall, Reduction, ScanCall, SortCall, Spec};
use crate::gpu::{self, Limits};

/// The tensors are Fusion's relative ones, so one replacement serves every size.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Replacement {
    /// Burn's name for the operation.
    name: String,
    work: Work,
    inputs: Vec<TensorIr>,
    /// One for each output of our call, if Burn's operation has it.
    outputs: Vec<Option<TensorIr>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Work {
    Call(Call),
    /// Adds at tuples of coordinates. The inputs are those of a reduction.
    ScatterNd,
    TopK {
        dim: usize,
    },
}

/// A call with its inputs, which has passed every check.
struct Admitted {
    call: Call,
    inputs: Vec<CubeTensor>,
    outputs: Vec<Spec>,
}

/// Burn's kernels drop a write that lies outside the tensor, and wrap no negative index.
fn add_along(dim: usize) -> Call {
    let rule = IndexRule { ignores_out_of_range: true, ..IndexRule::default() };
    Call::Reduce(ReduceCall { reduction: Reduction::ADD, dim, rule, winners: false })
}

impl Replacement {
    pub fn of(operation: &OperationIr, device: &CubeDevice) -> Option<Self> {
        let new = |name: &str, work: Work, inputs: &[&TensorIr], outputs: &[Option<&TensorIr>]| {
            let (inputs, outputs) = (
                inputs.iter().copied().cloned().collect(),
                outputs.iter().map(|output| output.cloned()).collect(),
            );
            Some(Self { name: name.into(), work, inputs, outputs })
        };
        let scan = |name: &str, operator: OperatorId, scan: &DimOpIr| {
            let dims = Dims::resolve(&[scan.axis as isize], scan.input.shape.rank()).ok()?;
            let call = Call::Scan(ScanCall::new(operator, dims, scan.out.dtype));
            new(name, Work::Call(call), &[&scan.input], &[Some(&scan.out)])
        };
        let topk = |x: &TensorIr, dim: usize, outputs: [Option<&TensorIr>; 2]| {
            new("topk", Work::TopK { dim }, &[x], &outputs)
        };
        match operation {
            OperationIr::NumericFloat(_, numeric) | OperationIr::NumericInt(_, numeric) => {
                match numeric {
                    NumericOperationIr::CumSum(op) => scan("cumsum", OperatorId::Sum, op),
                    NumericOperationIr::CumProd(op) => {
                        scan("cumprod", OperatorId::product_of(op.out.dtype), op)
                    }
                    NumericOperationIr::CumMax(op) => scan("cummax", OperatorId::Max, op),
                    NumericOperationIr::CumMin(op) => scan("cummin", OperatorId::Min, op),
                    NumericOperationIr::TopK(op) => topk(&op.input, op.axis, [Some(&op.out), None]),
                    NumericOperationIr::ArgTopK(op) => {
                        topk(&op.input, op.axis, [None, Some(&op.out)])
                    }
                    NumericOperationIr::TopKWithIndices(op) => {
                        topk(&op.tensor, op.dim, [Some(&op.out), Some(&op.out_indices)])
                    }
                    _ => None,
                }
            }
            OperationIr::BaseFloat(base) | OperationIr::BaseInt(base) => match base {
                BaseOperationIr::SelectAssign(op) if op.update == Add => new(
                    "select_assign",
                    Work::Call(add_along(op.dim)),
                    &[&op.tensor, &op.value, &op.indices],
                    &[Some(&op.out)],
                ),
                BaseOperationIr::Scatter(op)
                    if op.update == Add && !has_atomics(op.out.dtype, device) =>
                {
                    new(
                        "scatter",
                        Work::Call(add_along(op.dim)),
                        &[&op.tensor, &op.value, &op.indices],
                        &[Some(&op.out)],
                    )
                }
                BaseOperationIr::ScatterNd(op) if op.reduction == Add => new(
                    "scatter_nd",
                    Work::ScatterNd,
                    &[&op.data, &op.values, &op.indices],
                    &[Some(&op.out)],
                ),
                _ => None,
            },
            _ => None,
        }
    }

    /// Returns false, with nothing changed, if the operation is left to Burn.
    pub fn run(&self, context: &mut Context<CubeFusionHandle>, device: &CubeDevice) -> bool {
        let limits = Limits::of(&device.client());
        let Admitted { call, inputs, outputs } = match self.admit(context, device, limits) {
            Ok(admitted) => admitted,
            Err(cause) => {
                log::debug!(target: "burn_scan::install", "left {} to Burn: {cause}", self.name);
                return false;
            }
        };
        log::debug!(target: "burn_scan::install", "took over {}", self.name);
        // After its last use an input is ours alone, and may become the output.
        for input in self.inputs.iter().filter(|input| input.status == TensorStatus::ReadWrite) {
            context.handles.remove_handle(context.tensors[&input.id].id);
        }
        let results = match call {
            Call::Scan(ScanCall { operator: OperatorId::Product, dims, .. }) => {
                vec![gpu::scan::loop_product::run(&inputs[0], dims, &outputs[0], limits)]
            }
            call => or_panic(&self.name, gpu::run(&call, inputs, &outputs, limits)),
        };
        for (result, output) in results.into_iter().zip(&self.outputs) {
            let Some(TensorIr { id, shape, dtype, .. }) =
                output.as_ref().map(|output| &context.tensors[&output.id])
            else {
                continue;
            };
            let result = match self.work {
                Work::Call(_) => result,
                Work::ScatterNd => reshape(result, shape.clone()),
                Work::TopK { dim } => {
                    // The device's default for integers may be a type that our positions never have.
                    let result = if dtype.is_float() { result } else { cast(result, *dtype) };
                    CubeBackend::float_swap_dims(result, dim, shape.rank() - 1)
                }
            };
            context.handles.register_handle(*id, result.into());
        }
        true
    }

    fn admit(
        &self,
        context: &Context<CubeFusionHandle>,
        device: &CubeDevice,
        limits: Limits,
    ) -> Result<Admitted> {
        let mut inputs = Vec::new();
        for relative in &self.inputs {
            let TensorIr { id, shape, .. } = &context.tensors[&relative.id];
            let handle = context.handles.get_handle_ref(id).cloned();
            let handle = handle.ok_or_else(|| Refusal("an input has failed".into()))?;
            let tensor = CubeBackend::float_tensor(TensorHandle { handle, shape: shape.clone() });
            inputs.push(gpu::addressable(tensor, limits)?);
        }
        let call = match self.work {
            Work::Call(call) => call,
            Work::ScatterNd => as_rows(&mut inputs, limits).map(|()| add_along(0))?,
            Work::TopK { dim } => {
                let output = self.outputs.iter().flatten().next().expect("an output");
                let shape = &context.tensors[&output.id].shape;
                inputs[0] = CubeBackend::float_swap_dims(inputs[0].clone(), dim, shape.rank() - 1);
                let is_wide =
                    self.outputs[1].as_ref().is_some_and(|indices| indices.dtype == DType::I64);
                let position_dtype = if is_wide { DType::I64 } else { DType::I32 };
                Call::Sort(SortCall { k: shape[dim], descending: true, position_dtype })
            }
        };
        let declared = |(input, relative): (&CubeTensor, &TensorIr)| Spec {
            shape: input.shape(),
            dtype: relative.dtype,
        };
        let mut specs = Vec::from_iter(inputs.iter().zip(&self.inputs).map(declared));
        if let Work::ScatterNd = self.work {
            specs[2] = Spec::of(&inputs[2]);
        }
        let outputs = call.outputs(&specs)?;
        CubeBackend::admit(device, Some(&call), &specs, &outputs)?;
        if let (Work::Call(Call::Reduce(call)), [_, _, indices]) = (self.work, &specs[..]) {
            let (tuning, items) = (Limits::MINIMUM.tuning, specs[1].shape[call.dim]);
            require!(
                items <= tuning.few_items
                    || indices.shape.num_elements() / items < tuning.plenty_of_columns,
                "its unit for each lane fills the device, and needs no sort"
            );
        }
        Ok(Admitted { call, inputs, outputs })
    }
}

/// Turns the inputs of `scatter_nd` into a matrix, rows to add to it, and the number of the row for each.
fn as_rows(inputs: &mut [CubeTensor], limits: Limits) -> Result<()> {
    let specs = Vec::from_iter(inputs.iter().map(Spec::of));
    limits.admit(&specs, &[])?;
    require!(specs.iter().all(|spec| !spec.sizes().contains(&0)), "there is nothing to add");
    let (indexed, slice) = specs[0].sizes().split_at(specs[2].shape[specs[2].shape.rank() - 1]);
    let width: usize = slice.iter().product();
    for (input, spec) in inputs.iter_mut().zip(&specs[..2]) {
        *input = reshape(input.clone(), Shape::new([spec.shape.num_elements() / width, width]));
    }
    inputs[2] = gpu::device::flat_rows::run(&inputs[2], indexed, limits);
    Ok(())
}

/// Whether Burn's `scatter` has a unit for each value, which needs no sort.
fn has_atomics(dtype: DType, device: &CubeDevice) -> bool {
    let atomic = Type::atomic(dtype_to_elem_type(dtype));
    device.client().properties().atomic_type_usage(atomic).contains(AtomicUsage::Add)
}
