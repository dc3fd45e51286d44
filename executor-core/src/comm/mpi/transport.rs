//! Messages over MPI. MPI advances only while it is called, so the progress engine keeps testing them.
//!
//! Nothing is ever cancelled. A transfer that is given up leaks its memory and stays counted as unfinished, which
//! makes the job end by abort.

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

use super::library::{Access, Comm, Pending, check};
use crate::backend::{DeviceInfo, Dialect, Polled, Status, StatusQuery};
use crate::comm::{Message, Transfer, Transport};
use crate::{Error, Result};

/// MPI counts in `i32`, so a message travels in chunks of this size.
const CHUNK: usize = 1 << 30;

/// The last chunk is always short, if need be empty. So if two lengths differ, so do those of some chunk.
fn chunks(len: usize, chunk: usize) -> impl Iterator<Item = Range<usize>> {
    (0..=len / chunk).map(move |index| index * chunk..len.min((index + 1) * chunk))
}

#[derive(Clone)]
pub(super) struct MpiTransport(Arc<Shared>);

struct Shared {
    comm: Comm,
    aborted: OnceLock<Error>,
}

/// The requests of one transfer.
struct Requests {
    transport: Arc<Shared>,
    /// The sender and the receiver, if it is a message.
    route: Option<(usize, usize)>,
    state: Mutex<Outstanding>,
}

struct Outstanding {
    /// Each with the length that it must have received, if it is a receive.
    requests: VecDeque<(Pending, Option<usize>)>,
    failure: Option<Error>,
}

impl MpiTransport {
    pub(super) fn new(comm: Comm) -> Self {
        Self(Arc::new(Shared { comm, aborted: OnceLock::new() }))
    }

    /// Starts one request for each call, in order and with no other in between.
    fn start<F: FnOnce(*mut ffi::MPI_Request) -> c_int>(
        &self,
        route: Option<(usize, usize)>,
        calls: impl IntoIterator<Item = (F, Option<usize>)>,
    ) -> Requests {
        let library = &self.0.comm.library;
        let mut requests = VecDeque::new();
        let started = library.lock().and_then(|access| {
            calls.into_iter().try_for_each(|(call, expected)| {
                requests.push_back((Pending::start(&access, call)?, expected));
                library.unfinished.fetch_add(1, Ordering::Relaxed);
                Ok(())
            })
        });
        Requests {
            transport: self.0.clone(),
            route,
            state: Mutex::new(Outstanding { requests, failure: started.err() }),
        }
    }
}

// SAFETY: `Polled` keeps the message until every request has ended well, and otherwise leaks it. A receive checks
// the length of each chunk.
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
        let (comm, start) = (self.0.comm.raw, message.as_ptr());
        let call = |chunk: Range<usize>| {
            let (bytes, len) = (start.wrapping_add(chunk.start).cast(), chunk.len() as c_int);
            // SAFETY: the chunk lies in the message, which outlives the request.
            (
                move |request| unsafe {
                    ffi::MPI_Isend(bytes, len, ffi::RSMPI_UINT8_T, to as c_int, tag as c_int, comm, request)
                },
                None,
            )
        };
        let requests = self.start(Some((self.rank(), to)), chunks(message.len(), CHUNK).map(call));
        Box::new(Polled::request(requests, message))
    }

    fn receive(&self, from: usize, tag: u32, message: Message) -> Transfer {
        let (comm, start) = (self.0.comm.raw, message.as_ptr());
        let call = |chunk: Range<usize>| {
            let (bytes, len) = (start.wrapping_add(chunk.start).cast(), chunk.len() as c_int);
            // SAFETY: the chunk lies in the message, which outlives the request.
            let call = move |request| unsafe {
                ffi::MPI_Irecv(bytes, len, ffi::RSMPI_UINT8_T, from as c_int, tag as c_int, comm, request)
            };
            (call, Some(chunk.len()))
        };
        let requests = self.start(Some((from, self.rank())), chunks(message.len(), CHUNK).map(call));
        Box::new(Polled::request(requests, message))
    }

    fn duplicate(&self) -> BoxFuture<'static, Result<Arc<dyn Transport>>> {
        /// Where MPI writes the new handle.
        struct Slot(Box<ffi::MPI_Comm>);
        // SAFETY: it is only a handle, and is read after the request has ended.
        unsafe impl Send for Slot {}

        let Comm { library, raw, rank, size } = &self.0.comm;
        let (library, rank, size) = (library.clone(), *rank, *size);
        let mut slot = Slot(Box::new(*raw));
        let target = &raw mut *slot.0;
        // SAFETY: the communicator is live, and the slot outlives the request.
        let call = |request| unsafe { ffi::MPI_Comm_idup(*raw, target, request) };
        let made = move |slot: Slot| Arc::new(Self::new(Comm { library, raw: *slot.0, rank, size })) as _;
        Polled::request(self.start(None, [(call, None)]), slot).map(|slot| slot.map(made)).boxed()
    }

    fn abort(&self, cause: &Error) {
        self.0.aborted.get_or_init(|| cause.clone());
    }
}

impl StatusQuery for Requests {
    fn status(&self) -> Status {
        if let Some(cause) = self.transport.aborted.get() {
            return Poll::Ready(Err(cause.clone()));
        }
        let Some(access) = self.transport.comm.library.try_lock() else { return Poll::Pending };
        // Only the holder of the library's lock takes this one.
        let (access, mut state) = (access?, self.state.lock());
        if state.failure.is_none() {
            state.failure = ready!(self.test(&access, &mut state.requests)).err();
        }
        let Some(failure) = state.failure.clone() else { return Poll::Ready(Ok(())) };
        Poll::Ready(Err(match self.route {
            Some((from, to)) => Error::Message { from, to, reason: failure.to_string() },
            None => failure,
        }))
    }

    fn drives_progress(&self) -> bool {
        true
    }
}

impl Requests {
    fn test(&self, access: &Access, requests: &mut VecDeque<(Pending, Option<usize>)>) -> Status {
        while let Some((request, expected)) = requests.front_mut() {
            let (outcome, expected) = (ready!(request.test(access)), *expected);
            requests.pop_front();
            self.transport.comm.library.unfinished.fetch_sub(1, Ordering::Relaxed);
            match expected {
                Some(expected) => check_length(access, outcome, expected)?,
                None => outcome.map(drop).or_else(check)?,
            }
        }
        Poll::Ready(Ok(()))
    }
}

fn check_length(_: &Access, outcome: Result<ffi::MPI_Status, c_int>, expected: usize) -> Result<()> {
    let mut answer = 0;
    match outcome {
        Ok(status) => {
            // SAFETY: we have access, and the status is that of a receive of bytes.
            check(unsafe { ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut answer) })?;
            if answer as usize == expected {
                return Ok(());
            }
            Err(Error::System(format!("{answer} bytes were sent where {expected} were expected")))
        }
        Err(code) => {
            // SAFETY: we have access, and the code is MPI's own.
            unsafe { ffi::MPI_Error_class(code, &mut answer) };
            if answer != ffi::MPI_ERR_TRUNCATE as c_int {
                return check(code);
            }
            Err(Error::System(format!("more bytes were sent where {expected} were expected")))
        }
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
