//! Recordings that all ranks make together, so that their messages are matched once.
//!
//! Each rank records its steps, and each message and allreduce among them leaves its [`pattern`]. The first rank turns all ranks' steps into
//! [`tasks`], [orders](schedule) those, and captures them as one graph, in which the communication is a few [`kernels`]. A replay is a call
//! to a [`Meeting`], at which the first rank [launches](launcher) that graph for all. No kernel waits for another: the graph's edges order them.

mod kernels;
mod launcher;
mod pattern;
mod plan;
mod schedule;
mod tasks;

use std::fmt;
use std::sync::Arc;

use super::{Communicator, Meeting, Topology};
use crate::backend::Access;
use crate::error::ensure;
use crate::host::Disposed;
use crate::order::{Lane, Mark, OwnedSpan};
use crate::record::{Action, Recorded};
use crate::{Completion, Dialect, Error, Recording, Result};
pub use kernels::{Allreduce, joint_kernels};
use launcher::{Launcher, Team};
pub(super) use pattern::{CallId, Gather, Pattern};
use plan::Plan;
use tasks::RankSteps;

/// Makes [`JointRecording`]s: recordings of an iteration that all ranks replay together.
///
/// Where all ranks are in one process and share a CUDA context, or are on the simulator, such a recording is one graph for all of them. Its
/// messages and allreduces are then kernels that write straight into the peers' buffers, and no host thread takes part in them.
/// Elsewhere it is a [`Recording`] on each rank, so a program needs no second form.
///
/// ```
/// use wakeline_core::comm::{InProcess, JointRecorder, ReduceOp};
///
/// # fn main() -> wakeline_core::Result<()> {
/// let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
/// let sums = InProcess::new().run(devices, async |comm| {
///     let queue = comm.device().queue()?;
///     let mut x = queue.upload_new(vec![comm.rank() as u32])?;
///     let recorder = JointRecorder::new(&comm).await?;
///     let mut recording = recorder.record(|| comm.allreduce(ReduceOp::Sum, &mut x)).await?; // it also runs: 0 + 1
///     recording.replay_times(3)?;                                                           // each doubles the sum
///     Ok::<_, wakeline_core::Error>(queue.download(&x)?.await?[0])
/// })?;
/// assert_eq!(sums, [8, 8]);
/// # Ok(()) }
/// ```
pub struct JointRecorder {
    comm: Communicator,
    /// Or why these ranks cannot share a graph.
    member: Result<Arc<Member>>,
}

/// One rank of a team.
struct Member {
    team: Arc<Team>,
    meeting: Meeting,
}

impl JointRecorder {
    /// Finds out whether the ranks can share graphs. It is a collective, to be awaited before the next on `comm`.
    pub async fn new(comm: &Communicator) -> Result<Self> {
        let member = match team_of(comm).await? {
            Ok(team) => {
                let topology = Topology::discover(comm, 0).await?;
                let queue = comm.device().queue()?.named("joint recordings");
                let meeting = Meeting::new(comm, &topology, queue, 0, Launcher(team.clone())).await?;
                Ok(Arc::new(Member { team, meeting }))
            }
            Err(why) => Err(Error::Unsupported(why.into())),
        };
        Ok(Self { comm: comm.clone(), member })
    }

    /// Fails, with the reason, if these ranks cannot share a graph.
    pub fn check_one_graph(&self) -> Result<()> {
        self.member.clone().map(drop)
    }

    /// Calls `body` and records its work, as [`Device::record`](crate::Device::record) does. It is a collective, to be awaited before the next on
    /// the recorder's communicator.
    ///
    /// The messages and collectives in `body` may be on any communicator of the job. Each must be matched within the other ranks' `body`.
    pub async fn record<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<JointRecording> {
        let device = self.comm.device();
        let mut recorded = device.record_steps(body)?;
        let plan = match &self.member {
            Ok(member) => self.plan(&member.team, &mut recorded).await?.map(|plan| (member.clone(), plan)),
            Err(why) => Err(why.clone()),
        };
        let form = match plan {
            Ok((member, plan)) => Form::Graph(SharedGraph::new(member, plan, recorded)),
            Err(why @ Error::Unsupported(_)) => Form::Steps(recorded.into_recording(device.runtime())?, why),
            Err(error) => return Err(error),
        };
        Ok(JointRecording { comm: self.comm.clone(), form })
    }

    /// Lends this rank's steps to the first, which plans for all. Every rank gets the same inner result.
    async fn plan(&self, team: &Team, recorded: &mut Recorded) -> Result<Result<Arc<Plan>>> {
        let comm = &self.comm;
        let steps = std::mem::take(&mut recorded.steps);
        team.steps.lock()[comm.rank()] = Some(RankSteps { steps, channel: comm.channel.clone() });
        let planned = async {
            comm.barrier_for("joint recording")?.await?;
            if comm.rank() == 0 {
                // A rank whose barrier has failed has taken its steps back, and the next barrier fails too.
                let ranks: Vec<_> = team.steps.lock().iter_mut().filter_map(Option::take).collect();
                ensure!(ranks.len() == comm.size(), "a rank has left a joint recording");
                let plan = Plan::new(&ranks).await.map(|plan| team.add(plan));
                *team.steps.lock() = ranks.into_iter().map(Some).collect();
                *team.planned.lock() = vec![plan; comm.size()];
            }
            comm.barrier_for("joint recording")?.await
        }
        .await;
        // They refer to this rank's communicators, which the team must not keep.
        recorded.steps = team.steps.lock()[comm.rank()].take().map(|own| own.steps).unwrap_or_default();
        planned?;
        let plan = team.planned.lock().pop();
        plan.ok_or_else(|| Error::Mismatch("rank 0 did not take part in a joint recording".into()))
    }
}

