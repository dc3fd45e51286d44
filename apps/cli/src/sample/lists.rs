//! The lists that go with a graph: its seeds, and the times and types of its edges.

use std::path::Path;

use wakeline_formats::{
    EdgeList, Error, InputFile, Result, check_shareable, is_sparse, read_edges, read_ids,
};
use wakeline_sampling::Seeds;

use super::options::{Inputs, SampleOptions};

/// Each type is built and sampled by itself, so a file of something else, such as ids, would take very long.
const MAX_EDGE_TYPES: u64 = 4096;

/// The lists of which every rank needs all.
pub(super) struct Lists {
    /// By edge id.
    pub(super) edge_times: Option<Vec<u64>>,
    pub(super) edge_types: Option<Vec<u64>>,
    /// By position among the seeds.
    pub(super) seed_times: Option<Vec<u64>>,
}

impl Lists {
    pub(super) fn read(inputs: &Inputs, options: &SampleOptions, ranks: usize) -> Result<Self> {
        let read = |file: &InputFile| check_shareable(file.path(), ranks).and_then(|()| read_ids(file));
        let lists = Self {
            edge_times: inputs.times.as_ref().map(read).transpose()?,
            edge_types: inputs.edge_types.as_ref().map(read).transpose()?,
            seed_times: inputs.seed_times.as_ref().map(read).transpose()?,
        };
        if let Some(file) = &inputs.edge_types {
            let last = lists.type_count() as u64 - 1;
            if last >= MAX_EDGE_TYPES {
                let cause = format!(
                    "there is an edge type {last}, but types count from 0 to at most {}",
                    MAX_EDGE_TYPES - 1
                );
                return Err(Error::new(file.path(), cause));
            }
            if let Some(named) = options.last_named_type().filter(|&named| named as u64 > last) {
                let cause = format!("a flag names the edge type {named}, but the last here is {last}");
                return Err(Error::new(file.path(), cause));
            }
        }
        Ok(lists)
    }

    pub(super) fn type_count(&self) -> usize {
        self.edge_types.iter().flatten().max().map_or(1, |&last| last as usize + 1)
    }

    /// This rank's seeds. Rank 0 has all that are listed.
    pub(super) fn seeds(&self, inputs: &Inputs, options: &SampleOptions, rank: usize) -> Result<Seeds> {
        let (mut seeds, count) = if let Some(file) = &inputs.links {
            let links = if rank == 0 { read_links(file)? } else { EdgeList::default() };
            let count = links.sources.len();
            (Seeds::links(options.link_type.unwrap_or(0), links.sources, links.targets), count)
        } else if let Some(file) = &inputs.seeds {
            let ids = if rank == 0 { read_ids(file)? } else { Vec::new() };
            let count = ids.len();
            (Seeds::nodes(0, ids), count)
        } else {
            return Ok(Seeds::all_nodes(0));
        };
        if let Some((file, times)) = inputs.seed_times.as_ref().zip(self.seed_times.as_ref()) {
            let own = if rank == 0 { &times[..] } else { &[] };
            check_len(file.path(), own.len() as u64, count as u64, "seeds")?;
            seeds = seeds.times(bytemuck::cast_slice(own).to_vec());
        }
        Ok(options.negatives().into_iter().fold(seeds, Seeds::negatives))
    }
}

/// A link is one line or entry, whatever the file says of its direction. A symmetric matrix always gives the reverses, which follow their
/// edges with the same id.
fn read_links(file: &InputFile) -> Result<EdgeList> {
    if !is_sparse(file.path()) {
        return read_edges(file.clone().undirected(false).of_links(), 0, 1, false);
    }
    let mut links = read_edges(file, 0, 1, false)?;
    for ends in [&mut links.sources, &mut links.targets] {
        let mut is_listed = (0..links.ids.len()).map(|at| at == 0 || links.ids[at] != links.ids[at - 1]);
        ends.retain(|_| is_listed.next() == Some(true));
    }
    Ok(links)
}

/// Refuses a list that lacks a value for each of `what`.
pub(super) fn check_len(path: &Path, found: u64, expected: u64, what: &str) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::new(path, format_args!("it has {found} values, but there are {expected} {what}")))
}
