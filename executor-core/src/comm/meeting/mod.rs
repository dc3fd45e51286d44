//! Operations that all ranks do together, on each other's memory or by many steps of their own.
//!
//! An operation is one piece of work on the meeting's queue, and is held there until its rank's [`driver`] has seen it
//! through. The ranks first check that they are making the same call: on one node by their [`arrival`] at its [`rendezvous`], and across nodes by a
//! [`handshake`]. So a rank that is late, absent or mistaken is found on the host, before anything waits for it on a device.

mod arrival;
mod driver;
mod handshake;
mod rendezvous;
mod round;

use std::any::Any;
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::joint_recording::{CallId, Pattern};
use super::{Allreduce, Communicator, Topology};
use crate::backend::Access;
use crate::error::{catch_panic, ensure};
use crate::order::{Body, Held, Lane, Node, OwnedSpan, Use, Work, WorkKind};
use crate::record::{Replay, note_call};
use crate::{Arg, Error, Queue, Request, Result};
use driver::Driver;
pub(super) use rendezvous::Rendezvous;
pub use round::Round;

/// All that the ranks must agree on about one operation of a [`Meeting`], in any encoding.
pub type Subject = [u64; 4];
type Describe = fn(&Subject) -> String;

/// One rank's part in the operations of a [`Meeting`].
pub trait Joint: Send + 'static {
    /// Says what a call is, for errors and traces.
    fn describe(subject: &Subject) -> String;

    /// Whether such a call may share a [`Round`] with the calls next to it. None of them counts as done before all do.
    fn is_brief(_subject: &Subject) -> bool {
        false
    }

    /// If such a call is an allreduce of its one buffer, or of its first into its second, with the bits that [`Allreduce`] gives, says which. A
    /// [joint recording](super::JointRecorder) may then do it without [`run`](Self::run).
    fn as_allreduce(_subject: &Subject) -> Option<Allreduce> {
        None
    }

    /// Whether such a call brings the bytes of its first buffer to the meeting, so that it may need no barrier of its own. See [`Round::brought`].
    fn brings_input(_subject: &Subject) -> bool {
        false
    }

    /// Does this rank's part, once every rank is about to do its own. It runs on the device's thread, or on an eager
    /// backend perhaps on the caller's, and may submit and await work of its own, which no recording sees.
    ///
    /// When it resolves, the work on the buffers has ended or is on the meeting's queue.
    fn run(&mut self, round: &mut Round<'_>) -> impl Future<Output = Result<()>> + Send;
}

trait AnyJoint: Send {
    fn run<'a>(&'a mut self, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>>;
}

impl<J: Joint> AnyJoint for J {
    fn run<'a>(&'a mut self, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>> {
        Joint::run(self, round).boxed()
    }
}

/// The ground on which to build collectives: each operation is tracked by its buffers, can be recorded, and is carried out
/// by a [`Joint`] once all ranks have submitted it with the same [`Subject`].
///
/// Operations run one at a time, in order. Subjects that differ are an [`Error::Mismatch`] that describes both, and a rank
/// that does not come is an [`Error::Timeout`] that names it. Any failure ends the meeting on all ranks, and fails the job.
///
/// ```
/// use wakeline_core::comm::{InProcess, Joint, Meeting, Round, Subject, Topology};
/// use wakeline_core::{Result, args};
///
/// /// Replaces each rank's byte by the greatest.
/// struct Greatest;
///
/// impl Joint for Greatest {
///     fn describe(_: &Subject) -> String {
///         "greatest".into()
///     }
///
///     async fn run(&mut self, round: &mut Round<'_>) -> Result<()> {
///         round.ready().await?;
///         let byte = round.raw(0)[0].as_ptr::<u8>() as usize;
///         let mut greatest = 0;
///         // SAFETY: the buffer is host memory, and is this round's to read and write.
///         let own = unsafe { *(byte as *const u8) };
///         round.with_notes(&[own], |notes| Ok(greatest = notes.iter().map(|note| note[0]).fold(0, u8::max))).await?;
///         // SAFETY: as above.
///         Ok(unsafe { *(byte as *mut u8) = greatest })
///     }
/// }
///
/// # fn main() -> Result<()> {
/// let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
/// let bytes = InProcess::new().run(devices, async |comm| {
///     let (queue, topology) = (comm.device().queue()?, Topology::discover(&comm, 0).await?);
///     let meeting = Meeting::new(&comm, &topology, comm.device().queue()?, 0, Greatest).await?;
///     let mut x = queue.upload_new(vec![4 + comm.rank() as u8])?;
///     meeting.submit([0; 4], &args![&mut x])?;
///     queue.download(&x)?.await.map(|x| x[0])
/// })?;
/// assert_eq!(bytes, [5, 5]);
/// # Ok(()) }
/// ```
pub struct Meeting(Arc<Participant>);

