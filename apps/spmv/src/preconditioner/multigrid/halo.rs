//! Fetches what belongs to a rank's ghosts, on the host.

use wakeline_core::comm::Communicator;
use wakeline_core::{Element, Result};

use crate::owners::wanted_by_others;
use crate::{CsrRows, IndexMap};

pub(super) struct Halo {
    pub(super) map: IndexMap,
    /// The local indices that other ranks need, grouped by those, and how many each needs.
    wanted: Vec<u32>,
    counts: Vec<usize>,
}

impl Halo {
    pub(super) async fn new(comm: &Communicator, map: IndexMap) -> Result<Self> {
        let (wanted, counts) = wanted_by_others(comm, &map).await?;
        Ok(Self { map, wanted: wanted.to_vec(), counts })
    }

    /// Follows a value for each owned index with one for each ghost. It is a collective.
    pub(super) async fn extend<E: Element>(&self, comm: &Communicator, mut own: Vec<E>) -> Result<Vec<E>> {
        let outgoing: Vec<_> = self.wanted.iter().map(|&local| own[local as usize]).collect();
        own.extend_from_slice(&comm.shuffle_values(&outgoing, &self.counts).await?.0);
        Ok(own)
    }

    /// The same for the rows of a matrix.
    pub(super) async fn extend_rows(
        &self,
        comm: &Communicator,
        mut own: CsrRows<f64>,
    ) -> Result<CsrRows<f64>> {
        let lens: Vec<_> = self.wanted.iter().map(|&local| own.row(local as usize).count() as u64).collect();
        let mut rest = lens.iter();
        let counts: Vec<_> =
            self.counts.iter().map(|&rows| rest.by_ref().take(rows).sum::<u64>() as usize).collect();
        let entries = self
            .wanted
            .iter()
            .flat_map(|&local| own.row(local as usize))
            .map(|(column, value)| [column, value.to_bits()]);
        let (entries, _) = comm.shuffle_values(&entries.collect::<Vec<_>>(), &counts).await?;
        for len in comm.shuffle_values(&lens, &self.counts).await?.0.iter() {
            own.offsets.push(own.offsets[own.len()] + *len as usize);
        }
        own.columns.extend(entries.iter().map(|entry| entry[0]));
        own.values.extend(entries.iter().map(|entry| f64::from_bits(entry[1])));
        Ok(own)
    }
}
