//! Makes a rank's communicator, with a [`Link`] if some of the job's processes can write each other's memory.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Mpi;
use super::library::Comm;
use super::transport::MpiTransport;
use crate::comm::Communicator;
use crate::comm::direct::Link;
use crate::comm::job::block_on;
use crate::{Device, Result};

/// The least time that the ranks give each other to set up a link, since a driver can take seconds to map other cards' memory.
const MIN_LINK_TIMEOUT: Duration = Duration::from_secs(30);

impl Mpi {
    /// A blocking collective, in which a rank takes part even if it cannot `open` its device. The communicator is for the present run,
    /// or else for the whole job.
    pub(super) fn connect(
        &self,
        duplicate: Result<Comm>,
        open: impl FnOnce() -> Result<Device>,
        for_one_run: bool,
    ) -> Result<Communicator> {
        let over = |device, comm, timeout| {
            Communicator::of_job(device, Arc::new(MpiTransport::new(comm)), timeout, self.node_rule)
        };
        let opened = catch_unwind(AssertUnwindSafe(|| over(open()?, duplicate?, self.timeout)));
        let comm = opened.as_ref().ok().and_then(|comm| comm.as_ref().ok());
        let is_cuda_aware = self.library.is_cuda_aware.load(Ordering::Relaxed);
        let suits = comm.is_some_and(|comm| Link::suits(comm.device())) && !is_cuda_aware;
        let has_neighbour = self.local_rank > 0 && self.node_rule.shares_memory;
        let patience = if comm.is_some() { self.timeout.max(MIN_LINK_TIMEOUT) } else { self.patience(true) };
        let votes = self.vote(patience, [suits.into(), -i64::from(has_neighbour)]);
        let is_worth_trying = match (votes, &opened) {
            (Ok(votes), _) => votes == [1, -1],
            (Err(_), Ok(Err(cause))) => self.abort(cause),
            (Err(_), Err(_)) => self.abort("panicked"),
            (Err(error), Ok(Ok(_))) => self.abort(error),
        };
        let comm = opened.unwrap_or_else(|panic| resume_unwind(panic))?;

        if is_worth_trying {
            let side = over(comm.device().clone(), self.control.duplicate(for_one_run)?, patience)?;
            if let Some(link) = block_on(Link::connect(side, self.control.max_tag()?))?? {
                comm.channel.traffic.link.get_or_init(|| Arc::new(link));
            }
        }
        Ok(comm)
    }
}
