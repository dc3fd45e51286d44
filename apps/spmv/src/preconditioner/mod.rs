//! Approximate inverses.

mod block_jacobi;
mod chebyshev;
mod dense;
mod factored;
mod jacobi;
mod multigrid;
mod spectrum;

use wakeline_core::{Kernel, Queue, Result, View, ViewMut};

use crate::{Operator, Partition, Scalar, ensure};
pub use block_jacobi::BlockJacobi;
pub use chebyshev::Chebyshev;
pub(crate) use factored::SINGULAR;
pub use factored::{Ilu, IluOptions, Lu};
pub use jacobi::Jacobi;
pub(crate) use jacobi::{Signs, invert_with_signs};
pub(crate) use multigrid::preload as preload_multigrid;
pub use multigrid::{Level, Multigrid, MultigridOptions, rigid_body_modes};

/// A linear map M that is near the inverse of an operator. CG and MINRES need it symmetric and definite, and only flexible GMRES lets
/// it change between iterations.
pub trait Preconditioner<T: Scalar>: Send {
    /// Submits z = Mr on this rank's parts, without reading `z`. `a` is the operator that is being solved. All ranks call it together,
    /// and it is recorded as [`Operator::apply`] is.
    fn apply(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
    ) -> Result<()>;

    /// How its vectors are divided, if it knows. A solver then refuses, on all ranks, an operator that is divided otherwise.
    fn partition(&self) -> Option<&Partition> {
        None
    }

    /// If M is diagonal, this rank's part of that. A solver then multiplies by it within its other passes, and never calls `apply`.
    fn diagonal(&self) -> Option<View<'_, T>> {
        None
    }

    /// Whether one call of `apply` can stand for all. If not, as when it works on the host, a solver calls it in every iteration.
    fn can_be_replayed(&self) -> bool {
        true
    }

    /// As [`Operator::prepare_several`]. One that has a [`diagonal`](Self::diagonal) needs neither this nor the next.
    fn prepare_several(&mut self, _columns: usize) -> Result<bool> {
        Ok(false)
    }

    /// As [`Operator::apply_several`]. `a` has been prepared for as many columns.
    fn apply_several(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
        columns: usize,
    ) -> Result<()> {
        ensure!(columns == 1, "this preconditioner takes one vector at a time, and not {columns}");
        self.apply(queue, a, r, z)
    }
}

macro_rules! forward {
    ($($pointer:ty),*) => {$(
        impl<T: Scalar, M: Preconditioner<T> + ?Sized> Preconditioner<T> for $pointer {
            fn apply(&mut self, queue: &Queue, a: &mut dyn Operator<T>, r: View<'_, T>, z: ViewMut<'_, T>) -> Result<()> {
                (**self).apply(queue, a, r, z)
            }

            fn partition(&self) -> Option<&Partition> {
                (**self).partition()
            }

            fn diagonal(&self) -> Option<View<'_, T>> {
                (**self).diagonal()
            }

            fn can_be_replayed(&self) -> bool {
                (**self).can_be_replayed()
            }

            fn prepare_several(&mut self, columns: usize) -> Result<bool> {
                (**self).prepare_several(columns)
            }

            fn apply_several(
                &mut self,
                queue: &Queue,
                a: &mut dyn Operator<T>,
                r: View<'_, T>,
                z: ViewMut<'_, T>,
                columns: usize,
            ) -> Result<()> {
                (**self).apply_several(queue, a, r, z, columns)
            }
        }
    )*};
}
forward!(&mut M, Box<M>);

pub(crate) fn jacobi_kernels<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok([vec![jacobi::invert_diagonal::<T>::definition()?], jacobi::Kernels::<T>::definitions()?].concat())
}

pub(crate) fn kernels<T: Scalar>() -> Result<Vec<Kernel>> {
    let lists = [
        jacobi_kernels::<T>()?,
        chebyshev::Kernels::<T>::definitions()?,
        factored::kernels::<T>()?,
        spectrum::definitions::<T>()?,
    ];
    Ok(lists.concat())
}

/// The kernels that work in `f64` for any type of values.
pub(crate) fn untyped_kernels() -> Result<Vec<Kernel>> {
    multigrid::kernels()
}
