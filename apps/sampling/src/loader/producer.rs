//! Makes an epoch's batches, a group at a time.

use std::ops::Range;
use std::sync::Arc;

use wakeline_algorithms::Random;
use wakeline_core::Result;
use wakeline_core::host::map_parallel;

use super::Shuffle;
use super::attached::{Attached, totals};
use super::plan::Plan;
use super::seeds::{Seed, SeedKind};
use crate::sampler::{self, Group, Node, Roots, Tree};
use crate::steps::Worker;
use crate::{Batch, SampledEdges, SampledNodes};

/// The streams of an epoch. Those after the first have a child for each batch.
const ORDER: u64 = 0;
const DRAWS: u64 = 1;
const NEGATIVES: u64 = 2;

/// Shuffling fewer is not worth another thread.
const SEEDS_A_THREAD: usize = 2048;

pub(super) struct Producer {
    pub(super) plan: Arc<Plan>,
    pub(super) features: Vec<Attached>,
    pub(super) epoch: u64,
}

impl Producer {
    /// This rank's batches of some steps, once their work has ended. It is a collective.
    pub(super) async fn group(&self, w: &Worker, steps: Range<u64>) -> Result<Vec<Batch>> {
        let steps: Vec<_> = steps.collect();
        let parts = steps.chunks(SEEDS_A_THREAD.div_ceil(self.plan.options.batch_size));
        let begun =
            map_parallel(parts, |steps| steps.iter().map(|&step| self.begin(step)).collect::<Vec<_>>());
        let mut batches: Vec<_> = begun.into_iter().flatten().collect();
        let seeds = self.seeds(w, &batches).await?;
        let group =
            sampler::sample(w, &self.plan.graph.0, &self.plan.options, self.roots(&batches, &seeds)).await?;
        for feature in &self.features {
            let parts = feature.gather(w, &group).await?;
            batches
                .iter_mut()
                .zip(parts)
                .for_each(|(batch, rows)| batch.features.push((feature.serial, rows)));
        }
        self.deal(w, group, &seeds, &mut batches).await?;
        // A consumer that had to wait on the device would wait for the next group too.
        w.queue().event()?.await.map(|()| batches)
    }

    fn stream(&self, purpose: u64) -> Random {
        Random::new(self.plan.options.seed).child(self.epoch).child(purpose)
    }

    /// A batch that knows only which seeds it has.
    fn begin(&self, step: u64) -> Batch {
        let (number, places) = self.plan.batch(step);
        let order = Shuffle::new(self.stream(ORDER), self.plan.seeds.len);
        let input_id =
            places.map(|place| if self.plan.options.shuffles { order.at(place) } else { place }).collect();
        Batch {
            number,
            input_id,
            seed_index: Vec::new(),
            nodes: Vec::new(),
            edges: Vec::new(),
            features: Vec::new(),
        }
    }

    /// Each batch's, followed by their negatives.
    async fn seeds(&self, w: &Worker, batches: &[Batch]) -> Result<Vec<Vec<Seed>>> {
        let table = &self.plan.seeds;
        let positions = batches.iter().flat_map(|batch| batch.input_id.iter().copied()).collect();
        let mut all = table.fetch(&w.comm, positions).await?.into_iter();
        let mut seeds: Vec<Vec<_>> =
            batches.iter().map(|batch| all.by_ref().take(batch.input_id.len()).collect()).collect();
        if let (Some(negatives), SeedKind::Links(edge_type)) = (table.negatives, table.kind) {
            let count = negatives.count();
            let mut links = Vec::new();
            for (batch, own) in batches.iter().zip(&seeds) {
                let stream = self.stream(NEGATIVES).child(batch.number.unwrap_or(0));
                links.extend((0..own.len() * count).map(|at| (own[at / count], stream.child(at as u64))));
            }
            let mut all = negatives.draw(w, &self.plan.graph.0, edge_type, links).await?.into_iter();
            seeds.iter_mut().for_each(|own| own.extend(all.by_ref().take(own.len() * count)));
        }
        Ok(seeds)
    }

    fn roots(&self, batches: &[Batch], seeds: &[Vec<Seed>]) -> Roots {
        let is_disjoint = self.plan.options.is_disjoint();
        let by_type = vec![vec![Vec::new(); batches.len()]; self.plan.graph.0.nodes.len()];
        let mut roots = Roots { batches: batches.len(), trees: Vec::new(), seeds: by_type };
        for (at, (batch, own)) in batches.iter().zip(seeds).enumerate() {
            let stream = self.stream(DRAWS).child(batch.number.unwrap_or(0));
            let first = roots.trees.len() as u32;
            let tree = |(number, seed): (u32, &Seed)| Tree {
                key: stream.child(number.into()),
                time: seed.time,
                number,
                unused: 0,
            };
            roots.trees.extend((0..).zip(own).take(if is_disjoint { own.len() } else { 1 }).map(tree));
            for (end, &node_type) in self.plan.seeds.types.iter().enumerate() {
                let node = |(number, seed): (u32, &Seed)| Node {
                    index: seed.ends[end],
                    tree: first + if is_disjoint { number } else { 0 },
                };
                roots.seeds[node_type][at].extend((0..).zip(own).map(node));
            }
        }
        roots
    }

    /// Gives each batch its part of the group.
    async fn deal(&self, w: &Worker, group: Group, seeds: &[Vec<Seed>], batches: &mut [Batch]) -> Result<()> {
        let mut numbers: Vec<_> = group.seed_numbers.into_iter().map(Vec::into_iter).collect();
        for (batch, own) in batches.iter_mut().zip(seeds) {
            for &node_type in &self.plan.seeds.types {
                batch.seed_index.extend(numbers[node_type].by_ref().take(own.len()).map(i64::from));
            }
        }
        for (nodes, ids) in group.nodes.into_iter().zip(&self.plan.graph.0.nodes) {
            let n_id = match ids.on_device() {
                Some(ids) => ids.gather(w, (&nodes.indices).into()).await?,
                None => nodes.wide,
            };
            let lens = totals(&nodes.counts);
            let mut subgraphs =
                nodes.subgraphs.map(|all| all.split(&lens)).transpose()?.into_iter().flatten();
            for ((batch, n_id), num_sampled) in batches.iter_mut().zip(n_id.split(&lens)?).zip(nodes.counts) {
                batch.nodes.push(SampledNodes { n_id, batch: subgraphs.next(), num_sampled });
            }
        }
        for edges in group.edges {
            let lens = totals(&edges.counts);
            let pairs = edges
                .edge_index
                .split(&lens.iter().map(|len| 2 * len).collect::<Vec<_>>())?
                .into_iter()
                .zip(edges.e_id.split(&lens)?);
            for ((batch, (edge_index, e_id)), num_sampled) in batches.iter_mut().zip(pairs).zip(edges.counts)
            {
                batch.edges.push(SampledEdges { edge_index, e_id, num_sampled });
            }
        }
        Ok(())
    }
}
