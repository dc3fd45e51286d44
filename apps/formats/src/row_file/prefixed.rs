//! Reading rows that each start with their count of values.

use super::layout::Layout;
use crate::raw_format::COUNT_BYTES;
use crate::store::{Fault, Store};

/// The most bytes that are buffered, so that they are still in the cache when they are copied.
const BUFFER_BYTES: usize = 256 << 10;

/// Fills `out`, which is whole rows that the file has. The values are as wide as they are stored.
pub(super) fn read(layout: &Layout, store: &Store, first_row: u64, out: &mut [u8]) -> Result<(), Fault> {
    let row_bytes = layout.row_bytes();
    let stride = layout.stride() as usize;
    let batch = (BUFFER_BYTES / stride).min(out.len() / row_bytes);
    let mut offset = first_row * layout.stride();
    if batch == 0 {
        // A row is longer than the buffer, so a second call for its count costs little.
        for row in out.chunks_mut(row_bytes) {
            let mut count = [0; COUNT_BYTES];
            store.read(offset, &mut count)?;
            check_count(layout, count, offset)?;
            store.read(offset + COUNT_BYTES as u64, row)?;
            offset += layout.stride();
        }
    } else {
        let mut buffer = vec![0; batch * stride];
        for rows in out.chunks_mut(batch * row_bytes) {
            let stored = &mut buffer[..rows.len() / row_bytes * stride];
            store.read(offset, stored)?;
            for (row, stored) in rows.chunks_mut(row_bytes).zip(stored.chunks(stride)) {
                check_count(layout, stored.as_chunks().0[0], offset)?;
                row.copy_from_slice(&stored[COUNT_BYTES..]);
                offset += layout.stride();
            }
        }
    }
    layout.encoding.convert(out);
    Ok(())
}

fn check_count(layout: &Layout, count: [u8; COUNT_BYTES], offset: u64) -> Result<(), Fault> {
    let count = i32::from_le_bytes(count);
    let dims = layout.dims;
    if usize::try_from(count) == Ok(dims) {
        return Ok(());
    }
    let cause = format!("the row declares {count} values, but the first has {dims}: is the extension right?");
    Err(Fault { offset, cause })
}
