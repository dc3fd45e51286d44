//! Vectors from and to files.

use std::path::Path;

use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Result, View};
use wakeline_formats::host_memory::with_room;
use wakeline_formats::{ArrayWriter, DType, Error as FileError, InputFile, ToInputFile};
use wakeline_formats::{check_shareable, read_complex_dense, read_dense};

use crate::columns::{check_columns, check_len};
use crate::owners::check_partition;
use crate::scalar::{dtype_of, is_in_range, out_of_range};
use crate::{Field, Partition, Scalar};

/// The most bytes in one message to the rank that writes. It is a whole number of values of any type.
const BYTES_A_MESSAGE: usize = 8 << 20;

/// Reads this rank's part of a vector in any dense format: `.npy`, text, CSV or Matrix Market. It is a collective,
/// in which every rank reads the file, on the thread that polls it, and all fail if one does. A value that `T` cannot hold is refused.
pub async fn load_vector<T: Scalar>(
    comm: &Communicator,
    file: impl ToInputFile,
    partition: &Partition,
) -> Result<Vec<T>> {
    let own = read_rows(comm, &file.to_input_file(), partition, false);
    Ok(comm.agree_on_file(own, FileError::line).await?.0)
}

/// The same for one or more vectors, real or complex, which are the columns of a table. It returns this rank's rows one after another,
/// and the number of vectors.
pub async fn load_vectors<V: Field>(
    comm: &Communicator,
    file: impl ToInputFile,
    partition: &Partition,
) -> Result<(Vec<V>, usize)> {
    let own = read_rows(comm, &file.to_input_file().of_vectors(), partition, true);
    comm.agree_on_file(own, FileError::line).await
}

fn read_rows<V: Field>(
    comm: &Communicator,
    file: &InputFile,
    partition: &Partition,
    takes_several: bool,
) -> Result<(Vec<V>, usize), FileError> {
    let refusal = |cause: String| FileError::new(file.path(), cause);
    check_shareable(file.path(), comm.size())?;
    let (shape, numbers) = if V::PARTS == 1 {
        read_dense(file).map(|dense| (dense.shape().to_vec(), dense.into_values()))?
    } else {
        read_complex_dense(file)
            .map(|dense| (dense.shape().to_vec(), dense.into_values().into_flattened()))?
    };
    let len = partition.len();
    let is_vector =
        shape.iter().filter(|&&along| along > 1).count() <= 1 && (numbers.len() / V::PARTS) as u64 == len;
    let count = match shape[..] {
        _ if is_vector => 1,
        [rows, count] if takes_several && rows == len => count as usize,
        [_, columns] if takes_several && columns == len => {
            return Err(refusal(format!(
                "its shape is {shape:?}, but each vector must be a column: transpose it"
            )));
        }
        _ => {
            let or_table = if takes_several { ", or a table with that many rows" } else { "" };
            return Err(refusal(format!(
                "its shape is {shape:?}, but a vector of {len} is needed{or_table}"
            )));
        }
    };
    check_columns(count).map_err(|error| refusal(error.to_string()))?;
    let width = count * V::PARTS;
    if let Some(at) = numbers.iter().position(|&number| !is_in_range::<V::Real>(number)) {
        return Err(refusal(out_of_range(numbers[at], &format!("row {}", at / width))));
    }
    let mut own =
        with_room(partition.local_len(comm.rank()) * count).map_err(|error| refusal(error.to_string()))?;
    for row in partition.indices(comm.rank()) {
        own.extend(numbers[row as usize * width..][..width].chunks(V::PARTS).map(V::from_parts));
    }
    Ok((own, count))
}

/// Writes a distributed vector as one `.npy` file in global order, whole or not at all. It is a collective. Rank 0
/// writes on the thread that polls it, and holds only a piece at a time.
pub async fn save_vector<T: Scalar>(
    comm: &Communicator,
    path: &Path,
    partition: &Partition,
    part: &Buffer<T>,
) -> Result<()> {
    save_vectors(comm, path, partition, part, 1).await
}

/// The same for real or complex vectors, of which `part` has `count` values for each row. With more than one, the file has two axes.
pub async fn save_vectors<V: Field>(
    comm: &Communicator,
    path: &Path,
    partition: &Partition,
    part: &Buffer<V>,
    count: usize,
) -> Result<()> {
    let comm = comm.duplicate().await?;
    check_partition(&comm, partition).await?;
    comm.check_same(
        "numbers or types of vectors to save",
        [count, size_of::<V>(), V::PARTS].map(|word| word as u64),
    )
    .await?;
    check_columns(count)?;
    comm.agree_on_arguments(check_len(
        "the vector",
        part.len(),
        (partition.local_len(comm.rank()), "rows"),
        count,
    ))
    .await?;
    save_rows(&comm, path, partition, View::from(part).into_bytes(), (dtype_of::<V>(), count)).await
}

async fn save_rows(
    comm: &Communicator,
    path: &Path,
    partition: &Partition,
    part: View<'_, u8>,
    (dtype, count): (DType, usize),
) -> Result<()> {
    let rank = comm.rank();
    let queue = comm.device().queue()?;
    let shape = &[partition.len(), count as u64][..count.min(2)];
    // A file that cannot be written is reported at the end, so that no rank is left in the middle of a send.
    let mut file = (rank == 0).then(|| ArrayWriter::create(path, shape, dtype));
    let mut sent = 0;
    for (range, owner) in partition.ranges() {
        let bytes = (range.end - range.start) as usize * count * dtype.size();
        for start in (0..bytes).step_by(BYTES_A_MESSAGE) {
            let len = BYTES_A_MESSAGE.min(bytes - start);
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
