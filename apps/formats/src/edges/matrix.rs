//! The edges of an adjacency matrix.

use super::{Edge, EdgeList, Listing, check_weight};
use crate::error::{Error, Result};
use crate::id::MAX_ID;
use crate::lines::Lines;
use crate::matrix_market::triangles::retain;
use crate::share::Share;
use crate::{Entry, InputFile, MatrixMarket};

pub(super) fn read(file: &InputFile, share: Share, lines: Lines, edges: &mut EdgeList) -> Result<Listing> {
    file.allow_only(&["--undirected", "--num-nodes"], "a Matrix Market file")?;
    let path = file.path();
    let matrix = MatrixMarket::from_lines(lines)?;
    let rows = matrix.rows();
    let cols = matrix.columns();
    let is_array = matrix.is_array();
    let fail = |cause| Err(Error::at_line(path, matrix.size_line(), cause));
    if rows != cols {
        return fail(format!("the matrix of a graph must be square, not {rows} x {cols}"));
    }
    if rows > MAX_ID + 1 {
        return fail(format!("{rows} nodes are too many: the limit is 2^63"));
    }
    edges.nodes = Some(rows);
    edges.entries = Some(matrix.entries());
    let with_weights = edges.weights.is_some();
    let triangles = matrix.read_as(
        share,
        |Entry { row, column, value }, origin| {
            let weight = if with_weights { check_weight(value)? } else { value };
            // An array lists every cell, so only a zero can say that there is no edge.
            let is_edge = !is_array || value != 0.0;
            Ok(is_edge.then_some(Edge { source: row, target: column, id: origin.number, weight }))
        },
        |task| edges.append(task),
    )?;
    let entry = |at| {
        let Edge { source, target, weight, .. } = edges.get(at);
        Entry { row: source, column: target, value: weight }
    };
    // Without weights, the triangles need only list a pair equally often.
    let value_of = |entry: Entry| if with_weights { entry.value } else { 1.0 };
    if let Some(triangles) = triangles
        && let Some(kept) = triangles.kept(path, edges.ids.len(), entry, value_of)?
    {
        edges.has_listed_reverses = kept.contains(&false);
        for column in [&mut edges.sources, &mut edges.targets, &mut edges.ids] {
            retain(column, &kept);
        }
        edges.weights.iter_mut().for_each(|weights| retain(weights, &kept));
    }
    Ok(Listing::plain())
}
