//! The simulator's executor: each call of the core as one command of a queue.

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use futures::channel::mpsc;
use parking_lot::{Mutex, RwLock};
use wakeline_core::backend::async_trait;
use wakeline_core::backend::{
    Event, Executor, Fabric, FabricId, Graph, KernelHandle, KernelSource, Memory, MemoryHandle, NativeCall,
    Place, Priority, QueueHandle, RawArg, Space, Words,
};
use wakeline_core::host::{Host, Placement};
use wakeline_core::{DeviceInfo, Error, Grid, Result};

use super::fabric::{self, SimFabric};
use super::graph::{self, SimGraph};
use super::heap::{Heap, poison};
use super::queue::{Command, Hardware, Point, Work};
use super::scheduler::Scheduler;
use super::{Fault, Simulation};

pub(super) struct SimExecutor {
    info: DeviceInfo,
    is_in_shared_context: bool,
    scheduler: Scheduler,
    queues: Arc<Queues>,
    /// By handle.
    kernels: RwLock<Vec<Arc<KernelSource>>>,
}

pub(super) struct Queues {
    pub(super) hardware: Arc<Hardware>,
    by_handle: Mutex<HashMap<usize, mpsc::UnboundedSender<Command>>>,
    made: AtomicUsize,
}

impl SimExecutor {
    pub(super) fn new(simulation: &Simulation, is_in_shared_context: bool) -> Self {
        let mut info = super::device_info();
        info.name = format!("{}, seed {}", info.name, simulation.seed);
        let hardware =
            Hardware { heap: Heap::default(), faults: simulation.faults.clone(), fault: OnceLock::new() };
        let queues =
            Queues { hardware: Arc::new(hardware), by_handle: Mutex::default(), made: AtomicUsize::new(0) };
        Self {
            info,
            is_in_shared_context,
            scheduler: simulation.scheduler.clone(),
            queues: Arc::new(queues),
            kernels: RwLock::default(),
        }
    }
}

impl Queues {
    /// Queues a command, unless the device has faulted or this chance of `fault` comes true.
    pub(super) fn push(&self, queue: QueueHandle, fault: Option<Fault>, command: Command) -> Result<()> {
        self.hardware.check()?;
        match (self.by_handle.lock().get(&queue.0), command) {
            (_, Command::Work(work)) if queue == graph::CAPTURING => graph::add(work),
            (Some(commands), command) => {
                fault.map_or(Ok(()), |fault| self.hardware.faults.pass(fault))?;
                self.hardware.heap.count_users(&command.addresses(), 1);
                commands
                    .unbounded_send(command)
                    .map_err(|_| Error::DeviceFault("a queue has stopped".into()))?;
            }
            _ => return Err(Error::DeviceFault(format!("{queue:?} is not a live queue of this device"))),
        }
        Ok(())
    }
}

// SAFETY: a queue runs its commands one at a time and in order. An event is a command too, and a wait is one that ends
// only after the event's has. After a fault, no work runs and every event fails.
#[async_trait]
unsafe impl Executor for SimExecutor {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<Memory>> {
        // Not `None`, after which the core would try again.
        let exhausted = |_| Error::out_of_memory(space, bytes as u64, self.queues.hardware.heap.bytes());
        self.queues.hardware.faults.pass(Fault::Allocation).map_err(exhausted)?;
        Ok(self.queues.hardware.heap.allocate(bytes))
    }

    unsafe fn free(&self, _: Space, memory: Memory, bytes: usize) {
        // SAFETY: our caller makes the same promise.
        unsafe { self.queues.hardware.heap.free(memory, bytes) }
    }

