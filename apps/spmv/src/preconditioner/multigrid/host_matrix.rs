//! A rank's rows on the host, with their columns numbered as its owned indices and then its ghosts.

use rayon::prelude::*;
use wakeline_core::Result;
use wakeline_core::comm::Communicator;

use super::halo::Halo;
use crate::{CsrRows, IndexMap, Partition};

pub(super) struct HostMatrix {
    pub(super) halo: Halo,
    offsets: Vec<usize>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

impl HostMatrix {
    /// A collective.
    pub(super) async fn new(comm: &Communicator, rows: CsrRows<f64>, columns: &Partition) -> Result<Self> {
        let map = IndexMap::new(columns.clone(), comm.rank(), &rows.columns)?;
        let columns = map.renumber(&rows.columns)?;
        Ok(Self { halo: Halo::new(comm, map).await?, offsets: rows.offsets, columns, values: rows.values })
    }

    pub(super) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// In order of global column.
    pub(super) fn row(&self, row: usize) -> impl Iterator<Item = (usize, f64)> + Clone {
        let entries = self.offsets[row]..self.offsets[row + 1];
        self.columns[entries.clone()]
            .iter()
            .zip(&self.values[entries])
            .map(|(&column, &value)| (column as usize, value))
    }

    /// A value for each row, made in parallel, with room for those of the ghosts.
    pub(super) fn map_rows<E: Send>(&self, of_row: impl Fn(usize) -> E + Send + Sync) -> Result<Vec<E>> {
        let mut values = wakeline_formats::host_memory::with_room(self.len() + self.halo.map.ghosts().len())?;
        values.par_extend((0..self.len()).into_par_iter().with_min_len(1024).map(of_row));
        Ok(values)
    }

    /// A row's entry on the diagonal of a square matrix.
    pub(super) fn diagonal(&self, row: usize) -> f64 {
        self.row(row).find(|entry| entry.0 == row).map_or(0.0, |entry| entry.1)
    }

    /// A bound on the eigenvalues of D⁻¹A. It is a collective.
    pub(super) async fn gershgorin_bound(&self, comm: &Communicator) -> Result<f64> {
        let of_row = |row| self.row(row).map(|entry| entry.1.abs()).sum::<f64>() / self.diagonal(row).abs();
        let own = (0..self.len()).into_par_iter().map(of_row).reduce(|| 1.0, f64::max);
        Ok(comm.allgather_value(own).await?.into_iter().fold(1.0, f64::max))
    }

    /// This rank's rows of the product with a matrix whose rows are divided like these columns. It is a collective. Each entry's
    /// terms are added in order of the inner index, so it does not depend on the ranks.
    pub(super) async fn times(
        &self,
        comm: &Communicator,
        right: CsrRows<f64>,
        columns: &Partition,
    ) -> Result<CsrRows<f64>> {
        const NOWHERE: u32 = u32::MAX;
        let right = self.halo.extend_rows(comm, right).await?;
        let map = IndexMap::new(columns.clone(), comm.rank(), &right.columns)?;
        let numbers = map.renumber(&right.columns)?;
        let globals = map.globals()?;
        // For each column, where it is in the row that is being made.
        CsrRows::build(
            self.len(),
            || vec![NOWHERE; globals.len()],
            |places, row, entries| {
                for (inner, factor) in self.row(row) {
                    let range = right.offsets[inner]..right.offsets[inner + 1];
                    for (&number, &value) in numbers[range.clone()].iter().zip(&right.values[range]) {
                        let place = &mut places[number as usize];
                        if *place == NOWHERE {
                            *place = entries.len() as u32;
                            entries.push((number.into(), 0.0));
                        }
                        entries[*place as usize].1 += factor * value;
                    }
                }
                for (column, _) in entries.iter_mut() {
                    places[*column as usize] = NOWHERE;
                    *column = globals[*column as usize];
                }
                entries.sort_unstable_by_key(|entry| entry.0);
            },
        )
    }
}
