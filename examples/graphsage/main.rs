//! Trains a GraphSAGE classifier from a loader, with the ranks' gradients summed by an allreduce.
//!
//! `cargo run --release --example graphsage -- [RANKS [EDGES FEATURES LABELS]]`
//!
//! With no files, it generates a graph. The model runs on the host, while the device samples and gathers the next batches.

mod data;
mod model;

use std::path::PathBuf;

use data::Data;
use futures::TryStreamExt;
use model::{Model, Subgraph};
use wakeline::comm::{Communicator, InProcess};
use wakeline::{Error, Result, Selection};
use wakeline_allreduce::{Collectives, ReduceOp};
use wakeline_sampling::{Loader, Options, Seeds};

const EPOCHS: u64 = 3;
/// Over all ranks.
const SEEDS_A_STEP: usize = 128;

/// Trains on two nodes of every five, and returns the accuracy on one of the others.
async fn train(comm: Communicator, files: Option<&[PathBuf; 3]>) -> Result<f32> {
    let data = match files {
        Some(files) => Data::read(&comm, files).await?,
        None => Data::generate(&comm).await?,
    };
    let queue = comm.device().queue()?;
    let collectives = Collectives::new(&comm).await?;
    let sum = async |values: Vec<f32>| {
        let mut values = queue.upload_new(values)?;
        collectives.allreduce(ReduceOp::Sum, &mut values)?;
        queue.download(&values)?.await
    };
    let mut model = Model::new(data.features.dims(), data.classes);
    let mut squares = vec![0.0; model.weights.len()];
    let mut accuracy = 0.0;

    for (is_training, fifths, epochs) in [(true, 0..2, EPOCHS), (false, 2..3, 1)] {
        let own = (comm.rank() as u64..data.labels.rows())
            .step_by(comm.size())
            .filter(|node| fifths.contains(&(node % 5)));
        let options =
            Options::new([10, 5]).batch_size(SEEDS_A_STEP.div_ceil(comm.size())).shuffle(is_training);
        let mut loader = Loader::new(&data.graph, Seeds::nodes(0, own.collect()), options).await?;
        let x = loader.node_features(0, &data.features)?;
        let y = loader.node_features(0, &data.labels)?;
        for number in 0..epochs {
            let mut epoch = loader.epoch(number)?;
            let mut right = 0;
            let mut seen = 0;
            while let Some(batch) = epoch.try_next().await? {
                let x = queue.download(batch.feature(x)?)?.await?;
                let y = queue.download(batch.feature(y)?)?.await?;
                let edge_index = &queue.download(&batch.edges[0].edge_index)?.await?;
                let labels = &y[..batch.input_id.len()];
                let (own_right, gradient) = model.evaluate(&Subgraph { x: &x, edge_index, labels });
                right += own_right;
                seen += labels.len();
                if is_training {
                    // AdaGrad. A rank whose batch is empty adds zeros.
                    for ((weight, squares), slope) in
                        model.weights.iter_mut().zip(&mut squares).zip(sum(gradient).await?.iter())
                    {
                        *squares += slope * slope;
                        *weight -= 0.05 * slope / f32::sqrt(*squares + 1e-2);
                    }
                }
            }
            let totals = sum(vec![right as f32, seen as f32]).await?;
            accuracy = totals[0] / totals[1];
            if comm.rank() == 0 {
                println!(
                    "{}: {:.1}% right",
                    if is_training { format!("epoch {number}") } else { "held out".into() },
                    100.0 * accuracy
                );
            }
        }
    }
    Ok(accuracy)
}

fn run(backend: &Selection, ranks: usize, files: Option<&[PathBuf; 3]>) -> Result<f32> {
    let devices = (0..ranks).map(|rank| backend.open(rank)).collect::<Result<_>>()?;
    Ok(InProcess::new().run(devices, async |comm| train(comm, files).await)?[0])
}

fn main() -> Result<()> {
    let usage = || Error::InvalidArgument("the arguments are [RANKS [EDGES FEATURES LABELS]]".into());
    let ranks = std::env::args().nth(1).map_or(Ok(2), |ranks| ranks.parse()).map_err(|_| usage())?;
    let paths: Vec<_> = std::env::args_os().skip(2).map(PathBuf::from).collect();
    let files = (!paths.is_empty()).then(|| paths.try_into()).transpose().map_err(|_| usage())?;
    run(&Selection::new("auto")?, ranks, files.as_ref()).map(drop)
}

#[cfg(test)]
mod tests {
    use wakeline_tests::{backends, files_of, within_deadline};

    use super::*;

    #[test]
    fn it_learns_the_generated_communities() {
        for backend in backends() {
            assert!(within_deadline(|| run(&backend, 2, None)).unwrap() > 0.85, "on {}", backend.backend());
        }
    }

    #[test]
    fn it_gets_three_quarters_of_held_out_cora_on_one_and_two_ranks() {
        let Some((edges, _)) =
            files_of("graphs").into_iter().find(|(path, _)| path.ends_with("cora.edges.csv"))
        else {
            return;
        };
        let files = ["cora.edges.csv", "cora.features.mtx.gz", "cora.labels.txt"]
            .map(|name| edges.with_file_name(name));
        // All backends give the same batches.
        for backend in backends().iter().filter(|backend| ["reference", "cuda"].contains(&backend.backend()))
        {
            assert!(
                [1, 2]
                    .iter()
                    .all(|&ranks| within_deadline(|| run(backend, ranks, Some(&files))).unwrap() >= 0.75)
            );
        }
    }
}
