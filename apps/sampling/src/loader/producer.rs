//! What a loader does for a group of batches, before it is sampled and after.

use std::ops::Range;
use std::sync::Arc;

use futures::future::try_join_all;
use wakeline_algorithms::Random;
use wakeline_core::Result;
use wakeline_core::host::map_parallel;

use super::Shuffle;
use super::attached::{Attached, totals};
use super::plan::Plan;
use super::seeds::{Seed, SeedKind};
use crate::sampler::{Group, Node, Roots, SeedList, Tree};
use crate::steps::Worker;
use crate::{Batch, SampledEdges, SampledNodes};

/// The streams of an epoch. Those after the first have a child for each batch.
const ORDER: u64 = 0;
const DRAWS: u64 = 1;
const NEGATIVES: u64 = 2;

/// Shuffling fewer is not worth another thread.
const SEEDS_A_THREAD: usize = 8192;

pub(super) struct Producer {
    pub(super) plan: Arc<Plan>,
    pub(super) features: Vec<Attached>,
    pub(super) epoch: u64,
}

/// A batch that is being made.
pub(super) struct Draft {
    batch: Batch,
    /// Its nodes or links, with the negatives.
    seeds: usize,
}

impl Producer {
    /// This rank's batches of some steps, and where they begin. It is a collective.
    pub(super) async fn prepare(&self, w: &Worker, steps: Range<u64>) -> Result<(Vec<Draft>, Roots)> {
        let steps: Vec<_> = steps.collect();
        let parts = steps.chunks(SEEDS_A_THREAD.div_ceil(self.plan.options.batch_size));
        let begin = |&step: &u64| {
            let batch = self.begin(step);
            let seeds = self.plan.seeds.look_up(&batch.input_id);
            (batch, seeds)
        };
        let begun = map_parallel(parts, |steps| steps.iter().map(begin).collect::<Vec<_>>());
        let (batches, seeds): (Vec<_>, Vec<_>) = begun.into_iter().flatten().unzip();
        let mut seeds = match seeds.into_iter().collect() {
            Some(seeds) => seeds,
            None => self.fetch_seeds(w, &batches).await?,
        };
        self.add_negatives(w, &batches, &mut seeds).await?;
        let roots = self.roots(&batches, &seeds);
        let drafts = batches.into_iter().zip(seeds).map(|(batch, own)| Draft { batch, seeds: own.len() });
        Ok((drafts.collect(), roots))
    }

    /// Submits the gathers of a sampled group's features and ids. It is a collective. The future gives the batches once their work
    /// has ended, since a consumer that had to wait on the device would wait for the next group too.
    pub(super) async fn complete(
        &self,
        w: &Worker,
        mut drafts: Vec<Draft>,
        mut group: Group,
    ) -> Result<impl Future<Output = Result<Vec<Batch>>> + use<'_>> {
        for feature in &self.features {
            for (draft, rows) in drafts.iter_mut().zip(feature.gather(w, &group).await?) {
                draft.batch.features.push((feature.serial, rows));
            }
        }
        for (nodes, ids) in group.nodes.iter_mut().zip(&self.plan.graph.0.nodes) {
            if let Some(ids) = ids.on_device() {
                nodes.wide = ids.gather(w, (&nodes.indices).into()).await?;
            }
        }
        let end = w.queue().event()?;
        Ok(async move {
            end.await?;
            self.deal(group, drafts).await
        })
    }

    fn stream(&self, purpose: u64) -> Random {
        Random::new(self.plan.options.seed).child(self.epoch).child(purpose)
    }

    /// A batch that knows only which seeds it has.
    fn begin(&self, step: u64) -> Batch {
        let (number, places) = self.plan.batch(step);
        let mut input_id: Vec<_> = places.collect();
        if self.plan.options.shuffles {
            Shuffle::new(self.stream(ORDER), self.plan.seeds.len).apply(&mut input_id);
        }
        Batch {
            number,
            input_id,
            seed_index: Vec::new(),
            nodes: Vec::new(),
            edges: Vec::new(),
            features: Vec::new(),
        }
    }

    /// Each batch's, from the ranks that have them.
    async fn fetch_seeds(&self, w: &Worker, batches: &[Batch]) -> Result<Vec<Vec<Seed>>> {
        let positions = batches.iter().flat_map(|batch| batch.input_id.iter().copied()).collect();
        let mut all = self.plan.seeds.fetch(&w.comm, positions).await?.into_iter();
        Ok(batches.iter().map(|batch| all.by_ref().take(batch.input_id.len()).collect()).collect())
    }

    /// Puts any negatives after each batch's seeds.
    async fn add_negatives(&self, w: &Worker, batches: &[Batch], seeds: &mut [Vec<Seed>]) -> Result<()> {
        let table = &self.plan.seeds;
        if let (Some(negatives), SeedKind::Links(edge_type)) = (table.negatives, table.kind) {
            let count = negatives.count();
            let mut links = Vec::new();
            for (batch, own) in batches.iter().zip(&*seeds) {
                let stream = self.stream(NEGATIVES).child(batch.number.unwrap_or(0));
                links.extend((0..own.len() * count).map(|at| (own[at / count], stream.child(at as u64))));
            }
            let mut all = negatives.draw(w, &self.plan.graph.0, edge_type, links).await?.into_iter();
            seeds.iter_mut().for_each(|own| own.extend(all.by_ref().take(own.len() * count)));
        }
        Ok(())
    }

    fn roots(&self, batches: &[Batch], seeds: &[Vec<Seed>]) -> Roots {
        let is_disjoint = self.plan.options.is_disjoint();
        let by_type = vec![SeedList { nodes: Vec::new(), bounds: vec![0] }; self.plan.graph.0.nodes.len()];
        let mut roots = Roots { batches: batches.len(), trees: Vec::new(), seeds: by_type };
        for &node_type in &self.plan.seeds.types {
            roots.seeds[node_type]
                .nodes
                .reserve(self.plan.seeds.types.len() * seeds.iter().map(Vec::len).sum::<usize>());
        }
        for (batch, own) in batches.iter().zip(seeds) {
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
                roots.seeds[node_type].nodes.extend((0..).zip(own).map(node));
            }
            roots.seeds.iter_mut().for_each(|list| list.bounds.push(list.nodes.len()));
        }
        roots
    }

    /// Gives each batch its part of the group.
    async fn deal(&self, group: Group, drafts: Vec<Draft>) -> Result<Vec<Batch>> {
        let numbers = try_join_all(group.seed_numbers).await?;
        let mut numbers: Vec<_> = numbers.iter().map(|own| &own[..]).collect();
        let mut batches = Vec::new();
        for Draft { mut batch, seeds } in drafts {
            for &node_type in &self.plan.seeds.types {
                let own = numbers[node_type].split_off(..seeds).expect("each seed has a number");
                batch.seed_index.extend(own.iter().map(|&at| i64::from(at)));
            }
            batches.push(batch);
        }
        for nodes in group.nodes {
            let lens = totals(&nodes.counts);
            let mut subgraphs =
                nodes.subgraphs.map(|all| all.split(&lens)).transpose()?.into_iter().flatten();
            for ((batch, n_id), num_sampled) in
                batches.iter_mut().zip(nodes.wide.split(&lens)?).zip(nodes.counts)
            {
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
        Ok(batches)
    }
}
