//! One wgpu device with its queue, which all the Wakeline devices that are opened on an adapter share.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use wakeline_core::ir::Program;
use wakeline_core::{Error, Result};
use wgpu::{BufferUsages, ErrorFilter};

use crate::compiler::Kernel;
use crate::discovery::{Found, unavailable};
use crate::launch::BindGroups;
use crate::stream::{PARAMETER_BYTES, Stream, Worker};

/// What the calls of every module need.
pub(crate) struct Gpu {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) limits: wgpu::Limits,
    pub(crate) is_llvmpipe: bool,
    pub(crate) subnormals: wakeline_emulation::Subnormals,
    /// The uniform blocks of the batch that is running.
    pub(crate) parameters: wgpu::Buffer,
    /// A word that stays zero unless [`llvmpipe`](crate::llvmpipe) cuts a loop short. Every batch ends by reading it.
    pub(crate) alarm: wgpu::Buffer,
}

impl Gpu {
    /// Makes some calls, and returns their first error. wgpu would otherwise panic, or call a handler of the program's.
    pub(crate) fn checked<T>(&self, calls: impl FnOnce() -> T) -> Result<T, wgpu::Error> {
        checked(&self.device, calls)
    }

    pub(crate) fn buffer(&self, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer, wgpu::Error> {
        buffer(&self.device, bytes, usage)
    }
}

fn checked<T>(device: &wgpu::Device, calls: impl FnOnce() -> T) -> Result<T, wgpu::Error> {
    let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
    let scopes = filters.map(|filter| device.push_error_scope(filter));
    let value = calls();
    let mut first = None;
    for scope in scopes.into_iter().rev() {
        first = first.or(pollster::block_on(scope.pop()));
    }
    first.map_or(Ok(value), Err)
}

/// One for writing from the host starts out mapped.
fn buffer(device: &wgpu::Device, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer, wgpu::Error> {
    let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
    checked(device, || {
        device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage,
            mapped_at_creation,
        })
    })
}

pub(crate) fn refused(error: wgpu::Error) -> Error {
    Error::System(format!("wgpu: {error}"))
}

/// What every buffer that kernels and copies use must allow.
pub const USAGES: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

pub(crate) struct Context {
    pub(crate) own: Weak<Self>,
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) stream: Arc<Stream>,
    pub(crate) bind_groups: BindGroups,
    /// So that ranks, and devices that are opened one after another, compile each kernel once.
    pub(crate) kernels: Mutex<HashMap<Arc<Program>, Arc<Kernel>>>,
    /// These three are made when they are first needed.
    pub(crate) mover: OnceLock<Kernel>,
    pub(crate) scratch: Mutex<Option<wgpu::Buffer>>,
    pub(crate) fuses: OnceLock<bool>,
    _worker: Worker,
}

impl Context {
    /// An adapter's context lasts as long as the process unless its device is lost, since drivers take long to make one.
    pub(crate) fn of(found: &Found) -> Result<Arc<Self>> {
        static OPENED: Mutex<Vec<(usize, Arc<Context>)>> = Mutex::new(Vec::new());
        let mut opened = OPENED.lock();
        opened.retain(|(_, context)| context.stream.check().is_ok());
        if let Some((_, context)) = opened.iter().find(|(index, _)| *index == found.info.index) {
            return Ok(context.clone());
        }
        let request = found.adapter.request_device(&wgpu::DeviceDescriptor {
            label: Some("Wakeline"),
            required_features: found.features,
            required_limits: found.adapter.limits(),
            ..wgpu::DeviceDescriptor::default()
        });
        let (device, queue) = pollster::block_on(request).map_err(|error| unavailable(error.to_string()))?;
        let context = Self::new(device, queue)?;
        opened.push((found.info.index, context.clone()));
        Ok(context)
    }

    pub(crate) fn new(device: wgpu::Device, queue: wgpu::Queue) -> Result<Arc<Self>> {
        let gpu = Arc::new(Gpu {
            limits: device.limits(),
            is_llvmpipe: crate::llvmpipe::is_driver_of(&device.adapter_info()),
            subnormals: crate::arithmetic::subnormals_of(&device.adapter_info())?,
            parameters: buffer(&device, PARAMETER_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)
                .map_err(refused)?,
            alarm: buffer(&device, 4, USAGES).map_err(refused)?,
            device,
            queue,
        });
        let (stream, worker) = Stream::start(gpu.clone())?;
        let bind_groups = BindGroups::new(&gpu)?;
        Ok(Arc::new_cyclic(|own| Self {
            own: own.clone(),
            bind_groups,
            gpu,
            stream,
            kernels: Mutex::default(),
            mover: OnceLock::new(),
            scratch: Mutex::default(),
            fuses: OnceLock::new(),
            _worker: worker,
        }))
    }
}
