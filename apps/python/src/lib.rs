//! `wakeline._native`, on which the Python package is built.
//!
//! The Python side checks arguments and converts arrays with their own library. This side takes and lends memory by DLPack, and runs
//! the apps' futures. `python/wakeline/_native.pyi` lists what it offers.
// Only Python can load it, so its tests are in Python, and a test binary has nothing to link.
#![cfg(not(test))]

mod device;
mod errors;
mod export;
mod interpreter;
mod kmeans;
#[cfg(feature = "mpi")]
mod mpi;
mod rank;
mod sampling;
mod solver;
mod tensor;
mod waiting;
mod workers;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::device::{Device, devices, select};
    #[pymodule_export]
    use crate::interpreter::shut_down;
    #[pymodule_export]
    use crate::kmeans::{Model, Points, fit};
    #[cfg(feature = "mpi")]
    #[pymodule_export]
    use crate::mpi::Mpi;
    #[pymodule_export]
    use crate::rank::Rank;
    #[pymodule_export]
    use crate::sampling::{Epoch, Features, Graph};
    #[pymodule_export]
    use crate::solver::Solver;
    #[pymodule_export]
    use crate::tensor::Tensor;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
