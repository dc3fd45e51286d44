//! Building a graph: in one piece or many, from the host, the device or a file, and with rows in pinned memory.

use std::collections::HashSet;
use std::sync::Arc;

use wakeline::comm::{Communicator, InProcess, ReduceOp};
use wakeline::sim::{Fault, Simulation};
use wakeline::{Error, Result, Space};
use wakeline_formats::write_npy;
use wakeline_sampling::{Edges, Graph, GraphSource, Loader, Negatives, Nodes, Options, Seeds, Temporal};
use wakeline_tests::{Random, on_every_lowering, on_ranks, refusal, seeds, within_deadline};

use crate::{epoch, everywhere, on_the_cpu, read, share};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    /// With ids that are in no order, and repeat.
    Weighted,
    Temporal,
    /// With ids of nodes that have gaps, some small and some large.
    Gapped,
}

/// The hashes of each kind's batches. A training run is to repeat after an upgrade.
const HASHES: [(Kind, u64); 4] = [
    (Kind::Plain, 0x03da_ce8a_f40d_1d54),
    (Kind::Weighted, 0x05f3_a4ff_af23_9a32),
    (Kind::Temporal, 0x038d_fffd_5950_9a6d),
    (Kind::Gapped, 0x040e_4765_5f04_0355),
];

/// A skewed graph with repeated edges, in which one node has over a third of them.
struct Lists {
    kind: Kind,
    nodes: Vec<u64>,
    sources: Vec<u64>,
    targets: Vec<u64>,
    ids: Vec<u64>,
    weights: Vec<f64>,
    times: Vec<i64>,
}

impl Lists {
    fn new(kind: Kind, seed: u64, edges: usize) -> Self {
        let random = &mut Random::new(seed);
        let id = |index: u64| match kind {
            Kind::Gapped if index < 200 => 3 * index + 1,
            Kind::Gapped => index << 54,
            _ => index,
        };
        let nodes: Vec<_> = (0..300).map(id).collect();
        // The first half of the edges have only the first 200 nodes.
        let mut node = |edge: usize| {
            nodes[random.below(if 2 * edge < edges { 200 } else { 300 }).min(random.below(400))]
        };
        let sources = (0..edges).map(&mut node).collect();
        let targets = (0..edges).map(|edge| if edge % 8 < 3 { nodes[77] } else { node(edge) }).collect();
        let ids = (0..edges as u64)
            .map(|edge| if kind == Kind::Weighted { (random.bits() % 5) << 40 } else { edge });
        let ids = ids.collect();
        let mut weight = || {
            [0.0, -0.0, 1e-310, 1.0 / 3.0, 0.7, 1.0, 1e3][random.below(7)] * (1 + random.below(999)) as f64
        };
        let weights = (0..edges).map(|_| weight()).collect();
        let times = (0..edges).map(|_| (random.below(41) as i64 - 20) << 50).collect();
        Self { kind, nodes, sources, targets, ids, weights, times }
    }

    fn edges(&self, comm: &Communicator) -> Edges {
        let edges = Edges::new(share(&self.sources, comm), share(&self.targets, comm));
        match self.kind {
            Kind::Weighted => edges.ids(share(&self.ids, comm)).weights(share(&self.weights, comm)),
            Kind::Temporal => edges.times(share(&self.times, comm)),
            _ => edges,
        }
    }

    async fn graph(&self, comm: &Communicator, edges: Edges) -> Result<Graph> {
        let nodes = if self.kind == Kind::Gapped {
            Nodes::Listed(share(&self.nodes, comm))
        } else {
            Nodes::Count(self.nodes.len() as u64)
        };
        Graph::new(comm, vec![nodes], vec![edges]).await
    }

