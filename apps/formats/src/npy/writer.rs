//! Writing an array, at once or in pieces.

use std::io::Write;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::header::{element_count, encode};
use crate::error::{Error, Result};
use crate::staged_file::StagedFile;

mod sealed {
    pub trait Sealed: bytemuck::Pod {
        /// NumPy's letter for the kind of number.
        const KIND: char;
    }
}

/// A type that can be written to a `.npy` file: `f32`, `f64`, `i32`, `i64`, `u8`, `u32` or `u64`.
pub trait NpyElement: sealed::Sealed {}

macro_rules! elements {
    ($($element:ty => $kind:literal),*) => {$(
        impl sealed::Sealed for $element {
            const KIND: char = $kind;
        }
        impl NpyElement for $element {}
    )*};
}
elements!(f32 => 'f', f64 => 'f', i32 => 'i', i64 => 'i', u8 => 'u', u32 => 'u', u64 => 'u');

/// Streams an array to a `.npy` file in C order, whole or not at all.
///
/// Values go to a temporary file beside the target, which [`finish`](Self::finish) renames. A writer that
/// fails or is dropped leaves nothing behind, and an earlier file intact. A symbolic link is followed. A
/// device or pipe is written to directly.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("rows.npy");
/// let mut writer = wakeline_formats::NpyWriter::<f32>::create(&path, &[2, 3])?;
/// writer.write(&[1.0, 2.0, 3.0])?;
/// writer.write(&[4.0, 5.0, 6.0])?;
/// writer.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "the file appears only when `finish` is called"]
pub struct NpyWriter<T> {
    path: PathBuf,
    /// The first error replaces the file, which discards it.
    file: Result<StagedFile>,
    expected: u64,
    written: u64,
    element: PhantomData<fn(T)>,
}

impl<T: NpyElement> NpyWriter<T> {
    /// Starts a file for an array of the given shape.
    ///
    /// # Errors
    /// If `path` is a directory or cannot be written, or NumPy cannot represent the shape.
    pub fn create(path: impl AsRef<Path>, shape: &[u64]) -> Result<Self> {
        let path = path.as_ref();
        let expected = element_count(shape, size_of::<T>()).map_err(|cause| cannot_write(path, cause))?;
        let header = header_of::<T>(shape);
        let start = || -> io::Result<_> {
            let mut file = StagedFile::create(path)?;
            file.write_all(&header).map(|()| file)
        };
        let file = start().map_err(|cause| cannot_write(path, cause))?;
        Ok(Self { path: path.to_owned(), file: Ok(file), expected, written: 0, element: PhantomData })
    }

    /// Appends values. They need not be whole rows.
    ///
    /// # Errors
    /// If they exceed the shape or cannot be written. Every later call then gives the same error.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        let file = self.file.as_mut().map_err(|error| error.clone())?;
        self.written += values.len() as u64;
        let outcome = if self.written > self.expected {
            Err(wrong_count(&self.path, self.written, self.expected))
        } else {
            file.write_all(bytemuck::cast_slice(values)).map_err(|cause| cannot_write(&self.path, cause))
        };
        outcome.inspect_err(|error| self.file = Err(error.clone()))
    }

    /// Completes the file and puts it in place.
    ///
    /// # Errors
    /// If values are missing, a write has failed, or the file cannot be stored.
    pub fn finish(self) -> Result<()> {
        let file = self.file?;
        if self.written != self.expected {
            return Err(wrong_count(&self.path, self.written, self.expected));
        }
        file.commit().map_err(|cause| cannot_write(&self.path, cause))
    }
}

/// Writes `values`, which are in C order, as a `.npy` file: whole or not at all, as [`NpyWriter`] does.
///
/// # Errors
/// If the count of values does not match the shape, or the file cannot be written.
pub fn write_npy<T: NpyElement>(path: impl AsRef<Path>, shape: &[u64], values: &[T]) -> Result<()> {
    let mut writer = NpyWriter::create(path, shape)?;
    writer.write(values)?;
    writer.finish()
}

/// The header of an array whose shape has passed [`element_count`].
pub(super) fn header_of<T: NpyElement>(shape: &[u64]) -> Vec<u8> {
    let order = match size_of::<T>() {
        1 => '|',
        _ if cfg!(target_endian = "big") => '>',
        _ => '<',
    };
    encode(&format!("{order}{}{}", T::KIND, size_of::<T>()), shape)
}

pub(super) fn cannot_write(path: &Path, cause: impl fmt::Display) -> Error {
    Error::new(path, format_args!("cannot write the file: {cause}"))
}

pub(super) fn wrong_count(path: &Path, written: u64, expected: u64) -> Error {
    cannot_write(path, format_args!("{written} values were given for a shape that holds {expected}"))
}
