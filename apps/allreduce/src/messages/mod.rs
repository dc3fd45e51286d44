//! Collectives by messages, which every backend and transport can carry.

mod chunked;
mod doubling;

use wakeline_core::comm::Communicator;
use wakeline_core::{Completion, Device, Result, View, ViewMut};

use crate::combine::Combiner;
use crate::data::Data;
use crate::plan::Plan;
use crate::scratch::Scratch;
use crate::{Algorithm, Options};

/// The ranks that take part in a plan.
#[derive(Clone, Copy)]
pub(crate) struct Group<'a> {
    pub(crate) comm: &'a Communicator,
    pub(crate) ranks: &'a [usize],
    /// This rank's, among those.
    pub(crate) position: usize,
}

/// Messages keep their order only under one tag, so each stream that overlaps with another has its own.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    /// Terms, on their way to be combined.
    Inward,
    /// Results.
    Outward,
}

impl Group<'_> {
    /// Both sides know a message's size, so an empty one is left out.
    pub(crate) fn send(&self, to: usize, tag: Tag, data: View<'_, u8>) -> Result<Option<Completion>> {
        let send = || self.comm.send(self.ranks[to], tag as u32, data).map(|request| request.event());
        (!data.is_empty()).then(send).transpose()
    }

    pub(crate) fn receive(&self, from: usize, tag: Tag, data: ViewMut<'_, u8>) -> Result<Option<Completion>> {
        let is_needed = !data.is_empty();
        let receive = || self.comm.receive(self.ranks[from], tag as u32, data).map(|request| request.event());
        is_needed.then(receive).transpose()
    }

    /// The other positions, starting with the next, so that not all ranks turn to the same one first.
    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.position + 1..self.ranks.len()).chain(0..self.position)
    }
}

/// Work that has been submitted and is still to be awaited.
#[derive(Default)]
pub(crate) struct Pending(Option<Completion>);

impl Pending {
    pub(crate) fn add(&mut self, work: impl Into<Option<Completion>>) {
        self.0 = self.0.take().into_iter().chain(work.into()).reduce(Completion::and);
    }

    pub(crate) async fn end(self) -> Result<()> {
        match self.0 {
            Some(work) => work.await,
            None => Ok(()),
        }
    }
}

pub(crate) struct Messages {
    pub(crate) combiner: Combiner,
    chunk_bytes: Option<usize>,
    /// Two of each, so that one fills while the other is used.
    terms: [Scratch; 2],
    results: [Scratch; 2],
}

impl Messages {
    pub(crate) fn new(device: &Device, options: &Options) -> Result<Self> {
        let (terms, results) = Default::default();
        Ok(Self { combiner: Combiner::new(device)?, chunk_bytes: options.chunk_bytes, terms, results })
    }

    /// Sees a plan through, by recursive doubling or else in chunks.
    pub(crate) async fn run(
        &mut self,
        algorithm: Algorithm,
        group: Group<'_>,
        plan: &Plan,
        data: &mut Data<'_>,
    ) -> Result<()> {
        if let Some(reduction) = plan.reduction {
            self.combiner.load(reduction).await?;
        }
        match algorithm {
            Algorithm::RecursiveDoubling => self.by_doubling(group, plan, data).await,
            _ => self.in_chunks(group, plan, data).await,
        }
    }
}
