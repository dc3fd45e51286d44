//! Duplicates that reuse communicators which every rank has dropped. MPICH has room for only about 2,000.
//!
//! A dropped communicator is *retired*, and not freed: Open MPI would give a message that nobody received on it to the next
//! communicator with its id. Ranks drop theirs at different times, and several duplications may be under way, so rank 0 decides.
//! It takes a few of its retired communicators out of its list and offers them by name. The ranks then sum, for each, whether they
//! lack it and how many messages are unmatched on it. The first with two zeros is reused, under a new name.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use mpi::ffi;

use super::transport::MpiTransport;
use crate::{Error, Result};

/// The name of a communicator that is never reused.
pub(super) const UNNAMED: i64 = 0;
/// How many communicators rank 0 offers at a time.
const OFFERS: usize = 8;

pub(super) struct Retired {
    pub(super) raw: ffi::MPI_Comm,
    pub(super) name: i64,
    /// The chunks that this rank sent on it, less those that it matched.
    pub(super) unmatched: i64,
}

// SAFETY: the handle is used only under the library's lock.
unsafe impl Send for Retired {}

#[derive(Default)]
pub(super) struct RetiredComms {
    /// The communicators that have waited longest come first, since the other ranks are likeliest to have dropped them too.
    named: VecDeque<Retired>,
    unnamed: Vec<Retired>,
    /// The last name that this rank has given out, if it is rank 0.
    last_name: i64,
}

impl RetiredComms {
    pub(super) fn add(&mut self, comm: Retired) {
        if comm.name == UNNAMED { self.unnamed.push(comm) } else { self.named.push_back(comm) }
    }

    pub(super) fn take_all(&mut self) -> Vec<Retired> {
        self.named.drain(..).chain(self.unnamed.drain(..)).collect()
    }

    fn take(&mut self, name: i64) -> Option<Retired> {
        self.named.remove(self.named.iter().position(|comm| comm.name == name)?)
    }
}

/// Where MPI writes a new handle.
#[derive(Clone, Copy)]
struct Handle(ffi::MPI_Comm);

// SAFETY: it is only a handle, and is read after the request has ended.
unsafe impl Send for Handle {}

/// A collective. Nothing else uses MPI's collectives on this transport meanwhile.
pub(super) async fn duplicate(parent: MpiTransport) -> Result<MpiTransport> {
    let library = Arc::clone(&parent.comm().library);
    // A new name, and then the names on offer.
    let mut names = vec![UNNAMED; 1 + OFFERS];
    let mut offered = RetiredComms::default();
    if parent.comm().rank == 0 {
        let mut retired = library.retired.lock();
        retired.last_name += 1;
        names[0] = retired.last_name;
        let count = retired.named.len().min(OFFERS);
        offered.named = retired.named.drain(..count).collect();
        for (name, comm) in names[1..].iter_mut().zip(&offered.named) {
            *name = comm.name;
        }
    }
    let names = sum(&parent, names).await?;

    let mut reused = None;
    if names[1] != UNNAMED {
        let mut votes = Vec::new();
        for &name in &names[1..] {
            let retired = library.retired.lock();
            let own = offered.named.iter().chain(&retired.named).find(|comm| comm.name == name);
            votes.extend(own.map_or([1, 0], |comm| [0, comm.unmatched]));
        }
        let chosen = sum(&parent, votes).await?.chunks(2).position(|vote| vote == [0, 0]);
        let mut retired = library.retired.lock();
        retired.named.append(&mut offered.named);
        if let Some(offer) = chosen {
            let ended = || Error::System("its rank has ended".into());
            reused = Some(Handle(retired.take(names[1 + offer]).ok_or_else(ended)?.raw));
        }
    }
    let handle = match reused {
        Some(handle) => handle,
        None => make_new(&parent).await?,
    };
    Ok(MpiTransport::new(parent.comm().sibling(handle.0, names[0])))
}

/// The sums of all ranks' values.
async fn sum(transport: &MpiTransport, own: Vec<i64>) -> Result<Vec<i64>> {
    let len = own.len();
    // SAFETY: the values are `len` terms and room for as many sums.
    let call = move |comm, values: *mut i64, request| unsafe {
        let kind = ffi::RSMPI_INT64_T;
        let op = ffi::RSMPI_SUM;
        ffi::MPI_Iallreduce(values.cast(), values.add(len).cast(), len as c_int, kind, op, comm, request)
    };
    Ok(transport.collective(own.repeat(2), call).await?.split_off(len))
}

async fn make_new(parent: &MpiTransport) -> Result<Handle> {
    let slot = vec![Handle(parent.comm().raw)];
    // SAFETY: the slot has room for a handle.
    let call = |comm, slot: *mut Handle, request| unsafe {
        ffi::MPI_Comm_idup(comm, ptr::addr_of_mut!((*slot).0), request)
    };
    Ok(parent.collective(slot, call).await?[0])
}
