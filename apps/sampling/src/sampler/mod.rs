//! Samples a group of batches, with one launch of each step for all of them.
//!
//! A step's output has a size that only the device knows. The first group waits for each size. Later groups give each output a little
//! more room than the earlier ones needed, so that all their steps are one recording, and the host waits only at its end. A group that
//! runs out of room is sampled again in the first way. So are all groups among several ranks, whose messages need their sizes, and all
//! that draw from pinned rows.

mod draw;
mod frontier;
mod has_edge;
mod hops;
mod output;
mod pinned;
mod rooms;
mod roots;
mod types;
mod weights;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join, try_join_all};
use wakeline_core::comm::Communicator;
use wakeline_core::{Error, Kernel, Preload, Recording, Result};

use crate::Options;
use crate::graph::Store;
use crate::steps::{self, Room, Worker, add_bounds, total_on_host};
pub(crate) use has_edge::are_edges;
use hops::Sampled;
pub(crate) use output::Group;
use rooms::Rooms;
use roots::RootBuffers;
pub(crate) use roots::{Roots, SeedList};
pub(crate) use types::{Node, Tree};

pub(crate) fn kernels() -> [Result<Kernel>; 9] {
    [
        frontier::make_queries::definition(),
        frontier::unroute::definition(),
        draw::count_edges::definition(),
        draw::find_askers::definition(),
        draw::draw_edges::definition(),
        weights::choose_by_weight::definition(),
        has_edge::has_edge::definition(),
        output::write_edges::definition(),
        output::write_nodes::definition(),
    ]
}

/// Starts to load the kernels that every sampler on these ranks takes.
pub(crate) fn preload(comm: &Communicator) -> Preload {
    steps::preload::<Node>(comm.device().preload(), comm.size())
        .with(frontier::make_queries::load)
        .with(draw::count_edges::load)
        .with(draw::draw_edges::load)
        .with(draw::find_askers::load)
        .with(output::write_edges::load)
        .with(output::write_nodes::load)
}

/// Loads the kernels that groups take, so that neither an epoch nor a recording waits for them.
pub(crate) async fn compile(w: &Worker, options: &Options) -> Result<()> {
    let device = w.device();
    w.cached(frontier::make_queries::load(device)).await?;
    w.cached(draw::count_edges::load(device)).await?;
    w.cached(draw::draw_edges::load(device)).await?;
    w.cached(draw::find_askers::load(device)).await?;
    w.cached(output::write_edges::load(device)).await?;
    w.cached(output::write_nodes::load(device)).await?;
    w.cached(add_bounds::load(device)).await?;
    w.numbering::<Node>().await?;
    if options.is_weighted {
        w.cached(weights::choose_by_weight::load(w.device())).await?;
    }
    if !w.is_alone() {
        try_join(w.routing(), w.cached(frontier::unroute::load(w.device()))).await?;
    }
    Ok(())
}

/// Groups whose sizes jump about would each pay for a recording and be sampled twice. So after this many in vain, it records no more.
const MAX_VAIN_RECORDINGS: u32 = 4;

/// Samples the groups of one epoch. Each must be [finished](Self::finish) before the next is [started](Self::start).
pub(crate) struct Sampler<'a> {
    w: &'a Worker,
    graph: &'a Store,
    options: &'a Options,
    /// The most memory that a recording may keep.
    max_recorded_bytes: u64,
    /// How many more recordings it may make before one is replayed.
    recordings_left: u32,
    rooms: Rooms,
    /// The buffers of the latest group, and the recording that filled them.
    latest: Option<(RootBuffers, Sampled, Option<Recording>)>,
}

/// A group whose steps have been submitted.
pub(crate) struct Started {
    roots: Roots,
    /// The bounds of each step.
    bounds: BoxFuture<'static, Result<Vec<Vec<usize>>>>,
}

