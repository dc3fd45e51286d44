//! Opening a binary file: its header gives the layout, which its length must match.

use std::cmp::Ordering;
use std::path::Path;

use super::layout::{Layout, Order};
use crate::encoding::Encoding;
use crate::error::{Error, Result};
use crate::input::Input;
use crate::npy::{Header, element_count};
use crate::raw_format::RawFormat;
use crate::spool::Spool;
use crate::store::Store;

/// Bytes of a stream that are copied at a time.
const BLOCK: usize = 128 << 10;

/// A stream is followed to this many times its declared length, which is what wider values would explain.
const MAX_EXCESS: u64 = 8;

pub(super) fn open_npy(path: &Path, mut input: Input) -> Result<(Layout, Store)> {
    let fail = |cause| Error::new(path, cause);
    let Header { encoding, fortran_order, shape, length: start } =
        Header::read(|bytes, count| input.append(bytes, count), Encoding::parse).map_err(fail)?;
    element_count(&shape, encoding.size).map_err(fail)?;
    let (rows, dims) = match shape[..] {
        [rows] => (rows, 1),
        [rows, dims] => (rows, dims),
        _ => return Err(fail(format!("the array has shape {shape:?}, but a point set has one or two axes"))),
    };
    let order = if fortran_order && rows > 1 && dims > 1 { Order::Columns } else { Order::Packed };
    let layout = Layout::new(rows, dims.into(), encoding, order).map_err(fail)?;
    let (store, length) = attach(path, input, start, &layout)?;
    check_length(path, &layout, length)?;
    Ok((layout, store))
}

pub(super) fn open_raw(path: &Path, format: RawFormat, mut input: Input) -> Result<(Layout, Store)> {
    let head = input.head().to_vec();
    let file_length = input.length();
    let advise = |error: Error, length| error.with_hint(format.suggest(&head, length));
    let fail = |cause| advise(Error::new(path, cause), file_length);

    let (rows, dims) = match format.family.shape(&head) {
        Some(shape) => shape,
        None if head.is_empty() => return Err(Error::new(path, "the file is empty, so it has no rows")),
        None => return Err(fail("the file ends inside its header".to_owned())),
    };
    let order = if rows.is_some() { Order::Packed } else { Order::Prefixed };
    let encoding = Encoding::little_endian(format.dtype);
    let mut layout = Layout::new(rows.unwrap_or(1), dims.into(), encoding, order).map_err(fail)?;
    // Where the length alone gives the rows, there may be any number until it is known.
    layout.rows = rows.unwrap_or(u64::MAX / layout.stride());

    let start = input.append(&mut Vec::new(), format.family.header_bytes()).map_err(fail)? as u64;
    let (store, length) = attach(path, input, start, &layout)?;
    if let (None, Some(length)) = (rows, length) {
        layout.rows = length.div_ceil(layout.stride()).max(1);
    }
    check_length(path, &layout, length)
        .map_err(|error| advise(error, length.map(|length| start + length)))?;
    Ok((layout, store))
}

/// The data after the `start` bytes that have been read, and its length: `None` if a stream is far too long.
fn attach(path: &Path, mut input: Input, start: u64, layout: &Layout) -> Result<(Store, Option<u64>)> {
    if let Some((file, length)) = input.plain_file() {
        return Ok((Store::File { file, start }, Some(length.saturating_sub(start))));
    }
    if layout.order != Order::Prefixed {
        input.require_room(layout.rows, layout.stride(), "rows").map_err(|cause| Error::new(path, cause))?;
    }
    let mut spool = Spool::new(path);
    let mut block = Vec::new();
    let mut length = 0;
    // Reading to the end also verifies a gzip checksum.
    while length <= layout.length().saturating_mul(MAX_EXCESS) {
        block.clear();
        let outcome = input.append(&mut block, BLOCK);
        length += block.len() as u64;
        match outcome {
            Ok(0) => return Ok((spool.finish()?, Some(length))),
            Ok(_) if length <= layout.length() => spool.write(&block)?,
            Ok(_) => {}
            Err(cause) if length >= layout.length() => return Err(Error::new(path, cause)),
            Err(cause) => return Err(Error::at_row(path, layout.first_incomplete_row(length), cause)),
        }
    }
    Ok((spool.finish()?, None))
}

fn check_length(path: &Path, layout: &Layout, length: Option<u64>) -> Result<()> {
    let Layout { rows, dims, .. } = layout;
    let length = length.unwrap_or(u64::MAX);
    let needed = layout.length();
    match length.cmp(&needed) {
        Ordering::Equal => Ok(()),
        Ordering::Less => {
            let stride = layout.stride();
            let cause = match layout.order {
                Order::Prefixed => {
                    format!("the file ends after {} of the row's {stride} bytes", length % stride)
                }
                _ => format!(
                    "the file ends after {length} of the {needed} bytes of its {rows} x {dims} values"
                ),
            };
            Err(Error::at_row(path, layout.first_incomplete_row(length), cause))
        }
        Ordering::Greater => Err(Error::new(
            path,
            format_args!("more data follows the {rows} x {dims} values that the header declares"),
        )),
    }
}
