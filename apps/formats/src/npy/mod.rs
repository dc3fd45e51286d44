//! NumPy's `.npy` and `.npz` files.

mod archive;
mod array_writer;
mod elements;
mod header;
mod reader;
mod writer;

pub use archive::NpzWriter;
pub use array_writer::ArrayWriter;
pub(crate) use elements::Elements;
pub(crate) use header::{Header, MAGIC, element_count};
pub(crate) use reader::read;
pub use writer::{NpyElement, NpyWriter, write_npy};