impl<'a> Sampler<'a> {
    pub(crate) fn new(w: &'a Worker, graph: &'a Store, options: &'a Options, group_bytes: u64) -> Self {
        // Waiting costs nothing on a device that does its work as it is submitted.
        let can_record = w.is_alone()
            && w.device().info().capabilities.events
            && graph.edges.iter().all(|edges| edges.pinned.targets() == 0);
        let recordings_left = if can_record { MAX_VAIN_RECORDINGS } else { 0 };
        Self {
            w,
            graph,
            options,
            max_recorded_bytes: group_bytes,
            recordings_left,
            rooms: Rooms::default(),
            latest: None,
        }
    }

    /// It is a collective, in which the ranks may have different batches.
    pub(crate) async fn start(&mut self, roots: Roots) -> Result<Started> {
        let w = self.w;
        if let Some((buffers, _, Some(recording))) = &mut self.latest
            && buffers.has_room_for(&roots)
        {
            buffers.replace(w, &roots)?;
            recording.replay()?;
            self.recordings_left = MAX_VAIN_RECORDINGS;
        } else if !self.record(&roots)? {
            self.sample_exactly(&roots).await?;
        }
        Ok(Started { roots, bounds: self.fetch_bounds()? })
    }

    /// Waits for the sizes, and submits the rest.
    pub(crate) async fn finish(&mut self, Started { roots, bounds }: Started) -> Result<Group> {
        let totals_of =
            |bounds: &[Vec<usize>]| bounds.iter().map(|step| total_on_host(step)).collect::<Vec<_>>();
        let mut bounds = bounds.await?;
        if self.latest.as_ref().is_some_and(|(_, sampled, _)| sampled.is_cut_off(&totals_of(&bounds))) {
            self.sample_exactly(&roots).await?;
            bounds = self.fetch_bounds()?.await?;
        }
        let is_wasteful = self.rooms.note(&totals_of(&bounds), roots.batches);
        bounds.iter_mut().for_each(|step| step.truncate(roots.batches + 1));

        let (buffers, sampled, recording) = self.latest.take().expect("a group has been started");
        let group =
            output::lay_out(self.w, (self.graph, self.options), (&roots, &buffers), &sampled, &bounds)
                .await?;
        self.latest = (recording.is_some() && !is_wasteful).then_some((buffers, sampled, recording));
        Ok(group)
    }

    async fn sample_exactly(&mut self, roots: &Roots) -> Result<()> {
        self.latest = None;
        let buffers = RootBuffers::new(self.w, roots)?;
        let sampled = hops::sample(self.w, (self.graph, self.options), &buffers, |_| Room::Exact).await?;
        self.latest = Some((buffers, sampled, None));
        Ok(())
    }

    /// Says whether it has started the group. A recording holds the memory of all its steps at once, which the device may lack.
    fn record(&mut self, roots: &Roots) -> Result<bool> {
        self.latest = None;
        let rooms = self.rooms.plan((self.graph, self.options), roots, self.max_recorded_bytes);
        let Some(rooms) = rooms.filter(|_| self.recordings_left > 0) else { return Ok(false) };
        self.recordings_left -= 1;
        let buffers = RootBuffers::new(self.w, roots)?;
        let mut sampled = None;
        let recording = self.w.device().record(|| {
            let steps = hops::sample(self.w, (self.graph, self.options), &buffers, |step| rooms[step]);
            sampled = Some(steps.now_or_never().expect("no room is exact, and the kernels are loaded")?);
            Ok(())
        });
        if let Err(Error::OutOfMemory { .. }) = recording {
            self.recordings_left = 0;
            return Ok(false);
        }
        let recording = recording?;
        self.latest = sampled.map(|sampled| (buffers, sampled, Some(recording)));
        Ok(true)
    }

    fn fetch_bounds(&self) -> Result<BoxFuture<'static, Result<Vec<Vec<usize>>>>> {
        let (_, sampled, _) = self.latest.as_ref().expect("a group has been started");
        let fetches: Result<Vec<_>> = sampled.steps.iter().map(|step| step.fetch(self.w.queue())).collect();
        Ok(try_join_all(fetches?).boxed())
    }
}
