//! Jobs whose ranks are the processes of an MPI launcher.

mod library;
mod receive;
mod transport;

use std::ffi::c_int;
use std::fmt::{self, Display};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use mpi::ffi;

use super::job::run_rank;
use super::{Communicator, DEFAULT_TIMEOUT};
use crate::{Device, Error, Result};
use library::{Comm, Library, Pending};
use transport::MpiTransport;

/// How long a rank that has failed waits for the others to end too, before it aborts them.
const GRACE: Duration = Duration::from_secs(2);
/// A vote that names no rank.
const NONE: i64 = i64::MAX;

/// This process's membership of an MPI job. It initializes MPI, and finalizes it when dropped.
///
/// Messages are staged through pinned memory, unless Open MPI reports that it is CUDA-aware and the device is a
/// CUDA one. That direct path has never run on real hardware.
///
/// Duplicated communicators are freed when a run ends, so the library's limit on them applies to each run.
///
/// ```no_run
/// # fn main() -> wakeline_core::Result<()> {
/// let mut mpi = wakeline_core::comm::Mpi::init()?;
/// mpi.run(|_local_rank| wakeline_reference::open(), async |comm| comm.barrier()?.await)
/// # }
/// ```
pub struct Mpi {
    library: Arc<Library>,
    /// Carries only the ranks' agreement on how a run ended.
    control: Comm,
    local_rank: usize,
    timeout: Duration,
}

impl Mpi {
    /// Initializes MPI. A process can do so once, and the program must not have done so itself.
    pub fn init() -> Result<Self> {
        let library = Library::init()?;
        let control = library.duplicate_world()?;
        Ok(Self { local_rank: control.local_rank()?, library, control, timeout: DEFAULT_TIMEOUT })
    }

