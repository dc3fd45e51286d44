//! Negatives. The random requests check that none is an edge.

use wakeline_sampling::Negatives;

use crate::draws::assert_fits;
use crate::oracle::{Edge, Model, Request};
use crate::{failure, on_the_cpu};

fn request(negatives: Negatives, links: usize) -> Request {
    let seeds = vec![Edge { ends: [2, 0], ..Edge::default() }; links];
    Request { seeds, links: Some(0), negatives: Some(negatives), ..Request::plain(&[], [], 100) }
}

#[test]
fn negatives_are_uniform_among_the_pairs_that_are_no_edges() {
    let pairs = || (0..8).flat_map(|source| (0..8).map(move |target| [source, target]));
    let is_edge = |[source, target]: &[u64; 2]| (3 * source + target) % 5 < 3;
    for negatives in [Negatives::Pairs(4), Negatives::Targets(4)] {
        let found = on_the_cpu(2, async |comm| {
            request(negatives, 1000).run(comm, &Model::plain(8, pairs().filter(is_edge))).await
        })
        .concat();

        let drawn = found.iter().flat_map(|found| {
            (100..500).map(|at| [at, 500 + at].map(|at| found.nodes[0][found.seed_index[at] as usize].0))
        });
        let free = pairs().filter(|pair| {
            !is_edge(pair) && pair[0] != pair[1] && (pair[0] == 2 || negatives == Negatives::Pairs(4))
        });
        let free: Vec<_> = free.collect();
        assert_fits(drawn, free.iter().map(|&pair| (pair, 1.0 / free.len() as f64)).collect());
    }
}

#[test]
fn a_source_that_is_joined_to_everything_is_an_error_on_all_ranks() {
    let model = Model::plain(4, (0..4).map(|target| [2, target]));
    let error = failure(2, async |comm| request(Negatives::Targets(1), 1).run(comm, &model).await);
    assert!(error.contains("no negative was found"), "{error}");
}
