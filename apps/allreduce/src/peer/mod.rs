//! Collectives by CUDA kernels that read and write each other's memory.
//!
//! The ranks of a [team] put their calls on one stream. At each round they hand their buffers' addresses to its first rank,
//! which launches for all of them.

mod kernel;
mod team;

use std::array;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::Zeroable;
pub(crate) use kernel::{Method, kernel};
use kernel::{Task, window_bytes};
pub(crate) use team::Sharing;
use team::Teams;
use wakeline_core::comm::{Communicator, Round, Window};
use wakeline_core::{Arg, Device, Grid, LoadedKernel, Queue, Recording, Result};

use crate::Options;
use crate::combine::Reduction;
use crate::plan::{Plan, RankSet, Shards};
use crate::regions::{Place, Regions};
use crate::survey::Survey;

/// What a rank stages at a time for ranks in other launches, over all shards.
const STAGING_BYTES: usize = 16 << 20;
/// With more different rounds than this being replayed, the graphs are made anew.
const MAX_GRAPHS: usize = 256;

/// One rank's side of a kernel.
pub(crate) struct Launch {
    pub(crate) method: Method,
    pub(crate) plan: Plan,
    pub(crate) place: Place,
}

impl Launch {
    fn kernel(&self) -> (Method, Option<Reduction>) {
        (self.method.for_plan(&self.plan), self.plan.reduction)
    }
}

pub(crate) struct Peers {
    teams: Teams,
    is_leader: bool,
    /// The team's, which belongs to the leader's device.
    stream: Arc<Queue>,
    /// All that is the same for every launch.
    fixed: Task,
    ranks: usize,
    kernels: HashMap<(Method, Option<Reduction>), LoadedKernel>,
    /// By the subjects and addresses of a round. There is none until that has come twice.
    graphs: HashMap<Vec<u64>, Option<Recording>>,
    regions: Arc<Regions>,
    _window: Window,
}

impl Peers {
    /// A collective over all nodes. It is [`Unsupported`](wakeline_core::Error::Unsupported) on all of a node's ranks or on none.
    pub(crate) async fn connect(
        comm: &Communicator,
        survey: &Survey,
        options: &Options,
        regions: Arc<Regions>,
    ) -> Result<Self> {
        let teams = Teams::form(survey)?;
        let ranks = survey.neighbours.len();
        let queue = Arc::new(comm.device().queue()?);
        let stream = comm.share(queue.clone()).await?.swap_remove(survey.neighbours[teams.members[0]]);
        let usual = (STAGING_BYTES / ranks).next_multiple_of(Shards::LINE);
        let stage_bytes =
            if teams.sharing == Sharing::OneLaunch { 0 } else { options.chunk_bytes.unwrap_or(usual) };

        let window = Window::new(comm, &survey.topology, window_bytes(ranks) + ranks * stage_bytes).await?;

        let fixed = Task {
            windows: array::from_fn(|position| {
                window.addresses().get(position).map_or(0, |&address| address as u64)
            }),
            alarm: window.alarm() as u64,
            patience_ns: comm.timeout().as_nanos().try_into().unwrap_or(u64::MAX),
            stage_bytes: stage_bytes as u64,
            is_apart: (teams.sharing != Sharing::OneLaunch).into(),
            flag_mask: (1 << options.flag_bits) - 1,
            job_ranks: array::from_fn(|position| {
                survey.neighbours.get(position).map_or(0, |&rank| rank as u32)
            }),
            members: array::from_fn(|index| teams.members.get(index).map_or(0, |&position| position as u8)),
            ..Task::zeroed()
        };
        Ok(Self {
            is_leader: teams.members[0] == survey.position,
            teams,
            stream: stream.expect("a team is in one process"),
            fixed,
            ranks,
            kernels: HashMap::new(),
            graphs: HashMap::new(),
            regions,
            _window: window,
        })
    }

    pub(crate) fn sharing(&self) -> Sharing {
        self.teams.sharing
    }

    /// The team's stream as a queue of this rank's `device`.
    pub(crate) fn adopt_stream(&self, device: &Device) -> Queue {
        // SAFETY: a team shares its context, and the queue keeps its stream.
        unsafe { device.adopt_queue(self.stream.raw(), self.stream.clone()) }
    }

