//! The data lines of an edge list.
//!
//! [`Rows::quick`] reads the usual spelling in one pass and declines all else. [`Rows::careful`] defines what
//! is valid, and words the errors.

use std::path::Path;

use super::columns::{Columns, denies_link};
use super::{Edge, check_weight};
use crate::error::{Error, Parsed, Result, quote};
use crate::host_memory::reserve;
use crate::id::{MAX_ID, parse_id};
use crate::lines::{skip_spaces, take_line};
use crate::number::{parse_literal, quick_count};
use crate::position::Position;
use crate::table::{DecimalMark, Separator, is_formula_error, strip_comment};

/// How the data lines of a file are laid out.
pub(super) struct Rows {
    pub(super) separator: Separator,
    pub(super) columns: Columns,
    pub(super) with_weights: bool,
    /// The width of the header or else the first row, which is line `width_line`.
    pub(super) width: Width,
    pub(super) width_line: u64,
    /// The column in which Gephi says `Directed` or `Undirected`, and what it says in the first row.
    pub(super) direction: Option<(usize, Vec<u8>)>,
    /// The columns that must not deny a link, and how a message names each.
    pub(super) link_labels: Vec<(usize, String)>,
}

/// How many columns a line may be said to have.
#[derive(Clone, Copy)]
pub(super) struct Width {
    least: usize,
    most: usize,
}

impl Width {
    /// Empty cells at the end may count or not. Text from column `free` on may hold separators of its own.
    pub(super) fn of(line: &[u8], separator: Separator, free: usize) -> Self {
        let mut least = 0;
        for cell in separator.cells(line) {
            if least >= free && !cell.is_ok_and(|cell| cell.is_empty() || parse_literal(cell).is_some()) {
                return Self { least, most: usize::MAX };
            }
            least += 1;
        }
        let end =
            line.iter().rev().take_while(|&&byte| separator.matches(byte) || byte.is_ascii_whitespace());
        let empty = end.filter(|&&byte| separator != Separator::Blanks && separator.matches(byte)).count();
        Self { least, most: least + empty }
    }
}

impl Rows {
    /// Appends the edges of whole lines that begin at `start`.
    pub(super) fn parse(
        &self,
        path: &Path,
        mut text: &[u8],
        start: Position,
        edges: &mut Vec<Edge>,
    ) -> Result<()> {
        let mut line = start.line;
        let mut id = start.entry;
        let has_only_edges = self.direction.is_none() && self.link_labels.is_empty();
        while !text.is_empty() {
            let edge = if let Some((edge, rest)) = self.quick(text).filter(|_| has_only_edges) {
                text = rest;
                Some(edge)
            } else {
                let content = Some(take_line(&mut text)).filter(|content| is_data(content));
                let edge = content.map(|content| self.careful(strip_comment(content)));
                edge.transpose().map_err(|cause| Error::at_line(path, line, cause))?
            };
            if let Some(edge) = edge {
                reserve(edges, 1).map_err(|cause| Error::new(path, cause))?;
                edges.push(Edge { id, ..edge });
                id += 1;
            }
            line += 1;
        }
        Ok(())
    }

    /// The last column that is read.
    fn last_column(&self) -> usize {
        let Columns { source, target, weight } = self.columns;
        source.max(target).max(if self.with_weights { weight } else { 0 })
    }

    /// Reads a plainly written, valid line from the front of `text`.
    #[inline]
    fn quick<'a>(&self, mut text: &'a [u8]) -> Option<(Edge, &'a [u8])> {
        let mut edge = Edge::default();
        let mut column = 0;
        let quick_id = |text| quick_count(text).filter(|&(id, _)| id <= MAX_ID);
        loop {
            if column == self.columns.source {
                (edge.source, text) = quick_id(text)?;
            } else if column == self.columns.target {
                (edge.target, text) = quick_id(text)?;
            } else if column == self.columns.weight && self.with_weights {
                let (weight, length) = fast_float2::parse_partial(text).ok()?;
                edge.weight = check_weight(weight).ok()?;
                text = &text[length..];
            } else {
                let is_plain = |byte: &u8| matches!(byte, b'+' | b'-'..=b':' | b'A'..=b'z');
                text = &text[text.iter().position(|byte| !is_plain(byte)).filter(|&length| length > 0)?..];
            }
            column += 1;
            let (&end, rest) = text.split_first()?;
            if end == b'\n' {
                let fits =
                    column > self.last_column() && (self.width.least..=self.width.most).contains(&column);
                return fits.then_some((edge, rest));
            }
            if !self.separator.matches(end) {
                return None;
            }
            text = if self.separator == Separator::Tab { rest } else { skip_spaces(rest) };
        }
    }

    /// Reads a data line that has no comment.
    fn careful(&self, line: &[u8]) -> Parsed<Edge> {
        // Editors turn the tabs of single lines into spaces.
        let has_lost_tabs = self.separator == Separator::Tab && !line.trim_ascii().contains(&b'\t');
        let separator = if has_lost_tabs { Separator::Blanks } else { self.separator };
        let cell = |column, what| match separator.cells(line).nth(column) {
            None | Some(Ok([])) => {
                Err(format!("{} has no {what} in column {}", quote(line.trim_ascii()), column + 1))
            }
            Some(cell) => cell,
        };
        let id = |column, what| parse_id(cell(column, what)?, what);
        let source = id(self.columns.source, "source id")?;
        let target = id(self.columns.target, "target id")?;
        let mut edge = Edge { source, target, ..Edge::default() };
        if self.with_weights {
            // A rank sees only its own lines, so each weight must be clear by itself.
            let mut mark = DecimalMark::default();
            let text = cell(self.columns.weight, "weight")?;
            if text.starts_with(b"{") {
                return Err(
                    "the weight is in a dictionary: save the graph with NetworkX's `write_weighted_edgelist`"
                        .into(),
                );
            }
            let weight = mark.parse(text, separator, 0);
            edge.weight = check_weight(weight.map_err(|cause| format!("the weight {cause}"))?)?;
            mark.doubt().map_or(Ok(()), |(_, cause)| Err(cause))?;
        }
        if let Some((column, first)) = &self.direction
            && !cell(*column, "type")?.eq_ignore_ascii_case(first)
        {
            return Err(
                "some edges are directed and some not: give --undirected or --directed for all".into()
            );
        }
        if let Some((_, name)) =
            self.link_labels.iter().find(|(column, _)| cell(*column, "label").is_ok_and(denies_link))
        {
            return Err(format!(
                "{name} marks this pair as no link: leave such pairs out and draw some with --negatives, or if it means something else, \
                 choose the two ends with --columns"
            ));
        }
        let width = Width::of(line, separator, self.last_column() + 1);
        if width.least > self.width.most || width.most < self.width.least {
            return Err(format!(
                "the line has {} fields, but line {} has {}: name every column in a header, or put one edge on \
                 each line and no counts",
                width.least, self.width_line, self.width.least
            ));
        }
        Ok(edge)
    }
}

/// What follows the `#` or `%` of a comment line, which a spreadsheet may have put in quotes.
pub(super) fn comment_text(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii_start();
    match line.strip_prefix(b"\"").unwrap_or(line) {
        whole @ [b'#' | b'%', text @ ..] if !is_formula_error(whole) => Some(text),
        _ => None,
    }
}

/// Whether a line is neither a comment nor a row of empty cells.
pub(super) fn is_data(line: &[u8]) -> bool {
    let is_filler = |byte: &u8| byte.is_ascii_whitespace() || b",;|\"".contains(byte);
    comment_text(line).is_none() && !line.iter().all(is_filler)
}
