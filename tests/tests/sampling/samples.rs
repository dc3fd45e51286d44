//! The public graphs.

use std::collections::BTreeSet;
use std::path::Path;

use wakeline_sampling::{Graph, GraphSource};
use wakeline_tests::files_of;

use crate::oracle::{Model, Request};
use crate::{epoch, everywhere};

/// The model, and each of its edges' data line.
fn parse(path: &Path) -> (Model, Vec<u64>) {
    let text = std::fs::read_to_string(path).unwrap();
    let numbers = |line: &str| {
        line.split([',', ' ', '\t']).map(|field| field.parse().ok()).take(2).collect::<Option<Vec<u64>>>()
    };
    let mut lines: Vec<_> = text.lines().filter_map(numbers).map(|ends| [ends[0], ends[1]]).collect();
    if path.extension().unwrap() != "mtx" {
        let nodes = lines.iter().flatten().copied().collect::<BTreeSet<_>>().into_iter().collect();
        return (
            Model { nodes: vec![nodes], ..Model::plain(0, lines.clone()) },
            (0..lines.len() as u64).collect(),
        );
    }
    let size = lines.remove(0)[0];
    assert!(
        text.lines().next().unwrap().ends_with(" symmetric") && lines.iter().all(|ends| ends[0] != ends[1])
    );
    let both_ways = lines.iter().flat_map(|&[row, column]| [[row - 1, column - 1], [column - 1, row - 1]]);
    (Model::plain(size, both_ways), (0..2 * lines.len() as u64).map(|edge| edge / 2).collect())
}

/// The edges, and the nodes that each hop adds.
fn breadth_first(model: &Model, seeds: BTreeSet<u64>, hops: usize) -> (BTreeSet<u64>, Vec<BTreeSet<u64>>) {
    let (mut edges, mut rings) = (BTreeSet::new(), vec![seeds]);
    for hop in 0..hops {
        let incoming =
            (0..).zip(&model.edges[0].edges).filter(|(_, edge)| rings[hop].contains(&edge.ends[1]));
        let sources = incoming.inspect(|&(id, _)| _ = edges.insert(id)).map(|(_, edge)| edge.ends[0]);
        rings.push(sources.filter(|source| rings.iter().all(|ring| !ring.contains(source))).collect());
    }
    (edges, rings)
}

#[test]
fn on_every_sample_all_edges_are_a_breadth_first_search_and_finite_fanouts_are_real() {
    let graphs: Vec<_> = files_of("graphs").into_iter().map(|(path, _)| (parse(&path), path)).collect();
    everywhere(&[2], async |comm| {
        for ((model, lines), path) in &graphs {
            let (graph, ids) =
                (Graph::load(comm, &GraphSource::File(path.clone()), false).await?, &model.nodes[0]);
            assert_eq!(
                (graph.node_counts(), graph.edge_counts()),
                (vec![ids.len() as u64], vec![lines.len() as u64])
            );
            for fanout in [&[-1, -1][..], &[4, 3, 2]] {
                let request = Request::plain(
                    fanout,
                    ids.iter().copied().step_by(ids.len() / 5).take(5).chain([ids[0]]),
                    5,
                );
                let mut found = epoch(comm, &mut request.loader(comm, &graph, request.options()).await?, 0)
                    .await?
                    .remove(0);
                for edge in &mut found.edges[0] {
                    let ends = [edge.0, edge.1].map(|at| found.nodes[0][at].0);
                    let first = lines.partition_point(|&line| line < edge.2);
                    edge.2 = (first..lines.len())
                        .find(|&at| lines[at] == edge.2 && model.edges[0].edges[at].ends == ends)
                        .unwrap() as u64;
                }
                model.check(&request, &found);
                if fanout[0] == -1 {
                    let (edges, rings) = breadth_first(
                        model,
                        found.input_id.iter().map(|&at| request.seeds[at as usize].ends[0]).collect(),
                        2,
                    );
                    let mut nodes = found.nodes[0].iter().map(|node| node.0);
                    assert!(
                        found.node_counts[0]
                            .iter()
                            .map(|&count| nodes.by_ref().take(count).collect::<BTreeSet<_>>())
                            .eq(rings)
                    );
                    assert_eq!(found.edges[0].iter().map(|edge| edge.2).collect::<BTreeSet<_>>(), edges);
                    assert!(comm.rank() == 0 || !path.ends_with("karate.csv") || edges.len() == 85);
                }
            }
        }
        Ok(())
    });
}
