//! Preconditioners that factor a part of the matrix, or all of it, on the host.

mod direct;
mod host_matrix;
mod incomplete;
mod subdomain;
mod threshold;
mod triangle;

pub use direct::Lu;
pub(crate) use direct::SINGULAR;
pub use incomplete::{Ilu, IluOptions};
pub(super) use triangle::kernels;
