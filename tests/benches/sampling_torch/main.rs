//! Sampling and gathering beside PyTorch on one card, and the gain from prefetch. `docs/performance.md` has the results.
//!
//! `cargo bench --features cuda --bench sampling_torch`, with a `python3` that has PyTorch.

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use rayon::prelude::*;
use serde_json::Value;
use wakeline::comm::{Communicator, InProcess};
use wakeline_formats::{EdgeList, read_edges};
use wakeline_sampling::{Edges, FeatureStore, Graph, Loader, Nodes, Options, Seeds};
use wakeline_tests::{Random, median};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const NODES: usize = 1 << 22;
const FANOUT: [i64; 3] = [15, 10, 5];

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let peer = Command::new("python3")
        .args(["-c", include_str!("peer.py")])
        .arg(folder.path())
        .stderr(Stdio::inherit())
        .output()?;
    let peer: Value = serde_json::from_slice(&peer.stdout).map_err(|_| "the peer failed")?;
    let device = wakeline::open("cuda")?;
    println!("{}, PyTorch {}", device.info().name, peer["version"]);
    InProcess::new().run(vec![device], async |comm| {
        let (mut columns, mut last) = (Vec::new(), None);
        for name in ["power law", "R-MAT"] {
            let list = read_edges(folder.path().join(format!("{name}.npy")), 0, 1, false)?;
            let edges = Edges::new(list.sources.clone(), list.targets.clone())
                .weights(Random::new(1).values(list.ids.len()).iter().map(|value| value.abs()).collect());
            let graph = last.insert(Graph::new(&comm, vec![Nodes::Count(NODES as u64)], vec![edges]).await?);
            let mut rates = sampling(&comm, graph, &list).await?;
            for (batches, row) in
                [(1, "PyTorch, a batch at a time"), (8, "PyTorch, 8 at once"), (32, "PyTorch, 32 at once")]
            {
                rates.push((row, peer[format!("{name} {batches}")].as_f64().ok_or("the peer gave no rate")?));
            }
            columns.push(rates);
        }
        println!("\n| Sampler | Power law | R-MAT |\n|---|--:|--:|");
        for ((row, left), (_, right)) in columns[0].iter().zip(&columns[1]) {
            println!("| {row} | {:.2} | {:.2} |", left / 1e9, right / 1e9);
        }
        gathering(&comm, &peer).await?;
        prefetching(&comm, &last.ok_or("no graph")?).await
    })?;
    Ok(())
}

/// The nodes are in a random order already.
async fn loader(graph: &Graph, batches: u64, options: Options) -> Result<Loader> {
    Ok(Loader::new(graph, Seeds::nodes(0, (0..batches * 1024).collect()), options.shuffle(true)).await?)
}

/// The median edges a second and seconds of an epoch. The first warms up.
async fn epochs(loader: &mut Loader, mut consume: impl AsyncFnMut() -> Result<()>) -> Result<[f64; 2]> {
    let mut rounds = [Vec::new(), Vec::new()];
    for number in 0..6 {
        let (start, mut edges, mut epoch) = (Instant::now(), 0, loader.epoch(number)?);
        while let Some(batch) = epoch.try_next().await? {
            edges += batch.edges[0].e_id.len();
            consume().await?;
        }
        rounds[0].push(edges as f64 / start.elapsed().as_secs_f64());
        rounds[1].push(start.elapsed().as_secs_f64());
    }
    Ok(rounds.map(|all| median(all[1..].to_vec())))
}

/// The name and the edges a second of each kind of draw.
async fn sampling(comm: &Communicator, graph: &Graph, list: &EdgeList) -> Result<Vec<(&'static str, f64)>> {
    let (plain, mut rates) = (|| Options::new(FANOUT), Vec::new());
    for (name, options) in [
        ("Wakeline, uniform", plain()),
        ("The same, with `group_batches(128)`", plain().group_batches(128)),
        ("With replacement", plain().replace(true)),
        ("Weighted", plain().weighted(true)),
        ("Disjoint", plain().disjoint(true)),
    ] {
        let mut loader = loader(graph, 512, options).await?;
        rates.push((name, epochs(&mut loader, async || Ok(())).await?[0]));
        check(comm, &mut loader, list, name == "With replacement").await?;
    }
    Ok(rates)
}

