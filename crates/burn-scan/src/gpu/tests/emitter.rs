//! A device with no memory, which runs nothing, and hands on each new kernel that is launched.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use burn_core::backend::StreamId;
use burn_cubecl::CubeDevice;
use cubecl::bytes::Bytes;
use cubecl::client::Client;
use cubecl::dry_run::LaunchMode;
use cubecl::future::DynFut;
use cubecl::logging::ServerLogger;
use cubecl::profile::ProfileDuration;
use cubecl::server::*;
use cubecl::wgpu::{WgpuResource, WgpuStorage};
use cubecl::{CubeKernel, MemoryAllocationMode};
use cubecl_common::device::{DeviceId, DeviceService, ServerUtilitiesHandle, ServiceId};
use cubecl_server::allocator::ContiguousMemoryLayoutPolicy;
use cubecl_server::id::KernelId;
use cubecl_server::memory_management::{ManagedMemoryHandle, StreamMemoryReport};
use cubecl_server::storage::ManagedResource;

/// A client, and its kernels. Each caller needs an `index_id` of its own.
pub(super) fn open(index_id: u16) -> (Client, Receiver<Box<dyn CubeKernel>>) {
    let (id, wgpu) = (DeviceId { type_id: u16::MAX, index_id }, CubeDevice::default().client());
    let mut properties = wgpu.properties().clone();
    cubecl_cpp::register_supported_types(&mut properties);
    let (utilities, _) = ServerUtilities::init(
        ServiceId::of::<Emitter>(id),
        "emitter",
        properties,
        wgpu.target_properties().clone(),
        Arc::default(),
        ContiguousMemoryLayoutPolicy::new(1),
    );
    let (kernels, received) = channel();
    let emitter =
        Emitter { utilities: Arc::new(utilities), pool: Vec::new(), seen: HashSet::new(), kernels };
    (Client::init(id, emitter), received)
}

#[derive(Debug)]
struct Emitter {
    utilities: Arc<ServerUtilities>,
    /// A handle counts as owned while there is one other, which is a pool's.
    pool: Vec<ManagedMemoryHandle>,
    seen: HashSet<KernelId>,
    kernels: Sender<Box<dyn CubeKernel>>,
}

impl Server for Emitter {
    unsafe fn launch(
        &mut self,
        kernel: Box<dyn CubeKernel>,
        _: CubeCount,
        _: KernelArguments,
        _: StreamId,
        _: LaunchMode,
    ) {
        if self.seen.insert(kernel.id()) {
            self.kernels.send(kernel).expect("a test that listens");
        }
    }

    fn initialize_memory(
        &mut self,
        memory: ManagedMemoryHandle,
        _: u64,
        _: StreamId,
    ) -> Result<(), ServerError> {
        self.pool.push(memory);
        Ok(())
    }

    fn logger(&self) -> Arc<ServerLogger> {
        self.utilities.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities> {
        self.utilities.clone()
    }

    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn write(&mut self, _: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {}

    fn read(
        &mut self,
        _: Vec<CopyDescriptor>,
        _: StreamId,
    ) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        unreachable!("no operator reads back")
    }

    fn sync(&mut self, _: Vec<BufferBinding>, _: StreamId) -> DynFut<Result<(), ServerError>> {
        unreachable!("no operator waits")
    }

    fn check(&mut self, _: Vec<BufferBinding>, _: StreamId) -> Result<(), ServerError> {
        unreachable!("no operator waits")
    }

    fn memory_report(&mut self, _: StreamId) -> Option<StreamMemoryReport> {
        None
    }

    fn memory_cleanup(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn allocation_mode(&mut self, _: MemoryAllocationMode, _: StreamId) {}

    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        unreachable!("nothing is tuned")
    }

    fn end_profile(
        &mut self,
        _: StreamId,
        _: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        unreachable!("nothing is tuned")
    }
}

impl ServerStorage for Emitter {
    type Storage = WgpuStorage;

    fn get_resource(
        &mut self,
        _: BufferBinding,
        _: StreamId,
    ) -> Result<ManagedResource<WgpuResource>, ServerError> {
        unreachable!("there is no memory")
    }
}

impl ServerCommunication for Emitter {}

impl DeviceService for Emitter {
    fn init(_: DeviceId) -> Self {
        unreachable!("`open` makes it")
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.utilities.clone()
    }
}
