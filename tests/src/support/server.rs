//! A real server on the loopback address, reached over WebSocket.

use std::net::TcpListener;

use burn::backend::Flex;
use burn::backend::ir::BackendIr;
use burn::remote::RemoteHost;
use burn::server::{CustomOpRegistry, RemoteServer, WebSocketTransport};
use tokio::runtime::Runtime;

use super::*;

pub const OPERATION_ID: &str = concat!("burn-scan ", env!("CARGO_PKG_VERSION"));

/// Stops when dropped.
pub struct Server {
    runtime: Option<Runtime>,
    url: String,
}

impl Server {
    pub fn on<B: BackendIr>(device: Device, operations: CustomOpRegistry<B>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let url = format!("ws://{}", listener.local_addr().expect("bound"));
        let runtime = Runtime::new().expect("a runtime");
        let server = RemoteServer::new([device]).with_custom_ops(operations);
        runtime.spawn(server.serve_async(WebSocketTransport::from_listener(listener)));
        Self { runtime: Some(runtime), url }
    }

    pub fn on_flex() -> Self {
        let mut operations = CustomOpRegistry::<Flex>::new();
        register_scan_ops(&mut operations);
        Self::on(devices::flex(), operations)
    }

    pub fn on_wgpu() -> Self {
        #[cfg(feature = "gpu-no-fusion")]
        {
            let mut operations = CustomOpRegistry::<burn::backend::Cube>::new();
            register_scan_ops(&mut operations);
            Self::on(devices::wgpu(), operations)
        }
        #[cfg(not(feature = "gpu-no-fusion"))]
        panic!("{}", devices::NOT_BUILT)
    }

    /// Each credential is a session of its own.
    pub fn connect(&self, credential: &str) -> Device {
        let host = RemoteHost::websocket(&self.url).with_credential(credential);
        Device::remote_options(&host).init().expect("a connection")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
