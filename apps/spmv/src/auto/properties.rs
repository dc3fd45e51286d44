//! What a few products tell of a matrix.

use wakeline_algorithms::Random;
use wakeline_core::lang::{Item, helper, kernel};
use wakeline_core::{Buffer, DeviceKind, Kernel, Result};

use crate::device_csr::SetUp;
use crate::fused::{Factors, Sweeper, kernels};
use crate::preconditioner::{Signs, invert_with_signs};
use crate::reducer::Reducer;
use crate::scalar::{Precision, term};
use crate::{DistributedMatrix, Scalar};

#[derive(Clone, Copy, Debug)]
pub(super) struct Properties {
    pub(super) rows: u64,
    pub(super) is_symmetric: bool,
    pub(super) diagonal: Signs,
    /// The inverse of the least Rayleigh quotient of D⁻¹A, over a constant and the diagonal to the power −½. It is the points along a
    /// side for the Laplacian of a grid, 1 for a diagonal matrix, and huge for a singular one.
    pub(super) depth: f64,
    /// Whether every rank's device is a GPU.
    pub(super) is_on_gpus: bool,
}

/// Sums the terms of u·Av − v·Au, and the squares of those of u·Av.
#[helper]
fn compare_products<T: Scalar>(_: Factors<T>, [u, av, v, au]: [T; 4], _: [T; 0]) -> ([T; 0], [f64; 2]) {
    ([], [term(u, av) - term(v, au), term(u, av) * term(u, av)])
}

/// Sums u·Au and u·Du.
#[helper]
fn weigh_product<T: Scalar>(_: Factors<T>, [u, au, d]: [T; 3], _: [T; 0]) -> ([T; 0], [f64; 2]) {
    ([], [term(u, au), term(u, d * u)])
}

kernels! { sweeps: compare_products<4, 0, 2>, weigh_product<3, 0, 2>; }

/// Two vectors, at random or smooth. All but the first smooth one are scaled, so that small rows count as much as large ones.
#[kernel]
fn draw_probes<T: Scalar>(
    _: Item,
    is_random: bool,
    #[each] global: &u64,
    #[each] diagonal: &T,
    #[each] u: &mut T,
    #[each] v: &mut T,
) {
    let scale = if *diagonal == T::ZERO { 1.0 } else { 1.0 / diagonal.cast::<f64>().abs().sqrt() };
    *u = T::ONE;
    *v = scale.cast();
    if is_random {
        *u = (scale * (2.0 * Random::new(1).uniform::<f64>(*global) - 1.0)).cast();
        *v = (scale * (2.0 * Random::new(2).uniform::<f64>(*global) - 1.0)).cast();
    }
}

impl Properties {
    /// The matrix is square. It is a collective.
    pub(super) async fn of<T: Scalar>(a: &mut DistributedMatrix<T>) -> Result<Self> {
        let is_gpu = a.comm().device().info().kind == DeviceKind::Gpu;
        let is_on_gpus = !a.comm().allgather_value(u8::from(is_gpu)).await?.contains(&0);
        let mut prober = Prober::new(a).await?;
        Ok(Self {
            is_on_gpus,
            rows: prober.a.row_partition().len(),
            diagonal: invert_with_signs(&prober.set_up, &prober.a.diagonal).await?.1,
            is_symmetric: prober.is_symmetric().await?,
            depth: prober.depth().await?,
        })
    }

    /// Whether it looks definite, as far as its diagonal tells.
    pub(super) fn suits_cg(&self) -> bool {
        self.is_symmetric && self.diagonal == Signs::One
    }

    /// A phrase that follows "the matrix", of which these are the properties of the real form if it `is_complex`.
    pub(super) fn describe(&self, is_complex: bool) -> String {
        let (rows, symmetric, its_diagonal) = if is_complex {
            (self.rows / 2, "Hermitian", "the real part of its diagonal")
        } else {
            (self.rows, "symmetric", "its diagonal")
        };
        let is = if self.is_symmetric { "is" } else { "is not" };
        let signs = match self.diagonal {
            Signs::One => "one sign",
            Signs::Both => "both signs",
            Signs::Unusable => "zeros",
        };
        format!("{is} {symmetric}, with {rows} rows and {signs} on {its_diagonal}")
    }
}

/// The matrix is square. It is a collective.
pub(crate) async fn is_symmetric<T: Scalar>(a: &mut DistributedMatrix<T>) -> Result<bool> {
    Prober::new(a).await?.is_symmetric().await
}

struct Prober<'a, T: Scalar> {
    a: &'a mut DistributedMatrix<T>,
    set_up: SetUp,
    sweeper: Sweeper<T>,
    sweeps: Kernels<T>,
    reducer: Reducer,
}

impl<'a, T: Scalar> Prober<'a, T> {
    async fn new(a: &'a mut DistributedMatrix<T>) -> Result<Self> {
        let set_up = SetUp::new(a.comm())?;
        Ok(Self {
            sweeper: Sweeper::new(set_up.device(), a.local_rows())?,
            sweeps: Kernels::load(set_up.device()).await?,
            reducer: Reducer::for_set_up(&set_up.comm).await?,
            set_up,
            a,
        })
    }

    /// u, Au, v and Av.
    async fn products(&mut self, is_random: bool) -> Result<[Buffer<T>; 4]> {
        let Self { a, set_up, .. } = self;
        let queue = &set_up.queue;
        let new = || queue.alloc(a.local_rows());
        let [mut u, mut au, mut v, mut av] = [new()?, new()?, new()?, new()?];
        let globals = set_up.globals(a.row_partition(), &[]).await?;
        draw_probes::load(set_up.device()).await?.launch(
            queue,
            is_random,
            &globals,
            &a.diagonal,
            &mut u,
            &mut v,
        )?;
        a.apply(queue, &u, &mut au)?;
        a.apply(queue, &v, &mut av)?;
        Ok([u, au, v, av])
    }

    async fn is_symmetric(&mut self) -> Result<bool> {
        let [u, au, v, av] = self.products(true).await?;
        let queue = &self.set_up.queue;
        self.sweeper.run(
            queue,
            &self.sweeps.compare_products,
            [&u, &av, &v, &au].map(Into::into),
            [],
            [0.0; 2],
            false,
        )?;
        let [difference, squares] = self.sweeper.sums(queue, &self.reducer).await?;
        let tolerance = if Precision::of::<T>() == Precision::Single { 1e-5 } else { 1e-8 };
        Ok(difference.abs() <= tolerance * squares.sqrt())
    }

    async fn depth(&mut self) -> Result<f64> {
        let [u, au, v, av] = self.products(false).await?;
        let queue = &self.set_up.queue;
        let mut depth = 0.0f64;
        for [vector, product] in [[&u, &au], [&v, &av]] {
            let inputs = [vector, product, &self.a.diagonal].map(Into::into);
            self.sweeper.run(queue, &self.sweeps.weigh_product, inputs, [], [0.0; 2], false)?;
            let [energy, mass] = self.sweeper.sums(queue, &self.reducer).await?;
            depth = depth.max(if energy / mass > 0.0 { mass / energy } else { f64::INFINITY });
        }
        Ok(depth)
    }
}

pub(crate) fn definitions<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok([vec![draw_probes::<T>::definition()?], Kernels::<T>::definitions()?].concat())
}
