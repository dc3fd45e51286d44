//! Receives that look at a message's length before they take it.
//!
//! `MPI_Irecv` cannot be trusted with a buffer that may be too short: Open MPI 4.1 copies all of a large message, and
//! only then reports truncation. So each chunk is matched by a probe. Probes do not queue as receives do, so the
//! receives of one peer and tag take turns.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::task::{Poll, ready};

use mpi::ffi;

use super::library::{Access, Comm, check};
use super::transport::{CHUNK, Requests, chunks};
use crate::backend::Status;
use crate::comm::Message;
use crate::comm::transport::SentLen;
use crate::{Error, Result};

/// For each peer and tag with receives waiting: the number whose turn it is, and the next to give out.
pub(super) type Turns = HashMap<(usize, u32), Range<u64>>;

pub(super) struct Receive {
    source: (usize, u32),
    number: u64,
    message: Message,
    /// It has one if the message may be shorter.
    sent_len: Option<SentLen>,
    unmatched: VecDeque<Range<usize>>,
    requests: Requests,
    /// A chunk of the wrong length is received here, so that its sender can finish. It is leaked until that ends.
    refused: Option<(ManuallyDrop<Vec<u8>>, Error)>,
}

impl Receive {
    pub(super) fn new(
        turns: &mut Turns,
        from: usize,
        tag: u32,
        message: Message,
        sent_len: Option<SentLen>,
    ) -> Self {
        let waiting = turns.entry((from, tag)).or_default();
        waiting.end += 1;
        let unmatched = chunks(message.len(), CHUNK).collect();
        Self {
            source: (from, tag),
            number: waiting.end - 1,
            message,
            sent_len,
            unmatched,
            requests: Requests::default(),
            refused: None,
        }
    }

    pub(super) fn advance(&mut self, access: &Access, comm: &Comm, turns: &mut Turns) -> Status {
        if !self.unmatched.is_empty() {
            let Some(waiting) = turns.get_mut(&self.source).filter(|waiting| waiting.start == self.number)
            else {
                return Poll::Pending;
            };
            while let Some(chunk) = self.unmatched.front().cloned() {
                ready!(self.take(access, comm, chunk))?;
            }
            // After a refusal, what comes next may be the rest of that message, so nobody gets a turn.
            waiting.start += u64::from(self.refused.is_none());
            if waiting.is_empty() {
                turns.remove(&self.source);
            }
        }
        ready!(self.requests.test(access, comm))?;
        Poll::Ready(self.refused.take().map_or(Ok(()), |(scratch, error)| {
            drop(ManuallyDrop::into_inner(scratch));
            Err(error)
        }))
    }

    /// Starts to receive the next chunk, if it has arrived.
    fn take(&mut self, access: &Access, comm: &Comm, chunk: Range<usize>) -> Status {
        let from = self.source.0 as c_int;
        let tag = self.source.1 as c_int;
        let mut arrived = 0;
        let mut len = 0;
        let mut status = MaybeUninit::zeroed();
        // SAFETY: we have access, the communicator is live, and every output is a local.
        let (mut matched, bytes) = unsafe {
            let mut matched = ffi::RSMPI_MESSAGE_NULL;
            check(ffi::MPI_Improbe(from, tag, comm.raw, &mut arrived, &mut matched, status.as_mut_ptr()))?;
            if arrived == 0 {
                return Poll::Pending;
            }
            check(ffi::MPI_Get_count(status.as_ptr(), ffi::RSMPI_UINT8_T, &mut len))?;
            (matched, ffi::RSMPI_UINT8_T)
        };
        self.unmatched.pop_front();
        comm.count_chunk(-1);
        let may_be_short = self
            .sent_len
            .as_ref()
            .inspect(|sent| sent.store(chunk.start + len as usize, Ordering::Relaxed))
            .is_some();
        let target = if len as usize == chunk.len() || (may_be_short && (len as usize) < chunk.len()) {
            if (len as usize) < CHUNK {
                self.unmatched.clear();
            }
            self.message.as_ptr().wrapping_add(chunk.start)
        } else {
            self.refuse(chunk.start, len as usize)?
        };
        // SAFETY: the target has room for the `len` bytes that were matched, and outlives the request.
        let receive = |request| unsafe { ffi::MPI_Imrecv(target.cast(), len, bytes, &mut matched, request) };
        Poll::Ready(self.requests.start(access, comm, receive))
    }

    /// Gives up on the message, and returns room for the chunk at `start`.
    fn refuse(&mut self, start: usize, len: usize) -> Result<*mut u8> {
        let sent = start + len;
        let or_more = if len == CHUNK { " or more" } else { "" };
        let expected = self.message.len();
        let at_most = if self.sent_len.is_some() { "at most " } else { "" };
        let error =
            Error::System(format!("{sent}{or_more} bytes were sent where {at_most}{expected} were expected"));
        let mut scratch = Vec::new();
        scratch.try_reserve_exact(len).map_err(|_| error.clone())?;
        self.unmatched.clear();
        Ok(self.refused.insert((ManuallyDrop::new(scratch), error)).0.as_mut_ptr())
    }
}
