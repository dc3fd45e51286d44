//! What an [`AutoSolver`](super::AutoSolver) may choose, and what it is told.

use std::fmt;

use wakeline_core::{Device, Preload, Result};

use super::properties;
use crate::preconditioner::jacobi_kernels;
use crate::preload::{add_preconditioner, add_solver};
use crate::{IluOptions, Method, MultigridOptions, Options, Scalar};

/// One of the crate's preconditioners. It displays as the command's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PreconditionerKind {
    /// No preconditioner.
    None,
    /// [`Jacobi`](crate::Jacobi).
    Jacobi,
    /// [`BlockJacobi`](crate::BlockJacobi), with blocks of this many rows.
    BlockJacobi(usize),
    /// [`Chebyshev`](crate::Chebyshev), with this many terms.
    Chebyshev(usize),
    /// [`Multigrid`](crate::Multigrid).
    Multigrid,
    /// [`Ilu`](crate::Ilu). Under a method that needs symmetry, it is incomplete Cholesky.
    Ilu,
    /// [`Lu`](crate::Lu).
    Lu,
}

impl fmt::Display for PreconditionerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Jacobi => "jacobi",
            Self::BlockJacobi(_) => "block-jacobi",
            Self::Chebyshev(_) => "chebyshev",
            Self::Multigrid => "multigrid",
            Self::Ilu => "ilu",
            Self::Lu => "lu",
        })
    }
}

/// The options of an [`AutoSolver`](super::AutoSolver). All ranks must give the same.
#[derive(Clone, Debug)]
pub struct AutoOptions<'a, T: Scalar> {
    pub(super) solver: Options,
    pub(super) method: Option<Method>,
    pub(super) preconditioner: Option<PreconditionerKind>,
    pub(super) multigrid: MultigridOptions<'a, T>,
    pub(super) ilu: IluOptions,
}

impl<T: Scalar> Default for AutoOptions<'_, T> {
    fn default() -> Self {
        Self {
            solver: Options::default(),
            method: None,
            preconditioner: None,
            multigrid: MultigridOptions::default(),
            ilu: IluOptions::default(),
        }
    }
}

impl<'a, T: Scalar> AutoOptions<'a, T> {
    /// Starts to compile what a solve with these options will most likely need. A program that calls it before it builds its matrix has a
    /// quicker first run on a GPU. [`AutoSolver::new`](super::AutoSolver::new) calls it too.
    pub fn preload(&self, device: &Device) -> Preload {
        let mut preload = add_solver::<T>(device.preload(), self.method.unwrap_or(Method::Cg));
        if self.method.is_none() || self.preconditioner.is_none() {
            preload = preload.with_kernels(properties::definitions::<T>).with_kernels(jacobi_kernels::<T>);
        }
        match self.preconditioner {
            Some(kind) => add_preconditioner::<T>(preload, kind),
            None => preload,
        }
    }

    /// Gives the tolerances and the other options of each solve. The limit on iterations is for all attempts together.
    ///
    /// [`Options::default`] leaves the method to be chosen, and [`Options::new`] names it, as [`method`](Self::method) does.
    #[must_use]
    pub fn solver(self, solver: Options) -> Self {
        let method = if solver.is_method_named { Some(solver.method) } else { self.method };
        Self { solver, method, ..self }
    }

    /// Leaves only the preconditioner to choose.
    #[must_use]
    pub fn method(self, method: Method) -> Self {
        Self { method: Some(method), ..self }
    }

    /// Leaves only the method to choose.
    #[must_use]
    pub fn preconditioner(self, preconditioner: PreconditionerKind) -> Self {
        Self { preconditioner: Some(preconditioner), ..self }
    }

    /// Gives the options that multigrid gets if it is chosen.
    #[must_use]
    pub fn multigrid(self, multigrid: MultigridOptions<'a, T>) -> Self {
        Self { multigrid, ..self }
    }

    /// Gives the options that the incomplete factors get if they are chosen.
    #[must_use]
    pub fn ilu(self, ilu: IluOptions) -> Self {
        Self { ilu, ..self }
    }

    /// For ranks to compare. The parts compare their other options when they are made.
    pub(super) fn words(&self) -> [u64; 3] {
        let (kind, size) = match self.preconditioner {
            None => (0, 0),
            Some(PreconditionerKind::None) => (1, 0),
            Some(PreconditionerKind::Jacobi) => (2, 0),
            Some(PreconditionerKind::BlockJacobi(rows)) => (3, rows),
            Some(PreconditionerKind::Chebyshev(degree)) => (4, degree),
            Some(PreconditionerKind::Multigrid) => (5, 0),
            Some(PreconditionerKind::Ilu) => (6, 0),
            Some(PreconditionerKind::Lu) => (7, 0),
        };
        [self.method.map_or(u64::MAX, |method| method as u64), kind, size as u64]
    }

    /// A bad option must not pass for a preconditioner that does not suit the matrix.
    pub(super) fn check(&self) -> Result<()> {
        self.solver.check()?;
        self.ilu.check()
    }
}