/// What the ranks share, or why they cannot share a graph. It is a collective.
async fn team_of(comm: &Communicator) -> Result<Result<Arc<Team>, &'static str>> {
    // These are the same on all ranks.
    if comm.size() == 1 {
        return Ok(Err("there is only one rank"));
    }
    if comm.channel.mailboxes.is_none() {
        return Ok(Err("the ranks are not threads of one process whose devices reach each other"));
    }
    if comm.size() > kernels::MAX_RANKS {
        return Ok(Err("there are more than 64 ranks"));
    }
    let offers = comm.share(Arc::new((comm.device().clone(), Arc::new(Team::new(comm.size()))))).await?;
    let offers: Vec<_> = offers.into_iter().flatten().collect();
    let (first, team) = &*offers[0];
    let runtime = comm.device().runtime();
    let capabilities = &runtime.capabilities;
    // Kernels report their failed checks straight to the host.
    let has_graphs =
        capabilities.graphs && (capabilities.maps_pinned || capabilities.dialect == Dialect::Host);
    let objections = [
        (!has_graphs, "the backend has no graphs"),
        (
            !first.runtime().executor.shares_context(&*runtime.executor),
            "the ranks' devices have different contexts",
        ),
        (!runtime.allows_peer_access(), "peer access is switched off"),
    ];
    let own = objections.iter().position(|(holds, _)| *holds).unwrap_or(objections.len());
    let first_objection = comm.allgather_value(own).await?.into_iter().fold(own, usize::min);
    Ok(objections.get(first_objection).map_or_else(|| Ok(team.clone()), |(_, why)| Err(*why)))
}

/// Work that all ranks have recorded together, from [`JointRecorder::record`].
///
/// A replay is a collective: every rank replays its own recording of the same call, as many times at once. It may start on any rank only when
/// all have submitted it, and all have issued the work that it follows. So no rank may wait for its replay before a peer can submit its own.
///
/// In one graph, a failure on any rank fails the replay on all, and so does a rank that does not come within the timeout. After that, all the
/// recordings of that [`JointRecorder`] fail.
pub struct JointRecording {
    comm: Communicator,
    form: Form,
}

enum Form {
    Graph(SharedGraph),
    /// With the reason.
    Steps(Recording, Error),
}

/// One rank's part in a graph for all.
struct SharedGraph {
    member: Arc<Member>,
    plan: Arc<Plan>,
    uses: Vec<(OwnedSpan, Access)>,
    /// The queues that it was recorded on, each with its number of submissions after the last replay.
    queues: Vec<(Arc<Lane>, Option<u64>)>,
    /// It keeps what the graph's nodes refer to.
    _recorded: Recorded,
}

impl JointRecording {
    /// Submits the work again. It is ordered against other work by its buffers and its queues, and the event is for the end of this rank's part.
    pub fn replay(&mut self) -> Result<Completion> {
        self.replay_times(1)
    }

    /// The same for several replays in a row, for which the ranks need to meet only once.
    pub fn replay_times(&mut self, times: usize) -> Result<Completion> {
        self.comm.device().runtime().check_unobserved("a replay of a joint recording")?;
        match &mut self.form {
            Form::Graph(graph) if times > 0 => graph.replay(times),
            Form::Graph(_) => Ok(Completion::of([])),
            Form::Steps(recording, _) => {
                (0..times).try_fold(Completion::of([]), |all, _| Ok(all.and(recording.replay()?)))
            }
        }
    }

    /// Fails, with the reason, unless a replay is one graph for all ranks.
    pub fn check_one_graph(&self) -> Result<()> {
        if let Form::Steps(_, why) = &self.form { Err(why.clone()) } else { Ok(()) }
    }
}

impl SharedGraph {
    fn new(member: Arc<Member>, plan: Arc<Plan>, recorded: Recorded) -> Self {
        let packing = tasks::packing_steps(&recorded.steps);
        let mut queues = Vec::<(Arc<Lane>, _)>::new();
        for (position, step) in recorded.steps.iter().enumerate() {
            if let Action::Submit { lane, .. } = &step.action
                && !packing.contains_key(&position)
                && !queues.iter().any(|(known, _)| Arc::ptr_eq(known, lane))
            {
                queues.push((lane.clone(), None));
            }
        }
        Self { member, plan, uses: recorded.uses(), queues, _recorded: recorded }
    }

    fn replay(&mut self, times: usize) -> Result<Completion> {
        // A queue that has had nothing since the last replay holds only its wait for that.
        let is_behind = |(lane, count): &&(Arc<Lane>, Option<u64>)| *count != Some(lane.submissions());
        let tails = self.queues.iter().filter(is_behind).map(|(lane, _)| lane.point(&[], Mark::AtOnce));
        let tails = tails.collect::<Result<Vec<_>>>()?;
        let subject = [self.plan.number, times as u64, 0, 0];
        let node = self.member.meeting.submit_after(subject, &self.uses, &tails)?;
        node.keep(Disposed::new(self.plan.clone()));
        for (lane, count) in &mut self.queues {
            let before = lane.submissions();
            lane.point(std::slice::from_ref(&node), Mark::OnDemand)?;
            *count = Some(before + 1);
        }
        Ok(Completion::one(node))
    }
}

impl fmt::Debug for JointRecorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JointRecorder").field("one_graph", &self.check_one_graph()).finish_non_exhaustive()
    }
}

impl fmt::Debug for JointRecording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JointRecording").field("one_graph", &self.check_one_graph()).finish_non_exhaustive()
    }
}
