//! Opening a `.npy` file so that its elements lie in C order and can be read by position.

use std::path::Path;

use super::{Values, fortran};
use crate::encoding::Encoding;
use crate::error::Result;
use crate::input::Input;
use crate::npy::{Elements, Header};
use crate::spool::Spool;
use crate::store::Store;

pub(super) fn open(path: &Path, input: Input) -> Result<(Vec<u64>, Values)> {
    let plain_file = input.plain_file();
    let mut elements = Elements::open_with(input, Encoding::parse_exact)?;
    let mut store = match plain_file {
        Some((file, _)) => Store::File { file, start: elements.header.length },
        None => {
            let mut spool = Spool::new(path);
            elements.read(0..elements.count, |bytes| spool.write(bytes))?;
            spool.finish()?
        }
    };
    let Header { encoding, fortran_order, shape, .. } = elements.finish()?;
    if fortran_order {
        store = fortran::to_c_order(path, store, &shape, encoding.size, fortran::TILE_BYTES)?;
    }
    Ok((shape, Values::Packed(encoding, store)))
}
