//! Kernels: their sources and their arguments.

mod arg;
mod definition;
mod known;
mod loaded;
mod rust;
mod signature;
mod type_code;

pub use arg::Arg;
pub use definition::{Kernel, Variant};
pub(crate) use known::KnownKernels;
pub use loaded::LoadedKernel;
pub(crate) use rust::RustKernel;
pub(crate) use signature::Signatures;
