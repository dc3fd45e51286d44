//! Distributed vectors, from and to files, and in two numbers.

use std::path::Path;

use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Result};
use wakeline_formats::{NpyWriter, read_dense};

use crate::host_collectives::{FileFailure, HostCollectives};
use crate::{Partition, Scalar, ensure};

/// The most elements in one message to the rank that writes.
const ELEMENTS_A_MESSAGE: usize = 1 << 20;

/// Reads this rank's part of a vector in any dense format: `.npy`, text, CSV or Matrix Market. It is a collective,
/// in which every rank reads the file, on the thread that polls it, and all fail if one does.
pub async fn read_vector<T: Scalar>(
    comm: &Communicator,
    path: &Path,
    partition: &Partition,
) -> Result<Vec<T>> {
    let read = || {
        FileFailure::check_shareable(path, comm.size())?;
        let dense = read_dense(path)?;
        let (shape, values, len) = (dense.shape(), dense.values(), partition.len());
        if shape.iter().filter(|&&along| along > 1).count() > 1 || values.len() as u64 != len {
            return Err(FileFailure::about(
                path,
                format!("its shape is {shape:?}, but a vector of {len} is needed"),
            ));
        }
        let part = partition.map_local(comm.rank(), |index| T::from_f64(values[index as usize]));
        part.map_err(|error| FileFailure::about(path, error))
    };
    HostCollectives::new(comm)?.agree(read()).await
}

/// Writes a distributed vector as one `.npy` file in global order, whole or not at all. It is a collective. Rank 0
/// writes on the thread that polls it, and holds only a piece at a time.
pub async fn write_vector<T: Scalar>(
    comm: &Communicator,
    path: &Path,
    partition: &Partition,
    part: &Buffer<T>,
) -> Result<()> {
    let comm = comm.duplicate().await?;
    let (host, rank) = (HostCollectives::new(&comm)?, comm.rank());
    host.check_partition(partition).await?;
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
                (Some(own), Some(_)) => host.queue.download(own)?.await?,
                (None, Some(_)) => {
                    let mut piece = comm.device().alloc(len)?;
                    comm.receive(owner, 0, &mut piece)?;
                    host.queue.download(&piece)?.await?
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
    host.agree(file.map_or(Ok(()), |file| Ok(file?.finish()?))).await
}

/// The sum and the Euclidean norm of a vector.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct VectorSummary {
    /// The sum of the elements.
    pub sum: f64,
    /// The root of the sum of their squares, which need not itself be representable.
    pub norm2: f64,
}

/// Summarizes a distributed vector on the host, in `f64`. It is a collective, and every rank gets the same bits.
pub async fn summarize<T: Scalar>(comm: &Communicator, part: &Buffer<T>) -> Result<VectorSummary> {
    let host = HostCollectives::new(comm)?;
    let part = host.queue.download(part)?.await?;
    let values = part.iter().map(|&value| value.into());
    let parts = comm.allgather_value([values.clone().sum(), norm2(values)]).await?;
    // Adding zero turns the −0 of an empty sum into 0.
    let sum = parts.iter().map(|part| part[0]).sum::<f64>() + 0.0;
    Ok(VectorSummary { sum, norm2: norm2(parts.iter().map(|part| part[1])) })
}

/// Scales by a power of two near the largest magnitude, so that no square overflows and no rounding is added.
fn norm2(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = values.clone().map(f64::abs).fold(0.0, f64::max);
    let exponent_alone = f64::from_bits(largest.to_bits() & (0x7ff << 52));
    let scale = exponent_alone.clamp(f64::MIN_POSITIVE, f64::MAX);
    scale * values.fold(0.0, |sum, value| sum + (value / scale).powi(2)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_norm_survives_extreme_magnitudes() {
        let norm = |values: &[f64]| norm2(values.iter().copied());
        for scale in [1.0, 2f64.powi(1000), 2f64.powi(-1000)] {
            assert_eq!(norm(&[3.0 * scale, -4.0 * scale]), 5.0 * scale);
        }
        assert_eq!([norm(&[]), norm(&[0.0]), norm(&[1.0, f64::INFINITY])], [0.0, 0.0, f64::INFINITY]);
        assert!(norm(&[f64::NAN, 1.0]).is_nan());
    }
}