    /// A hash of the batches of all ranks, for some links and their negatives, in each way to draw that suits the kind.
    async fn hash(&self, comm: &Communicator, graph: &Graph) -> Result<u64> {
        let plain = Options::new([4, 2]).batch_size(4).group_batches(2).seed(3);
        let all = Options::new([-1]).batch_size(4).group_batches(2);
        let ways = match self.kind {
            Kind::Weighted => {
                vec![plain.clone().weighted(true), plain.weighted(true).replace(true), all.weighted(true)]
            }
            Kind::Temporal => vec![plain.clone().temporal(Temporal::Any), plain.temporal(Temporal::Latest)],
            Kind::Plain => vec![plain.clone(), plain.replace(true)],
            Kind::Gapped => vec![plain, all],
        };
        let mut sum = 0u64;
        for options in ways {
            let links = Seeds::links(0, share(&self.sources[..16], comm), share(&self.targets[..16], comm));
            let mut seeds = links.negatives(Negatives::Targets(1));
            if self.kind == Kind::Temporal {
                seeds = seeds.times(share(&self.times[..16], comm));
            }
            let batches = epoch(comm, &mut Loader::new(graph, seeds, options).await?, 0).await?;
            for batch in batches.iter().filter(|batch| batch.number.is_some()) {
                // FNV-1a, cut short so that the sum does not overflow.
                let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
                sum += format!("{batch:?}").bytes().fold(0xcbf2_9ce4_8422_2325, step) >> 8;
            }
        }
        Ok(comm.allreduce_values(ReduceOp::Sum, &[sum]).await?[0])
    }
}

fn usual(kind: Kind) -> Lists {
    Lists::new(kind, 7, 3000)
}

#[test]
fn each_kind_of_graph_gives_the_batches_that_it_always_has() {
    for (kind, expected) in HASHES {
        let lists = usual(kind);
        for ranks in [1, 3] {
            let job = async |comm: &Communicator| {
                lists.hash(comm, &lists.graph(comm, lists.edges(comm)).await?).await
            };
            assert_eq!(on_the_cpu(ranks, job)[0], expected, "{kind:?} on {ranks} ranks");
        }
    }
}

/// Builds a graph under a budget for the device that makes pieces of 256 edges.
async fn in_small_pieces(comm: &Communicator, build: impl Future<Output = Result<Graph>>) -> Result<Graph> {
    comm.device().set_budget(Space::Device, Some(512 << 10));
    let graph = build.await;
    comm.device().set_budget(Space::Device, None);
    graph
}

#[test]
fn the_batches_are_the_same_from_small_pieces_and_from_pinned_rows() {
    everywhere(&[1, 3], async |comm| {
        // Many ranks are slow on the others.
        let is_slow = comm.size() > 1 && comm.device().info().backend != "reference";
        for (kind, expected) in HASHES.into_iter().skip(if is_slow { 3 } else { 0 }) {
            let lists = usual(kind);
            let budget = [8000, 0, u64::MAX][comm.rank()];
            let graph =
                in_small_pieces(comm, lists.graph(comm, lists.edges(comm).device_bytes(budget))).await?;

            let resident = graph.resident_edge_counts()[0];
            let held = graph.local_edge_counts()[0];
            match comm.rank() {
                0 => assert!(
                    resident > 0 && 16 * resident <= budget && resident < held,
                    "{resident} of {held}"
                ),
                1 => assert!(resident == 0 && held > 0),
                _ => assert_eq!(resident, held),
            }
            assert_eq!(lists.hash(comm, &graph).await?, expected, "{kind:?}");
        }
        Ok(())
    });
}

#[test]
fn edges_can_come_from_buffers_which_stay_as_they_were() {
    everywhere(&[2], async |comm| {
        let queue = comm.device().queue()?;
        let upload = |ids: &[u64]| queue.upload_new(share(bytemuck::cast_slice::<u64, i64>(ids), comm));
        for (kind, expected) in &HASHES[1..3] {
            let lists = usual(*kind);
            let sources = Arc::new(upload(&lists.sources)?);
            let edges = Edges::from_buffers(sources.clone(), upload(&lists.targets)?);
            let edges = if *kind == Kind::Weighted {
                edges
                    .id_buffer(upload(&lists.ids)?)
                    .weight_buffer(queue.upload_new(share(&lists.weights, comm))?)
            } else {
                edges.time_buffer(queue.upload_new(share(&lists.times, comm))?)
            };

            assert_eq!(lists.hash(comm, &lists.graph(comm, edges).await?).await?, *expected, "{kind:?}");
            assert_eq!(
                bytemuck::cast_slice::<i64, u64>(&read(&queue, &sources).await?),
                share(&lists.sources, comm)
            );
        }
        Ok(())
    });
}

