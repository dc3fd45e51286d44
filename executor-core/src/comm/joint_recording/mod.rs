//! Recordings that all ranks make together, so that their messages are matched once.
//!
//! Each rank records its steps, and each message and allreduce among them leaves its [`pattern`]. The steps become [`tasks`], and then a
//! graph in which the communication is a few [`kernels`]. By their [`layout`], the ranks have one graph [`together`], or a graph each [`apart`].
//! A replay is a call to a [`Meeting`], at which the graphs are [launched](launcher). So a rank that is late or absent is found on the host.

mod apart;
mod kernels;
mod launcher;
mod layout;
mod pattern;
mod tasks;
mod together;

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Communicator, Meeting};
use crate::backend::Access;
use crate::host::Disposed;
use crate::order::{Lane, Mark, OwnedSpan};
use crate::record::{Action, Recorded};
use crate::{Completion, Error, Recording, Result};
pub(super) use apart::SpareFabrics;
pub use kernels::{Allreduce, joint_kernels};
use launcher::{Launcher, Plan, Plans};
use layout::Layout;
pub(super) use pattern::{CallId, Gather, Pattern};

/// Makes [`JointRecording`]s: recordings of an iteration that all ranks replay together.
///
/// Where it can, it *plans* a recording: it matches the messages and allreduces once, and makes them kernels that write straight into the
/// peers' memory. A replay is then a graph, in which no host thread takes part. That needs up to 64 ranks on CUDA or the simulator,
/// which either all share a context or each have a card. Between nodes, CUDA needs the feature `nccl`. Any other recording is a [`Recording`] on each rank, so a program needs no second form.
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
    /// Or why these ranks cannot plan.
    planner: Result<Arc<Planner>>,
}

struct Planner {
    layout: Layout,
    plans: Arc<Plans>,
    meeting: Meeting,
}

impl JointRecorder {
    /// Finds out whether the ranks can plan. It is a collective, to be awaited before the next on `comm`.
    pub async fn new(comm: &Communicator) -> Result<Self> {
        Self::set_up(comm, false).await
    }

    /// The same, but it also plans for ranks that have a context each on one card. Their kernels wait for each other, which takes milliseconds
    /// unless they run side by side, as under MPS.
    pub async fn on_a_shared_card(comm: &Communicator) -> Result<Self> {
        Self::set_up(comm, true).await
    }

    fn set_up(comm: &Communicator, accepts_time_slices: bool) -> BoxFuture<'_, Result<Self>> {
        async move {
            let planner = match Layout::find(comm, accepts_time_slices).await {
                Ok((layout, topology)) => {
                    if comm.rank() == 0 || matches!(layout, Layout::Apart(_)) {
                        kernels::preload(comm.device(), matches!(layout, Layout::Apart(_))).await?;
                    }
                    let plans = Arc::new(Plans::default());
                    let team = if let Layout::Together(team) = &layout { Some(team.clone()) } else { None };
                    let queue = comm.device().queue()?.named("joint recordings");
                    let meeting =
                        Meeting::new(comm, &topology, queue, 0, Launcher { plans: plans.clone(), team })
                            .await?;
                    Ok(Arc::new(Planner { layout, plans, meeting }))
                }
                Err(why @ Error::Unsupported(_)) => Err(why),
                Err(error) => return Err(error),
            };
            Ok(Self { comm: comm.clone(), planner })
        }
        .boxed()
    }

    /// Fails, with the reason, if these ranks cannot plan any recording.
    pub fn check_planned(&self) -> Result<()> {
        self.planner.clone().map(drop)
    }

    /// Calls `body` and records its work, as [`Device::record`](crate::Device::record) does. It is a collective, to be awaited before the next on
    /// the recorder's communicator.
    ///
    /// The work runs once, but perhaps only after `body` has returned. So `body` must not wait for it, and the futures that it gets say nothing.
    /// The messages and collectives in `body` may be on any communicator of the job. Each must be matched within the other ranks' `body`.
    /// If it fails after any of them, so does the job.
    pub async fn record<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<JointRecording> {
        let device = self.comm.device();
        let (recorded, outcome) = device.record_steps(self.planner.is_ok(), body)?;
        // No rank may plan, or take a peer's error for a refusal, unless every `body` has succeeded.
        let agreed = if self.planner.is_ok() { self.comm.agree(outcome.clone()).await } else { Ok(()) };
        if let Err(error) = outcome.and(agreed) {
            let communicates = recorded.steps.iter().any(|step| matches!(step.action, Action::Call(_)));
            drop(recorded);
            // Its messages and collectives could pair with later ones of a rank that recorded fewer.
            if communicates {
                self.comm.channel.poison(error.clone());
            }
            return Err(error);
        }
        let planned = async {
            let planner = self.planner.clone()?;
            let plan = match &planner.layout {
                Layout::Together(team) => team.plan(&self.comm, recorded.steps.clone()).await?,
                Layout::Apart(windows) => windows.plan(&self.comm, &recorded.steps).await?,
            };
            Ok((planner, plan))
        };
        let form = match planned.await {
            Ok((planner, plan)) => {
                let mut planned = Planned::new(planner, plan, recorded);
                planned.replay(1)?;
                Form::Planned(planned)
            }
            Err(why @ Error::Unsupported(_)) => Form::Steps(recorded.into_recording(device.runtime())?, why),
            Err(error) => return Err(error),
        };
        Ok(JointRecording { comm: self.comm.clone(), form })
    }
}

