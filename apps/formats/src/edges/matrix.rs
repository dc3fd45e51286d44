//! The edges of an adjacency matrix.

use super::{Edge, EdgeList, check_weight};
use crate::error::{Error, Result};
use crate::id::MAX_ID;
use crate::lines::Lines;
use crate::share::Share;
use crate::{Entry, MatrixMarket};

pub(super) fn read(share: Share, lines: Lines, edges: &mut EdgeList) -> Result<()> {
    let path = &lines.path().to_owned();
    let matrix = MatrixMarket::from_lines(lines)?;
    let (rows, cols, is_array) = (matrix.rows(), matrix.columns(), matrix.is_array());
    let fail = |cause| Err(Error::at_line(path, matrix.size_line(), cause));
    if rows != cols {
        return fail(format!("the matrix of a graph must be square, not {rows} x {cols}"));
    }
    if rows > MAX_ID + 1 {
        return fail(format!("{rows} nodes are too many: the limit is 2^63"));
    }
    edges.nodes = Some(rows);
    let with_weights = edges.weights.is_some();
    matrix.read_as(
        share,
        |Entry { row, column, value }, origin| {
            let weight = if with_weights { check_weight(value)? } else { value };
            // An array lists every cell, so only a zero can say that there is no edge.
            let is_edge = !is_array || value != 0.0;
            Ok(is_edge.then_some(Edge { source: row, target: column, id: origin.number, weight }))
        },
        |task| edges.append(task),
    )
}
