//! A batch as a `.npz` file, under PyG's names.

use std::path::Path;

use wakeline::{Error, Pinned, Queue, Result};
use wakeline_formats::NpzWriter;
use wakeline_sampling::{Batch, Negatives};

use super::lists::Lists;
use super::node_rows::NodeRows;

/// One array of a file.
pub(super) struct Array {
    pub(super) name: &'static str,
    pub(super) shape: Vec<usize>,
    pub(super) values: Values,
}

/// Features are written from the pinned memory that they were downloaded to.
pub(super) enum Values {
    I64(Vec<i64>),
    F32(Box<dyn AsRef<[f32]>>),
    F64(Box<dyn AsRef<[f64]>>),
}

impl Array {
    fn list(name: &'static str, values: Vec<i64>) -> Self {
        Self { name, shape: vec![values.len()], values: Values::I64(values) }
    }

    /// All sources, and then all targets.
    fn pairs(name: &'static str, values: Vec<i64>) -> Self {
        Self { shape: vec![2, values.len() / 2], ..Self::list(name, values) }
    }

    fn counts(name: &'static str, counts: &[usize]) -> Self {
        Self::list(name, counts.iter().map(|&count| count as i64).collect())
    }

    /// The values at some positions of a list.
    fn picked(name: &'static str, all: &[u64], positions: impl Iterator<Item = usize>) -> Self {
        Self::list(name, positions.map(|position| all[position] as i64).collect())
    }
}

/// What a file has besides the sampled nodes and edges.
pub(super) struct Contents<'a> {
    pub(super) node_rows: Vec<NodeRows>,
    pub(super) lists: &'a Lists,
    pub(super) has_links: bool,
    pub(super) negatives: Option<Negatives>,
}

impl Contents<'_> {
    pub(super) async fn write(&self, path: &Path, queue: &Queue, batch: &Batch) -> Result<()> {
        let nodes = &batch.nodes[0];
        let n_id = queue.download(&nodes.n_id)?;
        let edges = JoinedEdges::download(queue, batch).await?;
        let edge_times = self.lists.edge_times.as_ref();
        let edge_times = edge_times
            .map(|times| Array::picked("edge_time", times, edges.e_id.iter().map(|&id| id as usize)));
        let mut arrays = vec![
            Array::pairs("edge_index", edges.edge_index),
            Array::list("n_id", n_id.await?.to_vec()),
            Array::list("e_id", edges.e_id),
            Array::counts("num_sampled_nodes", &nodes.num_sampled),
            Array::counts("num_sampled_edges", &edges.num_sampled),
            Array::list("input_id", bytemuck::cast_slice(&batch.input_id).to_vec()),
            Array::list("seed_index", batch.seed_index.clone()),
        ];
        if let Some(subgraphs) = &nodes.batch {
            arrays.push(Array::list("batch", queue.download(subgraphs)?.await?.to_vec()));
        }
        for rows in &self.node_rows {
            arrays.push(rows.download(queue, batch).await?);
        }
        if self.lists.edge_types.is_some() {
            arrays.push(Array::list("edge_type", edge_types(batch)));
        }
        arrays.extend(edge_times);
        if self.has_links {
            arrays.extend(self.link_arrays(batch));
        }
        arrays.extend(self.seed_times(batch));
        save(path, &arrays).map_err(Error::data)
    }

    fn link_arrays(&self, batch: &Batch) -> Vec<Array> {
        let links = batch.input_id.len();
        let (sources, targets) = batch.seed_index.split_at(batch.seed_index.len() / 2);
        if let Some(Negatives::Targets(count)) = self.negatives {
            let shape = if count == 1 { vec![links] } else { vec![links, count] };
            return vec![
                Array::list("src_index", sources[..links].to_vec()),
                Array::list("dst_pos_index", targets[..links].to_vec()),
                Array { shape, ..Array::list("dst_neg_index", targets[links..].to_vec()) },
            ];
        }
        let mut arrays = vec![Array::pairs("edge_label_index", batch.seed_index.clone())];
        if self.negatives.is_some() {
            let labels: Vec<_> = (0..sources.len()).map(|pair| f32::from(pair < links)).collect();
            arrays.push(Array {
                name: "edge_label",
                shape: vec![labels.len()],
                values: Values::F32(Box::new(labels)),
            });
        }
        arrays
    }

    /// The time of each seed, or of each pair in `edge_label_index`. A negative has its link's.
    fn seed_times(&self, batch: &Batch) -> Option<Array> {
        let times = self.lists.seed_times.as_ref()?;
        let seeds = batch.input_id.iter().map(|&position| position as usize);
        let negatives = match self.negatives {
            Some(Negatives::Pairs(count)) => count,
            None if self.has_links => 0,
            _ => return Some(Array::picked("seed_time", times, seeds)),
        };
        let of_negatives = seeds.clone().flat_map(|link| std::iter::repeat_n(link, negatives));
        Some(Array::picked("edge_label_time", times, seeds.chain(of_negatives)))
    }
}

