//! Where a matrix comes from, and how it is divided.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use rayon::prelude::*;
use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::{Error, Result};
use wakeline_formats::{Error as FileError, SparseFile, check_shareable};

use crate::owners::check_partition;
use crate::{CsrRows, DistributedMatrix, Field, Generator, Partition, Scalar, ensure, preload, triplets};

/// Rows are weighed in at most this many bins, so that no rank needs a number for every row.
const BINS: u64 = 1 << 16;

/// A file or a formula.
///
/// It parses from `stencil7:N`, `stencil27:N`, `powerlaw:N` (with seed 0), or else a path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatrixSource {
    /// A Matrix Market file, gzipped or not, or a sparse `.npz` file of SciPy's, that every rank can open.
    File(PathBuf),
    /// A generated matrix.
    Generated(Generator),
}

impl MatrixSource {
    /// Fails on all ranks unless they load the same, as values of `V`. One file can have another path on each, so files are compared by
    /// shape and length when they are open.
    pub(crate) async fn check_same<V: Field>(
        &self,
        comm: &Communicator,
        distribution: &Distribution,
    ) -> Result<()> {
        let source = match *self {
            Self::File(_) => [0; 3],
            Self::Generated(Generator::Stencil7(side)) => [1, side, 0],
            Self::Generated(Generator::Stencil27(side)) => [2, side, 0],
            Self::Generated(Generator::PowerLaw { rows, seed }) => [3, rows, seed],
        };
        let call = [source, [distribution.kind(), size_of::<V>() as u64, V::PARTS as u64]];
        comm.check_same("matrices, distributions or types to load", call).await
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

    /// The partitions of a file's rows and columns, and the share of its entries that this rank has read, for any rows. If any rank fails,
    /// all return the error with the lowest line.
    pub(crate) async fn read<E>(
        self,
        comm: &Communicator,
        path: &Path,
        read_part: fn(SparseFile, usize, usize) -> Result<Vec<E>, FileError>,
        row_of: fn(&E) -> u64,
    ) -> Result<(Partition, Partition, Vec<E>)> {
        let ranks = comm.size();
        let read = || {
            check_shareable(path, ranks)?;
            let file = SparseFile::open(path)?;
            let shape = (file.rows(), file.columns());
            Partition::even(shape.0.max(shape.1), ranks).map_err(|error| FileError::new(path, error))?;
            Ok((shape, read_part(file, comm.rank(), ranks)?))
        };
        let (shape, entries) = comm.agree_on_file(read(), FileError::line).await?;
        comm.check_same("files, whose matrices have other shapes", [shape.0, shape.1]).await?;
        comm.check_same("files, of other lengths", path.metadata().map_or(0, |file| file.len())).await?;
        let weigh = |bin, weights: &mut [u64]| {
            entries.iter().for_each(|entry| weights[(row_of(entry) / bin) as usize] += 1)
        };
        let (by_row, by_col) = self.partitions(comm, shape, weigh).await?;
        Ok((by_row, by_col, entries))
    }

    /// The partitions of a generated matrix's rows and columns, and this rank's rows.
    pub(crate) async fn generate<T: Scalar>(
        self,
        comm: &Communicator,
        generator: &Generator,
    ) -> Result<(Partition, Partition, CsrRows<T>)> {
        let size = generator.size()?;
        generator.check_fits(Partition::even(size, comm.size())?.local_len(0))?;
        let weigh = |bin: u64, weights: &mut [u64]| {
            let own = weights.par_iter_mut().enumerate().skip(comm.rank()).step_by(comm.size());
            own.for_each(|(index, weight)| {
                let start = index as u64 * bin;
                *weight = (start..size.min(start + bin)).map(|row| generator.row_len(row)).sum();
            });
        };
        let (by_row, by_col) = self.partitions(comm, (size, size), weigh).await?;
        let rows = generator.rows(&by_row, comm.rank())?;
        Ok((by_row, by_col, rows))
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
        source.check_same::<T>(comm, &distribution).await?;
        let preload = preload::for_matrix::<T>(comm);
        let (by_row, by_col, rows) = match source {
            MatrixSource::File(path) => {
                let read = distribution.read(comm, path, SparseFile::read_part, |entry| entry.row);
                let (by_row, by_col, entries) = read.await?;
                let rows = triplets::assemble(comm, entries, &by_row).await?.narrowed(&by_row, comm.rank());
                let rows = rows.map_err(|error| FileError::new(path, error));
                (by_row, by_col, comm.agree_on_file(rows, FileError::line).await?)
            }
            MatrixSource::Generated(generator) => distribution.generate(comm, generator).await?,
        };
        let matrix = Self::from_rows(comm, by_row, by_col, rows).await?;
        preload.await;
        Ok(matrix)
    }
}
