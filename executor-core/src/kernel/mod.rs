//! Kernels: their sources, their arguments and their launch shapes.

mod arg;
mod definition;
mod grid;
mod host;
mod loaded;
mod rust;
mod signature;
mod type_code;

pub use arg::Arg;
pub use definition::{Kernel, Variant};
pub use grid::Grid;
pub use host::{HostArgs, HostFn};
pub use loaded::LoadedKernel;
pub(crate) use rust::RustKernel;
pub(crate) use signature::Signatures;
