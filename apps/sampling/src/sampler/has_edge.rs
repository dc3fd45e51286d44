//! Asks the owners whether pairs of nodes are edges.

use wakeline_core::{Arg, HostArgs, Result, args};

use super::source;
use crate::graph::{Adjacency, Edge};
use crate::questions::{ask, run_of};
use crate::steps::{Step, Worker};

pub(super) const HAS_EDGE: Step = Step("has_edge", source!("has_edge"), has_edge);

/// For pairs of a source's index and a target's. It is a collective.
pub(crate) async fn are_edges(w: &Worker, edges: &Adjacency, pairs: Vec<[u32; 2]>) -> Result<Vec<bool>> {
    let Adjacency { bounds, offsets, edges, .. } = edges;
    let (asked, askers) =
        ask(&w.host, pairs, |pair| run_of(&bounds[..bounds.len() - 1], pair[1] as usize)).await?;
    let (asked, first_row, rows) =
        (w.queue().upload_new(asked)?, bounds[w.host.comm.rank()] as u32, offsets.len() as u32 - 1);
    // SAFETY: the arguments match `has_edge.cl`, which checks each row and fills the output.
    let answers = unsafe {
        let mut answers = w.output::<u8>(asked.len())?;
        w.each(
            &HAS_EDGE,
            asked.len(),
            args![&asked, offsets, edges, Arg::overwrite(&mut answers), first_row, rows],
        )
        .await?;
        w.queue().download(&answers)?.await?.to_vec()
    };
    Ok(askers.reply(&w.host, answers).await?.into_iter().map(|answer| answer != 0).collect())
}

fn has_edge(args: &mut HostArgs<'_>) {
    let (pairs, offsets, edges, answers) =
        (args.read::<[u32; 2]>(), args.read::<u32>(), args.read::<Edge>(), args.write::<u8>());
    let first_row = args.value::<u32>();
    for (answer, &[source, target]) in answers.iter_mut().zip(pairs) {
        let row = target.wrapping_sub(first_row) as usize;
        let own =
            offsets.get(row..row + 2).map_or(&[][..], |ends| &edges[ends[0] as usize..ends[1] as usize]);
        *answer = own.binary_search_by_key(&source, |edge| edge.sorted_source).is_ok().into();
    }
}
