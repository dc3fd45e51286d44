//! What a few products tell of a matrix.

use wakeline_algorithms::Random;
use wakeline_core::comm::ReduceOp;
use wakeline_core::lang::{Item, helper, kernel};
use wakeline_core::{Error, Kernel, Result};

use crate::device_csr::SetUp;
use crate::fused::{Factors, Sweeper, kernels};
use crate::reducer::Reducer;
use crate::scalar::{Precision, term};
use crate::{DistributedMatrix, Jacobi, Scalar};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Diagonal {
    OneSign,
    BothSigns,
    HasZeros,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Properties {
    pub(super) rows: u64,
    pub(super) is_symmetric: bool,
    pub(super) diagonal: Diagonal,
}

/// Sums the terms of u·Av − v·Au, and the squares of those of u·Av.
#[helper]
fn compare_products<T: Scalar>(_: Factors<T>, [u, av, v, au]: [T; 4], _: [T; 0]) -> ([T; 0], [f64; 2]) {
    ([], [term(u, av) - term(v, au), term(u, av) * term(u, av)])
}

kernels! { sweeps: compare_products<4, 0, 2>; }

/// Two random vectors, scaled so that small rows count as much as large ones.
#[kernel]
fn draw_probes<T: Scalar>(
    _: Item,
    #[each] global: &u64,
    #[each] diagonal: &T,
    #[each] u: &mut T,
    #[each] v: &mut T,
) {
    let scale = if *diagonal == T::ZERO { 1.0 } else { 1.0 / diagonal.cast::<f64>().abs().sqrt() };
    *u = (scale * (2.0 * Random::new(1).uniform::<f64>(*global) - 1.0)).cast();
    *v = (scale * (2.0 * Random::new(2).uniform::<f64>(*global) - 1.0)).cast();
}

impl Properties {
    /// The matrix is square. It is a collective.
    pub(super) async fn of<T: Scalar>(a: &mut DistributedMatrix<T>) -> Result<Self> {
        let diagonal = match Jacobi::new(a).await {
            Ok(jacobi) if jacobi.has_both_signs => Diagonal::BothSigns,
            Ok(_) => Diagonal::OneSign,
            Err(Error::InvalidArgument(_)) => Diagonal::HasZeros,
            Err(error) => return Err(error),
        };
        Ok(Self { rows: a.row_partition().len(), is_symmetric: is_symmetric(a).await?, diagonal })
    }

    /// Whether it looks definite, as far as its diagonal tells.
    pub(super) fn suits_cg(&self) -> bool {
        self.is_symmetric && self.diagonal == Diagonal::OneSign
    }

    /// A phrase that follows "the matrix".
    pub(super) fn describe(&self) -> String {
        let symmetry = if self.is_symmetric { "is symmetric" } else { "is not symmetric" };
        let diagonal = match self.diagonal {
            Diagonal::OneSign => "a diagonal of one sign",
            Diagonal::BothSigns => "both signs on its diagonal",
            Diagonal::HasZeros => "zeros on its diagonal",
        };
        format!("{symmetry}, with {} rows and {diagonal}", self.rows)
    }
}

/// The matrix is square. It is a collective.
pub(crate) async fn is_symmetric<T: Scalar>(a: &mut DistributedMatrix<T>) -> Result<bool> {
    let set_up = SetUp::new(a.comm())?;
    let SetUp { comm, queue } = &set_up;
    let device = comm.device();
    let len = a.local_rows();
    let new = || queue.alloc(len);
    let [mut u, mut v, mut au, mut av] = [new()?, new()?, new()?, new()?];
    let globals = set_up.globals(a.row_partition(), &[]).await?;
    draw_probes::load(device).await?.launch(queue, &globals, &a.diagonal, &mut u, &mut v)?;
    a.apply(queue, &u, &mut au)?;
    a.apply(queue, &v, &mut av)?;

    let mut sweeper = Sweeper::new(device, len)?;
    let sweep = Kernels::load(device).await?.compare_products;
    sweeper.run(queue, &sweep, [&u, &av, &v, &au].map(Into::into), [], [0.0; 2], false)?;
    let mut sums = queue.alloc(2)?;
    let partials = sweeper.partials.slice(..2 * sweeper.groups)?;
    Reducer::for_set_up(comm).await?.total(queue, ReduceOp::Sum, partials, (&mut sums).into())?;
    let sums = queue.download(&sums)?.await?;
    let tolerance = if Precision::of::<T>() == Precision::Single { 1e-5 } else { 1e-8 };
    Ok(sums[0].abs() <= tolerance * sums[1].sqrt())
}

pub(crate) fn definitions<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok([vec![draw_probes::<T>::definition()?], Kernels::<T>::definitions()?].concat())
}
