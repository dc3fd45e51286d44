//! Groups strongly coupled rows into aggregates, across ranks.
//!
//! The roots are a maximal set of rows that are more than two couplings apart, found in rounds from priorities that depend only on the
//! global row (Bell, Dalton and Olson, 2012). Each other row then joins a neighbour's aggregate.

use wakeline_algorithms::mix;
use wakeline_core::comm::ReduceOp;
use wakeline_core::lang::{Atomic, Item, kernel};
use wakeline_core::{Buffer, Kernel, Result};

use super::scaling::ScaledMatrix;
use super::strength::coupling;
use crate::Partition;
use crate::device_csr::SetUp;

/// The aggregate of a row that is coupled to no other.
pub(super) const NONE: u64 = u64::MAX;
/// The priorities of rows that have been decided. Those of the others are between.
const ROOT: u32 = u32::MAX;
const MEMBER: u32 = 0;
/// The rounds between two questions whether any row is still open. A round after the last changes nothing.
const ROUNDS_A_LOOK: usize = 2;
/// A longer row joins by its strongest coupling alone, since adding them up by aggregate takes the square of its length.
const MAX_ADDED_COUPLINGS: usize = 128;

pub(super) struct Aggregates {
    /// Each row's aggregate, extended by the ghosts.
    pub(super) of_rows: Buffer<u64>,
    /// Which ranks have the aggregates' roots.
    pub(super) roots: Partition,
}

impl ScaledMatrix {
    /// `neighbours` are the [strong ones](Self::strong_neighbours). It is a collective.
    pub(super) async fn aggregate(&self, set_up: &SetUp, neighbours: &Buffer<u32>) -> Result<Aggregates> {
        let SetUp { comm, queue } = set_up;
        let Self { a, halo, weights, scales } = self;
        let rows = self.len();
        let priorities = self.find_roots(set_up, neighbours).await?;
        let mut is_root = queue.alloc(rows)?;
        flag_roots::load(set_up.device()).await?.launch(queue, priorities.slice(..rows)?, &mut is_root)?;
        let (places, count) = set_up.offsets_of(&is_root).await?;
        let bounds = comm.offsets(count).await?;

        let mut of_rows = halo.alloc(set_up)?;
        let number = number_roots::load(set_up.device()).await?;
        number.launch(
            queue,
            bounds[comm.rank()],
            &is_root,
            places.slice(..rows)?,
            of_rows.slice_mut(..rows)?,
        )?;
        halo.refresh(set_up, &mut of_rows).await?;
        let join = join_aggregates::load(set_up.device()).await?;
        let mut joined = halo.alloc(set_up)?;
        for _ in 0..2 {
            let own = joined.slice_mut(..rows)?;
            join.launch(queue, &a.offsets, neighbours, &a.values, weights, scales, &of_rows, own)?;
            halo.refresh(set_up, &mut joined).await?;
            std::mem::swap(&mut of_rows, &mut joined);
        }
        Ok(Aggregates { of_rows, roots: Partition::from_bounds(&bounds)? })
    }

    /// Each row's final priority. The highest of all that are open is decided in each round, and in practice most are.
    async fn find_roots(&self, set_up: &SetUp, neighbours: &Buffer<u32>) -> Result<Buffer<u32>> {
        let SetUp { comm, queue } = set_up;
        let Self { a, halo, .. } = self;
        let rows = self.len();
        let spread = spread_priorities::load(set_up.device()).await?;
        let decide = decide_roots::load(set_up.device()).await?;
        let mut priorities = halo.alloc(set_up)?;
        let mut nearby = halo.alloc(set_up)?;
        let globals = set_up.globals(&a.rows, &[]).await?;
        let draw = draw_priorities::load(set_up.device()).await?;
        draw.launch(queue, &a.offsets, neighbours, &globals, priorities.slice_mut(..rows)?)?;
        drop(globals);
        let mut is_any_open = queue.alloc(1)?;
        loop {
            for _ in 0..ROUNDS_A_LOOK {
                halo.refresh(set_up, &mut priorities).await?;
                spread.launch(queue, &a.offsets, neighbours, &priorities, nearby.slice_mut(..rows)?)?;
                halo.refresh(set_up, &mut nearby).await?;
                queue.zero(&mut is_any_open)?;
                let own = priorities.slice_mut(..rows)?;
                decide.launch(queue, &a.offsets, neighbours, &nearby, own, &mut is_any_open)?;
            }
            if comm.allreduce_values(ReduceOp::Max, &[set_up.read(&is_any_open, 0).await?]).await? == [0] {
                return Ok(priorities);
            }
        }
    }
}

