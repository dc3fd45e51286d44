//! Jobs whose ranks are the processes of an MPI launcher.

mod confined;
mod connect;
mod library;
mod receive;
mod reuse;
mod transport;

use std::ffi::c_int;
use std::fmt::{self, Display};
use std::io::Write;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use mpi::ffi;

use super::job::{Traffic, run_rank};
use super::topology::NodeRule;
use super::{Communicator, DEFAULT_TIMEOUT};
use crate::host::pump;
use crate::order::Scope;
use crate::{Device, Error, Result};
use library::{Comm, Library, Pending};

/// How long a rank that has failed waits for the others to end too, before it aborts them.
const GRACE: Duration = Duration::from_secs(2);
const IN_FLIGHT: &str = "messages were still in flight at the end of the job";
/// A vote that names no rank.
const NONE: i64 = i64::MAX;

/// This process's membership of an MPI job. It either [initializes](Self::init) MPI and finalizes it when dropped, or
/// [adopts](Self::adopt) a communicator of a program that sees to both. Dropping it is a collective, which aborts
/// the job if the others do not follow within the timeout. It stays on the thread that made it.
///
/// On CUDA and the CPU, a long message within a node is one copy, which the start of a run proves possible. Other
/// messages are staged through pinned memory, unless the program says that MPI is [CUDA-aware](Self::cuda_aware). A
/// duplicated communicator is reused once every rank has dropped it, so a loop does not run into the library's limit on them.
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
    control: ManuallyDrop<Comm>,
    local_rank: usize,
    timeout: Duration,
    node_rule: NodeRule,
    /// The traffic of the communicators that last for the job.
    lasting: Vec<Arc<Traffic>>,
    /// MPI must be left on the thread that joined it.
    thread_bound: PhantomData<*const ()>,
}

impl Mpi {
    /// Initializes MPI. A process can do so once, and the program must not have done so itself.
    ///
    /// It asks for `MPI_THREAD_MULTIPLE`. If the library grants less, only this thread calls MPI, as after [`adopt`](Self::adopt).
    pub fn init() -> Result<Self> {
        Self::on(Library::init()?)
    }

    /// Joins a program that has initialized MPI itself, at any thread level. It is a collective over `communicator`, which
    /// it duplicates and otherwise leaves alone. That is the integer that `MPI_Comm_c2f` gives, since it is the one form
    /// of handle that all MPI libraries share.
    ///
    /// Below `MPI_THREAD_MULTIPLE`, Wakeline calls MPI only on this thread, and only from within its own calls. Messages
    /// then move while this thread awaits, tests or waits for unfinished work, is in [`run`](Self::run), or calls
    /// [`progress`](Self::progress).
    ///
    /// A panic that unwinds through it aborts the whole MPI job, since its peers could wait for this rank for ever.
    ///
    /// # Safety
    ///
    /// The communicator is live during this call, and MPI is not finalized before this is dropped. Below
    /// `MPI_THREAD_MULTIPLE`, no other thread calls MPI while this one is in a call to Wakeline.
    pub unsafe fn adopt(communicator: i32) -> Result<Self> {
        // SAFETY: our caller makes the same promises.
        Self::on(unsafe { Library::adopt(communicator) }?)
    }

    fn on(control: Comm) -> Result<Self> {
        Ok(Self {
            library: control.library.clone(),
            local_rank: control.local_rank()?,
            control: ManuallyDrop::new(control),
            timeout: DEFAULT_TIMEOUT,
            node_rule: NodeRule::SHARED,
            lasting: Vec::new(),
            thread_bound: PhantomData,
        })
    }

    /// Sets how long a rank waits for a peer.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// With `false`, this rank shares no memory with others, and so counts as a [node](super::Topology) of its own.
    #[must_use]
    pub fn shared_memory(mut self, is_allowed: bool) -> Self {
        self.node_rule.shares_memory = is_allowed;
        self
    }

