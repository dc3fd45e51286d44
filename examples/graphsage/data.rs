//! A labelled graph, from files or generated. Each rank reads or makes only its share.

use std::path::PathBuf;

use wakeline::comm::Communicator;
use wakeline::{Error, Result};
use wakeline_formats::RowFile;
use wakeline_sampling::{Edges, FeatureStore, Graph, GraphSource, Nodes};
use wakeline_tests::Random;

pub(crate) struct Data {
    pub(crate) graph: Graph,
    pub(crate) features: FeatureStore<f32>,
    pub(crate) labels: FeatureStore<f32>,
    pub(crate) classes: usize,
}

impl Data {
    /// The node ids must count from 0, and so must the labels.
    pub(crate) async fn read(comm: &Communicator, [edges, features, labels]: &[PathBuf; 3]) -> Result<Self> {
        let open = |path| RowFile::open(path).map_err(Error::data);
        let highest = wakeline_formats::read_ids(labels).map_err(Error::data)?.into_iter().max();
        Ok(Self {
            graph: Graph::load(comm, &GraphSource::File(edges.clone()), false).await?,
            features: FeatureStore::<f32>::load(comm, &open(features)?, None).await?,
            labels: FeatureStore::<f32>::load(comm, &open(labels)?, None).await?,
            classes: highest
                .filter(|&label| label < 1000)
                .ok_or(Error::Data("the labels must be from 0 to 999".into()))? as usize
                + 1,
        })
    }

    /// Four communities. Most of a node's edges are within its own, and its features give only a noisy hint of that.
    pub(crate) async fn generate(comm: &Communicator) -> Result<Self> {
        const NODES: usize = 1200;
        const CLASSES: usize = 4;
        let mut sources = vec![];
        let mut targets = vec![];
        let mut features = vec![];
        let mut labels = vec![];
        for node in NODES * comm.rank() / comm.size()..NODES * (comm.rank() + 1) / comm.size() {
            let mut random = Random::new(node as u64);
            let class = node % CLASSES;
            for _ in 0..8 {
                let other = random.below(NODES);
                sources
                    .push(if random.below(5) == 0 { other } else { other - other % CLASSES + class } as u64);
                targets.push(node as u64);
            }
            features.extend(
                random
                    .values(8)
                    .iter()
                    .enumerate()
                    .map(|(at, noise)| (noise + 0.6 * f64::from(at == class)) as f32),
            );
            labels.push(class as f32);
        }
        Ok(Self {
            graph: Graph::new(comm, vec![Nodes::Count(NODES as u64)], vec![Edges::new(sources, targets)])
                .await?,
            features: FeatureStore::new(comm, features, 8, None).await?,
            labels: FeatureStore::new(comm, labels, 1, None).await?,
            classes: CLASSES,
        })
    }
}
