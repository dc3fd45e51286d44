//! What a matrix and a solver compile in the background while they are set up.
//!
//! Each step of a set-up loads its own kernels, so one that is missing here only makes a first run slower.

use wakeline_algorithms::Gather;
use wakeline_core::Preload;
use wakeline_core::comm::Communicator;

use crate::block::kernel_lists;
use crate::preconditioner::{jacobi_kernels, preload_multigrid};
use crate::vector::space;
use crate::{Method, PreconditionerKind, Scalar, device_csr, reducer, solver};

/// Starts what the set-up of most matrices needs on these ranks.
pub(crate) fn for_matrix<T: Scalar>(comm: &Communicator) -> Preload {
    let preload = device_csr::preload_rows::<T>(comm.device().preload())
        .with(Gather::<u32>::load)
        .with_kernels(kernel_lists::for_slices::<T>);
    if comm.size() == 1 {
        return preload;
    }
    device_csr::preload_ghosts::<T>(preload).with_kernels(kernel_lists::for_ghosts::<T>)
}

/// Adds what a solve with this method needs.
pub(crate) fn add_solver<T: Scalar>(preload: Preload, method: Method) -> Preload {
    solver::preload::<T>(preload, method).with_kernels(reducer::kernels).with_kernels(space::kernels::<T>)
}

/// Adds what a preconditioner's set-up needs, for those that have many kernels.
pub(crate) fn add_preconditioner<T: Scalar>(preload: Preload, kind: PreconditionerKind) -> Preload {
    match kind {
        PreconditionerKind::Multigrid => preload_multigrid::<T>(preload).with_kernels(jacobi_kernels::<T>),
        PreconditionerKind::Jacobi | PreconditionerKind::Chebyshev(_) => {
            preload.with_kernels(jacobi_kernels::<T>)
        }
        _ => preload,
    }
}
