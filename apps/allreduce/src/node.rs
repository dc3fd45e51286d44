//! The means by which the ranks of one node reach each other.

use std::sync::Arc;

use wakeline_core::comm::{Communicator, Round};
use wakeline_core::{Error, Queue, Result};

use crate::data::Data;
use crate::messages::{Group, Messages};
use crate::peer::{Launch, Method, Peers};
use crate::plan::Plan;
use crate::regions::{Place, Regions};
use crate::selector::Selector;
use crate::shared_memory::SharedMemory;
use crate::survey::Survey;
use crate::{Algorithm, Operands, Options};

pub(crate) struct Node {
    pub(crate) selector: Arc<Selector>,
    pub(crate) regions: Arc<Regions>,
    pub(crate) shared: SharedMemory,
    pub(crate) messages: Messages,
    pub(crate) ranks: Vec<usize>,
    /// This rank's, among those.
    pub(crate) position: usize,
    /// Or why there are none.
    peers: Result<Peers>,
}

impl Node {
    /// A collective over all nodes.
    pub(crate) async fn new(comm: &Communicator, survey: &Survey, options: &Options) -> Result<Self> {
        let regions = Arc::new(Regions::default());
        let peers = match Peers::connect(comm, survey, options, regions.clone()).await {
            Err(error) if !matches!(error, Error::Unsupported(_)) => return Err(error),
            peers => peers,
        };
        let selector = Selector {
            ranks: comm.size(),
            nodes: survey.topology.nodes(),
            ranks_on_node: survey.neighbours.len(),
            is_one_process: survey.is_one_process(&survey.neighbours),
            is_all_host: survey.is_all_host(),
            is_all_cuda: survey.is_all_cuda(),
            peers: peers.as_ref().map(Peers::sharing).map_err(Error::clone),
        };
        Ok(Self {
            selector: Arc::new(selector),
            shared: SharedMemory::new(survey, options, regions.clone()),
            regions,
            messages: Messages::new(comm.device(), options)?,
            ranks: survey.neighbours.clone(),
            position: survey.position,
            peers,
        })
    }

    /// The queue on which the calls take their place.
    pub(crate) fn meeting_queue(&self) -> Result<Queue> {
        let device = self.messages.combiner.queue.device();
        self.peers.as_ref().map_or_else(|_| device.queue(), |peers| Ok(peers.adopt_stream(device)))
    }

    pub(crate) fn peers(&mut self) -> Result<&mut Peers> {
        self.peers.as_mut().map_err(|why| why.clone())
    }

    /// Sees a plan through among this node's ranks, in the fastest way.
    ///
    /// # Safety
    ///
    /// No work uses the buffers, which have the lengths that the plan needs. All the node's ranks run the same plan.
    pub(crate) async unsafe fn run(
        &mut self,
        round: &mut Round<'_>,
        plan: &Plan,
        operands: impl Into<Operands<'_, u8>>,
    ) -> Result<()> {
        let algorithm = self.selector.within_node(plan.bytes());
        let mut data = Data::new(plan, self.position, operands);
        if let Some(method) = Method::of(algorithm) {
            // SAFETY: our caller vouches for the buffers, and they stay borrowed until the kernel has ended.
            unsafe {
                self.peers()?.launch_and_wait(
                    round,
                    Launch { method, plan: *plan, place: Place::private(data.origins()) },
                )
            }
            .await
        } else if algorithm == Algorithm::SharedMemory {
            // SAFETY: our caller makes the same promise.
            unsafe { self.shared.run(round, plan, Place::private(data.origins())) }.await
        } else {
            let group = Group { comm: round.comm(), ranks: &self.ranks, position: self.position };
            self.messages.run(algorithm, group, plan, &mut data).await
        }
    }
}