    /// Sets how long a rank waits for a peer.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.control.rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.control.size
    }

    /// Runs `body` as this process's rank, on the device that `open` gives for its rank within its node. It blocks
    /// until every rank has ended and all messages have drained.
    ///
    /// If a rank fails or panics, the job ends. When the others end promptly too and no message is left in flight,
    /// every rank returns an error: its own, or one with the message of the lowest rank that failed. Otherwise MPI
    /// offers no way back, so the message is printed to standard error and the job is aborted with status 1.
    pub fn run<T, E: From<Error> + Display>(
        &mut self,
        open: impl FnOnce(usize) -> Result<Device>,
        body: impl AsyncFnOnce(Communicator) -> Result<T, E>,
    ) -> Result<T, E> {
        match self.vote(self.timeout.max(GRACE), [NONE, self.rank() as i64]) {
            Ok([NONE, _]) => {}
            Ok([rank, _]) => {
                return Err(Error::RankFailed {
                    rank: rank as usize,
                    reason: "it left before this run".into(),
                }
                .into());
            }
            Err(error) => self.abort(&error.to_string()),
        }
        let transport = self.library.duplicate_world().map(MpiTransport::new);
        let connect = || Communicator::new(open(self.local_rank)?, Arc::new(transport?), self.timeout);
        let outcome = run_rank(self.rank(), connect, body);
        let reason = outcome.as_ref().err().map(|failure| failure.reason.as_str());
        match (self.agree(reason), outcome) {
            (Ok(_), Err(failure)) => Err(failure.error),
            (Ok(None), Ok(value)) => Ok(value),
            (Ok(Some(error)), Ok(_)) => Err(error.into()),
            (Err(_), Err(failure)) => self.abort(&failure.reason),
            (Err(error), Ok(_)) => self.abort(&error.to_string()),
        }
    }

    /// Learns the first rank's failure, if there is one. An error means that the job cannot end in good order.
    fn agree(&self, own: Option<&str>) -> Result<Option<Error>> {
        const LONGEST_REASON: usize = 4096;
        // Later ranks wait a little longer, so that ranks that fail alike print one message between them.
        let stagger = GRACE.mul_f64(self.rank() as f64 / self.size() as f64);
        let patience = if own.is_some() { GRACE + stagger } else { self.timeout.saturating_add(2 * GRACE) };

        let votes = [own.map_or(NONE, |_| self.rank() as i64), -i64::from(self.library.end_run()?)];
        let [first_failed, unfinished] = self.vote(patience, votes)?;
        if unfinished != 0 {
            if first_failed != NONE && first_failed != self.rank() as i64 {
                // That rank is about to abort the job, with the message that matters.
                thread::sleep(2 * GRACE);
            }
            return Err(Error::System("messages were still in flight at the end of the job".into()));
        }
        let unmatched = self.library.unmatched.load(Ordering::Relaxed);
        // SAFETY: it is a constant.
        if self.reduce(self.timeout.max(GRACE), unsafe { ffi::RSMPI_SUM }, [unmatched, 0])?[0] == 0 {
            self.library.free_retired()?;
        }
        if first_failed == NONE {
            return Ok(None);
        }

        let mut text = [0u8; LONGEST_REASON];
        text.iter_mut().zip(own.unwrap_or_default().bytes()).for_each(|(slot, byte)| *slot = byte);
        let text = Box::into_raw(Box::new(text));
        // SAFETY: the array has this length and is never freed.
        self.finish(self.timeout.max(GRACE), |comm, request| unsafe {
            ffi::MPI_Ibcast(
                text.cast(),
                LONGEST_REASON as c_int,
                ffi::RSMPI_UINT8_T,
                first_failed as c_int,
                comm,
                request,
            )
        })?;
        // SAFETY: the broadcast has ended, so MPI no longer writes it.
        let reason = String::from_utf8_lossy(unsafe { &*text }).trim_end_matches('\0').to_owned();
        Ok(Some(Error::RankFailed { rank: first_failed as usize, reason }))
    }

    /// The least of all ranks' votes on each of two questions. Between runs, those are which rank is leaving and
    /// which is starting a run.
    fn vote(&self, patience: Duration, own: [i64; 2]) -> Result<[i64; 2]> {
        // SAFETY: it is a constant.
        self.reduce(patience, unsafe { ffi::RSMPI_MIN }, own)
    }

    fn reduce(&self, patience: Duration, op: ffi::MPI_Op, own: [i64; 2]) -> Result<[i64; 2]> {
        let votes = Box::into_raw(Box::new([own, own])).cast::<[i64; 2]>();
        // SAFETY: each half holds two `i64`. If the collective does not end, they are leaked, since it cannot be
        // withdrawn. If it does, MPI has let go of them.
        unsafe {
            let (own, all, kind) = (votes.cast(), votes.add(1).cast(), ffi::RSMPI_INT64_T);
            self.finish(patience, |comm, request| ffi::MPI_Iallreduce(own, all, 2, kind, op, comm, request))?;
            Ok(Box::from_raw(votes.cast::<[[i64; 2]; 2]>())[1])
        }
    }

    /// Starts a collective on the control communicator, and blocks until it ends.
    fn finish(
        &self,
        patience: Duration,
        start: impl FnOnce(ffi::MPI_Comm, *mut ffi::MPI_Request) -> c_int,
    ) -> Result<()> {
        let began = Instant::now();
        let mut request = Pending::start(&*self.library.lock()?, |request| start(self.control.raw, request))?;
        while began.elapsed() < patience {
            if let Poll::Ready(outcome) = request.test(&*self.library.lock()?) {
                return outcome;
            }
            thread::sleep((began.elapsed() / 16).min(Duration::from_millis(2)));
        }
        Err(Error::System(format!("timed out after {:?} waiting for the other ranks", self.timeout)))
    }

    fn abort(&self, reason: &str) -> ! {
        let error = Error::RankFailed { rank: self.rank(), reason: reason.into() };
        // One write, so that the launcher does not mix it with other output. There is no one to tell if it fails.
        let _ = std::io::stderr().write_all(format!("error: {error}\n").as_bytes());
        self.library.abort()
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if thread::panicking() {
            self.abort("panicked");
        }
        // Voting has a deadline, which finalizing lacks. It also keeps a launcher from killing a rank that is still
        // reporting an error, because another has exited with it.
        loop {
            match self.vote(self.timeout.max(GRACE), [self.rank() as i64, NONE]) {
                Ok([_, NONE]) => break,
                Ok(_) => {}
                Err(error) => self.abort(&error.to_string()),
            }
        }
        self.library.finalize();
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mpi(rank {} of {})", self.rank(), self.size())
    }
}