    /// Has each run of this many ranks count as a [node](super::Topology) of its own, so that one machine can stand for several.
    #[must_use]
    pub fn ranks_per_node(mut self, ranks_per_node: NonZeroUsize) -> Self {
        self.node_rule.ranks_per_node = ranks_per_node;
        self
    }

    /// Gives MPI the memory of CUDA devices, so that messages do not pass through the host. That has never run on real hardware.
    ///
    /// It fails if the library says that it cannot take such memory.
    ///
    /// # Safety
    ///
    /// The library is CUDA-aware, and has that support switched on. It may claim so wrongly, and then reads device addresses as the host's.
    pub unsafe fn cuda_aware(self) -> Result<Self> {
        if library::denies_cuda() {
            return Err(Error::Unsupported("this MPI library says that it is not CUDA-aware".into()));
        }
        self.library.is_cuda_aware.store(true, Ordering::Relaxed);
        Ok(self)
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.control.rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.control.size
    }

    /// This process's rank among those on its node, for choosing a device.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// Moves messages on without blocking. Only a program that adopted MPI below `MPI_THREAD_MULTIPLE` needs it, to
    /// overlap them with long work of its own.
    pub fn progress(&self) {
        pump::run(None);
    }

    /// A communicator that lasts until this is dropped, for a program with a main loop of its own. It is a collective, and
    /// blocks. Unlike with [`run`](Self::run), telling the other ranks of a failure is up to the program, which can
    /// [`abort`](Self::abort): an early return would only wait for them. Dropping this waits for its messages.
    pub fn communicator(&mut self, device: Device) -> Result<Communicator> {
        self.meet()?;
        let comm = self.connect(self.control.duplicate(false), || Ok(device), false)?;
        self.lasting.push(comm.channel.traffic.clone());
        Ok(comm)
    }

    /// Waits for all ranks, with a deadline, which the blocking calls that follow lack.
    fn meet(&self) -> Result<()> {
        match self.vote(self.timeout.max(GRACE), [NONE, self.rank() as i64]) {
            Ok([NONE, _]) => Ok(()),
            Ok([rank, _]) => {
                Err(Error::RankFailed { rank: rank as usize, reason: "it left before this run".into() })
            }
            Err(error) => self.abort(error),
        }
    }

    /// Sees out the messages of the lasting communicators, and returns the first failure among them.
    fn drain(&self) -> Result<()> {
        let outcomes =
            self.lasting.iter().map(|traffic| pollster::block_on(traffic.drain(self.timeout, None)));
        outcomes.fold(Ok(()), Result::and)
    }

    /// Runs `body` as this process's rank, on the device that `open` gives for its rank within its node. It blocks
    /// until every rank has ended, and so have [their work and messages](super#the-end-of-a-job).
    ///
    /// If a rank fails or panics, the job ends. When the others end promptly too and no message is left in flight,
    /// every rank returns an error: its own, or one with the message of the lowest rank that failed. Otherwise MPI
    /// offers no way back, so the message is printed to standard error and the job is aborted with status 1.
    pub fn run<T, E: From<Error> + Display>(
        &mut self,
        open: impl FnOnce(usize) -> Result<Device>,
        body: impl AsyncFnOnce(Communicator) -> Result<T, E>,
    ) -> Result<T, E> {
        self.meet()?;
        let duplicate = self.control.duplicate(true);
        let connect = || self.connect(duplicate, || open(self.local_rank), true);
        let scope = Scope::new();
        // The ranks meet before they wait for their host tasks, so that none aborts the job only because another is still writing.
        let mut meeting = Ok([0; 2]);
        let meet = |has_failed| {
            meeting = self.vote(self.patience(has_failed), [-i64::from(scope.has_unfinished_tasks()), 0]);
        };
        let mut outcome = run_rank(self.rank(), &scope, connect, body, |failure| failure, meet);
        if let (Ok(_), Err(unseen)) = (&outcome, scope.check()) {
            outcome = Err(unseen.into());
        }
        let reason = outcome.as_ref().err().map(|failure| failure.reason.as_str());
        let agreed = meeting.and_then(|[has_tasks, _]| {
            self.agree(reason, if has_tasks != 0 { Duration::MAX } else { self.patience(reason.is_some()) })
        });
        match (agreed, outcome) {
            (Ok(_), Err(failure)) => Err(failure.error),
            (Ok(None), Ok(value)) => Ok(value),
            (Ok(Some(error)), Ok(_)) => Err(error.into()),
            (Err(_), Err(failure)) => self.abort(&failure.reason),
            (Err(error), Ok(_)) => self.abort(error),
        }
    }

