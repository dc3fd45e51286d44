//! cuSPARSE's product, set up as its manual advises: 32-bit indices, and preprocessed.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr};

use cudarc::cusparse::sys::{self, cusparseSpMVAlg_t as Alg};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, DeviceRepr};
use rayon::prelude::*;
use wakeline_spmv::{CsrRows, Scalar};

use crate::Result;

const I32: sys::cusparseIndexType_t = sys::cusparseIndexType_t::CUSPARSE_INDEX_32I;
const FROM_ZERO: sys::cusparseIndexBase_t = sys::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO;
const PLAIN: sys::cusparseOperation_t = sys::cusparseOperation_t::CUSPARSE_OPERATION_NON_TRANSPOSE;

/// A type that both libraries compute in.
pub(crate) trait Real: Scalar + DeviceRepr {
    const TYPE: sys::cudaDataType;
    const ALPHA: *const c_void;
    const BETA: *const c_void;
}

macro_rules! real {
    ($float:ident, $type:ident) => {
        impl Real for $float {
            const TYPE: sys::cudaDataType = sys::cudaDataType::$type;
            const ALPHA: *const c_void = ptr::from_ref::<Self>(&1.0).cast();
            const BETA: *const c_void = ptr::from_ref::<Self>(&0.0).cast();
        }
    };
}
real!(f32, CUDA_R_32F);
real!(f64, CUDA_R_64F);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Algorithm {
    Csr1,
    Csr2,
    /// With slices of this many rows.
    Sell(usize),
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Csr1 => f.write_str("CSR 1"),
            Self::Csr2 => f.write_str("CSR 2"),
            Self::Sell(rows) => write!(f, "SELL {rows}"),
        }
    }
}

impl Algorithm {
    fn raw(self) -> Alg {
        match self {
            Self::Csr1 => Alg::CUSPARSE_SPMV_CSR_ALG1,
            Self::Csr2 => Alg::CUSPARSE_SPMV_CSR_ALG2,
            Self::Sell(_) => Alg::CUSPARSE_SPMV_SELL_ALG1,
        }
    }

    /// The offsets, columns and values in this format. `None` if padding would more than triple them.
    fn arrays<T: Real>(self, rows: &CsrRows<T>) -> Option<(Vec<i32>, Vec<i32>, Vec<T>)> {
        let Self::Sell(height) = self else {
            let offsets = rows.offsets.par_iter().map(|&offset| offset as i32).collect();
            let columns = rows.columns.par_iter().map(|&column| column as i32).collect();
            return Some((offsets, columns, rows.values.par_iter().copied().collect()));
        };
        let lens: Vec<_> = rows.offsets.windows(2).map(|row| row[1] - row[0]).collect();
        let mut starts = vec![0];
        for slice in lens.chunks(height) {
            starts.push(starts[starts.len() - 1] + height * slice.iter().max()?);
        }
        let padded = *starts.last().filter(|&&padded| padded <= 3 * rows.values.len())?;
        let slot = |slice: &mut usize, at: usize| {
            if !(starts[*slice]..starts[*slice + 1]).contains(&at) {
                *slice = starts.partition_point(|&start| start <= at) - 1;
            }
            let (row, place) = (*slice * height + at % height, (at - starts[*slice]) / height);
            let entry = lens.get(row).filter(|&&len| place < len).map(|_| rows.offsets[row] + place);
            entry.map_or((-1, T::ZERO), |entry| (rows.columns[entry] as i32, rows.values[entry]))
        };
        let (columns, values) = (0..padded).into_par_iter().map_with(0, slot).unzip();
        Some((starts.into_iter().map(|start| start as i32).collect(), columns, values))
    }
}

/// One algorithm, ready to run on a square matrix. The descriptors are left to the end of the process.
pub(crate) struct Peer<T> {
    pub(crate) algorithm: Algorithm,
    stream: Arc<CudaStream>,
    handle: sys::cusparseHandle_t,
    descriptors: (sys::cusparseSpMatDescr_t, sys::cusparseDnVecDescr_t, sys::cusparseDnVecDescr_t),
    workspace: CudaSlice<u8>,
    y: CudaSlice<T>,
    _inputs: ([CudaSlice<i32>; 2], [CudaSlice<T>; 2]),
}

fn check(status: sys::cusparseStatus_t) -> Result<()> {
    if status == sys::cusparseStatus_t::CUSPARSE_STATUS_SUCCESS {
        Ok(())
    } else {
        Err(format!("{status:?}").into())
    }
}

fn address<T: DeviceRepr>(slice: &CudaSlice<T>) -> *mut c_void {
    slice.device_ptr(slice.stream()).0 as *mut c_void
}

