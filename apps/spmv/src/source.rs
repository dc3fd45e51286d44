//! Where a matrix comes from, and how it is divided.

use std::path::PathBuf;
use std::str::FromStr;

use rayon::prelude::*;
use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::{Error, Result};
use wakeline_formats::Error as FileError;

use crate::owners::check_partition;
use crate::{DistributedMatrix, Generator, Partition, Scalar, ensure, triplets};

/// Rows are weighed in at most this many bins, so that no rank needs a number for every row.
const BINS: u64 = 1 << 16;

/// A file or a formula.
///
/// It parses from `stencil7:N`, `stencil27:N`, `powerlaw:N` (with seed 0), or else a path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatrixSource {
    /// A Matrix Market file, gzipped or not, that every rank can open.
    File(PathBuf),
    /// A generated matrix.
    Generated(Generator),
}

impl MatrixSource {
    /// For ranks to compare. One file can have another path on each, so files are compared by shape and length when they are open.
    fn words(&self) -> [u64; 3] {
        match *self {
            Self::File(_) => [0; 3],
            Self::Generated(Generator::Stencil7(side)) => [1, side, 0],
            Self::Generated(Generator::Stencil27(side)) => [2, side, 0],
            Self::Generated(Generator::PowerLaw { rows, seed }) => [3, rows, seed],
        }
    }
}

impl FromStr for MatrixSource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, size) = text.split_once(':').unwrap_or_default();
        let generator = match name {
            "stencil7" => Generator::Stencil7,
            "stencil27" => Generator::Stencil27,
            "powerlaw" => |rows| Generator::PowerLaw { rows, seed: 0 },
            _ => return Ok(Self::File(text.into())),
        };
        let not_a_size =
            |_| Error::InvalidArgument(format!("`{size}` in `{text}` is not a size: write {name}:64"));
        Ok(Self::Generated(generator(size.parse().map_err(not_a_size)?)))
    }
}

/// How [`DistributedMatrix::load`] divides a matrix. Unless they are given, the columns of a square matrix are
/// divided like its rows, and those of any other evenly.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Distribution {
    /// About as many rows on every rank.
    Even,
    /// About as many entries on every rank.
    #[default]
    Balanced,
    /// These partitions of the rows and of the columns.
    Given(Partition, Partition),
}

impl Distribution {
    /// For ranks to compare.
    fn kind(&self) -> u64 {
        match self {
            Self::Even => 0,
            Self::Balanced => 1,
            Self::Given(..) => 2,
        }
    }

    /// Divides a matrix. `weigh` adds this rank's share of the entries to the bins, given their size in rows.
    async fn partitions(
        self,
        comm: &Communicator,
        (rows, cols): (u64, u64),
        weigh: impl FnOnce(u64, &mut [u64]),
    ) -> Result<(Partition, Partition)> {
        let ranks = comm.size();
        let by_row = match self {
            Self::Given(by_row, by_col) => {
                let given = (by_row.len(), by_col.len());
                ensure!(
                    given == (rows, cols),
                    "partitions of {given:?} were given for a {rows} × {cols} matrix"
                );
                check_partition(comm, &by_row).await?;
                return Ok((by_row, by_col));
            }
            Self::Balanced if ranks > 1 => {
                let bin = rows.div_ceil(BINS).max(1);
                let mut weights = vec![0; rows.div_ceil(bin) as usize];
                weigh(bin, &mut weights);
                Partition::balanced_in_bins(
                    rows,
                    bin,
                    &comm.allreduce_values(ReduceOp::Sum, &weights).await?,
                    ranks,
                )?
            }
            Self::Even | Self::Balanced => Partition::even(rows, ranks)?,
        };
        let by_col = if cols == rows { by_row.clone() } else { Partition::even(cols, ranks)? };
        Ok((by_row, by_col))
    }
}

impl<T: Scalar> DistributedMatrix<T> {
    /// Reads or generates a matrix. It is a collective, in which each rank holds only about its own share: ranks
    /// parse different parts of a file, and send the entries to their owners.
    ///
    /// If a file is invalid, every rank gets the error of its first bad line. The reading and the set-up
    /// happen on the thread that polls it.
    pub async fn load(
        comm: &Communicator,
        source: &MatrixSource,
        distribution: Distribution,
    ) -> Result<Self> {
        let rank = comm.rank();
        let call = [source.words(), [distribution.kind(), size_of::<T>() as u64, 0]];
        comm.check_same("matrices, distributions or types to load", call).await?;
        let (by_row, by_col, rows) = match source {
            MatrixSource::File(path) => {
                let (shape, entries) = triplets::read_share(comm, path).await?;
                comm.check_same("files, whose matrices have other shapes", [shape.0, shape.1]).await?;
                comm.check_same("files, of other lengths", path.metadata().map_or(0, |file| file.len()))
                    .await?;
                let weigh = |bin, weights: &mut [u64]| {
                    entries.iter().for_each(|e| weights[(e.row / bin) as usize] += 1)
                };
                let (by_row, by_col) = distribution.partitions(comm, shape, weigh).await?;
                let rows = triplets::assemble(comm, entries, &by_row).await?.narrowed(&by_row, rank);
                let rows = comm
                    .agree_on_file(rows.map_err(|error| FileError::new(path, error)), FileError::line)
                    .await?;
                (by_row, by_col, rows)
            }
            MatrixSource::Generated(generator) => {
                let size = generator.size()?;
                generator.check_fits(Partition::even(size, comm.size())?.local_len(0))?;
                let weigh = |bin: u64, weights: &mut [u64]| {
                    weights.par_iter_mut().enumerate().skip(rank).step_by(comm.size()).for_each(
                        |(index, weight)| {
                            let start = index as u64 * bin;
                            *weight = (start..size.min(start + bin)).map(|row| generator.row_len(row)).sum();
                        },
                    );
                };
                let (by_row, by_col) = distribution.partitions(comm, (size, size), weigh).await?;
                let rows = generator.rows(&by_row, rank)?;
                (by_row, by_col, rows)
            }
        };
        Self::from_rows(comm, by_row, by_col, rows).await
    }
}
