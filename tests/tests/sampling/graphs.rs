//! Random graphs and requests, and the cases that other libraries got wrong.

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_sampling::{Edges, Graph, GraphSource, Negatives, Nodes, Temporal};
use wakeline_tests::{Random, refusal, seeds};

use crate::oracle::{Edge, EdgeType, Model, Request};
use crate::{Found, epoch, everywhere, on_the_cpu};

/// Every six in a row have each way to draw, and the rest is chosen at random.
pub(crate) fn random_case(seed: u64) -> (Model, Request) {
    let mut random = Random::new(seed);
    let ids = |random: &mut Random| {
        let (count, gap) = (20 + random.below(40) as u64, [1, 3, 1 << 55][random.below(3)]);
        (0..count).map(|index| index * gap + u64::from(gap > 1)).collect::<Vec<_>>()
    };
    let nodes: Vec<_> = (0..1 + random.below(2)).map(|_| ids(&mut random)).collect();
    let edge = |random: &mut Random, types: [usize; 2]| {
        let ends = types
            .map(|node_type| nodes[node_type][random.below(nodes[node_type].len()).min(random.below(60))]);
        Edge {
            ends,
            weight: [0.0, 1e-300, 1.0, 2.5, 1e300][random.below(5)],
            time: random.below(20) as i64 - 10,
        }
    };
    let mut edges = Vec::new();
    for edge_type in 0..1 + random.below(3) {
        let (types, count) = (
            [random.below(nodes.len()), random.below(nodes.len()) * edge_type.min(1)],
            [200, 80, 0][edge_type],
        );
        let (has_weights, has_times) =
            (edge_type == 0 || random.below(2) == 0, edge_type == 0 || random.below(2) == 0);
        edges.push(EdgeType {
            types,
            edges: (0..count).map(|_| edge(&mut random, types)).collect(),
            has_weights,
            has_times,
        });
    }
    let (hops, links) = (1 + random.below(3), (random.below(2) == 0).then(|| random.below(edges.len())));
    let request = Request {
        fanout: edges
            .iter()
            .map(|_| (0..hops).map(|_| [-1, 0, 1, 2, 2, 3, 3, 5][random.below(8)]).collect())
            .collect(),
        batch_size: 1 + random.below(5),
        seed,
        shuffle: random.below(2) == 0,
        replace: seed % 6 == 1 || seed % 6 == 3,
        weighted: (2..5).contains(&(seed % 6)),
        disjoint: random.below(3) == 0,
        temporal: [None, None, None, None, Some(Temporal::Any), Some(Temporal::Latest)][seed as usize % 6],
        seeds: (0..5 + random.below(8))
            .map(|_| edge(&mut random, links.map_or([0, 0], |edge_type| edges[edge_type].types)))
            .collect(),
        links,
        negatives: links.and([None, Some(Negatives::Pairs(2)), Some(Negatives::Targets(1))][random.below(3)]),
    };
    (Model { nodes, edges }, request)
}

fn expected(count: u64) -> Vec<(Model, Request, Vec<Found>)> {
    let cases = seeds(count).map(random_case);
    cases
        .map(|(model, request)| {
            (
                model.clone(),
                request.clone(),
                on_the_cpu(1, async |comm| request.run(comm, &model).await).remove(0),
            )
        })
        .collect()
}

async fn compare(comm: &Communicator, cases: &[(Model, Request, Vec<Found>)]) -> Result<()> {
    for (at, (model, request, expected)) in cases.iter().enumerate() {
        let options = request.options().group_batches(1 + (at + comm.size()) % 4).prefetch(at % 3);
        let mut loader = request.loader(comm, &model.distribute(comm).await?, options).await?;
        for (step, found) in epoch(comm, &mut loader, 0).await?.iter().enumerate() {
            match expected.get(step * comm.size() + comm.rank()) {
                Some(expected) => assert_eq!(found, expected, "case {at} on {} ranks", comm.size()),
                None => assert!(
                    found.number.is_none()
                        && found.nodes.concat().is_empty()
                        && found.edges.concat().is_empty()
                ),
            }
        }
    }
    Ok(())
}

#[test]
fn random_requests_on_random_graphs_satisfy_the_model() {
    let edges: usize =
        expected(240).iter().flat_map(|case| &case.2).map(|found| found.edges.concat().len()).sum();
    assert!(edges > 20_000, "{edges}");
}

