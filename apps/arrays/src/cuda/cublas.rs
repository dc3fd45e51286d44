//! Matrix products by cuBLAS, in full precision.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use wakeline_core::{Arg, Error, Queue, Result};

use super::versions::{File, Versions};
use super::{Handle, MAJOR_VERSION};
use crate::DType;
use crate::expr::Scalar;
use crate::product::Product;

wakeline_core::dynamic_library!(Library {
    property = cublasGetProperty(c_int, *mut c_int) -> c_int;
    create = cublasCreate_v2(*mut Handle) -> c_int;
    destroy = cublasDestroy_v2(Handle) -> c_int;
    set_stream = cublasSetStream_v2(Handle, Handle) -> c_int;
    // Two transpositions, m, n, k, alpha, A and its pitch, B and its pitch, beta, and C and its pitch.
    single = cublasSgemm_v2(Handle, c_int, c_int, c_int, c_int, c_int, *const c_void, Handle, c_int, Handle, c_int, *const c_void, Handle, c_int) -> c_int;
    double = cublasDgemm_v2(Handle, c_int, c_int, c_int, c_int, c_int, *const c_void, Handle, c_int, Handle, c_int, *const c_void, Handle, c_int) -> c_int;
    complex = cublasCgemm_v2(Handle, c_int, c_int, c_int, c_int, c_int, *const c_void, Handle, c_int, Handle, c_int, *const c_void, Handle, c_int) -> c_int;
    double_complex = cublasZgemm_v2(Handle, c_int, c_int, c_int, c_int, c_int, *const c_void, Handle, c_int, Handle, c_int, *const c_void, Handle, c_int) -> c_int;
    // The same with a stride after each pitch, and then the number of products.
    single_stack = cublasSgemmStridedBatched(Handle, c_int, c_int, c_int, c_int, c_int, *const c_void, Handle, c_int, i64, Handle, c_int, i64, *const c_void, Handle, c_int, i64, c_int) -> c_int;
    double_stack = cublasDgemmStridedBatched(Handle, c_int, c_int, c_int, c_int, c_int, *const c_void, Handle, c_int, i64, Handle, c_int, i64, *const c_void, Handle, c_int, i64, c_int) -> c_int;
    complex_stack = cublasCgemmStridedBatched(Handle, c_int, c_int, c_int, c_int, c_int, *const c_void, Handle, c_int, i64, Handle, c_int, i64, *const c_void, Handle, c_int, i64, c_int) -> c_int;
    double_complex_stack = cublasZgemmStridedBatched(Handle, c_int, c_int, c_int, c_int, c_int, *const c_void, Handle, c_int, i64, Handle, c_int, i64, *const c_void, Handle, c_int, i64, c_int) -> c_int;
});

const FILES: [File; 3] = if cfg!(windows) {
    [("cublas64_13.dll", Some(13)), ("cublas64_12.dll", Some(12)), ("cublas64_11.dll", Some(11))]
} else {
    [("libcublas.so.13", Some(13)), ("libcublas.so.12", Some(12)), ("libcublas.so", None)]
};

static VERSIONS: Versions<Library> = Versions::new("cuBLAS", FILES, |file| {
    let mut major = 0;
    // SAFETY: loading runs only cuBLAS's own initializers, the types are those of `cublas_api.h`, and the output is a local.
    unsafe {
        let library = Library::load(&[file])?;
        (library.property)(MAJOR_VERSION, &mut major);
        Ok((library, major as u32))
    }
});

fn check(doing: &str, status: c_int) -> Result<()> {
    super::check(doing, status, 3)
}

/// One queue's use of cuBLAS.
#[derive(Default)]
pub(crate) struct Cublas {
    /// Set by the first product.
    library: OnceLock<Result<&'static Library>>,
    /// 0 until then.
    handle: Arc<AtomicUsize>,
}

impl Cublas {
    /// # Safety
    ///
    /// `queue` is a CUDA one, and the same in every call. The buffers are A, B and a writable C, which hold this product's matrices.
    pub(crate) unsafe fn multiply(
        &self,
        queue: &Queue,
        dtype: DType,
        product: Product,
        buffers: [Arg<'_>; 3],
    ) -> Result<()> {
        let library =
            self.library.get_or_init(|| VERSIONS.for_device(&queue.device().info().capabilities)).clone()?;
        let known = self.handle.clone();
        let Product { m, n, k, pitches, adds, count, strides } = product;
        let longest = pitches.into_iter().fold(m, u64::max);
        if longest > c_int::MAX as u64 {
            return Err(Error::Unsupported(format!(
                "cuBLAS cannot multiply matrices with rows of {longest} elements"
            )));
        }
        let (routine, for_stacks) = match dtype {
            DType::F32 => (library.single, library.single_stack),
            DType::F64 => (library.double, library.double_stack),
            DType::C64 => (library.complex, library.complex_stack),
            _ => (library.double_complex, library.double_complex_stack),
        };
        let [a_stride, b_stride, c_stride] = strides.map(|stride| stride as i64);
        let [m, n, k] = [m, n, k].map(|len| len as c_int);
        let [a_pitch, b_pitch, c_pitch] = pitches.map(|pitch| pitch as c_int);
        let factors =
            [1, adds].map(|factor| u128::from_ne_bytes(Scalar::Integer(factor.into()).to_bits(dtype)));
        // SAFETY: the handle is bound to this stream, and a queue's operations are issued one at a time. The caller answers for the buffers.
        // cuBLAS stores by column, so it is given Cᵀ = BᵀAᵀ.
        unsafe {
            queue.native("gemm", buffers, move |stream, [a, b, c]| {
                let mut handle = known.load(Ordering::Acquire);
                if handle == 0 {
                    check("starting cuBLAS", (library.create)(&mut handle))?;
                    known.store(handle, Ordering::Release);
                }
                check("setting cuBLAS's stream", (library.set_stream)(handle, stream.0))?;
                let [alpha, beta] = factors.each_ref().map(|factor| std::ptr::from_ref(factor).cast());
                let status = if count == 1 {
                    routine(
                        handle, 0, 0, n, m, k, alpha, b.address, b_pitch, a.address, a_pitch, beta,
                        c.address, c_pitch,
                    )
                } else {
                    for_stacks(
                        handle,
                        0,
                        0,
                        n,
                        m,
                        k,
                        alpha,
                        b.address,
                        b_pitch,
                        b_stride,
                        a.address,
                        a_pitch,
                        a_stride,
                        beta,
                        c.address,
                        c_pitch,
                        c_stride,
                        count as c_int,
                    )
                };
                check("cuBLAS's product", status)
            })
        }?
        .check()
    }

    /// `queue` is that of the products. If the device has failed, the handle is leaked.
    pub(crate) fn close(&self, queue: &Queue) {
        let known = self.handle.clone();
        // An operation that is still held has a clone.
        if (known.load(Ordering::Acquire) != 0 || Arc::strong_count(&known) > 2)
            && let Some(&Ok(library)) = self.library.get()
        {
            // SAFETY: it follows every product, and cuBLAS waits for those itself.
            _ = unsafe {
                queue.native("close cuBLAS", [], move |_, []| match known.swap(0, Ordering::AcqRel) {
                    0 => Ok(()),
                    handle => check("closing cuBLAS", (library.destroy)(handle)),
                })
            };
        }
    }
}
