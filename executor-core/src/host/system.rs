//! The real host: the operating system's threads.

use std::pin::Pin;
use std::{io, thread};

use super::issuer::Issuer;
use super::{Host, Placement, STACK_BYTES, Task, ThreadBody, ThreadKind, engine, pool};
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
            ThreadKind::Background => _ = builder(&name).spawn(body)?,
        }
        Ok(())
    }

    fn run_ranks(&self, ranks: Vec<ThreadBody<'_>>, not_started: &dyn Fn(usize, io::Error)) {
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (rank, body) in ranks.into_iter().enumerate() {
                match builder(&format!("rank {rank}")).spawn_scoped(scope, body) {
                    Ok(thread) => threads.push(thread),
                    Err(error) => not_started(rank, error),
                }
            }
            pool::serve_callers_pool_until(|| threads.iter().all(|thread| thread.is_finished()));
            // The scope alone would not wait for their thread-local values to be dropped.
            for thread in threads {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            }
        });
    }

    fn block_on(&self, future: Pin<&mut dyn Future<Output = ()>>) -> Result<()> {
        pollster::block_on(future);
        Ok(())
    }
}

fn builder(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.replace('\0', " ")).stack_size(STACK_BYTES)
}