/// Takes all edges of all nodes in one batch, and holds them against a sort on the host.
async fn check_rows(comm: &Communicator, graph: &Graph, lists: &Lists) -> Result<()> {
    let is_weighted = lists.kind == Kind::Weighted;
    let options = Options::new([-1]).batch_size(usize::MAX).weighted(is_weighted);
    let found = epoch(comm, &mut Loader::new(graph, Seeds::all_nodes(0), options).await?, 0).await?.remove(0);
    if comm.rank() > 0 {
        return Ok(());
    }
    let id_at = |position: usize| found.nodes[0][position].0;
    let found: Vec<_> =
        found.edges[0].iter().map(|&(source, target, id)| [id_at(target), id_at(source), id]).collect();
    let mut expected: Vec<_> =
        (0..lists.ids.len()).filter(|&edge| !is_weighted || lists.weights[edge] > 0.0).collect();
    let time = |edge: usize| if lists.kind == Kind::Temporal { lists.times[edge] } else { 0 };
    expected.sort_by_key(|&edge| (lists.targets[edge], time(edge), lists.sources[edge], lists.ids[edge]));
    let expected =
        expected.into_iter().map(|edge| [lists.targets[edge], lists.sources[edge], lists.ids[edge]]);
    assert!(expected.eq(found), "{:?} with {} edges on {} ranks", lists.kind, lists.ids.len(), comm.size());
    Ok(())
}

#[test]
fn rows_are_in_order_for_any_size_ranks_and_budget() {
    for seed in seeds(24) {
        let random = &mut Random::new(seed);
        let edges = [random.below(4), 256 * random.below(8), random.below(7000)][random.below(3)];
        let lists = Lists::new(HASHES[seed as usize % 4].0, seed, edges);
        let budget = random.below(20 * edges + 1500) as u64;
        on_the_cpu(1 + random.below(4), async |comm| {
            let build = lists.graph(comm, lists.edges(comm).device_bytes(budget));
            let graph = if (seed + comm.rank() as u64).is_multiple_of(5) {
                build.await?
            } else {
                in_small_pieces(comm, build).await?
            };
            assert!(16 * graph.resident_edge_counts()[0] <= budget);
            check_rows(comm, &graph, &lists).await
        });
    }
}

/// A GPU sorts and scans with other kernels than a CPU, and keeps its pieces between passes.
#[test]
fn rows_are_in_order_on_the_interpreter() {
    on_every_lowering(async |device| {
        if device.info().backend != "interpreter" {
            return Ok(());
        }
        let job = async |comm: Communicator| {
            for kind in [Kind::Weighted, Kind::Temporal, Kind::Gapped] {
                let lists = Lists::new(kind, 1, 300);
                check_rows(&comm, &lists.graph(&comm, lists.edges(&comm)).await?, &lists).await?;
            }
            let lists = Lists::new(Kind::Plain, 2, 400);
            check_rows(&comm, &in_small_pieces(&comm, lists.graph(&comm, lists.edges(&comm))).await?, &lists)
                .await
        };
        InProcess::new().run(vec![device], job).map(drop)
    });
}

