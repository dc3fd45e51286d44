//! NumPy's `.npy` files.

mod header;
mod reader;
mod writer;

pub(crate) use header::{Header, MAGIC, element_count};
pub(crate) use reader::read;
pub use writer::{NpyElement, NpyWriter, write_npy};
