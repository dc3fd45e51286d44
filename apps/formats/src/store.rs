//! Bytes that any thread can read by position.

use std::fs::File;
use std::io;
use std::sync::Arc;

pub(crate) enum Store {
    /// The part of a file from `start` on.
    File {
        file: Arc<File>,
        start: u64,
    },
    Memory(Vec<u8>),
}

/// Why a read failed, and at which byte of the store.
pub(crate) struct Fault {
    pub(crate) offset: u64,
    pub(crate) cause: String,
}

impl Store {
    /// Fills `out` from `offset` on. The store had those bytes when it was made.
    pub(crate) fn read(&self, mut offset: u64, mut out: &mut [u8]) -> Result<(), Fault> {
        let (file, start) = match self {
            Self::File { file, start } => (file, start),
            Self::Memory(bytes) => {
                out.copy_from_slice(&bytes[offset as usize..][..out.len()]);
                return Ok(());
            }
        };
        while !out.is_empty() {
            match read_at(file, out, start + offset) {
                Ok(0) => {
                    return Err(Fault { offset, cause: "the file has shrunk since it was opened".into() });
                }
                Ok(count) => (offset, out) = (offset + count as u64, &mut out[count..]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Fault { offset, cause: format!("cannot read the file: {error}") }),
            }
        }
        Ok(())
    }
}

#[cfg(unix)]
fn read_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, out, offset)
}

#[cfg(windows)]
fn read_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, out, offset)
}
