//! What all the kernels have in common, on the device and on the host.

use bytemuck::{Pod, Zeroable};
use wakeline_core::{Device, Dialect, Grid, HostArgs, HostFn, Kernel, LoadedKernel, Result};
use wakeline_formats::DType;

use crate::real::{Real, real_of, widen};
use crate::{Metric, Points};

/// In the order of their codes, with their names in kernels.
pub(crate) const VALUE_TYPES: [(DType, &str); 5] =
    [(DType::F16, "u16"), (DType::F32, "f32"), (DType::F64, "f64"), (DType::U8, "u8"), (DType::I8, "i8")];

/// What is the same for every batch of some points.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub(crate) dtype: DType,
    pub(crate) dims: usize,
    pub(crate) metric: Metric,
    pub(crate) is_weighted: bool,
}

/// The first argument of most kernels.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Shape {
    pub(crate) rows: u32,
    pub(crate) dims: u32,
    pub(crate) k: u32,
    dtype: u32,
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

    /// That of the centroids, as rows.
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

    /// A kernel whose source follows `points.cl`. `host` is its function for `f32`, and that for `f64`.
    pub(crate) fn kernel(&self, name: &str, source: &str, host: [HostFn; 2]) -> Kernel {
        let source = [include_str!("kernels/points.cl"), source].concat();
        Kernel::new(name, source, host[usize::from(self.real() == DType::F64)])
            .define("element", VALUE_TYPES[code_of(self.dtype)].1)
            .define("real", VALUE_TYPES[code_of(self.real())].1)
            .define("IS_HALF", u8::from(self.dtype == DType::F16))
    }
}

/// For a kernel that is one step of something that the host does in another way.
pub(crate) const NOT_ON_HOST: [HostFn; 2] = [|_| unreachable!("the host does not load it"); 2];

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

/// The `POINTS` of a kernel, on the host.
pub(crate) struct HostRows<'a, R> {
    pub(crate) shape: Shape,
    pub(crate) dims: usize,
    values: &'a [u8],
    factors: &'a [R],
}

impl<'a, R: Real> HostRows<'a, R> {
    pub(crate) fn take(args: &mut HostArgs<'a>) -> Self {
        Self::unscaled(args).with_factors(args.read())
    }

    /// Takes all but the factors.
    pub(crate) fn unscaled(args: &mut HostArgs<'a>) -> Self {
        let shape: Shape = args.value();
        Self { shape, dims: shape.dims as usize, values: args.read(), factors: &[] }
    }

    fn with_factors(self, factors: &'a [R]) -> Self {
        Self { factors: if self.shape.is_cosine != 0 { factors } else { &[] }, ..self }
    }

    #[inline]
    pub(crate) fn read(&self, row: usize, into: &mut [R]) {
        let stored = VALUE_TYPES[self.shape.dtype as usize].0;
        widen(stored, &self.values[row * self.dims * stored.size()..], into);
        if let Some(&factor) = self.factors.get(row) {
            into.iter_mut().for_each(|value| *value = *value * factor);
        }
    }

    pub(crate) fn new_row(&self) -> Vec<R> {
        vec![R::of(0.0); self.dims]
    }
}
