//! Work that the host does, in a queue's order.

use std::slice;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::Queue;
use crate::backend::{MemoryHandle, RawArg};
use crate::error::{catch_panic, ensure};
use crate::host::{Placement, ThreadKind};
use crate::order::{Failure, Held, Mark, Node, Runtime, Scope};
use crate::{Arg, Error, HostArgs, Request, Result};

type Task = Box<dyn FnOnce(&mut HostArgs<'_>) -> Result<()> + Send>;

impl Queue {
    /// Runs `task` on a thread of a pool, after this queue's earlier work and before its later work. It may block, to
    /// read a file for instance, but must not wait for work that follows it.
    ///
    /// It takes its [host buffers](crate::Device::alloc_host) from `args` as a [`HostFn`](crate::HostFn) does, and is
    /// ordered by them like a kernel. If it fails or panics, it poisons those that it could write. Its error keeps its kind, and names the task if it is only a text or
    /// an [`Error::Other`]. The task reads a buffer's bytes as the type that it asks for, so name that type.
    ///
    /// A [job](crate::comm) waits for it even if nobody awaits it, and fails with its name if it failed unseen.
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
        let slot = Arc::new(Mutex::new(None));
        let own_slot = slot.clone();
        let task = move |args: &mut HostArgs<'_>| task(args).map(|value| *own_slot.lock() = Some(value));
        Ok(Request::with_slot(self.submit_host_task(name, &args, Box::new(task))?, slot))
    }

    /// It is not generic, so that it is compiled once.
    fn submit_host_task(&self, name: &str, args: &[Arg<'_>], task: Task) -> Result<Arc<Node>> {
        let runtime = self.runtime().clone();
        let name = name.to_owned();
        let uses: Vec<_> = args.iter().filter_map(Arg::usage).collect();
        uses.iter().try_for_each(|(span, _)| span.check_device(&runtime))?;
        ensure!(
            uses.iter().all(|(span, _)| span.is_on_host()),
            "a host task cannot use a buffer on the device"
        );
        runtime.check_unobserved("a host task")?;
        let raw = |arg: &Arg<'_>| match arg.usage() {
            Some((span, access)) => {
                RawArg::Buffer { memory: MemoryHandle(span.address()), offset: 0, bytes: span.bytes, access }
            }
            None => arg.to_raw(),
        };
        let args: Vec<_> = args.iter().map(raw).collect();

        let scope = Scope::current();
        if let Some(scope) = &scope {
            scope.include(&runtime);
        }
        let earlier = [self.lane.point(&[], Mark::AtOnce)?];
        let label = format!("the host task `{name}`");
        let Held { node, after, .. } = runtime.submit_to_host(&uses, &earlier, &|| label.clone())?;

        let mut answerable = Scope::note_task(&runtime, &node, &name);
        if self.lane.is_speculative() {
            answerable.clear();
        }

        let device = runtime.clone();
        let own = node.clone();
        runtime.spawn(Placement::Inline, async move {
            let inputs = after.done().await.and_then(|()| device.health());
            let observer = device.issue_observer.get();
            // Even a task that will not run is dropped there, since that is the user's code too.
            run_elsewhere(&device, label, own, move || {
                inputs?;
                let start = Instant::now();
                // SAFETY: host buffers are initialized, these are tracked for this task, and what conflicts has ended.
                let call = || task(&mut unsafe { HostArgs::new(&args) });
                let outcome = catch_panic(|| Scope::within(scope, call));
                if let Some(observer) = observer {
                    observer.host_work_ended("host tasks", name.clone(), start, None);
                }
                let named = |reason| Error::HostTask { task: name.clone(), reason };
                let (error, if_unseen) = match outcome {
                    Ok(Ok(())) => return Ok(()),
                    Ok(Err(error)) => (error.clone().returned_by(&name), named(error.to_string())),
                    Err(panic) => (named(panic.clone()), named(panic)),
                };
                Err(Failure::noted(error, if_unseen, &answerable))
            });
        });
        // This fails only after a fault, which the request reports.
        let _ = self.lane.point(slice::from_ref(&node), Mark::OnDemand);
        Ok(node)
    }
}

/// Runs `job` on a thread where it may block, and then finishes `node`.
fn run_elsewhere(
    runtime: &Runtime,
    name: String,
    node: Arc<Node>,
    job: impl FnOnce() -> Result<(), Box<Failure>> + Send + 'static,
) {
    node.mark_issued();
    let own = node.clone();
    let task = name.clone();
    let run = move || {
        let outcome = catch_panic(job).unwrap_or_else(|reason| Err(Error::HostTask { task, reason }.into()));
        own.finish_like(&outcome);
    };
    if let Err(error) = runtime.host.spawn_thread(name, ThreadKind::HostTask, Box::new(run)) {
        node.finish(Err(Error::System(format!("the thread of a host task did not start: {error}"))));
    }
}
