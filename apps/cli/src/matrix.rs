//! The flags that name a sparse matrix.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_formats::is_complex;
use wakeline_spmv::{Distribution, Field, Generator, MatrixSource, Scalar, SparseMatrix};

use crate::files::Files;

#[derive(Args)]
pub(crate) struct MatrixOptions {
    /// A Matrix Market file (also .gz), a sparse .npz of SciPy's, stencil7:N or stencil27:N (an N³ grid), or powerlaw:N
    #[arg(value_parser = OsStringValueParser::new().try_map(source))]
    matrix: MatrixSource,

    /// The type of the values; it becomes complex by itself if an input file is
    #[arg(long, value_enum, default_value = "f64")]
    dtype: Dtype,

    /// Give each rank about as many entries, or as many rows
    #[arg(long, value_enum, default_value = "balanced")]
    partition: PartitionName,

    /// Chooses the powerlaw matrix
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Dtype {
    F32,
    F64,
    /// Complex, of two f32
    C64,
    /// Complex, of two f64
    C128,
}

/// The flag's name for the type of a matrix's values.
pub(crate) fn dtype_name<T: Scalar, M: SparseMatrix<T>>() -> &'static str {
    match (M::Value::PARTS, size_of::<T>()) {
        (1, _) => T::NAME,
        (_, 4) => "c64",
        _ => "c128",
    }
}

/// Calls an `async fn` that is generic over a [`Scalar`] and its [`SparseMatrix`], for a [`Dtype`].
macro_rules! for_dtype {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {{
        use wakeline_spmv::{ComplexMatrix, DistributedMatrix};
        use $crate::matrix::Dtype;
        match $dtype {
            Dtype::F32 => $function::<f32, DistributedMatrix<f32>>($($argument),*).await,
            Dtype::F64 => $function::<f64, DistributedMatrix<f64>>($($argument),*).await,
            Dtype::C64 => $function::<f32, ComplexMatrix<f32>>($($argument),*).await,
            Dtype::C128 => $function::<f64, ComplexMatrix<f64>>($($argument),*).await,
        }
    }};
}
pub(crate) use for_dtype;

#[derive(Clone, Copy, ValueEnum)]
enum PartitionName {
    Balanced,
    Even,
}

fn source(text: OsString) -> Result<MatrixSource> {
    text.to_str().map_or_else(|| Ok(MatrixSource::File(text.clone().into())), str::parse)
}

impl MatrixOptions {
    pub(crate) fn declare(&self, files: &mut Files) {
        if let MatrixSource::File(path) = &self.matrix {
            files.protect(path);
        }
    }

    /// The flag's type, or the complex one of its precision if the matrix or any of the `vectors` is complex.
    pub(crate) fn dtype<'a>(&'a self, vectors: impl IntoIterator<Item = &'a PathBuf>) -> Dtype {
        let matrix = if let MatrixSource::File(path) = &self.matrix { Some(path) } else { None };
        match (self.dtype, matrix.into_iter().chain(vectors).any(is_complex)) {
            (Dtype::F32, true) => Dtype::C64,
            (Dtype::F64, true) => Dtype::C128,
            (given, _) => given,
        }
    }

    pub(crate) async fn load<T: Scalar, M: SparseMatrix<T>>(&self, comm: &Communicator) -> Result<M> {
        let mut source = self.matrix.clone();
        if let MatrixSource::Generated(Generator::PowerLaw { seed, .. }) = &mut source {
            *seed = self.seed;
        }
        let distribution = match self.partition {
            PartitionName::Balanced => Distribution::Balanced,
            PartitionName::Even => Distribution::Even,
        };
        M::load(comm, &source, distribution).await
    }
}
