//! Reading a whole array as real or complex `f64`.

use super::elements::Elements;
use super::header::Header;
use crate::dense::{Dense, zeros};
use crate::encoding::Encoding;
use crate::error::{Error, Result};
use crate::host_memory::reserve;
use crate::input::Input;
use crate::scalar::Scalar;

pub(crate) fn read<V: Scalar>(input: Input) -> Result<Dense<V>> {
    let path = &input.path().to_owned();
    let parse_encoding = if V::IS_COMPLEX { Encoding::parse_exact } else { Encoding::parse };
    let mut elements = Elements::open_with(input, parse_encoding)?;
    let encoding = elements.header.encoding;
    let mut values = Vec::new();
    elements.read(0..elements.count, |bytes| {
        reserve(&mut values, bytes.len() / encoding.size).map_err(|cause| Error::new(path, cause))?;
        V::decode(&encoding, bytes, &mut values);
        Ok(())
    })?;
    let Header { fortran_order, shape, .. } = elements.finish()?;

    if fortran_order && shape.len() > 1 {
        let mut reordered = zeros(path, values.len())?;
        to_c_order(&shape, &values, &mut reordered);
        values = reordered;
    }
    values.shrink_to_fit();
    Ok(Dense { shape, values })
}

/// Copies an array whose first axis varies fastest into one whose last axis does.
fn to_c_order<V: Copy>(shape: &[u64], source: &[V], target: &mut [V]) {
    let strides: Vec<u64> = (0..shape.len()).map(|axis| shape[..axis].iter().product()).collect();
    let mut index = vec![0; shape.len()];
    let mut offset = 0;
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