/// Work that all ranks have recorded together, from [`JointRecorder::record`].
///
/// A replay is a collective: every rank replays its own recording of the same call, as many times at once. It may start on any rank only when
/// all have submitted it, and all have issued the work that it follows. So no rank may wait for its replay before a peer can submit its own.
///
/// A planned replay fails on all ranks if one does not come within the timeout, or has a poisoned input. After that, all the recordings of
/// that [`JointRecorder`] fail. A kernel's failed check fails the job, since other ranks may have used its output.
pub struct JointRecording {
    comm: Communicator,
    form: Form,
}

enum Form {
    Planned(Planned),
    /// With the reason.
    Steps(Recording, Error),
}

/// One rank's side of a planned recording.
struct Planned {
    planner: Arc<Planner>,
    plan: Arc<Plan>,
    number: u64,
    uses: Vec<(OwnedSpan, Access)>,
    /// The queues that it was recorded on, each with its number of submissions after the last replay.
    queues: Vec<(Arc<Lane>, Option<u64>)>,
    /// It keeps what the graph's nodes refer to.
    recorded: Recorded,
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
            Form::Planned(planned) if times > 0 => planned.replay(times),
            Form::Planned(_) => Ok(Completion::of([])),
            Form::Steps(recording, _) => {
                (0..times).try_fold(Completion::of([]), |all, _| Ok(all.and(recording.replay()?)))
            }
        }
    }

    /// Fails, with the reason, unless it is [planned](JointRecorder).
    pub fn check_planned(&self) -> Result<()> {
        if let Form::Steps(_, why) = &self.form { Err(why.clone()) } else { Ok(()) }
    }
}

impl Planned {
    fn new(planner: Arc<Planner>, plan: Plan, recorded: Recorded) -> Self {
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
        let plan = Arc::new(plan);
        Self { number: planner.plans.add(&plan), planner, plan, uses: recorded.uses(), queues, recorded }
    }

    fn replay(&mut self, times: usize) -> Result<Completion> {
        // A queue that has had nothing since the last replay holds only its wait for that.
        let is_behind = |(lane, count): &&(Arc<Lane>, Option<u64>)| *count != Some(lane.submissions());
        let tails = self.queues.iter().filter(is_behind).map(|(lane, _)| lane.point(&[], Mark::AtOnce));
        let tails = tails.collect::<Result<Vec<_>>>()?;
        let subject = [self.number, times as u64, 0, 0];
        let node = self.planner.meeting.submit_after(subject, &self.uses, &tails)?;
        self.recorded.has_run = true;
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
        f.debug_struct("JointRecorder").field("planned", &self.check_planned()).finish_non_exhaustive()
    }
}

impl fmt::Debug for JointRecording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JointRecording").field("planned", &self.check_planned()).finish_non_exhaustive()
    }
}
