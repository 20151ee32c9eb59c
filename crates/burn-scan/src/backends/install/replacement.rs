//! One of Burn's operations as a call of this crate.

use burn_core::backend::cubecl::dtype_to_elem_type;
use burn_core::tensor::{DType, IndexingUpdateOp::Add};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{CubeBackend, CubeDevice};
use burn_fusion::stream::Context;
use burn_ir::{
    BackendIr, BaseOperationIr, NumericOperationIr, OperationIr, TensorHandle, TensorIr,
    TensorStatus,
};
use cubecl::features::AtomicUsage;
use cubecl::ir::Type;
use serde::{Deserialize, Serialize};

use crate::algebra::OperatorId;
use crate::backends::ScanBackend;
use crate::call::refusal::{Refusal, Result, or_panic, require};
use crate::call::{Call, Dims, IndexRule, ReduceCall, Reduction, ScanCall, Spec};
use crate::gpu::{self, Limits};

/// The tensors are Fusion's relative ones, so one replacement serves every size.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Replacement {
    /// Burn's name for the operation.
    name: String,
    call: Call,
    inputs: Vec<TensorIr>,
    output: TensorIr,
}

impl Replacement {
    pub fn of(operation: &OperationIr, device: &CubeDevice) -> Option<Self> {
        // Burn's kernels drop a write that lies outside the tensor, and wrap no negative index.
        let rule = IndexRule { ignores_out_of_range: true, ..IndexRule::default() };
        let add =
            |name: &'static str, dim: usize, inputs: [&TensorIr; 3], output: &TensorIr| Self {
                name: name.into(),
                call: Call::Reduce(ReduceCall {
                    reduction: Reduction::ADD,
                    dim,
                    rule,
                    winners: false,
                }),
                inputs: inputs.map(TensorIr::clone).into(),
                output: output.clone(),
            };
        match operation {
            OperationIr::NumericFloat(_, numeric) | OperationIr::NumericInt(_, numeric) => {
                let (name, operator, scan) = match numeric {
                    NumericOperationIr::CumSum(scan) => ("cumsum", OperatorId::Sum, scan),
                    NumericOperationIr::CumProd(scan) => {
                        ("cumprod", OperatorId::product_of(scan.out.dtype), scan)
                    }
                    NumericOperationIr::CumMax(scan) => ("cummax", OperatorId::Max, scan),
                    NumericOperationIr::CumMin(scan) => ("cummin", OperatorId::Min, scan),
                    _ => return None,
                };
                let dims = Dims::resolve(&[scan.axis as isize], scan.input.shape.rank()).ok()?;
                let call = Call::Scan(ScanCall::new(operator, dims, scan.out.dtype));
                Some(Self {
                    name: name.into(),
                    call,
                    inputs: vec![scan.input.clone()],
                    output: scan.out.clone(),
                })
            }
            OperationIr::BaseFloat(base) | OperationIr::BaseInt(base) => match base {
                BaseOperationIr::SelectAssign(op) if op.update == Add => Some(add(
                    "select_assign",
                    op.dim,
                    [&op.tensor, &op.value, &op.indices],
                    &op.out,
                )),
                BaseOperationIr::Scatter(op)
                    if op.update == Add && !has_atomics(op.out.dtype, device) =>
                {
                    Some(add("scatter", op.dim, [&op.tensor, &op.value, &op.indices], &op.out))
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Returns false, with nothing changed, if the operation is left to Burn.
    pub fn run(&self, context: &mut Context<CubeFusionHandle>, device: &CubeDevice) -> bool {
        let (inputs, outputs) = match self.admit(context, device) {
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
        let limits = Limits::of(&device.client());
        let output = match self.call {
            Call::Scan(ScanCall { operator: OperatorId::Product, dims, .. }) => {
                gpu::loop_product::run(&inputs[0], dims, &outputs[0], limits)
            }
            call => or_panic(&self.name, gpu::run(&call, inputs, &outputs, limits)).swap_remove(0),
        };
        context.handles.register_handle(context.tensors[&self.output.id].id, output.into());
        true
    }

    fn admit(
        &self,
        context: &Context<CubeFusionHandle>,
        device: &CubeDevice,
    ) -> Result<(Vec<CubeTensor>, Vec<Spec>)> {
        let (mut inputs, mut specs) = (Vec::new(), Vec::new());
        for relative in &self.inputs {
            let TensorIr { id, shape, .. } = &context.tensors[&relative.id];
            let handle = context.handles.get_handle_ref(id).cloned();
            let handle = handle.ok_or_else(|| Refusal("an input has failed".into()))?;
            inputs.push(gpu::addressable(CubeBackend::float_tensor(TensorHandle {
                handle,
                shape: shape.clone(),
            }))?);
            specs.push(Spec { shape: shape.clone(), dtype: relative.dtype });
        }
        let outputs = self.call.outputs(&specs)?;
        CubeBackend::admit(device, &specs, &outputs)?;
        if let (Call::Reduce(call), [_, _, indices]) = (self.call, &specs[..]) {
            let (tuning, items) = (Limits::MINIMUM.tuning, specs[1].shape[call.dim]);
            require!(
                items <= tuning.few_items
                    || indices.shape.num_elements() / items < tuning.plenty_of_columns,
                "its unit for each lane fills the device, and needs no sort"
            );
        }
        Ok((inputs, outputs))
    }
}

/// Whether Burn's `scatter` has a unit for each value, which needs no sort.
fn has_atomics(dtype: DType, device: &CubeDevice) -> bool {
    let atomic = Type::atomic(dtype_to_elem_type(dtype));
    device.client().properties().atomic_type_usage(atomic).contains(AtomicUsage::Add)
}
