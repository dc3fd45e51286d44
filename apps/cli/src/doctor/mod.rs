//! `wakeline doctor`.

mod algorithms;
mod links;

use algorithms::Verdict;
use links::{Distance, Link};
use serde_json::{Value, json};
use wakeline::comm::{Communicator, Topology};
use wakeline::{Error, Result};
use wakeline_allreduce::Algorithm;

use crate::job::Job;
use crate::report::{Report, backend_line};

/// The bytes of a message or a sum whose time is all latency.
const SMALL: usize = 1 << 10;
/// The bytes of one whose time is mostly bandwidth.
const LARGE: usize = 4 << 20;

/// What the checks found. It is the same on every rank.
struct Findings {
    /// The ranks that share a machine, a node and a process, in groups.
    groups: [(Distance, Vec<Vec<usize>>); 3],
    links: Vec<Link>,
    /// The senders and receivers of the messages that arrived with other data.
    broken_pairs: Vec<[usize; 2]>,
    algorithms: Vec<(Algorithm, Verdict)>,
    /// What `auto` takes for a small sum and for a large one.
    chosen: [Algorithm; 2],
}

pub(crate) fn run(job: &mut Job) -> Result<Report> {
    let is_mpi = job.has_other_processes();
    job.run(async |comm| {
        let topology = Topology::discover(&comm, 0).await?;
        let broken_pairs = links::check_every_pair(&comm).await?;
        let links = links::time_each_distance(&comm, &topology).await?;
        let (algorithms, chosen) = algorithms::try_each(&comm).await?;
        let groups = [Distance::Machine, Distance::Node, Distance::Process]
            .map(|distance| (distance, distance.groups(&topology, comm.size())));
        let findings = Findings { groups, links, broken_pairs, algorithms, chosen };
        Ok(Report {
            json: findings.json(&comm),
            text: findings.text(&comm, is_mpi),
            failure: findings.failure(),
        })
    })
}

impl Findings {
    fn failure(&self) -> Option<Error> {
        let pair = self.broken_pairs.first().map(|[from, to]| format!("from rank {from} to rank {to}"));
        let link = self.links.iter().find(|link| link.wrong > 0);
        let link =
            link.map(|Link { ranks: [first, second], .. }| format!("between ranks {first} and {second}"));
        let algorithm = self.algorithms.iter().find(|(_, verdict)| verdict.wrong() > 0);
        let algorithm = algorithm.map(|(algorithm, _)| format!("in a sum by {algorithm}"));
        pair.or(link).or(algorithm).map(|place| Error::Data(format!("data arrived wrong {place}")))
    }

    fn json(&self, comm: &Communicator) -> Value {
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
        let info = comm.device().info();
        let [(_, machines), (_, nodes), (_, processes)] = &self.groups;
        json!({
            "backend": info.backend, "ranks": comm.size(), "device": info.name,
            "machines": machines, "nodes": nodes, "processes": processes,
            "messages": self.links.iter().map(link).collect::<Vec<_>>(),
            "broken_pairs": self.broken_pairs,
            "allreduce": self.algorithms.iter().map(algorithm).collect::<Vec<_>>(),
            "auto": { "small": self.chosen[0].name(), "large": self.chosen[1].name() },
        })
    }

    fn text(&self, comm: &Communicator, is_mpi: bool) -> String {
        let mut lines = vec![backend_line(comm)];
        for (distance, groups) in &self.groups {
            let groups: Vec<_> = groups.iter().map(|ranks| format!("{ranks:?}")).collect();
            lines.push(format!("{:<8} {}", distance.name(), groups.join(" ")));
        }

        lines.push(String::new());
        if self.links.is_empty() {
            lines.push("One rank sends no messages. To test them, pass --ranks or --mpi.".into());
        } else {
            lines.push(format!("{:<30}{:>6}{:>12}{:>12}  way", "Messages", "pairs", "1 KiB (us)", "GB/s"));
        }
        for link in &self.links {
            lines.push(format!(
                "{:<30}{:>6}{:>12.1}{:>12.2}  {}",
                link.distance.phrase(),
                link.pairs,
                link.microseconds(),
                link.gigabytes_a_second(),
                way(link, is_mpi, comm.device().info().backend),
            ));
        }

        lines.push(format!("\n{:<36}{:>12}{:>12}", "Allreduce", "1 KiB (us)", "4 MiB (us)"));
        for (algorithm, verdict) in &self.algorithms {
            let remark = match self.chosen.map(|chosen| chosen == *algorithm) {
                [true, true] => "  auto takes it",
                [true, false] => "  auto takes it for 1 KiB",
                [false, true] => "  auto takes it for 4 MiB",
                [false, false] => "",
            };
            let name = algorithm.name();
            lines.push(match verdict {
                Verdict::Unavailable(reason) => format!("{name:<20}{reason}"),
                Verdict::Ran([small, large]) => {
                    format!("{name:<36}{:>12.1}{:>12.1}{remark}", 1e6 * small.seconds, 1e6 * large.seconds)
                }
            });
        }
        if self.failure().is_none() {
            lines.push("\nAll data arrived right.".into());
        }
        lines.join("\n")
    }
}

/// The way that a link's messages took, and why.
fn way(link: &Link, is_mpi: bool, backend: &str) -> &'static str {
    match (link.is_staged, is_mpi) {
        (false, true) => "by MPI, from device memory",
        (false, false) => "from device memory",
        (true, true) if backend == "cuda" => "by MPI, staged on the host for want of --cuda-aware-mpi",
        (true, true) => "by MPI, staged on the host, since only CUDA memory can be given to MPI",
        (true, false) => "staged on the host, where in-process ranks have their mailboxes",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allreduce::Outcome;

    #[test]
    fn wrong_data_on_any_path_is_a_failure_that_names_the_path() {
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
                groups: std::array::from_fn(|_| (Distance::Node, Vec::new())),
                links: vec![link],
                broken_pairs,
                algorithms: vec![(Algorithm::Chunked, Verdict::Ran(sums))],
                chosen: [Algorithm::Chunked; 2],
            };
            findings.failure().map(|error| error.to_string())
        };

        assert_eq!(failure(vec![], 0, 0), None);
        assert_eq!(failure(vec![[2, 0]], 0, 0).unwrap(), "data arrived wrong from rank 2 to rank 0");
        assert_eq!(failure(vec![], 5, 0).unwrap(), "data arrived wrong between ranks 1 and 3");
        assert_eq!(failure(vec![], 0, 1).unwrap(), "data arrived wrong in a sum by chunked");
    }
}
