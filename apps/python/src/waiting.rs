//! Waits that release the GIL and answer Ctrl-C.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{AbortHandle, Abortable};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use wakeline::host::delay_exit;
use wakeline::{Device, Dialect, Error, Result};

use crate::errors::raise;
use crate::interpreter::check_not_forked;
use crate::workers;

/// How often a wait lets Python handle signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Waits for a future whose polls are short. It fails with the exception of a signal's handler.
pub(crate) fn wait<T: Send>(py: Python<'_>, future: impl Future<Output = T> + Send) -> PyResult<T> {
    check_not_forked()?;
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        let polled = py.detach(|| {
            let end = Instant::now() + SIGNAL_INTERVAL;
            loop {
                let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
                match end.checked_duration_since(Instant::now()) {
                    Some(left) if polled.is_pending() => thread::park_timeout(left),
                    _ => return polled,
                }
            }
        });
        match polled {
            Poll::Ready(value) => return Ok(value),
            Poll::Pending => py.check_signals()?,
        }
    }
}

/// Tells a job that nobody is waiting for it any more.
#[derive(Clone)]
pub(crate) struct Interrupt(AbortHandle);

impl Interrupt {
    pub(crate) fn check(&self) -> Result<()> {
        if self.0.is_aborted() { Err(Error::System("it was interrupted".into())) } else { Ok(()) }
    }
}

/// Runs a job on another thread, since the CPU does its work within a poll. The outer error is that of a signal's handler.
///
/// After a signal this returns at once. The job is dropped when it next waits, or ends when it next checks its [`Interrupt`].
pub(crate) fn run<T: Send + 'static>(
    py: Python<'_>,
    device: &Device,
    job: impl AsyncFnOnce(Interrupt) -> Result<T> + Send + 'static,
) -> PyResult<PyResult<T>> {
    check_not_forked()?;
    let has_driver = device.info().capabilities.dialect != Dialect::Host;
    let (handle, registration) = AbortHandle::new_pair();
    let interrupt = Interrupt(handle.clone());
    let (sender, receiver) = oneshot::channel();
    let body = move || {
        let mut job = Box::pin(Abortable::new(job(interrupt), registration));
        let outcome = pollster::block_on(poll_fn(|cx| {
            let _running = has_driver.then(delay_exit);
            job.poll_unpin(cx)
        }));
        drop(job);
        // The wait may have been interrupted.
        Box::new(move || _ = outcome.map(|outcome| sender.send(outcome))) as workers::Reply
    };
    workers::start(Box::new(body))?;
    Ok(match wait(py, receiver).inspect_err(|_| handle.abort())? {
        Ok(outcome) => outcome.map_err(raise),
        Err(oneshot::Canceled) => Err(PyRuntimeError::new_err("Wakeline panicked: see the message above")),
    })
}
