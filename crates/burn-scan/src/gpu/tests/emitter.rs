//! A device with no memory, which runs nothing, and hands on each launch of a new kernel.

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

pub(super) struct Launch {
    pub kernel: Box<dyn CubeKernel>,
    /// The buffers that CubeCL would mark as unreadable if the kernel did not compile.
    pub at_risk: Vec<BufferBinding>,
}

/// A client, and its launches. Each caller needs an `index_id` of its own.
pub(super) fn open(index_id: u16) -> (Client, Receiver<Launch>) {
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
    let (launches, received) = channel();
    let emitter = Emitter {
        utilities: Arc::new(utilities),
        pool: Vec::new(),
        seen: HashSet::new(),
        launches,
    };
    (Client::init(id, emitter), received)
}

#[derive(Debug)]
struct Emitter {
    utilities: Arc<ServerUtilities>,
    /// A handle counts as owned while there is one other, which is a pool's.
    pool: Vec<ManagedMemoryHandle>,
    seen: HashSet<KernelId>,
    launches: Sender<Launch>,
}

impl Server for Emitter {
    unsafe fn launch(
        &mut self,
        kernel: Box<dyn CubeKernel>,
        _: CubeCount,
        arguments: KernelArguments,
        _: StreamId,
        _: LaunchMode,
    ) {
        if self.seen.insert(kernel.id()) {
            let at_risk = arguments.buffers_written(None).cloned().collect();
            self.launches.send(Launch { kernel, at_risk }).expect("a test that listens");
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
        Ok(ProfilingToken { id: 0 })
    }

    fn end_profile(
        &mut self,
        _: StreamId,
        _: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        Ok(ProfileDuration::new_device_time_maybe(async { None }))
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
