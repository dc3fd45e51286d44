//! What the checks found, and its report.

use serde_json::{Value, json};
use wakeline::Error;
use wakeline::comm::Communicator;
use wakeline_allreduce::Algorithm;

use super::algorithms::{Verdict, WithinNode};
use super::links::{Distance, Link};
use crate::arguments::RankOptions;
use crate::report::{Report, backend_line};

/// Each check adds to it. It is the same on every rank.
#[derive(Default)]
pub(super) struct Findings {
    heading: String,
    backend: &'static str,
    device: String,
    ranks: usize,
    is_mpi: bool,
    is_cuda_aware: bool,
    allows_peer_access: bool,
    /// The ranks that share a machine, a node and a process, in groups.
    pub(super) groups: [(Distance, Vec<Vec<usize>>); 3],
    /// The senders and receivers of the messages that arrived with other data.
    pub(super) broken_pairs: Vec<[usize; 2]>,
    pub(super) links: Vec<Link>,
    /// Whether a solver's iteration can be planned, or why not.
    pub(super) planned: Option<Result<(), Error>>,
    /// What `auto` takes for a small sum and for a large one.
    pub(super) chosen: Option<[Algorithm; 2]>,
    pub(super) within_nodes: Vec<WithinNode>,
    pub(super) algorithms: Vec<(Algorithm, Verdict)>,
}

impl Findings {
    pub(super) fn new(comm: &Communicator, is_mpi: bool, options: &RankOptions) -> Self {
        let info = comm.device().info();
        Self {
            heading: backend_line(comm),
            backend: info.backend,
            device: info.name.clone(),
            ranks: comm.size(),
            is_mpi,
            is_cuda_aware: options.cuda_aware_mpi,
            allows_peer_access: !options.no_peer_access,
            ..Self::default()
        }
    }

    /// `error` is what ended the checks early.
    pub(super) fn report(&self, error: Option<Error>) -> Report {
        let failure = error.or_else(|| self.wrong_data());
        let verdict = failure.is_none().then(|| "All data arrived right.".to_owned());
        let parts = [self.places(), self.messages(), self.sums(), verdict.into_iter().collect()];
        let parts: Vec<_> =
            parts.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n")).collect();
        Report { json: self.json(), text: parts.join("\n\n"), failure }
    }

    /// Names the first path on which data arrived wrong.
    fn wrong_data(&self) -> Option<Error> {
        let pair = self.broken_pairs.first().map(|[from, to]| format!("from rank {from} to rank {to}"));
        let link = self.links.iter().find(|link| link.wrong > 0);
        let link =
            link.map(|Link { ranks: [first, second], .. }| format!("between ranks {first} and {second}"));
        let algorithm = self.algorithms.iter().find(|(_, verdict)| verdict.wrong() > 0);
        let algorithm = algorithm.map(|(algorithm, _)| format!("in a sum by {algorithm}"));
        pair.or(link).or(algorithm).map(|place| Error::Data(format!("data arrived wrong {place}")))
    }

    fn json(&self) -> Value {
        let link = |link: &Link| {
            json!({
                "distance": link.distance.name(), "pairs": link.pairs, "timed_ranks": link.ranks,
                "staged": link.is_staged, "latency_us": link.microseconds(), "bandwidth_gbs": link.gigabytes_a_second(),
                "wrong": link.wrong,
            })
        };
        let algorithm = |(algorithm, verdict): &(Algorithm, Verdict)| match verdict {
            Verdict::Unavailable(reason) => json!({ "algorithm": algorithm.name(), "unavailable": reason }),
            Verdict::Ran([small, large]) => json!({
                "algorithm": algorithm.name(), "small_us": 1e6 * small.seconds, "large_us": 1e6 * large.seconds,
                "wrong": verdict.wrong(),
            }),
        };
        let node = |WithinNode { chosen: [small, large], no_peers }: &WithinNode| json!({ "small": small.name(), "large": large.name(), "no_peers": no_peers });
        let [(_, machines), (_, nodes), (_, processes)] = &self.groups;
        json!({
            "backend": self.backend, "ranks": self.ranks, "device": self.device,
            "machines": machines, "nodes": nodes, "processes": processes,
            "messages": self.links.iter().map(link).collect::<Vec<_>>(),
            "broken_pairs": self.broken_pairs,
            "planned": self.planned.as_ref().map(Result::is_ok),
            "not_planned": self.planned.clone().and_then(Result::err).map(|why| why.to_string()),
            "allreduce": self.algorithms.iter().map(algorithm).collect::<Vec<_>>(),
            "auto": self.chosen.map(|[small, large]| json!({ "small": small.name(), "large": large.name() })),
            "within_nodes": self.within_nodes.iter().map(node).collect::<Vec<_>>(),
        })
    }

    fn places(&self) -> Vec<String> {
        let mut lines = vec![self.heading.clone()];
        for (distance, groups) in self.groups.iter().filter(|(_, groups)| !groups.is_empty()) {
            let groups: Vec<_> = groups.iter().map(|ranks| format!("{ranks:?}")).collect();
            lines.push(format!("{:<8} {}", distance.name(), groups.join(" ")));
        }
        lines
    }