/// One rank's side of a meeting. Recordings and the driver share it.
struct Participant {
    /// A duplicate of its own.
    comm: Communicator,
    lane: Arc<Lane>,
    rendezvous: Arc<Rendezvous>,
    is_one_node: bool,
    describe: Describe,
    is_brief: fn(&Subject) -> bool,
    brings_input: fn(&Subject) -> bool,
    as_allreduce: fn(&Subject) -> Option<Allreduce>,
    /// Taken before the device's order of submission.
    waiting: Mutex<Waiting>,
}

struct Waiting {
    calls: VecDeque<Call>,
    /// How many there have been.
    count: u64,
    /// How many at the back belong to a replay that has more to submit.
    withheld: usize,
    /// `None` while it runs.
    driver: Option<Driver>,
}

type Uses = SmallVec<[(OwnedSpan, Access); 2]>;

struct Call {
    subject: Subject,
    uses: Uses,
    held: Held,
    origin: Origin,
}

/// Where a call comes from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Program,
    /// A replay, whose next step is another call to this meeting.
    WithinReplay,
    EndOfReplay,
}

/// A recorded call.
struct RecordedCall {
    participant: Arc<Participant>,
    subject: Subject,
    uses: Uses,
    pattern: Option<Pattern>,
}

impl Meeting {
    /// Sets one up. It is a collective, to be awaited before the next on `comm`.
    ///
    /// Its operations take their place on `queue`, which must be new. A joint that puts work there needs a second
    /// [adoption](crate::Device::adopt_queue) of the same stream. Ranks that share a process and a CUDA context can all
    /// adopt one, so that one of them can launch for all. Each rank of a
    /// node adds the same number of `shared_bytes` to [`Round::shared_memory`].
    pub async fn new<J: Joint>(
        comm: &Communicator,
        topology: &Topology,
        queue: Queue,
        shared_bytes: usize,
        joint: J,
    ) -> Result<Self> {
        let lane = queue.into_lane();
        ensure!(Arc::ptr_eq(lane.runtime(), comm.device().runtime()), "the queue belongs to another device");
        ensure!(lane.is_unused(), "a meeting needs a queue that has had no work");
        topology.check(comm).await?;
        let participant = Arc::new(Participant {
            rendezvous: Rendezvous::new(comm, topology, shared_bytes).await?,
            comm: comm.duplicate().await?,
            lane,
            is_one_node: topology.nodes() == 1,
            // They are the program's code, and `describe` also gets what other ranks pass.
            describe: |subject| {
                catch_panic(|| J::describe(subject)).unwrap_or_else(|_| format!("{subject:?}"))
            },
            is_brief: |subject| catch_panic(|| J::is_brief(subject)).unwrap_or(false),
            brings_input: |subject| catch_panic(|| J::brings_input(subject)).unwrap_or(false),
            as_allreduce: |subject| catch_panic(|| J::as_allreduce(subject)).unwrap_or(None),
            waiting: Mutex::new(Waiting {
                calls: VecDeque::new(),
                count: 0,
                withheld: 0,
                driver: Some(Driver::new(joint)),
            }),
        });
        let timeouts = if participant.is_one_node { 1 } else { handshake::max_timeouts(comm.size()) };
        comm.channel.traffic.note_meeting(&participant.rendezvous, timeouts);
        Ok(Self(participant))
    }

