//! A real server on the loopback address, reached over WebSocket.

use std::net::TcpListener;

use burn::backend::ir::{BackendIr, CustomOpIr, ScalarIr, TensorIr};
use burn::backend::{Flex, Remote};
use burn::remote::RemoteHost;
use burn::server::{CustomOpRegistry, RemoteServer, WebSocketTransport};
use burn::tensor::Shape;
use burn_remote::CustomOpClient;
use tokio::runtime::Runtime;

use crate::sequence::convolution::Convolution;
use crate::support::attention::{Attention, Gate};
use crate::support::devices::{flex, wgpu};
use crate::support::gradient_check::{Function, by_backward};
use crate::support::sequences::{Model, cuts};
use crate::support::*;

/// Stops when dropped.
struct Server {
    runtime: Option<Runtime>,
    url: String,
}

impl Server {
    fn on<B: BackendIr>(device: Device, register: fn(&mut CustomOpRegistry<B>)) -> Self {
        let mut operations = CustomOpRegistry::new();
        register(&mut operations);
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let url = format!("ws://{}", listener.local_addr().expect("bound"));
        let runtime = Runtime::new().expect("a runtime");
        let server = RemoteServer::new([device]).with_custom_ops(operations);
        runtime.spawn(server.serve_async(WebSocketTransport::from_listener(listener)));
        Self { runtime: Some(runtime), url }
    }

    fn on_wgpu() -> Self {
        #[cfg(feature = "gpu-no-fusion")]
        return Self::on::<burn::backend::Cube>(wgpu(), register_scan_ops);
        #[cfg(not(feature = "gpu-no-fusion"))]
        panic!("{}", devices::NOT_BUILT)
    }

    /// Each credential is a session of its own.
    fn connect(&self, credential: &str) -> Device {
        let host = RemoteHost::websocket(&self.url).with_credential(credential);
        Device::remote_options(&host).init().expect("a connection")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn assert_every_operator(remote: &Device, local: &Device) {
    let same = |function: Function<3>, inputs: &[Host<3>]| {
        let forward = |device: &Device| {
            values(function(&Vec::from_iter(inputs.iter().map(|input| input.floats(device)))))
        };
        assert_eq!(forward(remote), forward(local));
        let backward =
            |device: &Device| by_backward(function, inputs, &device.clone().autodiff(), DType::F32);
        assert_eq!(backward(remote), backward(local));
    };
    let mut random = Random::new(27);
    let cut = Options {
        offsets: Some(vec![0, 1, 4]),
        restarts: Some(random.mask([2, 4, 3], 4)),
        ..Options::along(1)
    };
    // Calls that differ only in an option show whether a cached graph confuses them.
    for options in cut.each_way() {
        for op in Op::ALL {
            let inputs = op.inputs([2, 4, 3], &[1], &mut random);
            same(&|x| op.apply(x, options.scan(&x[0].device())).0, &inputs);
        }
        let x = random.signed([2, 4, 3]);
        let positions =
            |device: &Device| values(cummin_with_indices(x.floats(device), options.scan(device)).1);
        assert_eq!(positions(remote), positions(local));
    }
    for model in [Model::Recurrence, Model::Selective { states: 3, groups: 1 }, Model::Associative]
    {
        // With restarts, and with chunks in reverse. Five steps in five segments are a decoding step.
        for options in [2, 9].map(|case| cuts(5).swap_remove(case)) {
            same(&model.function(&options), &model.inputs([1, 5, 2], &options, &mut random));
        }
    }
    let attention = Attention::new((Gate::PerKey, true), [1, 9, 1, 2, 3, 2]).packed(&[0, 4, 9]);
    let [on_server, here] =
        [remote, local].map(|device| attention.on_device(&attention.inputs(), device));
    assert_eq!(on_server, here);
    let convolution =
        Convolution { shape: [1, 9, 2], width: 3, silu: true, offsets: Some(vec![0, 4, 9]) };
    same(&|x| convolution.apply(x).0, &convolution.inputs());
    same(&|x| topk(x[0].clone(), 2, 1, Order::Descending).0, &[random.signed([2, 4, 3])]);
    assert_values(nonzero_along(ints::<1>([0, 5, 0], remote).greater_elem(0), 0, 2).0, &[1., -1.]);
    let ignoring = CrossEntropy::new().ignore(-100);
    for options in [ignoring, ignoring.smoothing(0.1), ignoring.per_row(true)] {
        let loss = |x: &[Tensor<3>]| {
            let labels = ints([2, -100, 0, 1], &x[0].device());
            cross_entropy(x[0].clone().flatten(0, 1), labels, options).unsqueeze()
        };
        same(&loss, &[random.signed([2, 2, 3])]);
    }
    crate::scan::gradients::for_each_indexing(same);
    let x = ints::<2>([[1, 2], [3, 4]], remote);
    assert_values(cumsum(x.clone(), Scan::all().chunks(3).dtype(DType::U32)), &[1., 3., 6., 4.]);
    assert_values(select::<2, 1, _>(x.greater_elem(3), 0, 1).int(), &[0., 1.]);
    assert_values(
        searchsorted(ints::<1>([1, 3, 3], remote), ints([3], remote), Side::Right),
        &[3.],
    );
    assert!(check_indices(&ints::<1>([2], remote), 2).is_err());
}

#[test]
fn every_operator_runs_on_a_cpu_server() {
    let server = Server::on::<Flex>(flex(), register_scan_ops);
    assert_every_operator(&server.connect("client"), &flex());
}

#[test]
#[ignore = "needs a GPU"]
fn every_operator_runs_on_a_gpu_server() {
    let server = Server::on_wgpu();
    assert_every_operator(&server.connect("client"), &wgpu());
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
    let mut operation = CustomOpIr::with_scalars(
        concat!("burn-scan ", env!("CARGO_PKG_VERSION")),
        &[x.into_ir()],
        &[output],
        scalars,
    );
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
    assert_malformed_calls_fail(|| Server::on::<Flex>(flex(), register_scan_ops));
}

#[test]
#[ignore = "needs a GPU"]
fn malformed_calls_fail_on_a_gpu_server() {
    assert_malformed_calls_fail(Server::on_wgpu);
}
