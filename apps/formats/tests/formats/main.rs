//! The readers and writers, through the public API.

mod array_file;
mod array_writer;
mod complex;
mod edge_array;
mod edge_options;
mod edge_shares;
mod edges;
mod id_list;
mod is_sparse;
mod limits;
mod matrix_market;
mod mutations;
mod npy_reader;
mod npy_writer;
mod npz_writer;
mod point_files;
mod row_errors;
mod row_file;
mod samples;
mod sparse_npz;
mod table;
mod table_options;

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use proptest::test_runner::{Config, RngSeed};
use tempfile::NamedTempFile;
use wakeline_formats::{Dense, Result, read_dense};

fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    named("", content)
}

/// A file whose name ends in `suffix`.
fn named(suffix: &str, content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(suffix).unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

fn dense(content: impl AsRef<[u8]>) -> Result<Dense> {
    read_dense(file(content))
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Asserts an error at `line` whose message is one line that has the file, the line and `cause`.
#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, line: Option<u64>, cause: &str) {
    let error = result.expect_err(cause);
    let message = error.to_string();
    let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
    assert_eq!(error.line(), line, "{message}");
    assert!(message.starts_with(&format!("{}: {place}", error.path().display())), "{message}");
    assert!(message.contains(cause) && !message.contains(['\n', '\r']), "{message}");
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
