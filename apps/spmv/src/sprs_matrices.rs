//! Conversions to and from the matrices of the sprs crate.

use sprs::{CsMat, CsMatViewI, SpIndex, TriMat};
use wakeline_core::Result;
use wakeline_core::comm::Communicator;

use crate::{CsrRows, DistributedMatrix, Partition, Scalar};

impl<T: Scalar> DistributedMatrix<T> {
    /// Builds it from an sprs matrix in either order of storage, and divides its rows and columns evenly. It is a collective, to which
    /// every rank gives the whole matrix. It needs the feature `sprs`.
    pub async fn from_sprs<I: SpIndex, P: SpIndex>(
        comm: &Communicator,
        matrix: CsMatViewI<'_, T, I, P>,
    ) -> Result<Self> {
        comm.check_same("shapes and numbers of entries", [matrix.rows(), matrix.cols(), matrix.nnz()])
            .await?;
        let rows = Partition::even(matrix.rows() as u64, comm.size())?;
        let columns = Partition::even(matrix.cols() as u64, comm.size())?;
        let converted = matrix.is_csc().then(|| matrix.to_csr());
        let by_rows = converted.as_ref().map_or(matrix, |converted| converted.view());
        let mut own = CsrRows { offsets: vec![0], columns: Vec::new(), values: Vec::new() };
        for row in rows.indices(comm.rank()).filter_map(|row| by_rows.outer_view(row as usize)) {
            own.columns.extend(row.indices().iter().map(|column| column.index() as u64));
            own.values.extend_from_slice(row.data());
            own.offsets.push(own.values.len());
        }
        Self::from_rows(comm, rows, columns, own).await
    }

    /// This rank's rows, with all the columns, as an sprs matrix. It needs the feature `sprs`.
    pub async fn to_sprs(&self) -> Result<CsMat<T>> {
        let own = self.to_rows().await?;
        let rows = own.offsets.len() - 1;
        let mut entries =
            TriMat::with_capacity((rows, self.column_partition().len() as usize), own.values.len());
        for row in 0..rows {
            for (column, value) in own.row(row) {
                entries.add_triplet(row, column as usize, value);
            }
        }
        Ok(entries.to_csr())
    }
}
