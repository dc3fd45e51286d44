//! Saving a stream so that it can be read by position.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use super::store::Store;
use crate::error::{Error, Result, printable};

/// The most bytes that are held in memory.
const MEMORY_LIMIT: usize = 1 << 20;

/// Collects bytes in memory, and in a nameless temporary file once they outgrow it.
pub(super) struct Spool<'a> {
    /// The input, which errors name.
    path: &'a Path,
    pending: Vec<u8>,
    file: Option<File>,
    length: u64,
}

impl<'a> Spool<'a> {
    pub(super) fn new(path: &'a Path) -> Self {
        Self { path, pending: Vec::new(), file: None, length: 0 }
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(MEMORY_LIMIT) {
            if self.pending.len() + piece.len() > MEMORY_LIMIT {
                self.file = Some(self.flush()?);
            }
            self.pending.extend_from_slice(piece);
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Store> {
        Ok(match self.file {
            Some(_) => Store::File { file: Arc::new(self.flush()?), start: 0 },
            None => Store::Memory(self.pending),
        })
    }

    /// Moves the pending bytes to the file, which it creates if need be, and takes that file.
    fn flush(&mut self) -> Result<File> {
        let fail = |error: io::Error| {
            let folder = printable(&tempfile::env::temp_dir().to_string_lossy());
            let cause =
                format!("cannot write a temporary copy in {folder}: {error}; set TMPDIR to another folder");
            Error::new(self.path, cause)
        };
        let mut file = self.file.take().map_or_else(tempfile::tempfile, Ok).map_err(fail)?;
        file.write_all(&self.pending).map_err(fail)?;
        self.pending.clear();
        Ok(file)
    }
}
