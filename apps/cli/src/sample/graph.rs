//! Loads the graph, with the times and types of its edges.

use wakeline::Result;
use wakeline::comm::{Communicator, ReduceOp};
use wakeline_formats::{EdgeList, Error as FileError, InputFile, check_shareable, read_edges};
use wakeline_sampling::{Edges, Graph, GraphSource, Nodes};

use super::lists::{Lists, check_len};
use super::options::{Inputs, SampleOptions};

/// A collective.
pub(super) async fn load(
    comm: &Communicator,
    options: &SampleOptions,
    inputs: &Inputs,
    lists: &Lists,
) -> Result<Graph> {
    let budget = options.graph_memory.map(|bytes| bytes as u64);
    let file = match &inputs.graph {
        GraphSource::Input(file) if inputs.times.is_some() || inputs.edge_types.is_some() => file,
        source => {
            let (nodes, edges) = source.open(comm, options.weighted).await?;
            return Graph::new(comm, vec![nodes], vec![budget.into_iter().fold(edges, Edges::device_bytes)])
                .await;
        }
    };
    let own = read_share(comm, file, options.weighted).await?;
    let own_end = own.entries.unwrap_or_else(|| own.ids.iter().max().map_or(0, |last| last + 1));
    let listed = comm.allreduce_values(ReduceOp::Max, &[own_end]).await?[0];
    for (file, list) in [(&inputs.times, &lists.edge_times), (&inputs.edge_types, &lists.edge_types)] {
        if let Some((file, list)) = file.as_ref().zip(list.as_ref()) {
            let checked = check_len(file.path(), list.len() as u64, listed, "edges in the graph's file");
            comm.agree_on_file(checked, FileError::line).await?;
        }
    }

    let mut places = vec![Vec::new(); lists.type_count()];
    for (place, &id) in own.ids.iter().enumerate() {
        places[lists.edge_types.as_ref().map_or(0, |types| types[id as usize] as usize)].push(place);
    }
    let counts: Vec<_> = places.iter().map(|places| places.len() as u64).collect();
    let counts = comm.allreduce_values(ReduceOp::Sum, &counts).await?;
    let total = u128::from(counts.iter().sum::<u64>().max(1));
    let mut by_type = Vec::new();
    for (places, count) in places.into_iter().zip(counts) {
        // The types share the budget in proportion to their edges.
        let share = budget.map(|bytes| (u128::from(bytes) * u128::from(count) / total) as u64);
        by_type.push(share.into_iter().fold(edges_at(&own, &places, lists), Edges::device_bytes));
    }
    let nodes = own.nodes.map_or(Nodes::Listed(Vec::new()), Nodes::Count);
    drop(own);
    Graph::new(comm, vec![nodes], by_type).await
}

async fn read_share(comm: &Communicator, file: &InputFile, with_weights: bool) -> Result<EdgeList> {
    let read = || {
        check_shareable(file.path(), comm.size())?;
        let own = read_edges(file, comm.rank(), comm.size(), with_weights)?;
        if own.has_listed_reverses {
            let cause = "the graph is undirected, but lists some pairs both ways, perhaps with other times or types: \
                list each pair once, or else each edge's reverse too with --directed or as a `general` matrix";
            return Err(FileError::new(file.path(), cause));
        }
        Ok(own)
    };
    let own = comm.agree_on_file(read(), FileError::line).await?;
    comm.check_same("graphs to load", file.path().metadata().map_or(0, |file| file.len())).await?;
    Ok(own)
}

/// The edges at some places of a list, with their ids, weights and times.
fn edges_at(list: &EdgeList, places: &[usize], lists: &Lists) -> Edges {
    let mut edges =
        Edges::new(pick(&list.sources, places), pick(&list.targets, places)).ids(pick(&list.ids, places));
    if let Some(weights) = &list.weights {
        edges = edges.weights(pick(weights, places));
    }
    if let Some(times) = &lists.edge_times {
        edges = edges.times(places.iter().map(|&place| times[list.ids[place] as usize] as i64).collect());
    }
    edges
}

fn pick<T: Copy>(all: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| all[place]).collect()
}
