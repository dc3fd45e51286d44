//! Messages over MPI. MPI advances only while it is called, so the progress engine keeps testing them.
//!
//! Nothing is ever cancelled. A transfer that is given up leaks its memory, and its requests stay counted as
//! unfinished, which makes the job end by abort.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use mpi::ffi;
use parking_lot::Mutex;

use super::library::{Access, Comm, Pending};
use super::receive::{Receive, Turns};
use crate::backend::{DeviceInfo, Dialect, Polled, Status, StatusQuery};
use crate::comm::transport::{SentLen, Truncating};
use crate::comm::{Message, Transfer, Transport};
use crate::{Error, Result};

/// MPI counts in `i32`, so a message travels in chunks of this size.
pub(super) const CHUNK: usize = 1 << 30;

/// The last chunk is always short, if need be empty. So if two lengths differ, so do those of some chunk.
pub(super) fn chunks(len: usize, chunk: usize) -> impl Iterator<Item = Range<usize>> {
    (0..=len / chunk).map(move |index| index * chunk..len.min((index + 1) * chunk))
}

#[derive(Clone)]
pub(super) struct MpiTransport(Arc<Shared>);

struct Shared {
    comm: Comm,
    turns: Mutex<Turns>,
    aborted: OnceLock<Error>,
}

/// Requests that have been started, the oldest first.
#[derive(Default)]
pub(super) struct Requests(VecDeque<Pending>);

