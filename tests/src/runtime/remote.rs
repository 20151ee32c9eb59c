//! What a remote server does beyond running each call.

use burn::backend::Remote;
use burn::backend::ir::{CustomOpIr, ScalarIr, TensorIr};
use burn::tensor::Shape;
use burn_remote::CustomOpClient;

use crate::support::reference::f32_sums;
use crate::support::server::{OPERATION_ID, Server};
use crate::support::*;

/// Calls that differ only in an option show whether a cached graph confuses them.
fn assert_options_arrive(server: &Server) {
    let (remote, x) = (&server.connect("client"), Random::new(27).integers([2, 4, 3], 0..9));
    let cut = Options { restarts: Some(Random::new(28).mask([2, 4, 3], 4)), ..Options::along(1) };
    for options in cut.each_way() {
        assert_values(cumsum(x.floats(remote), options.scan(remote)), &f32_sums(&x, &options));
    }
    let x = ints::<2>([[1, 2], [3, 4]], remote);
    assert_values(cumsum(x.clone(), Scan::all().chunks(3).dtype(DType::U32)), &[1., 3., 6., 4.]);
    assert_values(select::<2, 1, _>(x.greater_elem(3), 0, 1).int(), &[0., 1.]);
}

#[test]
fn options_and_dtypes_reach_a_cpu_server() {
    assert_options_arrive(&Server::on_flex());
}

#[test]
#[ignore = "needs a GPU"]
fn options_and_dtypes_reach_a_gpu_server() {
    assert_options_arrive(&Server::on_wgpu());
}

/// Burn gives a custom operation no way to fail alone, as docs/limits.md says.
#[test]
#[ignore = "needs a GPU"]
fn a_call_over_a_servers_limit_ends_only_its_own_session() {
    in_own_process(&[], || {
        let server = Server::on_wgpu();
        let [greedy, other] = ["greedy", "other"].map(|client| server.connect(client));
        let held = floats::<1>([1., 2.], &other);
        let huge = Tensor::<2>::ones([1, 1], &greedy).expand([1 << 20, 1 << 20]);
        assert_values(huge.clone().slice(s![0, 0]), &[1.]);

        // The client is not told the cause. The server panics with it.
        let (sender, panics) = std::sync::mpsc::channel();
        std::panic::set_hook(Box::new(move |panic| _ = sender.send(panic.to_string())));
        let outcome = cumsum(huge, 1).slice(s![0, 0]).try_into_data();
        drop(std::panic::take_hook());
        let cause = panics.try_recv().expect("a panic on the server");
        assert!(
            cause.contains("takes 4398046511104 bytes, and a buffer on this device"),
            "{cause}"
        );
        assert!(outcome.is_err());
        assert_values(cumsum(held, 0), &[1., 3.]);
    });
}

/// Sends a `cumsum` of four ones as `change` leaves it, and reads the result.
fn send(device: &Device, change: impl Fn(&mut CustomOpIr)) -> Option<Vec<f32>> {
    let x = Tensor::<1>::ones([4], device).try_into_primitive::<Remote>().expect("remote");
    let client = CustomOpClient::new(&burn::backend::TensorMetadata::device(&x));
    let output = TensorIr::uninit(client.create_empty_handle(), Shape::new([4]), DType::F32);
    // Scan, sum, dim 0, inclusive, forward, no chunks, F32, I32 positions, one output, no offsets.
    let scalars = [0, 0, 1, 0, 0, 0, 1, 6, 1, 0].map(ScalarIr::UInt).into();
    let mut operation = CustomOpIr::with_scalars(OPERATION_ID, &[x.into_ir()], &[output], scalars);
    change(&mut operation);
    let sums = Tensor::<1>::from_primitive::<Remote>(client.register(operation).remove(0));
    sums.try_into_data().ok().map(|data| data.iter().collect())
}

/// Each session leaves a thread that polls until the process ends, and would slow every later test.
fn assert_malformed_calls_fail(start: fn() -> Server) {
    in_own_process(&[], || send_malformed_calls(&start()));
}

fn send_malformed_calls(server: &Server) {
    let word = |at: usize, value: u64| {
        move |call: &mut CustomOpIr| call.scalars[at] = ScalarIr::UInt(value)
    };
    let changes: [&dyn Fn(&mut CustomOpIr); 15] = [
        &|call| call.id = "burn-scan 0.0.0".into(),
        &|call| call.scalars.push(ScalarIr::UInt(0)),
        // With offsets, but without that tensor.
        &word(9, 1),
        &|call| call.scalars.truncate(3),
        &|call| call.scalars[2] = ScalarIr::Float(1.),
        &word(0, 99),
        &word(1, u64::MAX),
        // A recurrence, without its gates.
        &word(1, 4),
        &word(2, 64),
        &word(6, 6),
        &word(8, 3),
        &|call| call.scalars = [2, 7].map(ScalarIr::UInt).into(),
        &|call| call.outputs[0].shape = Shape::new([1 << 20]),
        &|call| {
            (call.inputs[0].shape, call.outputs[0].shape) =
                (Shape::new([1 << 20]), Shape::new([1 << 20]))
        },
        &|call| {
            (call.inputs[0].dtype, call.outputs[0].dtype, call.scalars[6]) =
                (DType::F64, DType::F64, ScalarIr::UInt(0))
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        assert_eq!(
            send(&server.connect(&format!("client {number}")), change),
            None,
            "change {number}"
        );
    }
    assert_eq!(send(&server.connect("last client"), |_| ()), Some(vec![1., 2., 3., 4.]));
}

#[test]
fn malformed_calls_fail_on_a_cpu_server() {
    assert_malformed_calls_fail(Server::on_flex);
}

#[test]
#[ignore = "needs a GPU"]
fn malformed_calls_fail_on_a_gpu_server() {
    assert_malformed_calls_fail(Server::on_wgpu);
}
