//! The vectors that a solve is told of: a null space, and multigrid's near-null space.

use wakeline::comm::Communicator;
use wakeline::{Buffer, Error, Queue, Result};
use wakeline_formats::{Error as FileError, InputFile, check_shareable, read_dense};
use wakeline_spmv::{
    DistributedMatrix, MultigridOptions, NullSpace, Partition, Scalar, load_vectors, rigid_body_modes,
};

use super::flags::SolveOptions;
use crate::files::{Files, Takes};

pub(super) struct ModeFiles {
    near_null_space: Option<InputFile>,
    coordinates: Option<InputFile>,
    /// `Some(None)` for a constant.
    null_space: Option<Option<InputFile>>,
}

pub(super) struct Modes<T: Scalar> {
    block_size: usize,
    /// With their number.
    near_null_vectors: Option<(Buffer<T>, usize)>,
    pub(super) null_space: Option<NullSpace<T>>,
}

impl ModeFiles {
    pub(super) fn declare(options: &SolveOptions, files: &mut Files) -> Self {
        let mut input = |role, path| files.input(role, path, Takes::OwnFlags);
        Self {
            near_null_space: options.near_null_space.as_ref().map(|path| input("near_null_space", path)),
            coordinates: options.coordinates.as_ref().map(|path| input("coordinates", path)),
            null_space: options
                .null_space
                .as_ref()
                .map(|path| (path.as_os_str() != "constant").then(|| input("null_space", path))),
        }
    }

    /// `a` is the real form of a matrix with these `rows`. `node_rows` is the block size, if a flag has given it.
    pub(super) async fn read<T: Scalar>(
        &self,
        queue: &Queue,
        a: &mut DistributedMatrix<T>,
        rows: &Partition,
        mut node_rows: Option<usize>,
    ) -> Result<Modes<T>> {
        let comm = a.comm().clone();
        let mut near = None;
        let mut null_space = None;
        if let Some(file) = &self.null_space {
            let (vectors, count) = match file {
                Some(file) => load_vectors(&comm, file, rows).await?,
                None => (vec![T::ONE; a.local_rows()], 1),
            };
            null_space = Some(NullSpace::new(a, &vectors, count).await?);
            near = Some((vectors, count));
        }
        if let Some(file) = &self.near_null_space {
            near = Some(load_vectors(&comm, file, rows).await?);
        }
        if let Some(file) = &self.coordinates {
            let (coordinates, dimensions) = read_coordinates(&comm, file, rows).await?;
            if let Some(given) = node_rows.replace(dimensions).filter(|&given| given != dimensions) {
                return Err(Error::InvalidArgument(format!(
                    "a node with {dimensions} coordinates has {dimensions} displacements, but --block-size is {given}"
                )));
            }
            near = Some((rigid_body_modes(&comm, rows, &coordinates, dimensions).await?, 3 * dimensions - 3));
        }
        let near_null_vectors = match near {
            Some((vectors, count)) => Some((queue.upload_new(vectors)?, count)),
            None => None,
        };
        Ok(Modes { block_size: node_rows.unwrap_or(1), near_null_vectors, null_space })
    }
}

impl<T: Scalar> Modes<T> {
    pub(super) fn for_multigrid(&self) -> MultigridOptions<'_, T> {
        let options = MultigridOptions::default().block_size(self.block_size);
        self.near_null_vectors
            .as_ref()
            .map_or(options, |(vectors, count)| options.near_null_space(vectors, *count))
    }
}

/// The coordinates of each of this rank's rows, and how many each has.
async fn read_coordinates(
    comm: &Communicator,
    file: &InputFile,
    rows: &Partition,
) -> Result<(Vec<f64>, usize)> {
    let read = || {
        check_shareable(file.path(), comm.size())?;
        let table = read_dense(file)?;
        let len = rows.len();
        let (rows_a_point, dimensions) = match *table.shape() {
            [points, dimensions @ (2 | 3)] if points == len => (1, dimensions as usize),
            [points, dimensions @ (2 | 3)] if points * dimensions == len => {
                (dimensions as usize, dimensions as usize)
            }
            ref shape => {
                let needed =
                    format!("2 or 3 coordinates are needed for each node, or for each of the {len} rows");
                return Err(FileError::new(file.path(), format!("its shape is {shape:?}, but {needed}")));
            }
        };
        if let Some(at) = table.values().iter().position(|coordinate| !coordinate.is_finite()) {
            return Err(FileError::new(
                file.path(),
                format!("row {} has a NaN or an infinity", at / dimensions),
            ));
        }
        let point = |row: usize| &table.values()[row / rows_a_point * dimensions..][..dimensions];
        if let Some(row) = (0..len as usize).find(|&row| point(row) != point(row - row % dimensions)) {
            let cause = format!(
                "row {row} is not where the one before it is, so a node's {dimensions} rows are not together"
            );
            return Err(FileError::new(file.path(), cause));
        }
        Ok((rows.indices(comm.rank()).flat_map(|row| point(row as usize)).copied().collect(), dimensions))
    };
    comm.agree_on_file(read(), FileError::line).await
}
