//! Messages over MPI. MPI advances only while it is called, so the progress engine keeps testing them.
//!
//! Nothing is ever cancelled. A transfer that is given up leaks its memory, and its requests stay counted as
//! unfinished, which makes the job end by abort.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use mpi::ffi;
use parking_lot::Mutex;

use super::library::{Access, Comm, Pending};
use super::receive::{Receive, Turns};
use crate::backend::{DeviceInfo, Dialect, Polled, Status, StatusQuery};
use crate::comm::{Message, Transfer, Transport};
use crate::{Error, Result};

/// MPI counts in `i32`, so a message travels in chunks of this size.
pub(super) const CHUNK: usize = 1 << 30;

/// The last chunk is always short, if need be empty. So if two lengths differ, so do those of some chunk.
pub(super) fn chunks(len: usize, chunk: usize) -> impl Iterator<Item = Range<usize>> {
    (0..=len / chunk).map(move |index| index * chunk..len.min((index + 1) * chunk))
}

pub(super) struct MpiTransport(Arc<Shared>);

struct Shared {
    comm: Comm,
    turns: Mutex<Turns>,
    duplicates_asked: AtomicU64,
    /// Changed only under the library's lock.
    duplicates_made: AtomicU64,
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
        comm.library.unfinished.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn test(&mut self, access: &Access, comm: &Comm) -> Status {
        while let Some(request) = self.0.front_mut() {
            ready!(request.test(access))?;
            self.0.pop_front();
            comm.library.unfinished.fetch_sub(1, Ordering::Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

/// One transfer or duplication. Its locks, and that of the turns, are taken only under the library's.
struct Operation {
    transport: Arc<Shared>,
    /// The sender and the receiver, if it is a message.
    route: Option<(usize, usize)>,
    /// An error stays, for whoever asks next.
    state: Mutex<Result<State>>,
}

enum State {
    Started(Requests),
    Receiving(Receive),
    /// `slot` is the address in a [`Slot`] that outlives the request.
    Duplicating {
        number: u64,
        slot: usize,
        started: Option<Requests>,
    },
}

/// Where MPI writes a new handle. A `Vec`, because moving a `Box` would claim that nothing points into it.
struct Slot(Vec<ffi::MPI_Comm>);

// SAFETY: it is only a handle, and is read after the request has ended.
unsafe impl Send for Slot {}

impl Shared {
    /// Duplicates are made one at a time: Open MPI 4.1 hangs with two in flight on one communicator.
    fn duplicate(&self, access: &Access, number: u64, slot: usize, started: &mut Option<Requests>) -> Status {
        let made = self.duplicates_made.load(Ordering::Relaxed);
        if made < number {
            return Poll::Pending;
        }
        let is_new = started.is_none();
        let (requests, slot) = (started.get_or_insert_default(), ptr::with_exposed_provenance_mut(slot));
        if is_new {
            // SAFETY: the communicator is live, and the slot outlives the request.
            requests.start(access, &self.comm, |request| unsafe {
                ffi::MPI_Comm_idup(self.comm.raw, slot, request)
            })?;
        }
        ready!(requests.test(access, &self.comm))?;
        self.duplicates_made.fetch_max(number + 1, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl MpiTransport {
    pub(super) fn new(comm: Comm) -> Self {
        let (turns, duplicates_asked, duplicates_made, aborted) = Default::default();
        Self(Arc::new(Shared { comm, turns, duplicates_asked, duplicates_made, aborted }))
    }

    fn begin(
        &self,
        route: Option<(usize, usize)>,
        begin: impl FnOnce(&Access) -> Result<State>,
    ) -> Operation {
        let state = self.0.comm.library.lock().and_then(|access| begin(&access));
        Operation { transport: self.0.clone(), route, state: Mutex::new(state) }
    }
}

// SAFETY: `Polled` keeps the message until every request has ended well, and otherwise leaks it. A receive takes a
// chunk only if it has the length that is expected.
unsafe impl Transport for MpiTransport {
    fn rank(&self) -> usize {
        self.0.comm.rank
    }

    fn size(&self) -> usize {
        self.0.comm.size
    }

    fn reaches(&self, device: &DeviceInfo) -> bool {
        self.0.comm.library.cuda_aware && device.capabilities.dialect == Dialect::Cuda
    }

    fn send(&self, to: usize, tag: u32, message: Message) -> Transfer {
        let comm = &self.0.comm;
        let operation = self.begin(Some((comm.rank, to)), |access| {
            let mut requests = Requests::default();
            for chunk in chunks(message.len(), CHUNK) {
                let (start, len) = (message.as_ptr().wrapping_add(chunk.start).cast(), chunk.len() as c_int);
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
            }
            Ok(State::Started(requests))
        });
        Box::new(Polled::request(operation, message))
    }

    fn receive(&self, from: usize, tag: u32, message: Message) -> Transfer {
        let receive = |_: &Access| {
            Ok(State::Receiving(Receive::new(&mut self.0.turns.lock(), from, tag, message.clone())))
        };
        Box::new(Polled::request(self.begin(Some((from, self.rank())), receive), message))
    }

    fn duplicate(&self) -> BoxFuture<'static, Result<Arc<dyn Transport>>> {
        let Comm { library, raw, rank, size } = &self.0.comm;
        let (library, rank, size, mut slot) = (library.clone(), *rank, *size, Slot(vec![*raw]));
        let number = self.0.duplicates_asked.fetch_add(1, Ordering::Relaxed);
        let state =
            State::Duplicating { number, slot: slot.0.as_mut_ptr().expose_provenance(), started: None };
        let mut request = Polled::request(self.begin(None, |_| Ok(state)), slot);
        // Later duplicates wait for this one, awaited or not, so the engine must have it now.
        let early = (&mut request).now_or_never();
        async move {
            let slot = match early {
                Some(slot) => slot?,
                None => request.await?,
            };
            Ok(Arc::new(Self::new(Comm { library, raw: slot.0[0], rank, size })) as _)
        }
        .boxed()
    }

    fn abort(&self, cause: &Error) {
        self.0.aborted.get_or_init(|| cause.clone());
    }
}

impl StatusQuery for Operation {
    fn status(&self) -> Status {
        let Shared { comm, turns, aborted, .. } = &*self.transport;
        aborted.get().cloned().map_or(Ok(()), Err)?;
        let Some(access) = comm.library.try_lock() else { return Poll::Pending };
        let (access, mut state) = (access?, self.state.lock());
        let outcome = ready!(match &mut *state {
            Ok(State::Started(requests)) => requests.test(&access, comm),
            Ok(State::Receiving(receive)) => receive.advance(&access, comm, &mut turns.lock()),
            Ok(State::Duplicating { number, slot, started }) =>
                self.transport.duplicate(&access, *number, *slot, started),
            Err(error) => Poll::Ready(Err(error.clone())),
        });
        Poll::Ready(outcome.map_err(|error| {
            *state = Err(error.clone());
            self.route.map_or(error.clone(), |(from, to)| Error::Message {
                from,
                to,
                reason: error.to_string(),
            })
        }))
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