/// A training run is to repeat after an upgrade. The next test carries these batches over to other backends and numbers of ranks.
#[test]
fn each_way_to_draw_gives_the_batches_that_it_always_has() {
    // The FNV-1a hashes of eight cases for each way.
    let mut hashes = [0xcbf2_9ce4_8422_2325_u64; 6];
    for seed in 0..48 {
        let (model, request) = random_case(seed);
        let batches = on_the_cpu(1, async |comm| request.run(comm, &model).await).remove(0);
        let hash = &mut hashes[seed as usize % 6];
        for byte in format!("{batches:?}").bytes() {
            *hash = (*hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }

    let expected = [
        0x1bdb_9661_c1f9_2f27,
        0xe321_7782_048f_4496,
        0x1327_d714_240f_14c5,
        0x789e_d9e3_0307_1ab7,
        0x2d00_0dad_8969_e944,
        0x8698_a783_a2d4_3bd0,
    ];
    assert_eq!(hashes, expected);
}

#[test]
fn batches_are_identical_on_any_ranks_grouping_and_backend() {
    let cases = expected(12);
    everywhere(&[1, 2, 3, 5], async |comm| {
        // Many ranks are slow on these, so each number of them takes some of the cases.
        let is_slow = comm.size() > 1 && ["sim", "opencl"].contains(&comm.device().info().backend);
        compare(
            comm,
            if is_slow {
                cases.chunks(cases.len() / 3).nth(comm.size().div_ceil(2) - 1).unwrap()
            } else {
                &cases
            },
        )
        .await
    });
}

#[cfg(feature = "mpi")]
#[test]
fn they_are_under_mpi_too() {
    let cases = expected(12);
    let body = async |comm: Communicator| {
        compare(&comm, &cases).await?;
        crate::loaders::drop_early(&comm).await
    };
    wakeline_tests::under_mpirun(2, std::time::Duration::from_secs(100), body, |job| {
        job.ends_in_order(&["passed"; 2])
    });
}

/// Node 0 has the neighbours 1 to 8, and node 9 has none.
fn star() -> Model {
    Model::plain(10, (1..9).map(|source| [source, 0]))
}

#[test]
fn three_seeds_on_two_ranks_with_batch_size_one_take_two_steps_each() {
    everywhere(&[2], async |comm| {
        let found = Request::plain(&[1], [0, 1, 2], 1).run(comm, &star()).await?;
        assert_eq!(
            found.iter().map(|found| found.number).collect::<Vec<_>>(),
            [[Some(0), Some(2)], [Some(1), None]][comm.rank()]
        );
        Ok(())
    });
}

#[test]
fn a_node_with_eight_neighbours_gets_two_and_a_seed_with_none_is_kept() {
    everywhere(&[1, 2, 3, 5], async |comm| {
        let found = Request::plain(&[2], [9, 0], 2).run(comm, &star()).await?.remove(0);
        if comm.rank() == 0 {
            assert_eq!(
                (&found.nodes[0][..2], &found.node_counts[0], &found.edge_counts[0]),
                (&[(9, 0), (0, 0)][..], &vec![2, 2], &vec![2])
            );
        }
        Ok(())
    });
}

#[test]
fn no_rank_holds_much_more_than_its_share_of_a_skewed_graph() {
    let counts = on_the_cpu(4, async |comm| {
        let graph = Graph::load(comm, &GraphSource::Rmat(11), false).await?;
        assert_eq!((graph.node_counts(), graph.edge_counts()), (vec![2048], vec![65_536]));
        Ok(graph.local_edge_counts()[0])
    });
    assert!(counts.iter().sum::<u64>() == 65_536 && counts.iter().all(|&count| count < 20_000), "{counts:?}");
}

#[test]
fn graphs_with_no_nodes_no_edges_or_no_seeds_are_ordinary() {
    everywhere(&[2], async |comm| {
        assert_eq!(Request::plain(&[2], [], 4).run(comm, &Model::plain(0, [])).await?, []);
        assert_eq!(
            Request::plain(&[2, -1], [1, 1, 0], usize::MAX).run(comm, &Model::plain(2, [])).await?.len(),
            1
        );
        Request::plain(&[], [0, 3], 1).run(comm, &star()).await.map(drop)
    });
}

#[test]
fn one_ranks_bad_edges_fail_all_with_the_cause() {
    on_the_cpu(2, async |comm| {
        let (good, last) = (|| Edges::new(vec![0], vec![1]), comm.rank() as u64);
        let refuse = async |nodes, edges| refusal(Graph::new(comm, vec![nodes], vec![edges]).await);
        let cases = [
            (
                Edges::new(vec![0], vec![1 + last]),
                "on rank 1, edge 0 of edge type 0 has the target 2, but node type 0 has only 2 nodes",
            ),
            (good().times(vec![0; 1 + comm.rank()]), "on rank 1, edge type 0 has 1 sources, but 2 times"),
            (
                good().weights(vec![[1.0, f64::NAN][comm.rank()]]),
                "on rank 1, edge 0 of type 0 has the weight NaN, which is not a number from 0 up",
            ),
            (
                good().ids(vec![last << 63]),
                "on rank 1, edge 0 of edge type 0 has the id 9223372036854775808, which is not below 2⁶³",
            ),
            (good().between(0, 1), "on rank 0, edge type 0 joins node type 1, but the node types are 0..1"),
            (
                if last == 1 { good().times(vec![0]) } else { good() },
                "mismatched collectives: ranks 0 and 1 were given different node counts, types, or kinds of data on their edges",
            ),
        ];
        for (edges, message) in cases {
            assert_eq!(refuse(Nodes::Count(2), edges).await, message);
        }
        assert_eq!(
            refuse(Nodes::Listed(vec![last << 63]), good()).await,
            "on rank 1, the node id 9223372036854775808 is not below 2⁶³"
        );
        assert_eq!(
            refuse(Nodes::Count(1 << 40), good()).await,
            "1099511627776 nodes of one type are more than the limit of 4294967294"
        );
        Ok(())
    });
}
