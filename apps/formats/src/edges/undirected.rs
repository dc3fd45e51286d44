//! Edges that go both ways. A file may list each once, or in both directions already.

use rayon::prelude::*;

use super::{Edge, EdgeList};
use crate::error::Parsed;

/// The reverses of a share's edges, and which of them the file lists.
pub(super) struct Reverses {
    /// Sorted, with no repeats. Those that fall and those that rise are apart, since a file often has only one kind.
    pairs: [Vec<[u64; 2]>; 2],
    is_listed: [Vec<bool>; 2],
}

impl Reverses {
    pub(super) fn of(edges: &EdgeList) -> Self {
        let pairs = [false, true].map(|rises| {
            let reversed = (&edges.targets, &edges.sources).into_par_iter().map(|(&from, &to)| [from, to]);
            let mut pairs: Vec<_> =
                reversed.filter(|[from, to]| from != to && (from < to) == rises).collect();
            pairs.par_sort_unstable();
            pairs.dedup();
            pairs
        });
        Self { is_listed: [0, 1].map(|kind| vec![false; pairs[kind].len()]), pairs }
    }

    fn find(&self, pair @ [from, to]: [u64; 2]) -> Option<(usize, usize)> {
        let kind = usize::from(from < to);
        self.pairs[kind].binary_search(&pair).ok().map(|at| (kind, at))
    }

    /// Takes note of some of the file's edges.
    pub(super) fn note(&mut self, listed: impl ParallelIterator<Item = [u64; 2]>) {
        let found: Vec<_> = listed.filter_map(|pair| self.find(pair)).collect();
        for (kind, at) in found {
            self.is_listed[kind][at] = true;
        }
    }

    pub(super) fn are_all_listed(&self) -> bool {
        self.is_listed.iter().flatten().all(|&is_listed| is_listed)
    }

    pub(super) fn is_any_listed(&self) -> bool {
        self.is_listed.iter().flatten().any(|&is_listed| is_listed)
    }

    /// Follows each edge by its reverse, with the same id and weight, unless the file lists that.
    pub(super) fn add_to(&self, edges: &EdgeList) -> Parsed<EdgeList> {
        let mut both = EdgeList {
            weights: edges.weights.as_ref().map(|_| Vec::new()),
            nodes: edges.nodes,
            entries: edges.entries,
            ..EdgeList::default()
        };
        let has_listed = self.is_any_listed();
        let with_reverse = |at| {
            let edge = edges.get(at);
            let is_missing = edge.source != edge.target
                && !(has_listed
                    && self
                        .find([edge.target, edge.source])
                        .is_some_and(|(kind, at)| self.is_listed[kind][at]));
            [Some(edge), is_missing.then_some(Edge { source: edge.target, target: edge.source, ..edge })]
                .into_iter()
                .flatten()
        };
        const BATCH: usize = 1 << 20;
        let len = edges.ids.len();
        for start in (0..len).step_by(BATCH) {
            let batch: Vec<_> =
                (start..len.min(start + BATCH)).into_par_iter().flat_map_iter(with_reverse).collect();
            both.append(&batch)?;
        }
        Ok(both)
    }
}
