//! Checks and times the messages between ranks.

use std::time::Instant;

use wakeline::Result;
use wakeline::comm::{Communicator, Topology};

use super::{LARGE, SMALL, during};

/// The elements that each rank sends to each in the check of all pairs.
const CHECKED_LEN: usize = 1021;
/// The round trips of a small message and of a large one. The time is their median.
const ROUNDS: [usize; 2] = [51, 7];

/// The smallest thing that two ranks share.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Distance {
    #[default]
    Process,
    Node,
    Machine,
    Network,
}

impl Distance {
    pub(super) const ALL: [Self; 4] = [Self::Process, Self::Node, Self::Machine, Self::Network];

    fn between(topology: &Topology, [rank, other]: [usize; 2]) -> Self {
        if topology.share_a_process(rank, other) {
            Self::Process
        } else if topology.node_of(rank) == topology.node_of(other) {
            Self::Node
        } else if topology.share_a_machine(rank, other) {
            Self::Machine
        } else {
            Self::Network
        }
    }

    /// The sets of ranks that are at most this far apart.
    pub(super) fn groups(self, topology: &Topology, ranks: usize) -> Vec<Vec<usize>> {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for rank in 0..ranks {
            match groups.iter_mut().find(|group| Self::between(topology, [group[0], rank]) <= self) {
                Some(group) => group.push(rank),
                None => groups.push(vec![rank]),
            }
        }
        groups
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Node => "node",
            Self::Machine => "machine",
            Self::Network => "network",
        }
    }

    pub(super) fn phrase(self) -> &'static str {
        match self {
            Self::Process => "within a process",
            Self::Node => "between processes of a node",
            Self::Machine => "between nodes of a machine",
            Self::Network => "between machines",
        }
    }
}

/// The pairs of ranks at one distance, and the measurement of the first of them.
pub(super) struct Link {
    pub(super) distance: Distance,
    pub(super) pairs: usize,
    pub(super) ranks: [usize; 2],
    /// Whether the sender's counters show a copy to the host.
    pub(super) is_staged: bool,
    /// Half a round trip, of a small message and of a large one.
    pub(super) seconds: [f64; 2],
    /// The elements that came back changed.
    pub(super) wrong: usize,
}

impl Link {
    pub(super) fn microseconds(&self) -> f64 {
        1e6 * self.seconds[0]
    }

    pub(super) fn gigabytes_a_second(&self) -> f64 {
        1e-9 * LARGE as f64 / self.seconds[1]
    }
}

/// Values that differ by position and by `stream`, and are never 0.
fn values(stream: usize, len: usize) -> impl Iterator<Item = u32> {
    let start = (stream as u32).wrapping_mul(0x85eb_ca6b);
    (0..len as u32).map(move |index| start.wrapping_add(index).wrapping_mul(0x9e37_79b9) | 1)
}

/// Has each rank send to each, and returns the senders and receivers of the messages that were wrong.
pub(super) async fn check_every_pair(comm: &Communicator) -> Result<Vec<[usize; 2]>> {
    let ranks = comm.size();
    let message = |from: usize, to: usize| values(from * ranks + to, CHECKED_LEN);
    let queue = comm.device().queue()?;
    let sent = queue.upload_new((0..ranks).flat_map(|to| message(comm.rank(), to)).collect::<Vec<_>>())?;
    let mut received = comm.device().alloc(sent.len())?;
    let counts = vec![CHECKED_LEN; ranks];
    comm.all_to_all_v(&sent, &counts, &mut received, &counts)?.await?;

    let received = queue.download(&received)?.await?;
    let is_wrong = |&from: &usize| {
        !message(from, comm.rank()).eq(received[from * CHECKED_LEN..][..CHECKED_LEN].iter().copied())
    };
    let own: Vec<_> = (0..ranks).filter(is_wrong).collect();
    let mut broken = Vec::new();
    for (to, count) in
        comm.allgather_value(own.len()).await?.into_iter().enumerate().filter(|&(_, count)| count > 0)
    {
        let senders = if to == comm.rank() { own.clone() } else { vec![0; count] };
        broken.extend(comm.broadcast_values(to, &senders).await?.into_iter().map(|from| [from, to]));
    }
    Ok(broken)
}

/// Times the first pair of ranks at this distance, if there is one, while the other ranks wait.
pub(super) async fn time(
    comm: &Communicator,
    topology: &Topology,
    distance: Distance,
) -> Result<Option<Link>> {
    let all = (0..comm.size()).flat_map(|second| (0..second).map(move |first| [first, second]));
    let mut pairs = all.filter(|&pair| Distance::between(topology, pair) == distance);
    let Some(ranks) = pairs.next() else { return Ok(None) };

    let step = format!("timing messages between ranks {} and {}", ranks[0], ranks[1]);
    let small = ping_pong(comm, ranks, SMALL, ROUNDS[0]).await.map_err(during(&step))?;
    let large = ping_pong(comm, ranks, LARGE, ROUNDS[1]).await.map_err(during(&step))?;
    Ok(Some(Link {
        distance,
        pairs: 1 + pairs.count(),
        ranks,
        is_staged: large.is_staged,
        seconds: [small.seconds, large.seconds],
        wrong: small.wrong + large.wrong,
    }))
}

struct PingPong {
    seconds: f64,
    is_staged: bool,
    wrong: usize,
}

/// Has `first` send `bytes` that `second` sends back. All ranks get what `first` measured.
async fn ping_pong(
    comm: &Communicator,
    [first, second]: [usize; 2],
    bytes: usize,
    rounds: usize,
) -> Result<PingPong> {
    let device = comm.device();
    let len = bytes / size_of::<u32>();
    let mut measured = [0; 3];
    if comm.rank() == second {
        let mut echo = device.alloc::<u32>(len)?;
        for _ in 0..rounds {
            comm.receive(first, 0, &mut echo)?;
            comm.send(first, 0, &echo)?.await?;
        }
    } else if comm.rank() == first {
        let queue = device.queue()?;
        let mut back = device.alloc::<u32>(len)?;
        let mut nanoseconds = Vec::new();
        let mut staged_bytes = 0;
        let mut wrong = 0;
        for round in 0..rounds {
            let out = queue.upload_new(values(round, len).collect::<Vec<_>>())?;
            out.idle().await?;

            let staged_before = device.counters().bytes_staged;
            let start = Instant::now();
            let sent = comm.send(second, 0, &out)?;
            comm.receive(second, 0, &mut back)?.await?;
            nanoseconds.push(start.elapsed().as_nanos() as u64);
            sent.await?;
            staged_bytes += device.counters().bytes_staged - staged_before;

            let arrived = queue.download(&back)?.await?;
            wrong += values(round, len).zip(arrived.iter()).filter(|(right, got)| right != *got).count();
        }
        measured = [*nanoseconds.select_nth_unstable(rounds / 2).1, staged_bytes, wrong as u64];
    }
    let [round_trip, staged_bytes, wrong] = comm.allgather_value(measured).await?[first];
    Ok(PingPong { seconds: 0.5e-9 * round_trip as f64, is_staged: staged_bytes > 0, wrong: wrong as usize })
}
