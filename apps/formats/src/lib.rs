//! Readers and writers for Matrix Market, NumPy, SciPy's sparse `.npz`, edge lists, point sets and text arrays.
//!
//! | To | Use |
//! |---|---|
//! | read a real or complex sparse matrix in any format, whole or a share for each rank | [`SparseFile`] |
//! | read a real Matrix Market file and nothing else | [`MatrixMarket`] |
//! | read a dense array in any format | [`read_dense`], [`read_complex_dense`] |
//! | read any rows of a point set that may be larger than memory | [`RowFile`] |
//! | read any range of an array of any shape, in its own type | [`ArrayFile`] |
//! | tell a sparse matrix from a dense array | [`is_sparse`] |
//! | tell complex values from real ones | [`is_complex`] |
//! | read a graph, whole or a share for each rank | [`read_edges`] |
//! | read any range of the edges in a `.npy` file, from many threads | [`EdgeArray`] |
//! | read a list of node ids exactly | [`read_ids`] |
//! | say how a table or an edge list is laid out, or learn how it was read | [`InputFile`] |
//! | write a `.npy` file | [`write_npy`], or [`NpyWriter`] to stream it |
//! | write a `.npy` file of a type that is chosen at run time | [`ArrayWriter`] |
//! | write several arrays to a `.npz` file | [`NpzWriter`] |
//! | keep an output from destroying a file | [`check_output`], [`is_same_file`], [`unfinished_path`] |
//!
//! ```
//! use wakeline_formats::{SparseFile, read_dense, write_npy};
//!
//! let folder = tempfile::tempdir()?;
//! let (a, sums) = (folder.path().join("a.mtx"), folder.path().join("sums.npy"));
//! std::fs::write(&a, "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 4\n2 1 -1\n")?;
//!
//! let mut row_sums = [0.0; 2];
//! for entry in SparseFile::open(&a)?.read_part(0, 1)? {
//!     row_sums[entry.row as usize] += entry.value;
//! }
//! write_npy(&sums, &[2], &row_sums)?;
//!
//! assert_eq!(read_dense(&sums)?.values(), [3.0, -1.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Design
//!
//! - Content decides a file's format and compression. Only `.fbin`, `.u8bin`, `.i8bin`, `.fvecs` and `.bvecs`
//!   files, which have no signature, go by their extension.
//! - Input that is damaged or ambiguous gives an [`Error`] that names the file and the line or row.
//! - Memory grows with the data that has been read, whatever size a header claims.
//! - A file is written whole or not at all.

mod array_file;
mod columns;
mod dense;
mod dtype;
mod edges;
mod encoding;
mod entry;
mod error;
#[doc(hidden)]
pub mod host_memory;
mod id;
mod id_list;
mod input;
mod input_file;
mod lines;
mod matrix_market;
mod name;
mod npy;
mod number;
mod output;
mod position;
mod probe;
mod raw_format;
mod row_file;
mod scalar;
mod share;
mod source;
mod sparse_file;
mod sparse_npz;
mod spool;
mod staged_file;
mod store;
mod table;

pub use array_file::ArrayFile;
pub use columns::Columns;
pub use dense::{Dense, read_complex_dense, read_dense};
pub use dtype::DType;
pub use edges::{EdgeArray, EdgeList, read_edges};
pub use entry::{ComplexEntry, Entry};
pub use error::{Error, Result};
pub use id_list::read_ids;
pub use input_file::{InputFile, ToInputFile, check_shareable};
pub use matrix_market::MatrixMarket;
pub use npy::{ArrayWriter, NpyElement, NpyWriter, NpzWriter, write_npy};
pub use output::{check_output, is_same_file, unfinished_path};
pub use probe::{is_complex, is_sparse};
pub use row_file::RowFile;
pub use sparse_file::SparseFile;
pub use staged_file::StagedFile;