    /// Puts the kernels for a round's calls on the team's stream. A round that is replayed becomes a graph.
    ///
    /// # Safety
    ///
    /// The buffers have the lengths that the plans need, and are the kernels' alone at this point of the stream. All the node's
    /// ranks pass the same methods and plans, and those of the round's calls if there are several.
    pub(crate) async unsafe fn launch(&mut self, round: &mut Round<'_>, launches: &[Launch]) -> Result<()> {
        // Loading can wait for running kernels, so it is over on all ranks before one of these starts.
        for key @ (method, reduction) in launches.iter().filter(|_| self.is_leader).map(Launch::kernel) {
            if !self.kernels.contains_key(&key) {
                self.kernels
                    .insert(key, self.stream.device().load(&kernel(method, reduction, self.ranks)).await?);
            }
        }
        let own: Vec<_> = launches.iter().map(|launch| launch.place).collect();
        let is_graph = round.is_replay() && launches.len() > 1;
        let subjects = round.subjects();
        let work = |notes: &[&[Place]]| {
            let is_staged = |&(index, launch): &(usize, &Launch)| {
                self.fixed.stage_bytes > 0
                    && launch.method == Method::Direct
                    && self.regions.reach(notes.iter().map(|note| note[index])).is_none()
            };
            self.regions
                .staged
                .fetch_add(launches.iter().enumerate().filter(is_staged).count() as u64, Ordering::Relaxed);
            if !self.is_leader {
                return Ok(());
            }
            // SAFETY: every member has made our caller's promise, and has put its waits on the stream.
            let launch_all = |this: &Self| unsafe { this.launch_all(launches, notes) };
            if !is_graph {
                return launch_all(self);
            }
            let addresses = notes.iter().flat_map(|note| bytemuck::cast_slice::<Place, usize>(note));
            let key: Vec<_> = subjects.flatten().copied().chain(addresses.map(|&word| word as u64)).collect();
            let graph = match self.graphs.get_mut(&key) {
                Some(Some(graph)) => return graph.replay()?.check(),
                Some(None) => Some(self.stream.device().record(|| launch_all(self))?),
                None => launch_all(self).map(|()| None)?,
            };
            if self.graphs.len() == MAX_GRAPHS {
                self.graphs.clear();
            }
            self.graphs.insert(key, graph);
            Ok(())
        };
        round.with_notes(&own, work).await
    }

    /// The same for one step within a call, and waits for its end.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub(crate) async unsafe fn launch_and_wait(
        &mut self,
        round: &mut Round<'_>,
        launch: Launch,
    ) -> Result<()> {
        // SAFETY: our caller makes the same promise.
        unsafe { self.launch(round, &[launch]).await }?;
        self.stream.event()?.await
    }

    /// # Safety
    ///
    /// `notes` has each rank's buffers for each launch, as [`launch`](Self::launch) describes them.
    unsafe fn launch_all(&self, launches: &[Launch], notes: &[&[Place]]) -> Result<()> {
        let set = |rank_set| match rank_set {
            RankSet::All => (1 << self.ranks) - 1,
            RankSet::Owner => 0,
            RankSet::Root(root) => 1 << root,
        };
        for (index, launch @ Launch { plan, .. }) in launches.iter().enumerate() {
            let starts = array::from_fn(|rank| plan.shards.start(rank) as u64);
            let mut task =
                Task { starts, sources: set(plan.source), targets: set(plan.target), ..self.fixed };
            let reached = self.regions.reach(notes.iter().map(|note| note[index]));
            for (rank, note) in notes.iter().enumerate() {
                let origins = reached.as_ref().map_or(note[index].origins, |reached| reached[rank]);
                [task.inputs[rank], task.outputs[rank]] = origins.map(|origin| origin as u64);
            }
            if reached.is_some() {
                task.stage_bytes = 0;
            }
            let key @ (method, _) = launch.kernel();
            let blocks = method
                .blocks(plan, self.ranks)
                .min(self.teams.resident_blocks(method.blocks_per_sm(self.ranks)));
            // The ranks run along the first axis, so the blocks that wait for each other start together.
            let grid =
                Grid::new([self.teams.members.len(), blocks, 1], [method.threads(self.ranks) as u32, 1, 1]);
            // SAFETY: the argument matches the source, our caller vouches for the buffers, and the window outlives the round.
            unsafe { self.stream.launch(&self.kernels[&key], grid, [Arg::value(task)]) }?.check()?;
        }
        Ok(())
    }
}