    unsafe fn recycle(&self, memory: Memory, bytes: usize) {
        if self.queues.hardware.heap.is_in_use(memory) {
            return self
                .queues
                .hardware
                .violate(format!("{bytes} bytes were freed while queued work uses them"));
        }
        // SAFETY: our caller makes the same promise.
        unsafe { poison(memory.address, bytes) };
    }

    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        let (sender, commands) = mpsc::unbounded();
        self.scheduler.spawn(Box::pin(self.queues.hardware.clone().serve(commands)), Placement::Progress);
        let handle = self.queues.made.fetch_add(1, Ordering::Relaxed);
        self.queues.by_handle.lock().insert(handle, sender);
        Ok(QueueHandle(handle))
    }

    unsafe fn destroy_queue(&self, queue: QueueHandle) {
        self.queues.by_handle.lock().remove(&queue.0);
    }

    async fn compile(&self, source: KernelSource) -> Result<KernelHandle> {
        let mut kernels = self.kernels.write();
        kernels.push(source.into());
        Ok(KernelHandle(kernels.len() - 1))
    }

    unsafe fn copy(&self, queue: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()> {
        self.queues.push(queue, Some(Fault::Copy), Command::Work(Work::Copy(from, to, bytes)))
    }

    unsafe fn zero(
        &self,
        queue: QueueHandle,
        memory: MemoryHandle,
        offset: usize,
        bytes: usize,
    ) -> Result<()> {
        self.queues.push(
            queue,
            Some(Fault::Copy),
            Command::Work(Work::Zero(Place::Device(memory, offset), bytes)),
        )
    }

    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        _: &Grid,
        args: &[RawArg],
    ) -> Result<()> {
        let launch = Work::Launch(self.kernels.read()[kernel.0].clone(), args.to_vec());
        self.queues.push(queue, Some(Fault::Launch), Command::Work(launch))
    }

    unsafe fn native(&self, queue: QueueHandle, _: &str, args: &[RawArg], call: NativeCall) -> Result<()> {
        self.queues.push(queue, Some(Fault::Launch), Command::Native(call, args.to_vec()))
    }

    fn reaches(&self, other: &dyn Executor) -> bool {
        (other as &dyn Any).is::<Self>()
    }

    fn shares_context(&self, other: &dyn Executor) -> bool {
        let other = (other as &dyn Any).downcast_ref::<Self>();
        other.is_some_and(|other| {
            std::ptr::eq(self, other) || (self.is_in_shared_context && other.is_in_shared_context)
        })
    }

    fn waits_for(&self, other: &dyn Executor) -> bool {
        self.reaches(other)
    }

    unsafe fn record_event(&self, queue: QueueHandle) -> Result<Box<dyn Event>> {
        let (point, signal) = Point::new();
        self.queues.push(queue, None, signal)?;
        Ok(Box::new(point))
    }

    unsafe fn wait(&self, queue: QueueHandle, event: &dyn Event) -> Result<()> {
        let event =
            (event as &dyn Any).downcast_ref::<Point>().expect("the core passes only a simulator's events");
        self.queues.push(queue, None, event.wait())
    }

    unsafe fn wait_for_words(&self, queue: QueueHandle, words: &Words) -> Result<()> {
        self.queues.push(queue, None, Command::Work(Work::WaitForWords(words.clone())))
    }

    fn check_fabric(&self) -> Result<()> {
        Ok(())
    }

    fn new_fabric(&self) -> Result<FabricId> {
        Ok(fabric::new_id())
    }

    async fn join_fabric(
        &self,
        id: FabricId,
        rank: usize,
        ranks: usize,
        _: &[usize],
    ) -> Result<Arc<dyn Fabric>> {
        Ok(Arc::new(SimFabric::join(&self.queues, id, rank, ranks)))
    }

    unsafe fn capture(&self, issue: &mut dyn FnMut(QueueHandle) -> Result<()>) -> Result<Box<dyn Graph>> {
        // SAFETY: our caller makes the same promise.
        unsafe { self.capture_branches(&[Vec::new()], &mut |_, queue| issue(queue)) }
    }

    unsafe fn capture_branches(
        &self,
        follows: &[Vec<usize>],
        issue: &mut dyn FnMut(usize, QueueHandle) -> Result<()>,
    ) -> Result<Box<dyn Graph>> {
        Ok(Box::new(SimGraph::capture(self.queues.clone(), self.scheduler.clone(), follows, issue)?))
    }
}