    /// How long this rank waits for the others at the end of a run.
    fn patience(&self, has_failed: bool) -> Duration {
        // Later ranks wait a little longer, so that ranks that fail alike print one message between them.
        let stagger = GRACE.mul_f64(self.rank() as f64 / self.size() as f64);
        if has_failed { GRACE + stagger } else { self.timeout.saturating_add(2 * GRACE) }
    }

    /// Learns the first rank's failure, if there is one. An error means that the job cannot end in good order.
    fn agree(&self, own: Option<&str>, patience: Duration) -> Result<Option<Error>> {
        const LONGEST_REASON: usize = 4096;
        let votes = [own.map_or(NONE, |_| self.rank() as i64), -i64::from(self.library.end_run()?)];
        let [first_failed, unfinished] = self.vote(patience, votes)?;
        if unfinished != 0 {
            if first_failed != NONE && first_failed != self.rank() as i64 {
                // That rank is about to abort the job, with the message that matters.
                thread::sleep(2 * GRACE);
            }
            return Err(Error::System(IN_FLIGHT.into()));
        }
        if self.all_matched()? {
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

    /// Whether every message that any rank sent has been received.
    fn all_matched(&self) -> Result<bool> {
        let unmatched = self.library.unmatched.load(Ordering::Relaxed);
        // SAFETY: it is a constant.
        Ok(self.reduce(self.timeout.max(GRACE), unsafe { ffi::RSMPI_SUM }, [unmatched, 0])?[0] == 0)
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
            let own = votes.cast();
            let all = votes.add(1).cast();
            let kind = ffi::RSMPI_INT64_T;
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
            pump::run(None);
            if let Poll::Ready(outcome) = request.test(&*self.library.lock()?) {
                return outcome;
            }
            thread::sleep((began.elapsed() / 16).min(Duration::from_millis(2)));
        }
        Err(Error::System(format!("timed out after {:?} waiting for the other ranks", self.timeout)))
    }

    /// Prints that this rank failed, and why, to standard error, and ends the whole job with status 1.
    pub fn abort(&self, reason: impl Display) -> ! {
        let error = Error::RankFailed { rank: self.rank(), reason: reason.to_string() };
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
        let drained = self.drain();
        self.lasting.iter().for_each(|traffic| traffic.close());
        if self.library.has_unfinished() {
            // They cannot be withdrawn, and finalizing would hang.
            self.abort(drained.map_or_else(|error| error.to_string(), |()| IN_FLIGHT.into()));
        }
        // Voting has a deadline, which finalizing lacks. It also keeps a launcher from killing a rank that is still
        // reporting an error, because another has exited with it.
        loop {
            match self.vote(self.timeout.max(GRACE), [self.rank() as i64, NONE]) {
                Ok([_, NONE]) => break,
                Ok(_) => {}
                Err(error) => {
                    self.abort(format_args!("it dropped its `Mpi` while others went on, and {error}"))
                }
            }
        }
        let can_free = self.all_matched();
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.control) };
        if can_free == Ok(true) {
            // A failure leaks them.
            let _ = self.library.free_retired();
        }
        self.library.close();
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mpi(rank {} of {})", self.rank(), self.size())
    }
}
