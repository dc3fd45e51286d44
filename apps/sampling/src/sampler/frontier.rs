//! The asker's part in a hop: turns its frontier into queries, and has their owners answer them.

use rayon::prelude::*;
use wakeline_core::{Arg, Buffer, HostArgs, Result, args};

use super::draw::{Drawn, draw};
use super::source;
use super::types::{Node, Query, Rule, Tree};
use crate::graph::Adjacency;
use crate::questions::run_of;
use crate::steps::{Segmented, Step, Worker, bounds_of, check_len, for_each, lens_of};

pub(super) const QUERIES: Step = Step("make_queries", source!("frontier"), make_queries);
pub(super) const UNROUTE: Step = Step("unroute", source!("frontier"), unroute);

/// The queries of each batch's nodes from `firsts` up to `ends`. `stage` keys their random numbers.
///
/// # Safety
///
/// Every node's tree is among `trees`.
pub(super) async unsafe fn queries(
    w: &Worker,
    (nodes, trees): (&Segmented<Node>, &Buffer<Tree>),
    [firsts, ends]: [&[usize]; 2],
    stage: u64,
) -> Result<Segmented<Query>> {
    let (batches, bounds) = (ends.len(), bounds_of(firsts.iter().zip(ends).map(|(first, end)| end - first)));
    assert!(
        lens_of(&nodes.bounds).iter().zip(ends).all(|(len, end)| end <= len)
            && bounds.len() == nodes.bounds.len()
    );
    let table = w.table([&bounds[..batches], &nodes.bounds[..batches], firsts].concat())?;
    // SAFETY: the arguments match `frontier.cl`, which fills the output. The frontier is within the nodes.
    unsafe {
        let mut items = w.output(bounds[batches])?;
        w.each(
            &QUERIES,
            items.len(),
            args![&table, nodes.view()?, trees, Arg::overwrite(&mut items), stage, batches as u32],
        )
        .await?;
        Ok(Segmented { items, bounds })
    }
}

/// The edges that the owners draw, in the order of the queries. It is a collective.
pub(super) async fn expand(
    w: &Worker,
    edges: (&Adjacency, Rule),
    queries: Segmented<Query>,
) -> Result<Drawn> {
    if w.is_alone() {
        return Ok(draw(w, edges, &queries.items, &queries.bounds, false).await?.0);
    }
    let (n, route) = (queries.len(), w.route(queries.view()?, &edges.0.bounds).await?);
    let asked = w.host.incoming(&route.counts).await?;
    let theirs = w.exchange(&w.rows(&route.order, &queries.items, 1)?, 1, &route.counts, &asked)?;
    let (drawn, counts) = draw(w, edges, &theirs, &bounds_of(asked.clone()), true).await?;

    let counts = w.exchange(&counts, 1, &asked, &route.counts)?;
    let (mut sent_starts, mut starts) = (w.queue().device().alloc(n + 1)?, w.queue().device().alloc(n + 1)?);
    w.queue().copy(&counts, sent_starts.slice_mut(..n)?)?;
    w.take.rows(w.queue(), &route.places, &counts, 1, starts.slice_mut(..n)?)?;
    w.scan(&mut sent_starts).await?;
    w.scan(&mut starts).await?;
    let (by_owner, by_batch) =
        (w.values_at(&sent_starts, &bounds_of(route.counts))?, w.values_at(&starts, &queries.bounds)?);
    let (given, got, bounds) = (lens_of(&drawn.bounds), lens_of(&by_owner.await?), by_batch.await?);
    let total = bounds[bounds.len() - 1];
    check_len(total)?;

    let (sources, picks) =
        (w.exchange(&drawn.sources, 1, &given, &got)?, w.exchange(&drawn.picks, 1, &given, &got)?);
    // SAFETY: the arguments match `frontier.cl`, which fills the output. Each edge is within some query's, and `places` is a permutation.
    let order = unsafe {
        let mut order = w.output(total)?;
        w.each(
            &UNROUTE,
            total,
            args![&starts, &route.places, &sent_starts, Arg::overwrite(&mut order), n as u32],
        )
        .await?;
        order
    };
    Ok(Drawn { sources: w.rows(&order, &sources, 1)?, picks: w.rows(&order, &picks, 1)?, bounds })
}

fn make_queries(args: &mut HostArgs<'_>) {
    let (table, nodes, trees, queries) =
        (args.read::<u32>(), args.read::<Node>(), args.read::<Tree>(), args.write::<Query>());
    let (stage, batches) = (args.value::<u64>(), table.len() / 3);
    for_each(queries.par_iter_mut(), |(at, query)| {
        let batch = run_of(&table[..batches], at as u32);
        let target = table[2 * batches + batch] + (at as u32 - table[batch]);
        let Node { index, tree } = nodes[(table[batches + batch] + target) as usize];
        let Tree { key, time, .. } = trees[tree as usize];
        *query = Query {
            index,
            tree,
            target,
            batch: batch as u32,
            key: key.child(stage).child(index.into()),
            time,
        };
    });
}

fn unroute(args: &mut HostArgs<'_>) {
    let (starts, places, sent_starts, order) =
        (args.read::<u32>(), args.read::<u32>(), args.read::<u32>(), args.write::<u32>());
    for (ends, &place) in starts.windows(2).zip(places) {
        order[ends[0] as usize..ends[1] as usize]
            .iter_mut()
            .zip(sent_starts[place as usize]..)
            .for_each(|(to, from)| *to = from);
    }
}
