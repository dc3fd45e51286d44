//! Builds a graph on the devices.
//!
//! The edges pass through the device three times, in *pieces*:
//!
//! 1. to check them and find the nodes,
//! 2. to count them by target, which decides where each row will be kept,
//! 3. to send each to its *block*: a run of its owner's rows that is about as large as a piece.
//!
//! Each block is then sorted by itself. So the work takes memory for a piece or a block, however large the graph is.

mod directory;
mod id_set;
mod layout;
mod numbering;
mod pieces;
mod placement;
mod records;
mod rows;
mod sorter;
mod survey;
mod toolkit;
mod weights;

use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::{Kernel, Result};

use super::column::Field;
use super::{Adjacency, Edges, NodeIds, Nodes};
use crate::sampler;
use layout::Layout;
use numbering::Numbering;
use pieces::Pieces;
use placement::Placement;
use records::Records;
use rows::KeyBits;
use toolkit::Toolkit;

pub(crate) fn kernels() -> [Result<Kernel>; 11] {
    [
        directory::look_up_ids::definition(),
        id_set::mark_ids::definition(),
        numbering::narrow_ids::definition(),
        records::make_records::definition(),
        records::make_keys::definition(),
        rows::find_disorder::definition(),
        rows::write_rows::definition(),
        rows::place_rows::definition(),
        sorter::merge::definition(),
        weights::classify_weights::definition(),
        weights::scale_weights::definition(),
    ]
}

/// The nodes and the edges of each type. It is a collective, and all but the values of the input have been checked.
pub(super) async fn build(
    comm: &Communicator,
    nodes: Vec<Nodes>,
    edges: Vec<Edges>,
) -> Result<(Vec<NodeIds>, Vec<Adjacency>)> {
    // Reading starts here, and goes on while the kernels load.
    let mut inputs = comm.agree(Pieces::start(comm.device(), edges)).await?;
    let preload = sampler::preload(comm);
    let tools = &mut Toolkit::load(comm).await?;
    let found = survey::survey(tools, &nodes, &mut inputs).await?;
    let mut numberings = Vec::new();
    for (nodes, met) in nodes.into_iter().zip(found.node_ids) {
        numberings.push(Numbering::new(tools, nodes, met).await?);
    }
    let mut adjacencies = Vec::new();
    for (pieces, greatest_id) in inputs.into_iter().zip(found.greatest_edge_ids) {
        adjacencies.push(adjacency(tools, pieces, &numberings, greatest_id).await?);
    }
    preload.await;
    Ok((numberings.into_iter().map(|numbering| numbering.nodes).collect(), adjacencies))
}

/// Sends the edges of one type to their blocks, and sorts those. `greatest_id` is that of this rank's edges, if they were given ids.
async fn adjacency(
    tools: &mut Toolkit,
    mut pieces: Pieces,
    numberings: &[Numbering],
    greatest_id: Option<u64>,
) -> Result<Adjacency> {
    let comm = tools.worker.comm.clone();
    let types = pieces.edges.types;
    let has_times = pieces.edges.has(Field::Times);
    let has_weights = pieces.edges.has(Field::Weights);
    let [sources, targets] = types.map(|node_type| &numberings[node_type]);
    let first_ids = comm.offsets(pieces.edges.len()).await?;
    let count = first_ids[comm.size()];
    let own = [pieces.count() as u64, greatest_id.unwrap_or(count)];
    let greatest = comm.allreduce_values(ReduceOp::Max, &own).await?;
    let rounds = greatest[0] as usize;
    let bits = KeyBits::new(sources.nodes.count as u64, greatest[1], greatest_id.is_some());

    let layout = Layout::new(tools, &mut pieces, targets).await?;
    // The rows, and the sort of a hub, are what one rank alone may lack the memory for.
    let mut placement = comm.agree(Placement::new(tools, &layout, has_times, has_weights)).await?;
    for piece in 0..rounds {
        let records = Records::read(tools, &mut pieces, piece, [sources, targets], first_ids[comm.rank()])?;
        let records = records.send_to_owners(tools, &layout.bounds).await?;
        placement.add(tools, records).await?;
    }
    pieces.agree_on_file(&comm).await?;
    drop(pieces);

    let (resident, pinned, longest_row) = comm.agree(placement.sort(tools, bits).await).await?;
    let max_in_a_row = comm.allreduce_values(ReduceOp::Max, &[longest_row]).await?[0];
    Ok(Adjacency {
        types,
        bounds: layout.bounds,
        count,
        max_in_a_row,
        has_times,
        has_weights,
        resident,
        pinned,
    })
}