/// A batch's edges of all types, in order of hop and then of type.
struct JoinedEdges {
    edge_index: Vec<i64>,
    e_id: Vec<i64>,
    num_sampled: Vec<usize>,
}

impl JoinedEdges {
    async fn download(queue: &Queue, batch: &Batch) -> Result<Self> {
        let mut requests = Vec::new();
        for own in &batch.edges {
            requests.push((queue.download(&own.edge_index)?, queue.download(&own.e_id)?));
        }
        let mut by_type: Vec<(Pinned<i64>, Pinned<i64>)> = Vec::new();
        for (edge_index, e_id) in requests {
            by_type.push((edge_index.await?, e_id.await?));
        }
        let total = by_type.iter().map(|(_, e_id)| e_id.len()).sum();
        let hops = batch.edges[0].num_sampled.len();
        let mut joined =
            Self { edge_index: vec![0; 2 * total], e_id: Vec::new(), num_sampled: vec![0; hops] };
        let (sources, targets) = joined.edge_index.split_at_mut(total);
        let mut taken = vec![0; by_type.len()];
        for (hop, edge_type, len) in runs(batch) {
            let (edge_index, e_id) = &by_type[edge_type];
            let from = taken[edge_type]..taken[edge_type] + len;
            let to = joined.e_id.len()..joined.e_id.len() + len;
            sources[to.clone()].copy_from_slice(&edge_index[from.clone()]);
            targets[to].copy_from_slice(&edge_index[e_id.len()..][from.clone()]);
            joined.e_id.extend_from_slice(&e_id[from]);
            joined.num_sampled[hop] += len;
            taken[edge_type] += len;
        }
        Ok(joined)
    }
}

/// The hop, the type and the length of each run of a batch's [joined](JoinedEdges) edges.
fn runs(batch: &Batch) -> impl Iterator<Item = (usize, usize, usize)> {
    (0..batch.edges[0].num_sampled.len()).flat_map(move |hop| {
        batch.edges.iter().enumerate().map(move |(edge_type, own)| (hop, edge_type, own.num_sampled[hop]))
    })
}

fn edge_types(batch: &Batch) -> Vec<i64> {
    runs(batch).flat_map(|(_, edge_type, len)| std::iter::repeat_n(edge_type as i64, len)).collect()
}

fn save(path: &Path, arrays: &[Array]) -> wakeline_formats::Result<()> {
    let mut file = NpzWriter::create(path)?;
    for Array { name, shape, values } in arrays {
        let shape: Vec<_> = shape.iter().map(|&axis| axis as u64).collect();
        match values {
            Values::I64(values) => file.add(name, &shape, values),
            Values::F32(values) => file.add(name, &shape, (**values).as_ref()),
            Values::F64(values) => file.add(name, &shape, (**values).as_ref()),
        }?;
    }
    file.finish()
}
