//! Backends with a bug that does no harm while work is eager, and that the conformance suite catches once it is not.
//!
//! Such a backend breaks its promises to the core, so each runs in a process of its own.

use std::task::Poll;

use wakeline::backend::async_trait;
use wakeline::backend::{
    Event, Executor, KernelHandle, KernelSource, Memory, MemoryHandle, Place, Polled, Priority, QueueHandle,
    RawArg, Space,
};
use wakeline::reference::ReferenceExecutor;
use wakeline::{Device, DeviceInfo, Grid, Result};
use wakeline_tests::{conformance, rerun, role};

use crate::threaded::Threaded;

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    WaitsDoNothing,
    EventsAreBornComplete,
    CopiesTakeAQueueOfTheirOwn,
}

struct Planted<E> {
    inner: E,
    bug: Bug,
    spare: QueueHandle,
}

fn open<E: Executor>(inner: E, bug: Bug) -> Result<Device> {
    Device::new(Planted { spare: inner.create_queue(Priority::Normal)?, inner, bug })
}

// SAFETY: it is not, which is the planted bug. Apart from that, each method passes its caller's promises on.
#[async_trait]
#[allow(unsafe_op_in_unsafe_fn)]
unsafe impl<E: Executor> Executor for Planted<E> {
    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }
    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<Memory>> {
        self.inner.allocate(space, bytes)
    }
    unsafe fn free(&self, _: Space, _: Memory, _: usize) {}
    fn create_queue(&self, priority: Priority) -> Result<QueueHandle> {
        self.inner.create_queue(priority)
    }
    unsafe fn destroy_queue(&self, _: QueueHandle) {}
    async fn compile(&self, source: KernelSource) -> Result<KernelHandle> {
        self.inner.compile(source).await
    }
    unsafe fn copy(&self, queue: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()> {
        if self.bug != Bug::CopiesTakeAQueueOfTheirOwn {
            return self.inner.copy(queue, from, to, bytes);
        }
        self.inner.copy(self.spare, from, to, bytes)?;
        pollster::block_on(self.inner.record_event(self.spare)?)
    }
    unsafe fn zero(
        &self,
        queue: QueueHandle,
        memory: MemoryHandle,
        offset: usize,
        bytes: usize,
    ) -> Result<()> {
        self.inner.zero(queue, memory, offset, bytes)
    }
    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        grid: &Grid,
        args: &[RawArg],
    ) -> Result<()> {
        self.inner.launch(queue, kernel, grid, args)
    }
    unsafe fn record_event(&self, queue: QueueHandle) -> Result<Box<dyn Event>> {
        match self.bug {
            Bug::EventsAreBornComplete => Ok(Box::new(Polled::event(|| Poll::Ready(Ok(()))))),
            _ => self.inner.record_event(queue),
        }
    }
    unsafe fn wait(&self, queue: QueueHandle, event: &dyn Event) -> Result<()> {
        if self.bug == Bug::CopiesTakeAQueueOfTheirOwn { self.inner.wait(queue, event) } else { Ok(()) }
    }
}

fn is_caught_by_the_suite(bug: Bug) {
    const CASE: &str = "work_waits_for_slow_work_that_the_backend_is_running";
    if role().is_some() {
        conformance::run(CASE, || open(ReferenceExecutor::new(), bug));
        println!("<the eager backend passed>");
        // A busy machine can hold the fast work back for as long as the slow work takes.
        return (0..20).for_each(|_| conformance::run(CASE, || open(Threaded::new(), bug)));
    }

    let child = rerun(None, "child");

    assert!(
        child.stdout.contains("<the eager backend passed>") && child.stderr.contains(" overtook "),
        "{child:#?}"
    );
}

#[test]
fn a_wait_that_does_nothing() {
    is_caught_by_the_suite(Bug::WaitsDoNothing);
}

#[test]
fn an_event_that_ends_before_its_work() {
    is_caught_by_the_suite(Bug::EventsAreBornComplete);
}

#[test]
fn a_copy_that_leaves_its_queues_order() {
    is_caught_by_the_suite(Bug::CopiesTakeAQueueOfTheirOwn);
}
