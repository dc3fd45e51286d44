//! Questions that a file's header answers, for a caller that must choose a reader.

use std::path::Path;

use crate::encoding::Encoding;
use crate::input::{Input, ZIP_MAGIC};
use crate::{matrix_market, npy, sparse_npz};

/// Whether `path` is a regular file that holds a sparse matrix: a coordinate Matrix Market file, plain or gzipped,
/// or a file of `scipy.sparse.save_npz`.
///
/// Only the banner or the name of the sparse format is checked, so [`SparseFile`](crate::SparseFile) may still
/// refuse it. A file that cannot be read gives `false`. So does a pipe, which is not even opened.
pub fn is_sparse(path: impl AsRef<Path>) -> bool {
    let Some(mut input) = open_regular(path.as_ref()) else { return false };
    if input.has_magic(ZIP_MAGIC) {
        sparse_npz::declares_sparse(&mut input)
    } else {
        matrix_market::declares_coordinates(input)
    }
}

/// Whether `path` is a regular file whose header declares complex values: a Matrix Market or `.npy` file, plain or
/// gzipped, or a file of `scipy.sparse.save_npz`.
///
/// The rest of the file is not checked, so a reader may still refuse it. A file that cannot be read gives `false`.
/// So does a pipe, which is not even opened.
pub fn is_complex(path: impl AsRef<Path>) -> bool {
    let Some(mut input) = open_regular(path.as_ref()) else { return false };
    if input.has_magic(ZIP_MAGIC) {
        sparse_npz::declares_complex(&mut input)
    } else if input.has_magic(npy::MAGIC) {
        let header = npy::Header::read(|bytes, count| input.append(bytes, count), Encoding::parse_exact);
        header.is_ok_and(|header| header.encoding.is_complex())
    } else {
        matrix_market::declares_complex(input)
    }
}

fn open_regular(path: &Path) -> Option<Input> {
    if path.is_file() { Input::open_allowing_zip(path).ok() } else { None }
}
