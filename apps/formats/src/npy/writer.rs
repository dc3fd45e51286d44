//! Writing an array of a Rust type, at once or in pieces.

use std::marker::PhantomData;
use std::path::Path;

use super::ArrayWriter;
use crate::DType;
use crate::error::Result;

mod sealed {
    pub trait Sealed: bytemuck::Pod {
        const VALUE_TYPE: crate::DType;
    }
}

/// A type that can be written to a `.npy` file: `f32`, `f64`, `i32`, `i64`, `u8`, `u32` or `u64`.
pub trait NpyElement: sealed::Sealed {}

macro_rules! elements {
    ($($element:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $element {
            const VALUE_TYPE: DType = DType::$dtype;
        }
        impl NpyElement for $element {}
    )*};
}
elements!(f32 => F32, f64 => F64, i32 => I32, i64 => I64, u8 => U8, u32 => U32, u64 => U64);

/// Streams an array to a `.npy` file in C order, whole or not at all: an [`ArrayWriter`] for values of `T`.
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
    bytes: ArrayWriter,
    element: PhantomData<fn(T)>,
}

impl<T: NpyElement> NpyWriter<T> {
    /// Starts a file for an array of the given shape.
    ///
    /// # Errors
    /// If `path` is a directory or cannot be written, or NumPy cannot represent the shape.
    pub fn create(path: impl AsRef<Path>, shape: &[u64]) -> Result<Self> {
        Ok(Self { bytes: ArrayWriter::create(path, shape, T::VALUE_TYPE)?, element: PhantomData })
    }

    /// Appends values. They need not be whole rows.
    ///
    /// # Errors
    /// If they exceed the shape or cannot be written. Every later call then gives the same error.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        self.bytes.write(bytemuck::cast_slice(values))
    }

    /// Completes the file and puts it in place.
    ///
    /// # Errors
    /// If values are missing, a write has failed, or the file cannot be stored.
    pub fn finish(self) -> Result<()> {
        self.bytes.finish()
    }
}

/// Writes `values`, which are in C order, as a `.npy` file: whole or not at all, as [`NpyWriter`] does.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("a.npy");
/// wakeline_formats::write_npy(&path, &[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
///
/// assert_eq!(wakeline_formats::read_dense(&path)?.values(), [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the count of values does not match the shape, or the file cannot be written.
pub fn write_npy<T: NpyElement>(path: impl AsRef<Path>, shape: &[u64], values: &[T]) -> Result<()> {
    let mut writer = NpyWriter::create(path, shape)?;
    writer.write(values)?;
    writer.finish()
}
