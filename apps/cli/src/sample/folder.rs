//! The folder of `.npz` batches.

use std::fs;
use std::path::{Path, PathBuf};

use wakeline::{Element, Error, Queue, Result};
use wakeline_formats::{NpyElement, NpzWriter};
use wakeline_sampling::{Batch, Feature};

pub(super) struct Folder(PathBuf);

fn name_of(number: u64) -> String {
    format!("batch-{number:06}.npz")
}

fn about(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::Data(format!("{}: {error}", path.display()))
}

impl Folder {
    pub(super) fn create(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).map(|()| Self(path.to_owned())).map_err(about(path))
    }

    /// Writes a batch, whole or not at all, unless it is an empty one that only fills a step. `x` comes with its width.
    pub(super) async fn write<T: Element + NpyElement>(
        &self,
        queue: &Queue,
        batch: &Batch,
        x: Option<(Feature<T>, usize)>,
    ) -> Result<()> {
        let (Some(number), nodes, edges) = (batch.number, &batch.nodes[0], &batch.edges[0]) else {
            return Ok(());
        };
        let (n_id, edge_index, e_id) =
            (queue.download(&nodes.n_id)?, queue.download(&edges.edge_index)?, queue.download(&edges.e_id)?);
        let (n_id, edge_index, e_id) = (n_id.await?, edge_index.await?, e_id.await?);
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
            let mut file = NpzWriter::create(self.0.join(name_of(number)))?;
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

    /// Removes the batches that an earlier, longer run left, which a reader would take for this one's.
    pub(super) fn remove_from(&self, first: u64) -> Result<()> {
        for entry in fs::read_dir(&self.0).map_err(about(&self.0))? {
            let path = entry.map_err(about(&self.0))?.path();
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            let number = name.strip_prefix("batch-").and_then(|rest| rest.strip_suffix(".npz")?.parse().ok());
            if number.is_some_and(|number| number >= first && name == name_of(number)) {
                fs::remove_file(&path).map_err(about(&path))?;
            }
        }
        Ok(())
    }
}
