//! What all the kernels have in common, on the device and on the host.

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::*;
use wakeline_core::{Device, Dialect, Grid, Kernel, LoadedKernel, Result};
use wakeline_formats::DType;

use crate::real::{Stored, real_of};
use crate::{Metric, Points};

/// In the order of their codes, with their names in CUDA sources.
pub(crate) const VALUE_TYPES: [(DType, &str); 5] =
    [(DType::F16, "u16"), (DType::F32, "f32"), (DType::F64, "f64"), (DType::U8, "u8"), (DType::I8, "i8")];

/// The values that a lane loads before it uses the first.
pub(crate) const IN_FLIGHT: usize = 8;

/// What is the same for every batch of some points.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub(crate) dtype: DType,
    pub(crate) dims: usize,
    pub(crate) metric: Metric,
    pub(crate) is_weighted: bool,
}

/// The first argument of most kernels.
#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Shape {
    pub(crate) rows: u32,
    pub(crate) dims: u32,
    pub(crate) k: u32,
    pub(crate) dtype: u32,
    pub(crate) is_cosine: u32,
    pub(crate) is_weighted: u32,
}

fn code_of(dtype: DType) -> usize {
    VALUE_TYPES.iter().position(|&(known, _)| known == dtype).expect("other types are refused")
}

impl Form {
    pub(crate) fn of(points: &Points, metric: Metric) -> Self {
        Self { dtype: points.dtype(), dims: points.dims(), metric, is_weighted: points.is_weighted() }
    }

    pub(crate) fn real(&self) -> DType {
        real_of(self.dtype)
    }

    /// The form of the centroids, as rows.
    pub(crate) fn of_centroids(&self) -> Self {
        Self { dtype: self.real(), metric: Metric::L2, ..*self }
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.dims * self.dtype.size()
    }

    pub(crate) fn is_cosine(&self) -> bool {
        self.metric == Metric::Cosine
    }

    /// The largest magnitude whose squared distances cannot overflow.
    pub(crate) fn limit(&self) -> f64 {
        (if self.real() == DType::F64 { 1e140 } else { 1e18 }) / (self.dims as f64).sqrt()
    }

    pub(crate) fn shape(&self, rows: usize, k: usize) -> Shape {
        Shape {
            rows: rows as u32,
            dims: self.dims as u32,
            k: k as u32,
            dtype: code_of(self.dtype) as u32,
            is_cosine: self.is_cosine().into(),
            is_weighted: self.is_weighted.into(),
        }
    }

    /// A kernel for CUDA alone, whose source follows `points.cu`.
    pub(crate) fn cuda_kernel(&self, name: &str, source: &str) -> Kernel {
        Kernel::without_host(name, [include_str!("kernels/points.cu"), source].concat())
            .define("element", VALUE_TYPES[code_of(self.dtype)].1)
            .define("real", VALUE_TYPES[code_of(self.real())].1)
            .define("IS_HALF", u8::from(self.dtype == DType::F16))
    }
}

pub(crate) fn is_host(device: &Device) -> bool {
    device.info().capabilities.dialect == Dialect::Host
}

pub(crate) async fn load<const N: usize>(device: &Device, kernels: [Kernel; N]) -> Result<[LoadedKernel; N]> {
    let loaded = futures::future::try_join_all(kernels.iter().map(|kernel| device.load(kernel))).await?;
    Ok(loaded.try_into().expect("there is one for each"))
}

/// Most kernels have groups of this size.
pub(crate) fn covering(items: usize) -> Grid {
    Grid::covering(items, 256)
}

/// One value of a batch, scaled by its row's factor for the cosine.
///
/// # Safety
///
/// The values and the factors have this shape, and the row and the column are within it.
#[helper]
pub(crate) unsafe fn value_unchecked<T: Stored>(
    (shape, values, factors): (Shape, &[T], &[T::Real]),
    row: u32,
    column: u32,
) -> T::Real {
    // SAFETY: our caller vouches for both.
    unsafe {
        let stored = *values.get_unchecked(row as usize * shape.dims as usize + column as usize);
        stored.cast::<T::Real>()
            * if shape.is_cosine != 0 { *factors.get_unchecked(row as usize) } else { T::Real::ONE }
    }
}
