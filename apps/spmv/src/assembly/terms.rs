//! The terms that any rank gives for any rank's rows, and their sums on the owner's device.

use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::lang::{Item, kernel};
use wakeline_core::{Buffer, Completion, Output, Queue, Result, View, ViewMut};
use wakeline_formats::host_memory::{collected, filled, with_room};

use crate::owners::send_to_owners;
use crate::scalar::add_compensated;
use crate::{IndexMap, Partition, RowGatherer, Scalar, ensure};

/// Brings the terms to the owners of their rows. All ranks' terms are a distributed vector, of which each owner gathers some.
#[derive(Debug)]
pub(super) struct Terms<T: Scalar> {
    /// The number that this rank gives.
    len: usize,
    gatherer: RowGatherer<T>,
    ghosts: Buffer<T>,
    collect: collect<T>,
}

/// A term for one of this rank's rows.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub(super) row: u64,
    pub(super) column: u64,
    /// The rank that gives it.
    pub(super) giver: usize,
    /// Its place among this rank's own terms, which its ghosts follow.
    pub(super) source: u32,
}

impl<T: Scalar> Terms<T> {
    /// Plans for terms at these (row, column), whose rows are in range. It also returns those for this rank's rows, in order of
    /// rank and position. It is a collective.
    pub(super) async fn new(
        comm: &Communicator,
        rows: &Partition,
        positions: &[(u64, u64)],
    ) -> Result<(Self, Vec<Term>)> {
        let givers = Partition::from_bounds(&comm.offsets(positions.len()).await?)?;
        let numbered =
            givers.indices(comm.rank()).zip(positions).map(|(number, &(row, column))| [number, row, column]);
        let mut given = with_room(positions.len())?;
        given.extend(numbered);
        let mut arrived = send_to_owners(comm, given, rows, |item| item[1]).await?;
        arrived.par_sort_unstable();
        let numbers = collected(arrived.par_iter().map(|item| item[0]))?;
        let map = comm.agree_on_arguments(IndexMap::new(givers, comm.rank(), &numbers)).await?;
        let term = |([number, row, column], source): ([u64; 3], u32)| {
            let giver = map.partition().locate(number).expect("a rank has numbered it").0;
            Term { row, column, giver, source }
        };
        let mut own = with_room(arrived.len())?;
        own.extend(arrived.into_iter().zip(map.renumber(&numbers)?).map(term));
        let terms = Self {
            len: positions.len(),
            gatherer: RowGatherer::new(comm, &map, 1, 1).await?,
            ghosts: comm.device().alloc(map.ghosts().len())?,
            collect: collect::load(comm.device()).await?,
        };
        Ok((terms, own))
    }

    /// Submits the exchange of the terms' values. It is a collective.
    pub(super) fn exchange(&mut self, queue: &Queue, own: View<'_, T>) -> Result<Completion> {
        ensure!(own.len() == self.len, "{} values were given for {} positions", own.len(), self.len);
        Ok(self.gatherer.apply_async(queue, own, &mut self.ghosts)?.event())
    }

    /// Submits the sums of the values that were exchanged last.
    pub(super) fn sum(
        &self,
        queue: &Queue,
        sums: &Sums,
        own: View<'_, T>,
        out: ViewMut<'_, T>,
    ) -> Result<Completion> {
        self.collect.launch(queue, &sums.starts, &sums.sources, own, &self.ghosts, Output::overwrite(out))
    }
}

/// Value `i` is the sum of the terms whose [sources](Term::source) are `sources[starts[i]..starts[i + 1]]`.
#[derive(Debug)]
pub(super) struct Sums {
    starts: Buffer<u32>,
    sources: Buffer<u32>,
}

impl Sums {
    /// For `len` values, from each term's value and source.
    pub(super) fn new(
        queue: &Queue,
        len: usize,
        terms: impl Iterator<Item = (usize, u32)> + Clone,
    ) -> Result<Self> {
        // A counting sort. Each value's start moves to its end, which is the next one's start.
        let mut starts = filled(0u32, len + 2)?;
        terms.clone().for_each(|(place, _)| starts[place + 2] += 1);
        (1..starts.len()).for_each(|place| starts[place] += starts[place - 1]);
        let mut sources = filled(0, starts[len + 1] as usize)?;
        for (place, source) in terms {
            sources[starts[place + 1] as usize] = source;
            starts[place + 1] += 1;
        }
        starts.pop();
        Ok(Self { starts: queue.upload_new(starts)?, sources: queue.upload_new(sources)? })
    }
}

/// Sets each stored value to the sum of its sources, in order.
#[kernel]
pub(crate) fn collect<T: Scalar>(
    _: Item,
    starts: &[u32],
    #[rows(starts)] sources: &[u32],
    own: &[T],
    ghosts: &[T],
    #[each] value: &mut T,
) {
    let mut sum = (T::ZERO, T::ZERO);
    for &source in sources {
        let at = source as usize;
        sum = add_compensated(sum, if at < own.len() { own[at] } else { ghosts[at - own.len()] });
    }
    *value = sum.0;
}