#[test]
fn a_graph_that_is_larger_than_the_device_needs_a_budget() {
    let mut lists = Lists::new(Kind::Plain, 5, 60_000);
    // A block has at least one whole row, so the hub must go.
    lists.targets.iter_mut().zip(0..).for_each(|(target, edge)| *target = edge * 7 % 300);
    on_the_cpu(1, async |comm| {
        let refused = in_small_pieces(comm, lists.graph(comm, lists.edges(comm))).await;
        assert!(matches!(refused, Err(Error::OutOfMemory { .. })), "{refused:?}");

        let graph = in_small_pieces(comm, lists.graph(comm, lists.edges(comm).device_bytes(300_000))).await?;

        // A row has 200 edges of 16 bytes, and its offset 4.
        assert_eq!(graph.resident_edge_counts(), [300_000 / 3204 * 200]);
        check_rows(comm, &graph, &lists).await
    });
}

#[test]
fn if_one_rank_has_no_room_for_its_rows_all_fail_and_can_try_again() {
    let mut lists = Lists::new(Kind::Plain, 6, 120_000);
    lists.targets.iter_mut().zip(0..).for_each(|(target, edge)| *target = edge * 7 % 300);
    on_the_cpu(2, async |comm| {
        let build = lists.graph(comm, lists.edges(comm));
        let refused = if comm.rank() == 1 { in_small_pieces(comm, build).await } else { build.await };
        assert!(refused.is_err_and(|error| error.to_string().contains("memory")));

        let graph = in_small_pieces(comm, lists.graph(comm, lists.edges(comm).device_bytes(200_000))).await?;
        check_rows(comm, &graph, &lists).await
    });
}

#[test]
fn many_nodes_share_bins_and_the_host_answers_many_queries_at_once() {
    let mut lists = Lists { nodes: (0..150_001).collect(), ..usual(Kind::Plain) };
    lists.targets.iter_mut().for_each(|target| *target = 150_000 - 500 * *target);
    on_the_cpu(2, async |comm| {
        let graph = lists.graph(comm, lists.edges(comm).device_bytes(100_000)).await?;
        assert!((1..graph.local_edge_counts()[0]).contains(&graph.resident_edge_counts()[0]));
        check_rows(comm, &graph, &lists).await
    });
}

#[test]
fn no_negative_is_an_edge_of_a_pinned_row() {
    let lists = Lists::new(Kind::Temporal, 4, 30_000);
    let edges: HashSet<_> = lists.sources.iter().copied().zip(lists.targets.iter().copied()).collect();
    on_the_cpu(1, async |comm| {
        let graph = lists.graph(comm, lists.edges(comm).device_bytes(50_000)).await?;
        let seeds = Seeds::links(0, vec![0], vec![1]).negatives(Negatives::Pairs(3000));

        let found = epoch(comm, &mut Loader::new(&graph, seeds, Options::new([])).await?, 0).await?.remove(0);

        let id_at = |at: usize| found.nodes[0][found.seed_index[at] as usize].0;
        assert!((1..3001).all(|pair| !edges.contains(&(id_at(pair), id_at(3001 + pair)))));
        Ok(())
    });
}

#[test]
fn a_graph_can_be_loaded_on_another_thread() {
    let counts = on_the_cpu(1, async |comm| {
        let load = Graph::load(comm, &GraphSource::Rmat(3), false);
        let graph = std::thread::scope(|scope| scope.spawn(|| pollster::block_on(load)).join().unwrap())?;
        Ok(graph.edge_counts())
    });
    assert_eq!(counts, [[256]]);
}

#[test]
fn an_array_is_read_in_pieces() {
    let folder = tempfile::tempdir().unwrap();
    let gapped = usual(Kind::Gapped);
    let columns = folder.path().join("columns.npy");
    write_npy(&columns, &[2, 3000], &[&gapped.sources[..], &gapped.targets].concat()).unwrap();
    let weighted = Lists { ids: (0..3000).collect(), ..usual(Kind::Weighted) };
    let rows = folder.path().join("rows.npy");
    let row =
        |edge: usize| [weighted.sources[edge] as f64, weighted.targets[edge] as f64, weighted.weights[edge]];
    write_npy(&rows, &[3000, 3], &(0..3000).flat_map(row).collect::<Vec<_>>()).unwrap();

    everywhere(&[2], async |comm| {
        for (path, lists) in [(&columns, &gapped), (&rows, &weighted)] {
            let source = GraphSource::File(path.clone());
            let graph =
                in_small_pieces(comm, Graph::load(comm, &source, lists.kind == Kind::Weighted)).await?;

            let named: HashSet<_> = lists.sources.iter().chain(&lists.targets).collect();
            assert_eq!(graph.node_counts(), [named.len() as u64]);
            check_rows(comm, &graph, lists).await?;
        }
        Ok(())
    });
}

