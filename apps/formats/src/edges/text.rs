//! Edges in CSV or plain text, and other things in text that would pass for them.

use std::path::Path;

use super::preamble::Preamble;
use super::rows::{Rows, is_data};
use super::{Edge, EdgeList, matrix};
use crate::error::{Error, Parsed, Result, quote};
use crate::id::parse_id;
use crate::input::Input;
use crate::lines::Lines;
use crate::share::Share;

/// Far above any edge, so that a wide array still gets its own message. The first line is held in several forms.
const LINE_LIMIT: usize = 16 << 20;

pub(super) fn read(share: Share, mut lines: Lines, edges: &mut EdgeList) -> Result<()> {
    let path = &lines.path().to_owned();
    lines.set_limit(LINE_LIMIT);
    let Some(preamble) = Preamble::read(&mut lines)? else { return matrix::read(share, lines, edges) };
    let Some(first @ (first_line, first_row)) = &preamble.first_row else {
        let error = Error::at_line(path, lines.count() + 1, "the file ends without any edges or a header");
        return if preamble.has_names() { Ok(()) } else { Err(error) };
    };
    let fail = |cause| Error::at_line(path, *first_line, cause);
    let rows = preamble
        .rows(first, edges.weights.is_some())
        .map_err(|(line, cause)| Error::at_line(path, line, cause))?;
    let numbers = if preamble.has_header() { None } else { whole_numbers(first_row, &rows) };
    let numbers = numbers.unwrap_or_default();
    if let [count] = numbers[..] {
        return Err(fail(format!(
            "`{count}` is no edge, which has two ids: if it is a count, start it with `#`"
        )));
    }

    let mut span = Span::default();
    let count = read_rows(share, &mut lines, &rows, |task| {
        span.note(task);
        edges.append(task)
    })?;

    // What follows depends on the whole file, so it yields to an error in any part's lines.
    let doubt = |span: &Span| other_reading(&numbers, count, span);
    if share.parts > 1 && doubt(&span).is_some() {
        span = Span::of_file(path, &rows)?;
    }
    doubt(&span).map_or(Ok(()), |what| {
        Err(fail(format!("{} may be {what}; if it is an edge, add a header", quote(first_row.trim_ascii()))))
    })
}

/// Hands `store` the share's edges, and returns how many the whole file has.
fn read_rows(
    share: Share,
    lines: &mut Lines,
    rows: &Rows,
    store: impl FnMut(&[Edge]) -> Parsed<()>,
) -> Result<u64> {
    let path = &lines.path().to_owned();
    Ok(share.read(lines, is_data, |text, start, edges| rows.parse(path, text, start, edges), store)?.entry)
}

fn whole_numbers(line: &[u8], rows: &Rows) -> Option<Vec<u64>> {
    rows.separator.cells(line).map(|cell| parse_id(cell.ok()?, "id").ok()).collect()
}

/// What else than an edge the `first` of `count` rows may be.
fn other_reading(first: &[u64], count: u64, span: &Span) -> Option<&'static str> {
    // Nodes are numbered from 0 or from 1, so the ids cannot include both 0 and their count.
    let counts = |nodes, edges| {
        edges > 0 && edges == count - 1 && (span.highest < nodes || (span.highest == nodes && !span.has_zero))
    };
    match *first {
        [nodes, edges] if counts(nodes, edges) => Some("the counts of nodes and edges: start it with `#`"),
        [rows, cols, entries] if rows == cols && counts(rows, entries) => {
            Some("the size of a matrix: add a Matrix Market banner")
        }
        [_, _, _, _, ..] if count == 2 => Some("the sources of a 2 x E array: transpose it"),
        [_, _, _, _, ..] if count == first.len() as u64 && span.highest <= 1 => {
            Some("a row of an adjacency matrix: save it as Matrix Market")
        }
        _ => None,
    }
}

/// The range of the ids after the first row.
#[derive(Default)]
struct Span {
    highest: u64,
    has_zero: bool,
}

impl Span {
    fn note(&mut self, edges: &[Edge]) {
        for edge in edges.iter().filter(|edge| edge.id > 0) {
            self.highest = self.highest.max(edge.source).max(edge.target);
            self.has_zero |= edge.source == 0 || edge.target == 0;
        }
    }

    /// Reads the file again, all of it, and keeps no edges.
    fn of_file(path: &Path, rows: &Rows) -> Result<Self> {
        let (mut lines, mut span) = (Lines::new(Input::open(path)?, LINE_LIMIT), Self::default());
        Preamble::read(&mut lines)?;
        read_rows(Share::WHOLE, &mut lines, rows, |task| {
            span.note(task);
            Ok(())
        })?;
        Ok(span)
    }
}
