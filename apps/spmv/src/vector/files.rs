//! Vectors from and to files.

use std::path::Path;

use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Result};
use wakeline_formats::{Error as FileError, check_shareable};
use wakeline_formats::{NpyWriter, ToInputFile, read_dense};

use crate::owners::check_partition;
use crate::scalar::{is_in_range, out_of_range};
use crate::{Partition, Scalar, ensure};

/// The most elements in one message to the rank that writes.
const ELEMENTS_A_MESSAGE: usize = 1 << 20;

/// Reads this rank's part of a vector in any dense format: `.npy`, text, CSV or Matrix Market. It is a collective,
/// in which every rank reads the file, on the thread that polls it, and all fail if one does. A value that `T` cannot hold is refused.
pub async fn load_vector<T: Scalar>(
    comm: &Communicator,
    file: impl ToInputFile,
    partition: &Partition,
) -> Result<Vec<T>> {
    let file = file.to_input_file();
    let path = file.path();
    let read = || {
        check_shareable(path, comm.size())?;
        let dense = read_dense(&file)?;
        let shape = dense.shape();
        let values = dense.values();
        let len = partition.len();
        if shape.iter().filter(|&&along| along > 1).count() > 1 || values.len() as u64 != len {
            return Err(FileError::new(
                path,
                format!("its shape is {shape:?}, but a vector of {len} is needed"),
            ));
        }
        if let Some(row) = values.iter().position(|&value| !is_in_range::<T>(value)) {
            return Err(FileError::new(path, out_of_range(values[row], &format!("row {row}"))));
        }
        let part = partition.map_local(comm.rank(), |index| T::from_f64(values[index as usize]));
        part.map_err(|error| FileError::new(path, error))
    };
    comm.agree_on_file(read(), FileError::line).await
}

/// Reads this rank's rows of some vectors, which are the columns of a table in any dense format, and returns them by row, with their
/// number. It is a collective, like [`load_vector`].
pub async fn load_vectors<T: Scalar>(
    comm: &Communicator,
    file: impl ToInputFile,
    partition: &Partition,
) -> Result<(Vec<T>, usize)> {
    let file = file.to_input_file();
    let path = file.path();
    let read = || {
        check_shareable(path, comm.size())?;
        let dense = read_dense(&file)?;
        let shape = dense.shape();
        let values = dense.values();
        let len = partition.len();
        let count = match *shape {
            [rows, count] if rows == len => count as usize,
            [_] | [1, _] if values.len() as u64 == len => 1,
            _ => {
                return Err(FileError::new(
                    path,
                    format!("its shape is {shape:?}, but {len} rows are needed"),
                ));
            }
        };
        if let Some(at) = values.iter().position(|&value| !is_in_range::<T>(value)) {
            return Err(FileError::new(path, out_of_range(values[at], &format!("row {}", at / count))));
        }
        let own = partition.indices(comm.rank()).flat_map(|row| &values[row as usize * count..][..count]);
        Ok((own.map(|&value| T::from_f64(value)).collect(), count))
    };
    comm.agree_on_file(read(), FileError::line).await
}

/// Writes a distributed vector as one `.npy` file in global order, whole or not at all. It is a collective. Rank 0
/// writes on the thread that polls it, and holds only a piece at a time.
pub async fn save_vector<T: Scalar>(
    comm: &Communicator,
    path: &Path,
    partition: &Partition,
    part: &Buffer<T>,
) -> Result<()> {
    let comm = comm.duplicate().await?;
    let rank = comm.rank();
    let queue = comm.device().queue()?;
    check_partition(&comm, partition).await?;
    let owned = partition.local_len(rank);
    ensure!(part.len() == owned, "the vector has {} elements, but this rank owns {owned}", part.len());

    // A file that cannot be written is reported at the end, so that no rank is left in the middle of a send.
    let mut file = (rank == 0).then(|| NpyWriter::<T>::create(path, &[partition.len()]));
    let mut sent = 0;
    for (range, owner) in partition.ranges() {
        for start in range.clone().step_by(ELEMENTS_A_MESSAGE) {
            let len = ELEMENTS_A_MESSAGE.min((range.end - start) as usize);
            let own = (owner == rank).then(|| part.slice(sent..sent + len)).transpose()?;
            sent += own.map_or(0, |own| own.len());
            let values = match (own, &file) {
                (Some(own), Some(_)) => queue.download(own)?.await?,
                (None, Some(_)) => {
                    let mut piece = comm.device().alloc(len)?;
                    comm.receive(owner, 0, &mut piece)?;
                    queue.download(&piece)?.await?
                }
                (Some(own), None) => {
                    comm.send(0, 0, own)?.await?;
                    continue;
                }
                (None, None) => continue,
            };
            file = file.map(|file| file.and_then(|mut file| file.write(&values).map(|()| file)));
        }
    }
    comm.agree_on_file(file.map_or(Ok(()), |file| file?.finish()), FileError::line).await
}
