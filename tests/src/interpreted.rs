//! A backend that takes kernels in their typed form, and interprets them. It runs on the host what CUDA gets, subgroups included.

use std::sync::{Arc, RwLock};
use std::{ptr, slice};

use wakeline::backend::{
    Access, Event, Executor, KernelHandle, KernelSource, Memory, MemoryHandle, Place, Priority, QueueHandle,
    RawArg, Space, async_trait,
};
use wakeline::ir::Program;
use wakeline::ir::interpreter::{self, Argument};
use wakeline::reference::ReferenceExecutor;
use wakeline::{Capabilities, Device, DeviceInfo, DeviceKind, Dialect, Error, Grid, Result};

use crate::environment::is_selected;
use crate::{on_every_device, within_deadline};

const NAME: &str = "interpreter";

struct Interpreter {
    info: DeviceInfo,
    host: ReferenceExecutor,
    programs: Compiled,
}

/// The programs that an interpreter has compiled.
#[derive(Clone, Debug, Default)]
pub struct Compiled(Arc<RwLock<Vec<Arc<Program>>>>);

impl Compiled {
    /// Their names, in the order that they were compiled.
    pub fn names(&self) -> Vec<String> {
        self.0.read().expect("no holder panics").iter().map(|program| program.name.to_string()).collect()
    }
}

/// Opens a device that poses as a GPU whose subgroups have this size. At 32, each kernel is also compiled with NVRTC, if that is here.
pub fn interpreted(subgroup_size: u32) -> Result<Device> {
    interpreted_into(subgroup_size, &Compiled::default())
}

/// The same, for a test that looks at what is compiled.
pub fn interpreted_into(subgroup_size: u32, programs: &Compiled) -> Result<Device> {
    let mut capabilities = Capabilities::new(Dialect::Typed);
    capabilities.subgroup_size = subgroup_size;
    capabilities.groups_start_in_order = true;
    let info =
        DeviceInfo::new(NAME, 0, format!("subgroups of {subgroup_size}"), DeviceKind::Gpu, capabilities);
    Device::new(Interpreter { info, host: ReferenceExecutor::new(), programs: programs.clone() })
}

/// Runs a test of kernels that are written in Rust [on every device](on_every_device), and on [`interpreted`] ones.
pub fn on_every_lowering(test: impl AsyncFn(Device) -> Result<()>) {
    on_every_device(&test);
    for subgroup_size in [1, 32].into_iter().filter(|_| is_selected(NAME)) {
        println!("on the interpreter, with subgroups of {subgroup_size}");
        within_deadline(|| pollster::block_on(test(interpreted(subgroup_size)?)))
            .unwrap_or_else(|error| panic!("on the interpreter, with subgroups of {subgroup_size}: {error}"));
    }
}

#[cfg(feature = "cuda")]
fn compile_with_nvrtc(program: &Program) -> Result<()> {
    match wakeline::cuda::compile(&wakeline::Kernel::from_program(program.clone()), 90) {
        Err(why @ Error::Unavailable { .. }) => crate::skip("nvrtc", why),
        compiled => drop(compiled?),
    }
    Ok(())
}

// SAFETY: every call finishes its work before it returns, as those of the reference executor do.
#[async_trait]
unsafe impl Executor for Interpreter {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<Memory>> {
        let memory = self.host.allocate(space, bytes)?;
        // SAFETY: the memory is the host's, of this size, and ours alone. A device's starts with arbitrary bytes too.
        memory.inspect(|memory| unsafe {
            ptr::with_exposed_provenance_mut::<u8>(memory.address).write_bytes(0xCD, bytes)
        });
        Ok(memory)
    }

    unsafe fn free(&self, space: Space, memory: Memory, bytes: usize) {
        // SAFETY: our caller makes the same promise.
        unsafe { self.host.free(space, memory, bytes) }
    }

    fn create_queue(&self, priority: Priority) -> Result<QueueHandle> {
        self.host.create_queue(priority)
    }

    unsafe fn destroy_queue(&self, _: QueueHandle) {}

    async fn compile(&self, source: KernelSource) -> Result<KernelHandle> {
        let program = source.program.expect("the core gives this dialect a program");
        #[cfg(feature = "cuda")]
        if self.info.capabilities.subgroup_size == 32 {
            compile_with_nvrtc(&program)?;
        }
        let mut programs = self.programs.0.write().expect("no holder panics");
        programs.push(program);
        Ok(KernelHandle(programs.len() - 1))
    }

    unsafe fn copy(&self, queue: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()> {
        // SAFETY: our caller makes the same promise.
        unsafe { self.host.copy(queue, from, to, bytes) }
    }

    unsafe fn zero(
        &self,
        queue: QueueHandle,
        memory: MemoryHandle,
        offset: usize,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: our caller makes the same promise.
        unsafe { self.host.zero(queue, memory, offset, bytes) }
    }

    unsafe fn launch(
        &self,
        _: QueueHandle,
        kernel: KernelHandle,
        grid: &Grid,
        args: &[RawArg],
    ) -> Result<()> {
        let program = self.programs.0.read().expect("no holder panics")[kernel.0].clone();
        let mut arguments = Vec::new();
        for arg in args {
            arguments.push(match *arg {
                RawArg::Value(ref bytes) => Argument::Read(bytes),
                RawArg::Buffer { memory, offset, bytes, access, .. } => {
                    let start = ptr::with_exposed_provenance_mut(memory.0 + offset);
                    // SAFETY: handles are addresses of initialized host memory, and a writable buffer overlaps no other.
                    unsafe {
                        if access == Access::Read {
                            Argument::Read(slice::from_raw_parts(start, bytes))
                        } else {
                            Argument::Write(slice::from_raw_parts_mut(start, bytes))
                        }
                    }
                }
            });
        }
        // A real device would have faulted, or hung.
        interpreter::run(&program, grid.groups, grid.group_size, &mut arguments)
            .map_err(|error| Error::DeviceFault(format!("in `{}`, {error}", program.name)))
    }

    unsafe fn record_event(&self, queue: QueueHandle) -> Result<Box<dyn Event>> {
        // SAFETY: our caller makes the same promise.
        unsafe { self.host.record_event(queue) }
    }

    unsafe fn wait(&self, _: QueueHandle, _: &dyn Event) -> Result<()> {
        Ok(())
    }
}
