//! The edges in a `.npy` array. A share is a range of them.

use std::path::Path;

use super::lookalikes::is_small_adjacency;
use super::{EdgeList, check_weight};
use crate::error::{Error, Parsed, Result};
use crate::id::Exact;
use crate::input::Input;
use crate::npy::Elements;
use crate::share::{Share, append, reserve};
use crate::{DType, InputFile, read_dense};

/// How the edges lie in an array.
#[derive(Clone, Copy, Debug)]
pub(super) struct EdgeLayout {
    pub(super) count: u64,
    /// A source, a target and perhaps a weight.
    pub(super) fields: u64,
    /// Whether an edge's fields are stored together. If not, all sources come first.
    pub(super) is_interleaved: bool,
}

pub(super) fn check_options(file: &InputFile) -> Result<()> {
    file.allow_only(&["--undirected", "--directed", "--num-nodes"], "a .npy file")
}

/// Reads the header, and refuses an array that may not be edges.
pub(super) fn open(input: Input, with_weights: bool) -> Result<(Elements, EdgeLayout)> {
    let path = &input.path().to_owned();
    let can_reopen = input.is_regular();
    let fail = |cause| Error::new(path, cause);
    let elements = Elements::open(input)?;
    elements.refuse_booleans()?;
    let shape = &elements.header.shape;
    let (count, fields, in_rows) = match shape[..] {
        [0] => (0, 2, true),
        [2, 2 | 3] if !(can_reopen && is_surely_in_rows(path)?) => {
            let cause = "its rows or its columns may be the edges: save so few edges as text";
            return Err(fail(format!("the shape {shape:?} is ambiguous, as {cause}")));
        }
        [3, 3] if can_reopen && is_small_adjacency(read_dense(path)?.values()) => {
            let cause =
                "the array may be an adjacency matrix or three edges: save it as Matrix Market or as text";
            return Err(fail(cause.into()));
        }
        [count, fields @ (2 | 3)] => (count, fields, true),
        [2, count] => (count, 2, false),
        _ => return Err(fail(format!("the array has shape {shape:?}, but edges are E x 2, E x 3 or 2 x E"))),
    };
    if with_weights && fields == 2 && count > 0 {
        return Err(fail(format!("the array of shape {shape:?} has no weights: save it as E x 3")));
    }
    let is_interleaved = in_rows != elements.header.fortran_order;
    Ok((elements, EdgeLayout { count, fields, is_interleaved }))
}

pub(super) fn read(share: Share, input: Input, edges: &mut EdgeList) -> Result<()> {
    let path = &input.path().to_owned();
    let fail = |cause| Error::new(path, cause);
    let (mut elements, EdgeLayout { count, fields, is_interleaved }) = open(input, edges.weights.is_some())?;
    let encoding = elements.header.encoding;

    // The runs of elements to read, each with the fields that take turns in it.
    let [start, end] = share.bounds(count);
    let runs = if is_interleaved {
        vec![(start * fields..end * fields, 0..fields)]
    } else {
        (0..fields).map(|field| (field * count + start..field * count + end, field..field + 1)).collect()
    };
    // Faults are met in the order of storage, but only the first by edge is the same for any number of parts.
    let mut first_fault: Option<(u64, String)> = None;
    for (run, turns) in runs {
        let mut edge = start;
        let mut field = turns.start;
        elements.read(run, |bytes| {
            let batch = (bytes.len() / encoding.size).div_ceil((turns.end - turns.start) as usize);
            turns.clone().try_for_each(|field| make_room(edges, field, batch)).map_err(fail)?;
            encoding.for_each_exact(bytes, |element| {
                if first_fault.as_ref().is_none_or(|(first, _)| edge < *first)
                    && let Err(cause) = push(edges, field, element)
                {
                    first_fault = Some((edge, cause));
                }
                (edge, field) =
                    if field + 1 < turns.end { (edge, field + 1) } else { (edge + 1, turns.start) };
            });
            Ok(())
        })?;
    }
    elements.finish()?;
    if let Some((edge, cause)) = first_fault {
        return Err(fail(format!("edge {edge}: {cause}")));
    }
    append(&mut edges.ids, (0..edges.sources.len()).map(|index| start + index as u64)).map_err(fail)
}

/// Whether the columns of a 2 × 2 or 2 × 3 array are the same edges as its rows, or cannot be edges.
fn is_surely_in_rows(path: &Path) -> Result<bool> {
    let array = read_dense(path)?;
    let as_id = |value| Exact::Float(value, DType::F64).to_id("id");
    Ok(match *array.values() {
        [_, above, below, _] => above == below && as_id(above).is_ok(),
        [_, _, first, _, _, second] => first.fract() != 0.0 || second.fract() != 0.0,
        _ => false,
    })
}

fn make_room(edges: &mut EdgeList, field: u64, more: usize) -> Parsed<()> {
    match (field, &mut edges.weights) {
        (0, _) => reserve(&mut edges.sources, more),
        (1, _) => reserve(&mut edges.targets, more),
        (_, Some(weights)) => reserve(weights, more),
        (_, None) => Ok(()),
    }
}

#[inline]
fn push(edges: &mut EdgeList, field: u64, element: Exact) -> Parsed<()> {
    match (field, &mut edges.weights) {
        (0, _) => edges.sources.push(element.to_id("source id")?),
        (1, _) => edges.targets.push(element.to_id("target id")?),
        (_, Some(weights)) => weights.push(check_weight(element.to_f64())?),
        (_, None) => {}
    }
    Ok(())
}
