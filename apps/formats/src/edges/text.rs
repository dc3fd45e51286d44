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
use crate::table::{LINE_LIMIT, Separator, TITLE_HINT, is_header};

pub(super) fn read(share: Share, mut lines: Lines, edges: &mut EdgeList) -> Result<()> {
    let path = &lines.path().to_owned();
    let Some(preamble) = Preamble::read(&mut lines)? else { return matrix::read(share, lines, edges) };
    let Some(first @ (first_line, first_row)) = &preamble.first_row else {
        let error = Error::at_line(path, lines.count() + 1, "the file ends without any edges or a header");
        return if preamble.has_names() { Ok(()) } else { Err(error) };
    };
    let fail = |cause| Error::at_line(path, *first_line, cause);
    if preamble.has_header() && is_header(first_row, Separator::detect(first_row)) == Ok(true) {
        let found = quote(first_row.trim_ascii());
        return Err(fail(format!("expected ids, found {found}: number the nodes, or {TITLE_HINT}")));
    }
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

    let mut highest = Highest::default();
    let count = read_rows(share, &mut lines, &rows, |task| {
        highest.note(task);
        edges.append(task)
    })?;

    // What follows depends on the whole file, so it yields to an error in any part's lines.
    let doubt = |highest: &Highest| other_reading(&numbers, count, highest);
    if share.parts > 1 && doubt(&highest).is_some() {
        highest = Highest::of_file(path, &rows)?;
    }
    doubt(&highest).map_or(Ok(()), |what| {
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
fn other_reading(first: &[u64], count: u64, highest: &Highest) -> Option<&'static str> {
    let counts = |rows, cols, entries| {
        entries > 0 && entries == count - 1 && highest.source <= rows && highest.target <= cols
    };
    match *first {
        [nodes, edges] if counts(nodes, nodes, edges) => {
            Some("the counts of nodes and edges: start it with `#`")
        }
        [rows, cols, entries] if rows == cols && counts(rows, cols, entries) => {
            Some("the size of a matrix: add a Matrix Market banner")
        }
        [_, _, _, _, ..] if count == 2 => Some("the sources of a 2 x E array: transpose it"),
        [_, _, _, _, ..] if count == first.len() as u64 && highest.source.max(highest.target) <= 1 => {
            Some("a row of an adjacency matrix: save it as Matrix Market")
        }
        _ => None,
    }
}

/// The highest ids after the first row.
#[derive(Default)]
struct Highest {
    source: u64,
    target: u64,
}

impl Highest {
    fn note(&mut self, edges: &[Edge]) {
        for edge in edges.iter().filter(|edge| edge.id > 0) {
            (self.source, self.target) = (self.source.max(edge.source), self.target.max(edge.target));
        }
    }

    /// Reads the file again, all of it, and keeps no edges.
    fn of_file(path: &Path, rows: &Rows) -> Result<Self> {
        let (mut lines, mut highest) = (Lines::new(Input::open(path)?, LINE_LIMIT), Self::default());
        Preamble::read(&mut lines)?;
        read_rows(Share::WHOLE, &mut lines, rows, |task| {
            highest.note(task);
            Ok(())
        })?;
        Ok(highest)
    }
}