    /// Submits an operation on these buffers, which are read or written as for a kernel.
    pub fn submit(&self, subject: Subject, buffers: &[Arg<'_>]) -> Result<Request> {
        let uses: Uses =
            buffers.iter().filter_map(Arg::usage).map(|(span, access)| (span.owned(), access)).collect();
        ensure!(uses.len() == buffers.len(), "a joint operation takes only buffers");
        ensure!(
            !uses.iter().any(|(span, _)| span.span().is_on_host()),
            "a joint operation cannot use a host buffer"
        );
        Ok(Request::of([self.0.submit(subject, uses, &[], Origin::Program)?]))
    }

    /// The same for the core's own operations, which also follow `inputs`.
    pub(super) fn submit_after(
        &self,
        subject: Subject,
        uses: &[(OwnedSpan, Access)],
        inputs: &[Arc<Node>],
    ) -> Result<Arc<Node>> {
        self.0.submit(subject, uses.into(), inputs, Origin::Program)
    }
}

impl Participant {
    fn submit(
        self: &Arc<Self>,
        subject: Subject,
        uses: Uses,
        inputs: &[Arc<Node>],
        origin: Origin,
    ) -> Result<Arc<Node>> {
        let mut waiting = self.waiting.lock();
        let held = match self.enter(subject, &uses, inputs, waiting.count) {
            Ok(held) if held.is_deferred() => return Ok(held.node),
            held => held,
        };
        let entered = held.map(|mut held| {
            waiting.count += 1;
            let entered = (held.node.clone(), held.overrun.take());
            waiting.calls.push_back(Call { subject, uses, held, origin });
            entered
        });

        // A replay's calls are shown to the driver together, so that they make the same round each time.
        let has_more = origin == Origin::WithinReplay && entered.is_ok();
        waiting.withheld = if has_more { (waiting.withheld + 1) % Round::MAX_CALLS } else { 0 };
        let driver = (waiting.withheld == 0).then(|| waiting.driver.take()).flatten();
        drop(waiting);
        if let Some(driver) = driver {
            driver.start(self.clone());
        }

        let (node, overrun) = entered?;
        self.lane.after_submitting(overrun);
        Ok(node)
    }

    /// Gives a call its place in the device's order.
    fn enter(
        self: &Arc<Self>,
        subject: Subject,
        uses: &Uses,
        inputs: &[Arc<Node>],
        number: u64,
    ) -> Result<Held> {
        let runtime = self.lane.runtime();
        let spans: SmallVec<[_; 2]> = uses.iter().map(|(span, access)| (span.span(), *access)).collect();
        self.comm.channel.check(&[])?;
        let body = Body::Reserved {
            lane: &self.lane,
            kind: WorkKind::Joint,
            describe: &|| (self.describe)(&subject),
        };
        let held = runtime.submit(&Work { uses: &spans, inputs, body })?;
        let allreduce = (self.as_allreduce)(&subject);
        let id = CallId::Collective { name: "joint operation", number };
        note_call(runtime, [&held.node], &spans, || RecordedCall {
            pattern: allreduce.and_then(|form| self.pattern_of(id, form, &spans)),
            participant: self.clone(),
            subject,
            uses: uses.clone(),
        });
        if !held.is_deferred() {
            self.comm.channel.traffic.enter(&held.node);
        }
        Ok(held)
    }

    /// `None` unless the buffers suit an allreduce.
    fn pattern_of(&self, id: CallId, form: Allreduce, uses: &[Use<'_>]) -> Option<Pattern> {
        let (input, output) = match *uses {
            [(both, Access::Update)] => (both, both),
            [(input, Access::Read), (output, Access::Overwrite | Access::Update)] => (input, output),
            _ => return None,
        };
        let suits = input.bytes == output.bytes && form.suits(input) && form.suits(output);
        suits.then(|| Pattern::allreduce(&self.comm.channel, id, form, input, output))
    }
}

impl Drop for Participant {
    fn drop(&mut self) {
        self.rendezvous.note_dropped();
    }
}

impl Replay for RecordedCall {
    fn replay(&self, next: Option<&dyn Replay>) -> Result<Request> {
        let next = next.and_then(|next| (next as &dyn Any).downcast_ref::<Self>());
        let has_more = next.is_some_and(|next| Arc::ptr_eq(&next.participant, &self.participant));
        let origin = if has_more { Origin::WithinReplay } else { Origin::EndOfReplay };
        Ok(Request::of([self.participant.submit(self.subject, self.uses.clone(), &[], origin)?]))
    }

    fn pattern(&self) -> Option<&dyn Any> {
        self.pattern.as_ref().map(|pattern| pattern as _)
    }
}

fn mismatch(describe: Describe, first: (usize, &Subject), second: (usize, &Subject)) -> Error {
    let [first, second] =
        [first, second].map(|(rank, subject)| format!("rank {rank} called {}", describe(subject)));
    Error::Mismatch(format!("{second} where {first}"))
}

impl fmt::Debug for Meeting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Meeting").field(&self.0.comm).finish()
    }
}
