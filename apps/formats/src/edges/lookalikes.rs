//! Other things in text that would pass for a list of edges.

use super::Edge;
use crate::id::parse_id;
use crate::number::parse_literal;

/// A first column that counts fewer rows than this may do so by chance.
const COUNTED_ROWS: u64 = 5;

const IF_EDGES: &str = "if these are edges, name their columns with --columns";

/// What the whole file's edges show.
#[derive(Clone, Copy)]
pub(super) struct Span {
    /// The highest of the ids after the first row.
    highest: u64,
    has_zero: bool,
    /// The least and the greatest source, and the same of the targets.
    ranges: [[u64; 2]; 2],
    /// Every source is the number of its edge.
    counts_rows: bool,
}

impl Span {
    pub(super) const EMPTY: Self =
        Self { highest: 0, has_zero: false, ranges: [[u64::MAX, 0]; 2], counts_rows: true };

    pub(super) fn note(&mut self, edges: &[Edge]) {
        for edge in edges {
            if edge.id > 0 {
                self.highest = self.highest.max(edge.source).max(edge.target);
                self.has_zero |= edge.source == 0 || edge.target == 0;
            }
            for (range, id) in self.ranges.iter_mut().zip([edge.source, edge.target]) {
                *range = [range[0].min(id), range[1].max(id)];
            }
            self.counts_rows &= edge.source == edge.id;
        }
    }

    /// Whether the range of the sources meets that of the targets.
    pub(super) fn ends_overlap(&self) -> bool {
        let [sources, targets] = self.ranges;
        sources[0] <= targets[1] && targets[0] <= sources[1]
    }
}

/// The start of a file whose columns no names explain.
pub(super) struct Opening {
    /// The cells of the first few rows, without row labels.
    pub(super) rows: Vec<Vec<Vec<u8>>>,
    /// The first row is known to be no header, or lies under one.
    pub(super) is_first_row_data: bool,
    /// There is no header, and the separator is one that pandas would use.
    pub(super) may_have_index: bool,
}

impl Opening {
    /// Why the file may be no list of `count` edges.
    pub(super) fn other_reading(&self, count: u64, span: &Span) -> Option<String> {
        let first = &self.rows[0];
        let width = first.len() as u64;
        let ids: Vec<_> = first.iter().map_while(|cell| parse_id(cell, "id").ok()).collect();
        let numbers =
            |row: &Vec<Vec<u8>>| row.iter().map(|cell| parse_literal(cell)).collect::<Option<Vec<_>>>();
        numbers(first)?;

        // Nodes are numbered from 0 or from 1, so the ids cannot include both 0 and their count.
        let counts = |nodes, edges| {
            !self.is_first_row_data
                && ids.len() == first.len()
                && edges > 0
                && edges == count - 1
                && (span.highest < nodes || (span.highest == nodes && !span.has_zero))
        };
        let has_numbered_header = ids.iter().copied().eq(0..width) && count == width + 1;
        let matrix =
            self.rows.iter().skip(has_numbered_header.into()).map(numbers).collect::<Option<Vec<_>>>();
        let is_adjacency = (count == width || has_numbered_header)
            && (width > 3 || matrix.is_some_and(|rows| is_small_adjacency(&rows.concat())));
        Some(match ids[..] {
            [nodes, edges] if counts(nodes, edges) => {
                "the counts of nodes and edges: give --header yes to skip it, or --header no if it is an edge"
                    .into()
            }
            [rows, columns, entries] if rows == columns && counts(rows, entries) => {
                "the size of a matrix: add a Matrix Market banner, or give --header no if it is an edge"
                    .into()
            }
            _ if is_adjacency => {
                format!("a row of an adjacency matrix: save it as Matrix Market, or {IF_EDGES}")
            }
            [_, _, _, _, ..] if count == 2 || count == 3 && width > 5 => {
                format!("the sources of a 2 x E or 3 x E array: transpose it, or {IF_EDGES}")
            }
            [_, _, _, ..] if self.may_have_index && span.counts_rows && count >= COUNTED_ROWS => {
                "an edge behind a row number: give --columns 2,3 if it is, and --columns 1,2,3 if not".into()
            }
            _ => return None,
        })
    }
}

/// Whether nine numbers are a matrix that is symmetric or has a diagonal of zeros.
pub(super) fn is_small_adjacency(values: &[f64]) -> bool {
    values.len() == 9
        && ((0..3).all(|at| values[4 * at] == 0.0)
            || (0..9).all(|at| values[at] == values[at % 3 * 3 + at / 3]))
}
