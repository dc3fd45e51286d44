//! Reading a whole array as `f64`.

use super::header::{Header, element_count};
use crate::dense::{Dense, zeros};
use crate::error::{Error, OUT_OF_MEMORY, Result};
use crate::input::Input;

/// Elements that are read and converted at a time.
const BATCH: u64 = 1 << 15;

pub(crate) fn read(mut input: Input) -> Result<Dense> {
    let path = &input.path().to_owned();
    let Header { dtype, fortran_order, shape, length } =
        Header::read(&mut input).map_err(|cause| Error::new(path, cause))?;
    let count = element_count(&shape, dtype.size).map_err(|cause| Error::new(path, cause))?;

    // An error at the first row that lacks a value, when `present` values, fewer than `count`, are there.
    let fail = |present: u64, cause: String| {
        let rows = shape.first().copied().unwrap_or(1);
        let row = if fortran_order { present.saturating_sub(count - rows) } else { present / (count / rows) };
        Error::at_row(path, row, cause)
    };
    let cut_off = |present| fail(present, format!("the file ends after {present} of its {count} values"));
    let stored = input.length().map(|total| total.saturating_sub(length) / dtype.size as u64);
    if let Some(stored) = stored.filter(|&stored| stored < count) {
        return Err(cut_off(stored));
    }

    let (mut values, mut bytes) = (Vec::new(), Vec::new());
    while (values.len() as u64) < count {
        let wanted = BATCH.min(count - values.len() as u64) as usize;
        bytes.clear();
        let outcome = input.append(&mut bytes, wanted * dtype.size);
        values.try_reserve(wanted).map_err(|_| Error::new(path, OUT_OF_MEMORY))?;
        dtype.widen(&mut bytes, &mut values);
        let present = values.len() as u64;
        if outcome.map_err(|cause| fail(present.min(count - 1), cause))? < wanted * dtype.size {
            return Err(cut_off(present));
        }
    }
    // Reading to the end also verifies a gzip checksum.
    if input.append(&mut bytes, 1).map_err(|cause| Error::new(path, cause))? > 0 {
        return Err(Error::new(path, format_args!("more data follows the array of shape {shape:?}")));
    }

    if fortran_order && shape.len() > 1 {
        let mut reordered = zeros(path, values.len())?;
        to_c_order(&shape, &values, &mut reordered);
        values = reordered;
    }
    values.shrink_to_fit();
    Ok(Dense { shape, values })
}

/// Copies an array whose first axis varies fastest into one whose last axis does.
fn to_c_order(shape: &[u64], source: &[f64], target: &mut [f64]) {
    let strides: Vec<u64> = (0..shape.len()).map(|axis| shape[..axis].iter().product()).collect();
    let (mut index, mut offset) = (vec![0; shape.len()], 0);
    for value in target {
        *value = source[offset as usize];
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            offset += strides[axis];
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
            offset -= strides[axis] * shape[axis];
        }
    }
}
