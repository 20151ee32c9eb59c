//! A server refuses a call that a client has altered, unless it is still a valid call.
//!
//! The calls of both passes are recorded on a real server. They are then altered and given straight to
//! Burn's interpreter, which shows the panic that a server would only log.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use burn::backend::Flex;
use burn::backend::TensorMetadata;
use burn::backend::ir::{
    CustomOpIr, HandleContainer, HandleKind, OperationIr, ScalarIr, TensorId, TensorIr,
    TensorStatus,
};
use burn::tensor::Shape;
use burn_router::{CustomOpRegistry, TensorInterpreter};

use super::entry::{SMALL, dense, read};
use super::table;
use crate::support::devices::flex;
use crate::support::server::{OPERATION_ID, Server};
use crate::support::*;

/// Zeros are valid as indices, labels and offsets.
fn zeros(tensor: &TensorIr) -> TensorData {
    TensorData::new(vec![0_u8; tensor.shape.num_elements()], tensor.shape.clone())
        .convert_dtype(tensor.dtype)
}

/// Every request that the table's calls send. The server answers each with zeros.
fn requests() -> Vec<CustomOpIr> {
    let (sender, received) = mpsc::channel();
    let mut operations = CustomOpRegistry::<Flex>::new();
    operations.register(OPERATION_ID, move |handles: &mut HandleContainer<_>, request, _| {
        sender.send(request.clone()).expect("a receiver");
        for output in &request.outputs {
            let tensor = burn::backend::flex::FlexTensor::from_data(zeros(output));
            match output.dtype {
                DType::Bool(_) => handles.register_bool_tensor::<Flex>(&output.id, tensor),
                dtype if dtype.is_float() => {
                    handles.register_float_tensor::<Flex>(&output.id, tensor)
                }
                _ => handles.register_int_tensor::<Flex>(&output.id, tensor),
            }
        }
    });
    let server = Server::on(flex(), operations);
    let remote = server.connect("client");
    for entry in table() {
        read(entry.both_passes(dense(&entry.inputs(SMALL), &remote), false));
    }
    received.try_iter().collect()
}

/// Whether `request` is run, when the server holds `held` as its inputs. Any panic must be a refusal.
fn is_run(mut request: CustomOpIr, held: &[TensorIr]) -> bool {
    let mut operations = CustomOpRegistry::<Flex>::new();
    register_scan_ops(&mut operations);
    let mut server = TensorInterpreter::with_custom_ops(Default::default(), operations);
    for (id, tensor) in request.inputs.iter_mut().chain(&mut request.outputs).enumerate() {
        tensor.id = TensorId::new(id as u64);
    }
    for (input, held) in request.inputs.iter().zip(held) {
        server.register_tensor_data_id(input.id, zeros(held));
    }
    let run = || server.register_op(OperationIr::Custom(request.clone()));
    if let Err(panic) = catch_unwind(AssertUnwindSafe(run)) {
        let message = panic.downcast_ref::<String>();
        // Burn itself refuses a tensor that is declared as another kind.
        let is_refusal = |message: &String| {
            message.starts_with("burn_scan::call: ") || message.contains(" handle, got ")
        };
        assert!(message.is_some_and(is_refusal), "{message:?} for {request:?}");
        return false;
    }
    for declared in &request.outputs {
        let tensor = match server
            .get_tensor(&TensorIr { status: TensorStatus::ReadOnly, ..declared.clone() })
        {
            HandleKind::Float(tensor) | HandleKind::Int(tensor) | HandleKind::Bool(tensor) => {
                tensor
            }
            HandleKind::Quantized(_) => panic!("a quantized output of {request:?}"),
        };
        assert_eq!(tensor.shape(), declared.shape, "{request:?}");
    }
    true
}

/// The tensor with each other size on a dim, with other ranks, and with other dtypes.
fn alterations(tensor: &TensorIr) -> Vec<TensorIr> {
    let sizes = tensor.shape.to_vec();
    let mut shapes = vec![[&sizes[..], &[2]].concat(), sizes[1..].to_vec()];
    for (dim, &size) in sizes.iter().enumerate() {
        shapes.extend(
            [0, 1, size + 1].map(|size| [&sizes[..dim], &[size], &sizes[dim + 1..]].concat()),
        );
    }
    let reshaped =
        shapes.into_iter().map(|sizes| TensorIr { shape: Shape::from(sizes), ..tensor.clone() });
    let retyped = [DType::F64, DType::F16, DType::I32, DType::U8]
        .map(|dtype| TensorIr { dtype, ..tensor.clone() });
    reshaped.chain(retyped).filter(|altered| altered != tensor).collect()
}

/// A session leaves a thread that polls until the process ends, and would slow every later test.
#[test]
fn an_altered_call_is_refused_or_still_valid() {
    in_own_process(&[("RUST_BACKTRACE", "0")], || {
        for request in requests() {
            let with = |change: &dyn Fn(&mut CustomOpIr)| {
                let mut altered = request.clone();
                change(&mut altered);
                altered
            };
            let is_run_as_declared = |altered: CustomOpIr| is_run(altered.clone(), &altered.inputs);
            assert!(is_run_as_declared(request.clone()), "{request:?}");
            is_run_as_declared(with(&|call| call.inputs.push(call.inputs[0].clone())));
            is_run_as_declared(with(&|call| _ = call.inputs.pop()));
            assert!(!is_run_as_declared(with(&|call| _ = call.scalars.pop())), "{request:?}");
            for (place, output) in request.outputs.iter().enumerate() {
                for output in alterations(output) {
                    assert!(
                        !is_run_as_declared(with(&|call| call.outputs[place] = output.clone())),
                        "{output:?} of {request:?}"
                    );
                }
            }
            for (place, input) in request.inputs.iter().enumerate() {
                for input in alterations(input) {
                    let altered = with(&|call| call.inputs[place] = input.clone());
                    assert!(
                        !is_run(altered.clone(), &request.inputs),
                        "{input:?} is not what the server holds: {request:?}"
                    );
                    is_run_as_declared(altered);
                }
            }
            for (place, byte) in (0..request.scalars.len())
                .flat_map(|place| [0, 1, 2, 3, 7, 127, 255].map(|byte| (place, byte)))
            {
                is_run_as_declared(with(&|call| call.scalars[place] = ScalarIr::UInt(byte)));
            }
        }
    });
}
