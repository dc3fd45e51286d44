//! The real host: the operating system's threads.

use std::pin::Pin;
use std::{io, thread};

use super::issuer::Issuer;
use super::{Host, Placement, STACK_BYTES, Task, ThreadBody, ThreadKind, engine, run_rank_threads};
use crate::Result;
use crate::backend::Executor;

/// Each device has one.
pub(crate) struct SystemHost {
    issuer: Issuer,
}

impl SystemHost {
    /// Starts the device's thread, which keeps `executor` until it has run all its tasks.
    pub(crate) fn start(executor: std::sync::Arc<dyn Executor>) -> Result<Self> {
        engine::start()?;
        Ok(Self { issuer: Issuer::start(executor)? })
    }
}

impl Host for SystemHost {
    fn spawn(&self, task: Task, placement: Placement) {
        match placement {
            Placement::Inline => _ = self.issuer.in_order(task).run(),
            Placement::Background => self.issuer.in_order(task).schedule(),
            Placement::Urgent => self.issuer.first(task).schedule(),
            Placement::Progress => engine::spawn(task),
        }
    }

    fn spawn_thread(&self, name: String, kind: ThreadKind, body: ThreadBody<'static>) -> io::Result<()> {
        match kind {
            ThreadKind::HostTask => blocking::unblock(body).detach(),
            ThreadKind::Background => {
                thread::Builder::new().name(name.replace('\0', " ")).stack_size(STACK_BYTES).spawn(body)?;
            }
        }
        Ok(())
    }

    fn run_ranks(&self, ranks: Vec<ThreadBody<'_>>, not_started: &(dyn Fn(usize, io::Error) + Sync)) {
        run_rank_threads(ranks, not_started, || ());
    }

    fn block_on(&self, future: Pin<&mut dyn Future<Output = ()>>) -> Result<()> {
        pollster::block_on(future);
        Ok(())
    }
}