    fn messages(&self) -> Vec<String> {
        if self.ranks == 1 {
            return vec!["One rank sends no messages. To test them, pass --ranks or --mpi.".into()];
        }
        let mut lines: Vec<_> = self
            .broken_pairs
            .iter()
            .map(|[from, to]| format!("WRONG data from rank {from} to rank {to}"))
            .collect();
        if !self.links.is_empty() {
            lines.push(format!("{:<30}{:>6}{:>12}{:>12}  way", "Messages", "pairs", "1 KiB (us)", "GB/s"));
        }
        for link in &self.links {
            lines.push(format!(
                "{:<30}{:>6}{:>12.1}{:>12.2}  {}{}",
                link.distance.phrase(),
                link.pairs,
                link.microseconds(),
                link.gigabytes_a_second(),
                self.way(link),
                mark(link.wrong),
            ));
        }
        lines.extend(self.planned.as_ref().map(|planned| match planned {
            Ok(()) => "A solver's iteration is planned: its messages and sums are kernels in a graph.".into(),
            Err(why) => {
                format!("A solver's iteration is not planned, so the host posts its messages: {why}.")
            }
        }));
        lines
    }

    /// The way that a link's messages took, and why.
    fn way(&self, link: &Link) -> &'static str {
        match (link.is_staged, self.is_mpi) {
            (false, true) if self.is_cuda_aware => "by MPI, from device memory",
            (false, true) => "one copy, from device to device; up to 16 KiB by MPI",
            (false, false) => "one copy, from device to device",
            (true, _) if !self.allows_peer_access && link.distance <= Distance::Node => {
                "staged on the host, for --no-peer-access"
            }
            (true, true) if link.distance == Distance::Node => {
                "by MPI, staged on the host, since the processes cannot write each other's buffers"
            }
            (true, true) if self.backend == "cuda" => {
                "by MPI, staged on the host for want of --cuda-aware-mpi"
            }
            (true, true) => "by MPI, staged on the host, since only CUDA memory can be given to MPI",
            (true, false) if link.distance != Distance::Process => {
                "staged on the host, since the ranks share no memory"
            }
            (true, false) => "staged on the host, since the devices cannot copy from each other",
        }
    }

    fn sums(&self) -> Vec<String> {
        let Some(chosen) = self.chosen else { return Vec::new() };
        let mut lines = vec![format!("{:<36}{:>12}{:>12}", "Allreduce", "1 KiB (us)", "4 MiB (us)")];
        for (algorithm, verdict) in &self.algorithms {
            let remark = match chosen.map(|chosen| chosen == *algorithm) {
                [true, true] => "  auto takes it",
                [true, false] => "  auto takes it for 1 KiB",
                [false, true] => "  auto takes it for 4 MiB",
                [false, false] => "",
            };
            let name = algorithm.name();
            lines.push(match verdict {
                Verdict::Unavailable(reason) => format!("{name:<20}{reason}"),
                Verdict::Ran([small, large]) => format!(
                    "{name:<36}{:>12.1}{:>12.1}{remark}{}",
                    1e6 * small.seconds,
                    1e6 * large.seconds,
                    mark(verdict.wrong())
                ),
            });
        }
        for (node, WithinNode { chosen: [small, large], no_peers }) in self.within_nodes.iter().enumerate() {
            let why =
                no_peers.as_ref().map_or(String::new(), |why| format!(" Its cards are not peers: {why}."));
            lines.push(format!(
                "Within node {node}, hierarchical takes {small} for 1 KiB and {large} for 4 MiB.{why}"
            ));
        }
        lines
    }
}

fn mark(wrong: usize) -> String {
    if wrong == 0 { String::new() } else { format!("  WRONG elements: {wrong}") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allreduce::Outcome;

    #[test]
    fn wrong_data_on_any_path_is_marked_and_is_a_failure_that_names_the_path() {
        let failure = |broken_pairs, wrong_on_link, wrong_in_sum| {
            let link = Link {
                distance: Distance::Node,
                pairs: 1,
                ranks: [1, 3],
                is_staged: true,
                seconds: [1.0; 2],
                wrong: wrong_on_link,
            };
            let sums = [0, wrong_in_sum].map(|wrong| Outcome { seconds: 1.0, wrong });
            let findings = Findings {
                links: vec![link],
                broken_pairs,
                algorithms: vec![(Algorithm::Chunked, Verdict::Ran(sums))],
                chosen: Some([Algorithm::Chunked; 2]),
                ..Findings::default()
            };
            let Report { text, failure, .. } = findings.report(None);
            assert_eq!(text.contains("WRONG"), failure.is_some(), "{text}");
            failure.map(|error| error.to_string())
        };

        assert_eq!(failure(vec![], 0, 0), None);
        assert_eq!(failure(vec![[2, 0]], 0, 0).unwrap(), "data arrived wrong from rank 2 to rank 0");
        assert_eq!(failure(vec![], 5, 0).unwrap(), "data arrived wrong between ranks 1 and 3");
        assert_eq!(failure(vec![], 0, 1).unwrap(), "data arrived wrong in a sum by chunked");
    }
}