impl Requests {
    pub(super) fn start(
        &mut self,
        access: &Access,
        comm: &Comm,
        call: impl FnOnce(*mut ffi::MPI_Request) -> c_int,
    ) -> Result<()> {
        self.0.push_back(Pending::start(access, call)?);
        comm.unfinished().fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn test(&mut self, access: &Access, comm: &Comm) -> Status {
        while let Some(request) = self.0.front_mut() {
            ready!(request.test(access))?;
            self.0.pop_front();
            comm.unfinished().fetch_sub(1, Ordering::Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

/// One transfer or duplication. Its state's lock, and that of the turns, are taken only under the library's.
pub(super) struct Operation {
    transport: Arc<Shared>,
    /// The sender and the receiver, if it is a message.
    route: Option<(usize, usize)>,
    state: Mutex<State>,
    outcome: OnceLock<Result<()>>,
}

enum State {
    Unstarted(Option<Begin>),
    Started(Requests),
    Receiving(Receive),
}

type Begin = Box<dyn FnOnce(&Access, &Shared) -> Result<State> + Send>;

/// What the futures ask.
struct Query(Arc<Operation>);

impl MpiTransport {
    pub(super) fn new(comm: Comm) -> Self {
        Self(Arc::new(Shared { comm, turns: Mutex::default(), aborted: OnceLock::new() }))
    }

    pub(super) fn comm(&self) -> &Comm {
        &self.0.comm
    }

    /// Starts one of MPI's collectives, and gives `values` back when it has ended. `call` gets the communicator, and a pointer to
    /// `values` that is valid for as long as the request.
    pub(super) fn collective<T: Send + 'static>(
        &self,
        mut values: Vec<T>,
        call: impl FnOnce(ffi::MPI_Comm, *mut T, *mut ffi::MPI_Request) -> c_int + Send + 'static,
    ) -> impl Future<Output = Result<Vec<T>>> + Send {
        let address = values.as_mut_ptr().expose_provenance();
        let operation = self.begin(None, move |access, Shared { comm, .. }| {
            let mut requests = Requests::default();
            let values = std::ptr::with_exposed_provenance_mut(address);
            requests.start(access, comm, |request| call(comm.raw, values, request))?;
            Ok(State::Started(requests))
        });
        Polled::request(operation, values)
    }

    fn post_receive(&self, from: usize, tag: u32, message: Message, sent_len: Option<SentLen>) -> Transfer {
        let own = message.clone();
        let receive = move |_: &Access, shared: &Shared| {
            Ok(State::Receiving(Receive::new(&mut shared.turns.lock(), from, tag, own, sent_len)))
        };
        Box::new(Polled::request(self.begin(Some((from, self.rank())), receive), message))
    }

    fn begin(
        &self,
        route: Option<(usize, usize)>,
        begin: impl FnOnce(&Access, &Shared) -> Result<State> + Send + 'static,
    ) -> Query {
        let library = &self.0.comm.library;
        let state = Mutex::new(State::Unstarted(Some(Box::new(begin))));
        let operation =
            Arc::new(Operation { transport: self.0.clone(), route, state, outcome: OnceLock::new() });
        match &library.confinement {
            Some(confinement) => confinement.add(operation.clone()),
            // It must start now, to keep its place among the messages.
            None => match library.lock() {
                Ok(access) => _ = operation.step(&access),
                Err(_) => operation.give_up(),
            },
        }
        Query(operation)
    }
}

// SAFETY: `Polled` keeps the message until every request has ended well, and otherwise leaks it. A receive takes a
// chunk only if it fits, and hands back no more than it has written.
unsafe impl Transport for MpiTransport {
    fn rank(&self) -> usize {
        self.0.comm.rank
    }

    fn size(&self) -> usize {
        self.0.comm.size
    }

    fn reaches(&self, device: &DeviceInfo) -> bool {
        self.0.comm.library.is_cuda_aware.load(Ordering::Relaxed)
            && device.capabilities.dialect == Dialect::Cuda
    }

    fn send(&self, to: usize, tag: u32, message: Message) -> Transfer {
        let own = message.clone();
        let operation = self.begin(Some((self.rank(), to)), move |access, Shared { comm, .. }| {
            let mut requests = Requests::default();
            for chunk in chunks(own.len(), CHUNK) {
                let start = own.as_ptr().wrapping_add(chunk.start).cast();
                let len = chunk.len() as c_int;
                // SAFETY: the chunk lies in the message, which outlives the request.
                requests.start(access, comm, |request| unsafe {
                    ffi::MPI_Isend(
                        start,
                        len,
                        ffi::RSMPI_UINT8_T,
                        to as c_int,
                        tag as c_int,
                        comm.raw,
                        request,
                    )
                })?;
                comm.count_chunk(1);
            }
            Ok(State::Started(requests))
        });
        Box::new(Polled::request(operation, message))
    }

    fn receive(&self, from: usize, tag: u32, message: Message) -> Transfer {
        self.post_receive(from, tag, message, None)
    }

    fn receives_shorter_messages(&self) -> bool {
        true
    }

    fn receive_up_to(&self, from: usize, tag: u32, message: Message) -> Transfer {
        let sent_len = SentLen::default();
        Box::new(Truncating(self.post_receive(from, tag, message, Some(sent_len.clone())), sent_len))
    }

    fn duplicate(&self) -> BoxFuture<'static, Result<Arc<dyn Transport>>> {
        super::reuse::duplicate(self.clone()).map(|made| Ok(Arc::new(made?) as _)).boxed()
    }

    fn abort(&self, cause: &Error) {
        self.0.comm.forbid_reuse();
        self.0.aborted.get_or_init(|| cause.clone());
    }
}

impl Operation {
    fn known(&self) -> Option<Result<()>> {
        self.outcome.get().cloned().or_else(|| self.transport.aborted.get().cloned().map(Err))
    }

    /// Starts or tests it, unless another thread is in MPI.
    pub(super) fn advance(&self) -> Status {
        if let Some(outcome) = self.known() {
            return Poll::Ready(outcome);
        }
        let Some(access) = self.transport.comm.library.try_lock() else { return Poll::Pending };
        self.step(&*access?)
    }

    fn step(&self, access: &Access) -> Status {
        let Shared { comm, turns, .. } = &*self.transport;
        let mut state = self.state.lock();
        let mut test = || {
            comm.check_current(access)?;
            if let State::Unstarted(begin) = &mut *state
                && let Some(begin) = begin.take()
            {
                *state = begin(access, &self.transport)?;
            }
            match &mut *state {
                State::Started(requests) => requests.test(access, comm),
                State::Receiving(receive) => receive.advance(access, comm, &mut turns.lock()),
                State::Unstarted(_) => Poll::Pending,
            }
        };
        // Another thread may have ended it since this one looked.
        self.outcome.get().cloned().map_or_else(|| test().map(|outcome| self.conclude(outcome)), Poll::Ready)
    }

    fn conclude(&self, outcome: Result<()>) -> Result<()> {
        let describe = |error: Error| {
            self.route.map_or(error.clone(), |(from, to)| Error::Message {
                from,
                to,
                reason: error.to_string(),
            })
        };
        self.outcome.get_or_init(|| outcome.map_err(describe)).clone()
    }

    pub(super) fn give_up(&self) {
        let _ = self.conclude(Err(Error::System("its rank has ended".into())));
    }
}

impl StatusQuery for Query {
    fn status(&self) -> Status {
        let Some(confinement) = &self.0.transport.comm.library.confinement else { return self.0.advance() };
        self.0.known().map_or_else(
            || {
                confinement.call();
                Poll::Pending
            },
            Poll::Ready,
        )
    }

    fn drives_progress(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_ends_in_a_short_chunk() {
        let cut = |len| chunks(len, 4).map(|chunk| (chunk.start, chunk.end)).collect::<Vec<_>>();
        assert_eq!(cut(0), [(0, 0)]);
        assert_eq!(cut(3), [(0, 3)]);
        assert_eq!(cut(8), [(0, 4), (4, 8), (8, 8)]);
        assert_eq!(cut(9), [(0, 4), (4, 8), (8, 9)]);
    }
}
