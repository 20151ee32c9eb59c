//! Serves Burn's operations and burn-scan's over WebSocket.
//!
//! A client turns on `burn/remote-websocket` and `burn-scan/remote`, and makes its tensors on
//! `Device::remote_options(&RemoteHost::websocket("ws://127.0.0.1:3000")).init()?`.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use burn::server::{CustomOpRegistry, RemoteServer, WebSocketTransport};
use burn::tensor::Device;
use clap::Parser;

/// Serves Burn's operations and burn-scan's over WebSocket: on flex, or with `--features wgpu` on a GPU.
#[derive(Parser)]
struct Arguments {
    /// Anyone who can reach this address can compute here, unencrypted
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
}

fn main() -> Result<()> {
    let Arguments { listen } = Arguments::parse();

    #[cfg(not(feature = "wgpu"))]
    let (device, mut operations) = (Device::flex(), CustomOpRegistry::<burn::backend::Flex>::new());
    #[cfg(feature = "wgpu")]
    let (device, mut operations) =
        (Device::wgpu(Default::default()), CustomOpRegistry::<burn::backend::Cube>::new());
    burn_scan::register_scan_ops(&mut operations);

    let listener =
        TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
    println!("serving {device:?} on ws://{}", listener.local_addr()?);
    let server = RemoteServer::new([device]).with_custom_ops(operations);
    Ok(server.serve(WebSocketTransport::from_listener(listener))?)
}
