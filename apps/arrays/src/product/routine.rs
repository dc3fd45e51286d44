//! One product of matrices on a device: cuBLAS on CUDA, `matrixmultiply` on the CPU, and a tiled kernel elsewhere.

use bytemuck::{Pod, Zeroable};
use matrixmultiply::CGemmOption::Standard;
use wakeline_core::host::map_parallel;
use wakeline_core::lang::{Arithmetic, Value};
use wakeline_core::{DeviceKind, Dialect, HostArgs, HostFn, Output, Result, View, ViewMut};

use super::gemm::{Entry, SIDE, gemm};
use crate::devices::Shard;
use crate::dtype::Rules;
use crate::fused::LONGEST_CHAIN;
use crate::{Complex, DType, Number};

/// From this many rows on, a lane takes twice as many of them.
const TALL: u64 = 1024;

/// The sizes of C = AB, for matrices in C order. Pitches count elements, and no length is zero.
#[derive(Clone, Copy, Pod, Value, Zeroable)]
#[repr(C)]
pub(crate) struct Product {
    pub(crate) m: u64,
    pub(crate) n: u64,
    pub(crate) k: u64,
    pub(crate) pitches: [u64; 3],
    /// Whether it is added to what C has.
    pub(crate) adds: u64,
    /// The number of products in a stack. The matrices of C then have no gaps.
    pub(crate) count: u64,
    /// From one matrix of a stack to the next. It is 0 for a factor that all products share.
    pub(crate) strides: [u64; 3],
}

impl Product {
    /// Those of one matrix of A, B and C.
    pub(super) fn shapes(self) -> [[u64; 2]; 3] {
        [[self.m, self.k], [self.k, self.n], [self.m, self.n]]
    }

    /// The groups of a [`gemm`] whose lanes each make this many rows and columns.
    pub(super) fn tiles(self, rows: usize, width: usize) -> usize {
        self.count as usize
            * (self.m as usize).div_ceil(SIDE * rows)
            * (self.n as usize).div_ceil(SIDE * width)
    }

    /// The elements from the first of A to its last, and the same for B and C.
    pub(super) fn spans(self) -> [usize; 3] {
        let shapes = self.shapes();
        [0, 1, 2].map(|at| {
            ((self.count - 1) * self.strides[at] + (shapes[at][0] - 1) * self.pitches[at] + shapes[at][1])
                as usize
        })
    }
}

/// The longest inner dimension of one call. `matrixmultiply` and [`gemm`] sum it in blocks of 256, and then the blocks. cuBLAS may sum
/// it as one chain, and shorter calls would slow large products.
pub(super) fn max_depth(shard: &Shard, dtype: DType) -> usize {
    match shard.dialect() {
        Dialect::Cuda if dtype.real() == DType::F32 => 8192,
        // A software adapter limits the rounds of a work-item's loops.
        Dialect::Typed if shard.device().info().kind != DeviceKind::Gpu => 4 * LONGEST_CHAIN,
        _ => LONGEST_CHAIN * LONGEST_CHAIN,
    }
}

/// The host's [`gemm`]. The kernel's own body took over 100 times as long for 512³ in `f32`.
fn host_function(dtype: DType) -> HostFn {
    macro_rules! host {
        ($item:ty, $routine:ident, $zero:expr, $one:expr $(, $option:expr)*) => {
            |args| {
                on_host::<$item>(args, &|p, a, b, c| {
                    let [m, n, k] = [p.m, p.n, p.k].map(|len| len as usize);
                    let [a_pitch, b_pitch, c_pitch] = p.pitches.map(|pitch| pitch as isize);
                    let a = a.as_ptr().cast();
                    let b = b.as_ptr().cast();
                    let c = c.as_mut_ptr().cast();
                    let beta = if p.adds == 1 { $one } else { $zero };
                    // SAFETY: `multiply_once` has cut each slice to the span of its matrix, and no pitch is less than a row.
                    unsafe { matrixmultiply::$routine($($option,)* m, k, n, $one, a, a_pitch, 1, b, b_pitch, 1, beta, c, c_pitch, 1) }
                })
            }
        };
    }
    match dtype {
        DType::F32 => host!(f32, sgemm, 0.0, 1.0),
        DType::F64 => host!(f64, dgemm, 0.0, 1.0),
        DType::C64 => host!(Complex<f32>, cgemm, [0.0; 2], [1.0, 0.0], Standard, Standard),
        _ => host!(Complex<f64>, zgemm, [0.0; 2], [1.0, 0.0], Standard, Standard),
    }
}

type Routine<'a, T> = &'a (dyn Fn(Product, &[T], &[T], &mut [T]) + Sync);

