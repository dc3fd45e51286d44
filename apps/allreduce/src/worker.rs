//! Carries out the calls that all ranks have agreed on, each by its algorithm.

use wakeline_core::Result;
use wakeline_core::comm::{Allreduce, Communicator, Joint, Meeting, Round, Subject};

use crate::call::{Call, Collective};
use crate::data::Data;
use crate::hierarchical::Hierarchy;
use crate::messages::Group;
use crate::node::Node;
use crate::peer::{Launch, Method};
use crate::survey::Survey;
use crate::{Algorithm, Options};

/// A kernel on less than this is over before the ranks could meet again, so such calls share a round.
const BRIEF_BYTES: usize = 4 << 20;

pub(crate) struct Worker {
    node: Node,
    hierarchy: Hierarchy,
    #[cfg(feature = "nccl")]
    nccl: crate::nccl::Nccl,
    everyone: Vec<usize>,
}

impl Worker {
    /// A collective.
    pub(crate) async fn start(
        comm: &Communicator,
        survey: &Survey,
        node: Node,
        options: &Options,
    ) -> Result<Meeting> {
        let queue = node.meeting_queue()?.named("collectives");
        let shared_bytes = node.shared.bytes_each();
        let worker = Self {
            node,
            hierarchy: Hierarchy::new(survey, comm.rank(), options),
            #[cfg(feature = "nccl")]
            nccl: Default::default(),
            everyone: (0..comm.size()).collect(),
        };
        Meeting::new(comm, &survey.topology, queue, shared_bytes, worker).await
    }
}

impl Joint for Worker {
    fn describe(subject: &Subject) -> String {
        Call::decode(subject).map_or_else(|unknown| unknown.to_string(), |call| call.to_string())
    }

    fn is_brief(subject: &Subject) -> bool {
        Call::decode(subject)
            .is_ok_and(|call| Method::of(call.algorithm).is_some() && call.bytes() <= BRIEF_BYTES)
    }

    fn as_allreduce(subject: &Subject) -> Option<Allreduce> {
        use Algorithm::{Direct, OneShot, SharedMemory, TwoShot};
        let Ok(Call { collective: Collective::Allreduce(op), kind, algorithm, .. }) = Call::decode(subject)
        else {
            return None;
        };
        // These combine in order of rank.
        [OneShot, TwoShot, Direct, SharedMemory].contains(&algorithm).then(|| kind.allreduce(op))?
    }

    fn brings_input(subject: &Subject) -> bool {
        Call::decode(subject).is_ok_and(|call| {
            call.algorithm == Algorithm::SharedMemory && matches!(call.collective, Collective::Allreduce(_))
        })
    }

    async fn run(&mut self, round: &mut Round<'_>) -> Result<()> {
        let comm = round.comm();
        let call = Call::decode(round.subjects().next().expect("a round has a call"))?;
        let rank = comm.rank();
        let plan = call.plan(comm.size());

        if Method::of(call.algorithm).is_some() {
            let launch = |(index, subject)| {
                let call = Call::decode(subject)?;
                let plan = call.plan(comm.size());
                let method = Method::of(call.algorithm).expect("only such calls share a round");
                Ok(Launch { method, plan, place: self.node.regions.place(&plan, rank, &round.raw(index)) })
            };
            let launches = round.subjects().enumerate().map(launch).collect::<Result<Vec<_>>>()?;
            // SAFETY: the buffers are those of the calls, which end when the meeting's queue has passed the kernels.
            return unsafe { self.node.peers()?.launch(round, &launches) }.await;
        }

        if plan.bytes() == 0 {
            return Ok(());
        }
        round.ready().await?;
        if call.algorithm == Algorithm::SharedMemory {
            let place = self.node.regions.place(&plan, rank, &round.raw(0));
            // SAFETY: the buffers are those of the call, and it is ready.
            return unsafe { self.node.shared.run(round, &plan, place) }.await;
        }
        // SAFETY: the call is ready, and an algorithm writes only the output of a target.
        let mut buffers = unsafe { round.lend(0) };
        let mut data = Data::of(&plan, rank, &mut buffers);
        match call.algorithm {
            Algorithm::Hierarchical => self.hierarchy.run(&mut self.node, round, &plan, &mut data).await,
            #[cfg(feature = "nccl")]
            Algorithm::Nccl => self.nccl.run(&mut self.node.messages.combiner, comm, &plan, &mut data).await,
            algorithm => {
                let group = Group { comm, ranks: &self.everyone, position: rank };
                self.node.messages.run(algorithm, group, &plan, &mut data).await
            }
        }
    }
}
