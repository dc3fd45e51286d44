//! NumPy's `.npy` files.

mod header;
mod reader;
mod writer;

pub(crate) use header::MAGIC;
pub(crate) use reader::read;
pub use writer::{NpyElement, NpyWriter, write_npy};
