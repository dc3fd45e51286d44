//! An mpi4py communicator, adopted.

use std::sync::mpsc;
use std::thread;

use futures::channel::oneshot;
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use wakeline::comm;

use crate::device::Device;
use crate::errors::raise;
use crate::rank::Rank;
use crate::waiting::wait;

/// A call on the thread that has adopted the communicator. One that takes it away ends that thread.
type Call = Box<dyn FnOnce(&mut Option<comm::Mpi>) + Send>;

/// A [`comm::Mpi`] must stay on one thread, and its calls block, so it gets a thread of its own.
#[pyclass(frozen, module = "wakeline._native")]
pub(crate) struct Mpi {
    calls: Mutex<mpsc::Sender<Call>>,
    #[pyo3(get)]
    local_rank: usize,
}

fn closed<E>(_: E) -> PyErr {
    PyRuntimeError::new_err("the communicator has been freed, or MPI has been finalized")
}

impl Mpi {
    fn call<T: Send + 'static>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut Option<comm::Mpi>) -> T + Send + 'static,
    ) -> PyResult<T> {
        let (sender, result) = oneshot::channel();
        self.calls.lock().send(Box::new(|mpi| _ = sender.send(call(mpi)))).map_err(closed)?;
        wait(py, result)?.map_err(closed)
    }
}

#[pymethods]
impl Mpi {
    /// `handle` is from `Comm.py2f`. MPI is at `THREAD_MULTIPLE`, and is not finalized before `close`.
    #[new]
    fn adopt(py: Python<'_>, handle: i32) -> PyResult<Self> {
        let (calls, received) = mpsc::channel::<Call>();
        let (sender, local_rank) = oneshot::channel();
        let serve = move || {
            // SAFETY: the Python side keeps the communicator live during this call, has checked the thread level, and closes this
            // before MPI is finalized.
            let adopted = unsafe { comm::Mpi::adopt(handle) };
            _ = sender.send(adopted.as_ref().map(comm::Mpi::local_rank).map_err(Clone::clone));
            let mut mpi = adopted.ok();
            while mpi.is_some()
                && let Ok(call) = received.recv()
            {
                call(&mut mpi);
            }
        };
        thread::Builder::new().name("wakeline-mpi".into()).spawn(serve)?;
        let local_rank = wait(py, local_rank)?.map_err(closed)?.map_err(raise)?;
        Ok(Self { calls: calls.into(), local_rank })
    }

    /// A collective.
    fn join(&self, py: Python<'_>, device: &Device) -> PyResult<Rank> {
        let own = device.get().clone();
        let comm = self.call(py, |mpi| mpi.as_mut().expect("its thread is running").communicator(own))?;
        Ok(Rank::of(device.clone(), Some(comm.map_err(raise)?)))
    }

    /// A collective, which waits for the messages in flight.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, |mpi| drop(mpi.take()))
    }
}