/// Two neighbours may draw the same priority. Both then become roots, which does no harm.
#[kernel]
fn draw_priorities(
    item: Item,
    offsets: &[u32],
    #[rows(offsets)] neighbours: &[u32],
    #[each] global: &u64,
    #[each] priority: &mut u32,
) {
    *priority = MEMBER;
    for &neighbour in neighbours {
        if neighbour as usize != item.index() {
            *priority = ((mix(*global) >> 32) as u32).clamp(MEMBER + 1, ROOT - 1);
            return;
        }
    }
}

/// Finds the highest priority within one coupling.
#[kernel]
fn spread_priorities(
    _: Item,
    offsets: &[u32],
    #[rows(offsets)] neighbours: &[u32],
    priorities: &[u32],
    #[each] nearby: &mut u32,
) {
    if *nearby != ROOT {
        // The diagonal entry makes each row its own neighbour.
        let mut highest = MEMBER;
        for &neighbour in neighbours {
            highest = highest.max(priorities[neighbour as usize]);
        }
        *nearby = highest;
    }
}

/// Decides a row that has a root within two couplings, or the highest priority there.
#[kernel(cold)]
fn decide_roots(
    _: Item,
    offsets: &[u32],
    #[rows(offsets)] neighbours: &[u32],
    nearby: &[u32],
    #[each] priority: &mut u32,
    is_any_open: &[Atomic<u32>],
) {
    if *priority == MEMBER || *priority == ROOT {
        return;
    }
    let mut highest = MEMBER;
    for &neighbour in neighbours {
        highest = highest.max(nearby[neighbour as usize]);
    }
    if highest == ROOT {
        *priority = MEMBER;
    } else if highest == *priority {
        *priority = ROOT;
    } else if is_any_open[0].load() == 0 {
        is_any_open[0].store(1);
    }
}

#[kernel]
fn flag_roots(_: Item, #[each] priority: &u32, #[each] is_root: &mut u32) {
    *is_root = u32::from(*priority == ROOT);
}

#[kernel]
fn number_roots(
    _: Item,
    first: u64,
    #[each] is_root: &u32,
    #[each] place: &u32,
    #[each] aggregate: &mut u64,
) {
    *aggregate = if *is_root == 1 { first + u64::from(*place) } else { NONE };
}

/// Gives a row that has no aggregate the one that it is most strongly coupled to.
#[kernel(cold)]
fn join_aggregates(
    item: Item,
    offsets: &[u32],
    #[rows(offsets)] neighbours: &[u32],
    #[rows(offsets)] values: &[f64],
    #[each] weight: &f64,
    scales: &[f64],
    aggregates: &[u64],
    #[each] joined: &mut u64,
) {
    let mut best = aggregates[item.index()];
    let mut best_total = 0.0f32;
    let scale = scales[item.index()];
    let len = if best == NONE { neighbours.len() } else { 0 };
    for at in 0..len {
        let aggregate = aggregates[neighbours[at] as usize];
        if aggregate == NONE || (aggregate == best && len <= MAX_ADDED_COUPLINGS) {
            continue;
        }
        let mut sum = 0.0f64;
        for other in at..if len <= MAX_ADDED_COUPLINGS { len } else { at + 1 } {
            let neighbour = neighbours[other] as usize;
            if aggregates[neighbour] == aggregate {
                sum += coupling(*weight, values[other], scale, scales[neighbour]);
            }
        }
        // Rounded, so that the last bits decide nothing.
        let total = sum as f32;
        if best == NONE || total > best_total || (total == best_total && mix(aggregate) > mix(best)) {
            best = aggregate;
            best_total = total;
        }
    }
    *joined = best;
}

pub(super) fn kernels() -> Result<Vec<Kernel>> {
    Ok(vec![
        draw_priorities::definition()?,
        spread_priorities::definition()?,
        decide_roots::definition()?,
        flag_roots::definition()?,
        number_roots::definition()?,
        join_aggregates::definition()?,
    ])
}
