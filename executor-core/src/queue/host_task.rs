//! Work that the host does, in a queue's order.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

use super::Queue;
use crate::backend::{MemoryHandle, RawArg};
use crate::error::{catch_panic, ensure};
use crate::runtime::{Entry, Kind, Mark, Node, Runtime};
use crate::{Arg, Error, HostArgs, Request, Result};

impl Queue {
    /// Runs `task` on a thread of a pool, after this queue's earlier work and before its later work. It may block, to
    /// read a file for instance, but must not wait for work that follows it.
    ///
    /// It takes its [host buffers](crate::Device::alloc_host) from `args` as a [`HostFn`](crate::HostFn) does, and is
    /// ordered by them like a kernel. If it fails or panics, it poisons those that it could write.
    ///
    /// ```
    /// # use wakeline_core::args;
    /// # fn main() -> wakeline_core::Result<()> {
    /// let device = wakeline_reference::open()?;
    /// let (disk, link) = (device.queue()?, device.queue()?);
    /// let (mut staged, mut x) = (device.alloc_host::<u8>(2)?, device.alloc(2)?);
    /// disk.host_task("read", args![&mut staged], |args| Ok(args.write::<u8>().copy_from_slice(b"hi")))?;
    /// link.copy(&staged, &mut x)?; // follows the task
    /// assert_eq!(*link.download(&x)?.wait()?, *b"hi");
    /// # Ok(()) }
    /// ```
    pub fn host_task<T: Send + 'static, const N: usize>(
        &self,
        name: &str,
        args: [Arg<'_>; N],
        task: impl FnOnce(&mut HostArgs<'_>) -> Result<T> + Send + 'static,
    ) -> Result<Request<T>> {
        let (runtime, name) = (self.runtime().clone(), name.to_owned());
        let uses: Vec<_> = args.iter().filter_map(Arg::usage).collect();
        uses.iter().try_for_each(|(span, _)| span.check_device(&runtime))?;
        ensure!(
            uses.iter().all(|(span, _)| span.is_on_host()),
            "a host task cannot use a buffer on the device"
        );
        runtime.check_not_recording("a host task")?;
        let args = args.map(|arg| match arg.usage() {
            Some((span, access)) => {
                RawArg::Buffer { memory: MemoryHandle(span.address()), offset: 0, bytes: span.bytes, access }
            }
            None => arg.to_raw(),
        });

        let earlier = [self.lane.point(&[], Mark::AtOnce)?];
        let (node, slot) = (Node::external(Kind::Other), Arc::new(Mutex::new(None)));
        let label = format!("the host task `{name}`");
        let describe = || label.clone();
        let after = runtime.enter(Entry { node: &node, uses: &uses, inputs: &earlier, describe: &describe });
        let request = Request::promised(node.clone(), slot.clone());

        let (device, own) = (runtime.clone(), node.clone());
        runtime.issuer.run(false, async move {
            let inputs = after.done().await.and_then(|()| device.check());
            let tracer = device.tracer.get();
            // Even a task that will not run is dropped there, since that is the user's code too.
            run_elsewhere(&device, label, own, move || {
                inputs?;
                let start = Instant::now();
                // SAFETY: host buffers are initialized, these are tracked for this task, and what conflicts has ended.
                let outcome = catch_panic(|| task(&mut unsafe { HostArgs::new(&args) }));
                tracer.inspect(|tracer| tracer.add_ended("host tasks", name.clone(), start, None));
                *slot.lock() =
                    Some(outcome.unwrap_or_else(|reason| Err(Error::HostTask { task: name, reason }))?);
                Ok(())
            });
        });
        // This fails only after a fault, which the request reports.
        let _ = self.lane.point(&[node], Mark::OnDemand);
        Ok(request)
    }
}

/// Runs `job` on a thread where it may block, and then finishes `node`.
fn run_elsewhere(
    runtime: &Runtime,
    name: String,
    node: Arc<Node>,
    job: impl FnOnce() -> Result<()> + Send + 'static,
) {
    let (own, task) = (node.clone(), name.clone());
    let run =
        move || own.finish(catch_panic(job).unwrap_or_else(|reason| Err(Error::HostTask { task, reason })));
    let Some(scheduler) = &runtime.scheduler else { return blocking::unblock(run).detach() };
    let seat = scheduler.seat_for_task(name);
    if let Err(error) = thread::Builder::new().name("wakeline-host-task".into()).spawn(move || seat.run(run))
    {
        node.finish(Err(Error::System(format!("the thread of a host task did not start: {error}"))));
    }
}