#[test]
fn all_ranks_get_the_first_fault_of_an_array() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("edges.npy");
    let mut ends = vec![1i32; 6000];
    ends[2900] = -1;
    ends[1800] = -2;
    ends[3000 + 1700] = -3;
    write_npy(&path, &[2, 3000], &ends).unwrap();

    for ranks in [1, 3] {
        let source = GraphSource::File(path.clone());
        let job = async |comm: &Communicator| {
            Ok(refusal(in_small_pieces(comm, Graph::load(comm, &source, false)).await))
        };
        let expected = format!("{}: edge 1700: the target id -3 is negative", path.display());
        assert_eq!(on_the_cpu(ranks, job), vec![expected; ranks]);
    }
}

#[test]
fn one_ranks_bad_buffers_fail_all_with_the_cause() {
    on_the_cpu(2, async |comm| {
        let queue = comm.device().queue()?;
        let elsewhere = wakeline::open("reference")?.queue()?;
        let ids = |on_rank_1: i64| queue.upload_new(vec![0, on_rank_1 * comm.rank() as i64]);
        let good = || Ok::<_, Error>(Edges::from_buffers(ids(1)?, ids(0)?));
        let foreign = [&queue, &elsewhere][comm.rank()].upload_new(vec![0i64; 2])?;
        let weights = queue.upload_new(vec![-0.0, [1.0, -1.0][comm.rank()]])?;
        let cases = [
            (
                Nodes::Count(2),
                Edges::from_buffers(ids(0)?, ids(-5)?),
                "edge 1 of edge type 0 has the target -5, which is negative",
            ),
            (
                Nodes::Listed(Vec::new()),
                Edges::from_buffers(ids(-5)?, ids(0)?),
                "edge 1 of edge type 0 has the source -5, which is negative",
            ),
            (
                Nodes::Count(2),
                good()?.id_buffer(ids(-1)?),
                "edge 1 of edge type 0 has the id -1, which is negative",
            ),
            (
                Nodes::Count(2),
                good()?.weight_buffer(weights),
                "edge 1 of type 0 has the weight -1, which is not a number from 0 up",
            ),
            (
                Nodes::Count(2),
                good()?.time_buffer(foreign),
                "the times of edge type 0 are on another device than the rank's",
            ),
        ];
        for (nodes, edges, cause) in cases {
            assert_eq!(
                refusal(Graph::new(comm, vec![nodes], vec![edges]).await),
                format!("on rank 1, {cause}")
            );
        }
        Ok(())
    });
}

#[test]
fn a_fault_while_building_ends_the_job_with_an_error() {
    let lists = Lists::new(Kind::Gapped, 3, 900);
    for fault in [Fault::Launch, Fault::Device, Fault::Message, Fault::Copy] {
        for step in [1, 9, 30] {
            let sim = Simulation::new(step);
            let job = async |comm: Communicator| {
                if comm.rank() == 0 {
                    sim.inject(fault, step);
                }
                let edges = lists.edges(&comm).device_bytes(4000);
                check_rows(&comm, &in_small_pieces(&comm, lists.graph(&comm, edges)).await?, &lists).await
            };
            let error = within_deadline(|| on_ranks(&sim.clone().into(), 2, job)).unwrap_err();
            assert!(error.to_string().contains("inject"), "{fault:?} at {step}: {error}");
        }
    }
}
