//! A batch as a `.npz` file.

use wakeline::{Element, Error, Queue, Result};
use wakeline_formats::{NpyElement, NpzWriter};
use wakeline_sampling::{Batch, Feature};

use super::staging::Staging;

/// Writes a batch, unless it is an empty one that only fills a step. `x` comes with its width.
pub(super) async fn write<T: Element + NpyElement>(
    folder: &Staging,
    queue: &Queue,
    batch: &Batch,
    x: Option<(Feature<T>, usize)>,
) -> Result<()> {
    let (Some(number), nodes, edges) = (batch.number, &batch.nodes[0], &batch.edges[0]) else {
        return Ok(());
    };
    let n_id = queue.download(&nodes.n_id)?;
    let edge_index = queue.download(&edges.edge_index)?;
    let e_id = queue.download(&edges.e_id)?;
    let n_id = n_id.await?;
    let edge_index = edge_index.await?;
    let e_id = e_id.await?;
    let subgraphs = match &nodes.batch {
        Some(subgraphs) => Some(queue.download(subgraphs)?.await?),
        None => None,
    };
    let x = match x {
        Some((x, width)) => Some((queue.download(batch.feature(x)?)?.await?, width as u64)),
        None => None,
    };
    let [node_counts, edge_counts] = [&nodes.num_sampled, &edges.num_sampled]
        .map(|counts| counts.iter().map(|&count| count as i64).collect::<Vec<_>>());
    let write = || {
        let mut file = NpzWriter::create(folder.path_of(number))?;
        file.add("edge_index", &[2, e_id.len() as u64], &edge_index)?;
        let lists = [
            ("n_id", &n_id[..]),
            ("e_id", &e_id),
            ("num_sampled_nodes", &node_counts),
            ("num_sampled_edges", &edge_counts),
            ("input_id", bytemuck::cast_slice(&batch.input_id)),
            ("seed_index", &batch.seed_index),
        ];
        for (name, list) in lists.into_iter().chain(subgraphs.as_deref().map(|list| ("batch", list))) {
            file.add(name, &[list.len() as u64], list)?;
        }
        x.iter().try_for_each(|(x, width)| file.add("x", &[n_id.len() as u64, *width], x))?;
        file.finish()
    };
    write().map_err(Error::data)
}
