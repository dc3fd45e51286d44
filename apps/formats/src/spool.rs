//! Saving a stream so that it can be read by position.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use crate::error::{Error, Result, printable};
use crate::store::Store;

/// The most bytes that are held in memory.
const MEMORY_LIMIT: usize = 1 << 20;

/// Collects bytes in memory, and in a nameless temporary file once they outgrow it.
pub(crate) struct Spool<'a> {
    /// The input, which errors name.
    path: &'a Path,
    pending: Vec<u8>,
    file: Option<File>,
    length: u64,
}

impl<'a> Spool<'a> {
    pub(crate) fn new(path: &'a Path) -> Self {
        Self { path, pending: Vec::new(), file: None, length: 0 }
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(MEMORY_LIMIT) {
            if self.pending.len() + piece.len() > MEMORY_LIMIT {
                self.file = Some(self.flush()?);
            }
            self.pending.extend_from_slice(piece);
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Puts `bytes` at `offset`. A spool that is filled in this way takes no [`Self::write`].
    pub(crate) fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.length = self.length.max(offset + bytes.len() as u64);
        if self.length <= MEMORY_LIMIT as u64 {
            self.pending.resize(self.length as usize, 0);
            self.pending[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            return Ok(());
        }
        let mut file = self.flush()?;
        let outcome = file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(bytes));
        self.file = Some(file);
        outcome.map_err(|error| cannot_copy(self.path, error))
    }

    pub(crate) fn finish(mut self) -> Result<Store> {
        Ok(match self.file {
            Some(_) => Store::File { file: Arc::new(self.flush()?), start: 0 },
            None => Store::Memory(self.pending),
        })
    }

    /// Moves the pending bytes to the file, which it creates if need be, and takes that file.
    fn flush(&mut self) -> Result<File> {
        let fail = |error| cannot_copy(self.path, error);
        let mut file = self.file.take().map_or_else(tempfile::tempfile, Ok).map_err(fail)?;
        file.write_all(&self.pending).map_err(fail)?;
        self.pending.clear();
        Ok(file)
    }
}

fn cannot_copy(path: &Path, error: io::Error) -> Error {
    let folder = printable(&tempfile::env::temp_dir().to_string_lossy());
    let cause = format!("cannot write a temporary copy in {folder}: {error}; set TMPDIR to another folder");
    Error::new(path, cause)
}