impl<T: Real> Peer<T> {
    /// Every algorithm that suits the matrix.
    pub(crate) fn all(rows: &CsrRows<T>, x: &[T]) -> Result<Vec<Self>> {
        // SAFETY: loading cuSPARSE runs only its own initializers.
        if !unsafe { sys::is_culib_present() } {
            return Err("libcusparse was not found".into());
        }
        i32::try_from(3 * rows.values.len()).map_err(|_| "the matrix is too large for 32-bit indices")?;
        let context = CudaContext::new(0)?;
        // SAFETY: every slice is used on one stream only.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        let algorithms =
            [Algorithm::Csr1, Algorithm::Csr2].into_iter().chain([32, 64, 128].map(Algorithm::Sell));
        let arrays: Vec<_> = algorithms
            .par_bridge()
            .filter_map(|algorithm| Some((algorithm, algorithm.arrays(rows)?)))
            .collect();
        arrays
            .into_iter()
            .map(|(algorithm, arrays)| Self::new(&stream, algorithm, arrays, rows.values.len(), x))
            .collect()
    }

    fn new(
        stream: &Arc<CudaStream>,
        algorithm: Algorithm,
        (offsets, columns, values): (Vec<i32>, Vec<i32>, Vec<T>),
        entries: usize,
        x: &[T],
    ) -> Result<Self> {
        let (size, entries, stored) = (x.len() as i64, entries as i64, values.len() as i64);
        let indices = [stream.clone_htod(&offsets)?, stream.clone_htod(&columns)?];
        let (numbers, y) = (
            [stream.clone_htod(&values)?, stream.clone_htod(x)?],
            stream.clone_htod(&vec![T::from_f64(f64::NAN); x.len()])?,
        );
        let ([offsets, columns], [values, x]) =
            (indices.each_ref().map(address), numbers.each_ref().map(address));

        let (mut handle, mut a, mut from, mut to) =
            (ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        let (alg, mut bytes) = (algorithm.raw(), 0);
        // SAFETY: the outputs are locals, and the arrays have the stated sizes and live as long as the peer.
        let workspace = unsafe {
            check(sys::cusparseCreate(&mut handle))?;
            check(sys::cusparseSetStream(handle, stream.cu_stream().cast()))?;
            check(match algorithm {
                Algorithm::Sell(height) => sys::cusparseCreateSlicedEll(
                    &mut a,
                    size,
                    size,
                    entries,
                    stored,
                    height as i64,
                    offsets,
                    columns,
                    values,
                    I32,
                    I32,
                    FROM_ZERO,
                    T::TYPE,
                ),
                _ => sys::cusparseCreateCsr(
                    &mut a,
                    size,
                    size,
                    entries,
                    offsets,
                    columns,
                    values,
                    I32,
                    I32,
                    FROM_ZERO,
                    T::TYPE,
                ),
            })?;
            check(sys::cusparseCreateDnVec(&mut from, size, x, T::TYPE))?;
            check(sys::cusparseCreateDnVec(&mut to, size, address(&y), T::TYPE))?;
            check(sys::cusparseSpMV_bufferSize(
                handle,
                PLAIN,
                T::ALPHA,
                a,
                from,
                T::BETA,
                to,
                T::TYPE,
                alg,
                &mut bytes,
            ))?;
            let workspace = stream.alloc_zeros::<u8>(bytes.max(1))?;
            check(sys::cusparseSpMV_preprocess(
                handle,
                PLAIN,
                T::ALPHA,
                a,
                from,
                T::BETA,
                to,
                T::TYPE,
                alg,
                address(&workspace),
            ))?;
            workspace
        };
        let (stream, descriptors) = (stream.clone(), (a, from, to));
        Ok(Self { algorithm, stream, handle, descriptors, workspace, y, _inputs: (indices, numbers) })
    }

    /// Queues this many products, and waits for them.
    pub(crate) fn multiply(&self, count: usize) -> Result<()> {
        let ((a, x, y), alg, workspace) = (self.descriptors, self.algorithm.raw(), address(&self.workspace));
        for _ in 0..count {
            // SAFETY: these are the descriptors and the workspace that were preprocessed together.
            check(unsafe {
                sys::cusparseSpMV(self.handle, PLAIN, T::ALPHA, a, x, T::BETA, y, T::TYPE, alg, workspace)
            })?;
        }
        Ok(self.stream.synchronize()?)
    }

    pub(crate) fn result(&self) -> Result<Vec<T>> {
        Ok(self.stream.clone_dtoh(&self.y)?)
    }
}