/// Of the last batch: every edge is real, no node repeats, and each node of the first two rings has its number of edges.
async fn check(comm: &Communicator, loader: &mut Loader, list: &EdgeList, replaces: bool) -> Result<()> {
    let (queue, batch) = (
        comm.device().queue()?,
        loader.epoch(0)?.try_fold(None, async |_, batch| Ok(Some(batch))).await?.ok_or("no batch")?,
    );
    let (nodes, edges) = (&batch.nodes[0], &batch.edges[0]);
    let (n_id, ends, e_id) = (
        queue.download(&nodes.n_id)?.await?,
        queue.download(&edges.edge_index)?.await?,
        queue.download(&edges.e_id)?.await?,
    );
    let (mut degrees, mut counts) = (vec![0; NODES], vec![0; n_id.len()]);
    list.targets.iter().for_each(|&target| degrees[target as usize] += 1);
    for (at, &id) in e_id.iter().enumerate() {
        let [source, target] = [ends[at], ends[e_id.len() + at]].map(|position| position as usize);
        assert_eq!(
            [n_id[source] as u64, n_id[target] as u64],
            [list.sources[id as usize], list.targets[id as usize]]
        );
        counts[target] += 1;
    }
    let fanouts = nodes.num_sampled.iter().zip(FANOUT).flat_map(|(&count, fanout)| vec![fanout; count]);
    for ((fanout, &id), count) in fanouts.zip(n_id.iter()).zip(counts) {
        assert_eq!(count, fanout.min(degrees[id as usize] * if replaces { fanout } else { 1 }));
    }
    assert!(
        nodes.batch.is_some() || n_id.iter().collect::<std::collections::HashSet<_>>().len() == n_id.len()
    );
    Ok(())
}

fn value(at: usize) -> f32 {
    ((at as u32).wrapping_mul(0x9e37_79b1) >> 8) as f32
}

async fn features(comm: &Communicator, width: usize, budget: Option<u64>) -> Result<FeatureStore<f32>> {
    Ok(FeatureStore::new(comm, (0..NODES * width).into_par_iter().map(value).collect(), width, budget)
        .await?)
}

async fn gathering(comm: &Communicator, peer: &Value) -> Result<()> {
    let (queue, mut random) = (comm.device().queue()?, Random::new(2));
    let rows: Vec<_> = (0..1 << 20).map(|_| random.below(NODES) as i64).collect();
    let on_device = queue.upload_new(rows.clone())?;
    println!("\n| Values in a row | Wakeline | `index_select` | Speed-up |\n|--:|--:|--:|--:|");
    for width in [100, 128, 602] {
        let (mut store, mut times) = (features(comm, width, None).await?, Vec::new());
        for _ in 0..6 {
            let start = Instant::now();
            for _ in 1..20 {
                store.gather(&on_device).await?;
            }
            store.gather(&on_device).await?.idle().await?;
            times.push(1e3 * start.elapsed().as_secs_f64() / 20.0);
        }
        let found = queue.download(&store.gather(&on_device).await?)?.await?;
        assert!(
            found
                .par_iter()
                .enumerate()
                .all(|(at, &found)| found == value(rows[at / width] as usize * width + at % width))
        );
        let (ours, theirs) = (
            median(times[1..].to_vec()),
            1e3 * rows.len() as f64 / peer[format!("width {width}")].as_f64().unwrap_or(f64::NAN),
        );
        println!("| {width} | {ours:.3} | {theirs:.3} | {:.2}× |", theirs / ours);
    }
    Ok(())
}

/// The consumer takes as long for a batch as the loader does alone: on the host if the loader fills the device, and else on the device.
async fn prefetching(comm: &Communicator, graph: &Graph) -> Result<()> {
    let (device, queue) = (comm.device(), comm.device().queue()?);
    let (from, mut to) = (device.alloc::<u8>(128 << 20)?, device.alloc(128 << 20)?);
    let mut copy = async |count: u64| {
        (0..count).try_for_each(|_| queue.copy(&from, &mut to).map(drop))?;
        queue.event()?.await
    };
    copy(1).await?;
    let start = Instant::now();
    copy(500).await?;
    let one_copy = start.elapsed().as_secs_f64() / 500.0;
    println!(
        "\n| Features | The consumer runs on | Loader alone | No prefetch | Prefetch | Gain |\n|---|---|--:|--:|--:|--:|"
    );
    for (place, consumer, budget, batches) in
        [("On the device", "the host", None, 512), ("In pinned memory", "the device", Some(0), 160)]
    {
        let (store, mut times) = (features(comm, 128, budget).await?, Vec::new());
        for prefetch in [0, 0, 2] {
            let (mut loader, busy) = (
                loader(graph, batches, Options::new(FANOUT).prefetch(prefetch)).await?,
                times.first().copied().unwrap_or(0.0),
            );
            loader.node_features(0, &store)?;
            let consume = async || {
                let start = Instant::now();
                match budget {
                    None => while start.elapsed() < Duration::from_secs_f64(busy) {},
                    Some(_) => copy((busy / one_copy).round() as u64).await?,
                }
                Ok(())
            };
            times.push(epochs(&mut loader, consume).await?[1] / batches as f64);
        }
        println!(
            "| {place} | {consumer} | {:.3} | {:.3} | {:.3} | {:.2}× |",
            1e3 * times[0],
            1e3 * times[1],
            1e3 * times[2],
            times[1] / times[2]
        );
    }
    Ok(())
}