/// Each thread takes a band of rows, or whole matrices of a stack.
fn on_host<T: Arithmetic>(args: &mut HostArgs<'_>, routine: Routine<'_, T>) {
    let [(a, _), (b, _)] = [(); 2].map(|()| (args.read::<T>(), args.value::<u64>()));
    let c = args.write::<T>();
    let _len = args.value::<u64>();
    let whole = args.value::<Product>();
    if whole.count > 1 {
        let per_task = ((1 << 18) / (whole.m * whole.n * whole.k)).max(1) as usize;
        let [a_stride, b_stride, c_stride] = whole.strides.map(|stride| stride as usize);
        map_parallel(c.chunks_mut(per_task * c_stride).enumerate(), |(task, c)| {
            for (at, c) in (task * per_task..).zip(c.chunks_mut(c_stride)) {
                multiply_once(
                    routine,
                    Product { count: 1, ..whole },
                    [&a[at * a_stride..], &b[at * b_stride..]],
                    c,
                );
            }
        });
        return;
    }
    let rows = whole
        .m
        .div_ceil(rayon::current_num_threads() as u64)
        .max((1 << 18) / (whole.n * whole.k))
        .next_multiple_of(16);
    map_parallel(c.chunks_mut((rows * whole.pitches[2]) as usize).enumerate(), |(band, c)| {
        let product = Product { m: rows.min(whole.m - band as u64 * rows), ..whole };
        multiply_once(routine, product, [&a[band * (rows * whole.pitches[0]) as usize..], b], c);
    });
}

/// Each slice starts with its matrix.
fn multiply_once<T: Arithmetic>(routine: Routine<'_, T>, product: Product, [a, b]: [&[T]; 2], c: &mut [T]) {
    let [a_len, b_len, c_len] = product.spans();
    let a = &a[..a_len];
    if product.adds == 0 || product.k <= LONGEST_CHAIN as u64 {
        return routine(product, a, &b[..b_len], &mut c[..c_len]);
    }
    // The routine would add each block of the inner dimension to C, and so make one chain of all calls' blocks.
    let width = product.n as usize;
    let mut term = vec![T::ZERO; product.m as usize * width];
    let apart = Product { adds: 0, pitches: [product.pitches[0], product.pitches[1], product.n], ..product };
    routine(apart, a, &b[..b_len], &mut term);
    for (totals, terms) in c.chunks_mut(product.pitches[2] as usize).zip(term.chunks(width)) {
        totals.iter_mut().zip(terms).for_each(|(total, &term)| *total = total.plus(term));
    }
}

/// Each view is exactly the span of its matrix, whose type is not exact.
pub(super) async fn multiply(
    shard: &Shard,
    dtype: DType,
    product: Product,
    [a, b]: [View<'_, u8>; 2],
    c: ViewMut<'_, u8>,
) -> Result<()> {
    assert_eq!([a.len(), b.len(), c.len()], product.spans().map(|len| len * dtype.size()));
    assert!(
        product.pitches[0] >= product.k
            && product.pitches[1].min(product.pitches[2]) >= product.n
            && !dtype.is_exact()
            && (product.count == 1
                || [product.pitches[2], product.strides[2]] == [product.n, product.m * product.n])
    );
    let overwrites = product.adds == 0 && (product.m == 1 || product.pitches[2] == product.n);
    if shard.dialect() == Dialect::Cuda {
        #[cfg(feature = "cuda")]
        {
            use wakeline_core::{Arg, args};
            let c = if overwrites { Arg::overwrite(c) } else { c.into() };
            // SAFETY: it is a CUDA device, and the buffers have been checked.
            return unsafe { shard.cublas.multiply(&shard.queue, dtype, product, args![a, b, c]) };
        }
        #[cfg(not(feature = "cuda"))]
        return Err(crate::devices::without_cuda("cuBLAS"));
    }
    shard.check_computes(dtype)?;
    match dtype {
        DType::F32 if product.m >= TALL => {
            submit::<f32, 8, 4, 512>(shard, product, [a, b], c, overwrites).await
        }
        DType::F32 => submit::<f32, 4, 4, 256>(shard, product, [a, b], c, overwrites).await,
        DType::F64 => submit::<f64, 4, 4, 256>(shard, product, [a, b], c, overwrites).await,
        DType::C64 => submit::<Complex<f32>, 2, 2, 256>(shard, product, [a, b], c, overwrites).await,
        _ => submit::<Complex<f64>, 2, 2, 256>(shard, product, [a, b], c, overwrites).await,
    }
}

async fn submit<T: Entry + Number, const ROWS: usize, const WIDTH: usize, const A_RUNS: usize>(
    shard: &Shard,
    product: Product,
    [a, b]: [View<'_, u8>; 2],
    c: ViewMut<'_, u8>,
    overwrites: bool,
) -> Result<()> {
    if T::DTYPE.real() == DType::F32 && shard.device().info().capabilities.flushes_subnormals {
        // SAFETY: `multiply` has checked the spans.
        return unsafe { super::subnormals::multiply::<T, ROWS, WIDTH, A_RUNS>(shard, product, [a, b], c) }
            .await;
    }
    // SAFETY: the host function takes the kernel's arguments, and needs no more of them.
    let load = unsafe {
        gemm::<T, ROWS, WIDTH, A_RUNS>::load_tuned(shard.device(), |kernel| {
            kernel.host(host_function(T::DTYPE))
        })
    };
    let kernel = shard.kernel(load).await?;
    let c = if overwrites { Output::overwrite(c.cast()?) } else { c.cast()?.into() };
    // SAFETY: `multiply` has checked the spans.
    unsafe { kernel.launch(&shard.queue, product.tiles(ROWS, WIDTH), a.cast()?, b.cast()?, c, product) }?
        .check()
}
