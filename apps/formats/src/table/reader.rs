//! Takes a table through its lines, and refuses what could be read in two ways.

use super::cells::{Separator, has_empty_cells, is_blank, strip_comment};
use super::gaps::Gaps;
use super::heading::Fault;
use super::layout::{COLUMNS_HINT, Clues, Layout};
use super::numbered::{NUMBERED_DOUBT, SERIES_DOUBT, counts_columns, is_written_by_pandas, may_name_columns};
use super::preamble::Preamble;
use super::rows::Rows;
use super::{Purpose, SEMICOLON_HINT, TITLE_HINT, hash_rows, is_header, is_name, totals};
use crate::InputFile;
use crate::error::{Error, Parsed, Result};
use crate::lines::Lines;
use crate::row_file::MAX_DIMS;

/// A first column that counts fewer rows than this may do so by chance.
const COUNTED_ROWS: u64 = 5;

pub(super) struct Reader<'a> {
    file: &'a InputFile,
    purpose: Purpose,
    preamble: Preamble,
    header: Option<Vec<u8>>,
    /// The line of a first row `0` above more values, which may be a header.
    leading_zero: Option<u64>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(file: &'a InputFile, purpose: Purpose) -> Self {
        Self { file, purpose, preamble: Preamble::new(file.header), header: None, leading_zero: None }
    }

    fn fail(&self, (line, cause): Fault) -> Error {
        Error::at_line(self.file.path(), line, cause)
    }

    /// Hands each row's values to `take`. Gives `None` if there are no rows.
    pub(super) fn read(
        mut self,
        lines: &mut Lines,
        mut take: impl FnMut(&[f64]) -> Result<()>,
    ) -> Result<Option<Rows>> {
        let Some(mut rows) = self.start(lines)? else { return Ok(None) };
        let mut empty_row = self.preamble.empty_row;
        let mut gaps = Gaps::default();
        while let Some((number, line)) = lines.next_line()? {
            gaps.note(number, line);
            let line = self.content(&rows, line).map_err(|cause| self.fail((number, cause)))?;
            if is_blank(line) {
                empty_row = empty_row.or(has_empty_cells(line, rows.separator).then_some(number));
            } else if rows.read(number, line).map_err(|cause| self.fail((number, cause)))? {
                if let Some(line) = empty_row {
                    let cause = "all cells are empty, and leaving the row out would shift those below: remove it, or fill it in";
                    return Err(self.fail((line, cause.into())));
                }
                if let Some((line, label)) = &rows.summary {
                    return Err(self.fail((*line, totals::doubt(label))));
                }
                take(&rows.values)?;
            }
        }
        // The places of ids in their list mean nothing.
        let is_named_column = rows.layout.width == 1 && self.header.is_some() && self.purpose != Purpose::Ids;
        if let Some(line) = gaps.lone_gap().filter(|_| is_named_column) {
            let cause = "the line may be an empty cell, and leaving it out would shift those below: remove it, or fill it in";
            return Err(self.fail((line, cause.into())));
        }
        self.doubt(&rows, lines.count()).map_or(Ok(()), |fault| Err(self.fail(fault)))?;
        self.file.set_reading(self.reading(&rows));
        self.file.set_id_range(rows.layout.id_range());
        Ok(Some(rows))
    }

    /// Reads up to the first row, and lays the table out by it.
    fn start(&mut self, lines: &mut Lines) -> Result<Option<Rows>> {
        loop {
            let number = lines.count() + 1;
            let Some(line) = lines.peek_line()? else {
                if let Some(line) = self.preamble.hash_row {
                    return Err(self.fail((line, hash_rows::DOUBT.into())));
                }
                return self.preamble.finish(false).map(|_| None).map_err(|fault| self.fail(fault));
            };
            if !self.preamble.take(number, line).map_err(|cause| self.fail((number, cause)))? {
                break;
            }
            lines.next_line()?;
        }
        self.header = self.preamble.finish(true).map_err(|fault| self.fail(fault))?;
        if self.header.is_none() && self.file.header.is_none() {
            self.take_numbered_header(lines)?;
        }
        let number = lines.count() + 1;
        let first = lines.peek_line()?.unwrap_or_default();
        let rows = self.lay_out(first).map_err(|cause| self.fail((number, cause)))?;
        match self.preamble.hash_row {
            Some(line) if rows.layout.starts_with_text() => Err(self.fail((line, hash_rows::DOUBT.into()))),
            _ => Ok(Some(rows)),
        }
    }

    /// Takes a first row `0,1,2` as the header, if the next row shows that it is one. Refuses one that leaves doubt.
    fn take_numbered_header(&mut self, lines: &mut Lines) -> Result<()> {
        let number = lines.count() + 1;
        let first = strip_comment(lines.peek_line()?.unwrap_or_default()).to_vec();
        let separator = self.preamble.separator.unwrap_or_else(|| Separator::detect(&first));
        let mut cells = separator.split(&first).unwrap_or_default();
        // Named columns may follow two or more numbered ones, as in `0,1,label`.
        while cells.len() > 2 && cells.last().is_some_and(|cell| is_name(cell)) {
            cells.pop();
        }
        if !cells.iter().all(|cell| cell.iter().all(u8::is_ascii_digit)) {
            return Ok(());
        }
        let is_row = |line: &[u8]| !is_blank(strip_comment(line));
        let Some(second) = lines.look_ahead(2, is_row)?.into_iter().nth(1) else { return Ok(()) };
        let mut second = separator.split(strip_comment(&second)).unwrap_or_default();
        second.truncate(cells.len());
        if !counts_columns(&cells) {
            if may_name_columns(&cells, &second) {
                return Err(self.fail((number, SERIES_DOUBT.into())));
            }
        } else if is_written_by_pandas(&second) {
            self.header = Some(first.clone());
            while lines.next_line()?.is_some()
                && lines.peek_line()?.is_some_and(|line| line.trim_ascii().is_empty())
            {}
        } else if cells.len() > 1 {
            return Err(self.fail((number, NUMBERED_DOUBT.into())));
        } else {
            self.leading_zero = Some(number);
        }
        Ok(())
    }

    fn lay_out(&self, line: &[u8]) -> Parsed<Rows> {
        let header = self.header.as_deref();
        let of_header = self.preamble.separator.or(header.map(Separator::detect));
        let is_whole = |separator: Separator| {
            separator.fits_with_comment(line, separator.cells(header.unwrap_or_default()).count())
        };
        let line = if line.starts_with(b"#") || of_header.is_some_and(is_whole) {
            line
        } else {
            strip_comment(line)
        };
        let separator = self.preamble.separator.unwrap_or_else(|| Separator::detect(line));
        let mut cells = separator.split(line)?;
        // Columns that were not chosen may be empty at the end of the row.
        if self.file.columns.is_some()
            && line.trim_ascii_end().last().is_some_and(|&byte| separator.matches(byte))
        {
            cells.resize(cells.len().max(separator.cells(header.unwrap_or_default()).count()), b"");
        }
        let names = match header {
            Some(header) => self.names_in(header, separator, &cells)?,
            None => {
                let comment = &self.preamble.comment[..];
                let own = Separator::detect(comment);
                let is_names =
                    is_header(comment, own).unwrap_or(false) && own.cells(comment).count() == cells.len();
                if is_names { own.split(comment)? } else { Vec::new() }
            }
        };
        // A label column may start with `#1 Bob`.
        if let [label @ [b'#', b'0'..=b'9', ..], ..] = &mut cells[..] {
            *label = b"label";
        }
        let clues = Clues {
            names: names.into_iter().map(<[u8]>::to_vec).collect(),
            are_names_doubtful: header.is_none(),
            allows_text: header.is_some() || self.file.header == Some(false),
            holds_ids: self.purpose == Purpose::Ids,
            holds_labels: self.file.has_labels,
            chosen: self.file.columns.as_ref(),
        };
        let layout = Layout::new(clues, &cells)?;
        if self.purpose == Purpose::Points && layout.values.len() > MAX_DIMS {
            return Err(format!("the row has more values than the limit of {MAX_DIMS}"));
        }
        Ok(Rows::new(separator, layout, self.purpose, header.is_some() || self.file.columns.is_some()))
    }

    /// A name for each cell of the first row, or none if the header's words cannot be matched to them.
    fn names_in<'h>(&self, header: &'h [u8], separator: Separator, row: &[&[u8]]) -> Parsed<Vec<&'h [u8]>> {
        let mut names = separator.split(header)?;
        let count = names.len();
        let width = row.len();
        // R's `write.table` and a printed pandas frame have no name above their row labels.
        let has_row_labels = count + 1 == width
            && (count > 1 || separator == Separator::Blanks && self.purpose != Purpose::Ids)
            && (matches!(row[0], b"0" | b"1") || is_name(row[0]));
        if has_row_labels {
            if self.file.columns.is_none() && !is_name(row[0]) {
                return Err(format!(
                    "the row's length is {width}, but that of the header is {count}, so the first column may be \
                     row labels: {COLUMNS_HINT}, or {TITLE_HINT}"
                ));
            }
            names.insert(0, b"");
        }
        match names.len() {
            count if count == width => Ok(names),
            // Between blanks, a name may be several words, and a title may pass for the header.
            _ if separator == Separator::Blanks => Ok(Vec::new()),
            1 if separator == Separator::Comma && width == 2 => {
                Err(format!("the row has two values under one name: {SEMICOLON_HINT}"))
            }
            1 => Err(format!("the row's length is {width}, but the header has one name: {TITLE_HINT}")),
            count => Err(format!("the row's length is {width}, but that of the header is {count}")),
        }
    }

    /// A line without its comment.
    fn content<'l>(&self, rows: &Rows, line: &'l [u8]) -> Parsed<&'l [u8]> {
        let content = strip_comment(line);
        let separator = rows.separator;
        let width = rows.layout.width;
        if content.len() == line.len() || separator.fits_with_comment(line, width) {
            return Ok(line);
        }
        if rows.layout.starts_with_text() && hash_rows::fits(line, separator, width) {
            return if line[1].is_ascii_digit() { Ok(line) } else { Err(hash_rows::DOUBT.into()) };
        }
        Ok(content)
    }

    /// What only the whole table shows.
    fn doubt(&self, rows: &Rows, last_line: u64) -> Option<Fault> {
        if self.purpose == Purpose::Ids {
            return None;
        }
        if let Some(line) = self.leading_zero.filter(|_| !rows.has_bare_integer) {
            return Some((line, NUMBERED_DOUBT.into()));
        }
        let counts_rows = rows.next_number.is_some() && rows.count >= COUNTED_ROWS;
        let is_one_of_several = self.file.columns.is_none() && matches!(rows.layout.values[..], [0, _, ..]);
        if (self.purpose == Purpose::Points || self.file.has_vectors) && counts_rows && is_one_of_several {
            let cause = "the first column counts the rows down to here, so it may be their labels: give --columns 2- \
                         if it is, and --columns 1- if not";
            return Some((last_line, cause.into()));
        }
        if let Some(column) =
            rows.layout.imaginary_part().filter(|_| self.file.has_vectors && self.file.columns.is_none())
        {
            let cause = format!(
                "{column} may be an imaginary part, but text holds no complex numbers: save them as .npy, or give --columns if each is a real vector"
            );
            return Some((last_line, cause));
        }
        rows.mark.doubt().or_else(|| rows.mark.doubt_of_points())
    }

    fn reading(&self, rows: &Rows) -> String {
        let mut left_out = rows.layout.left_out();
        left_out.extend(rows.summary.as_ref().map(|(line, _)| format!("the totals on line {line}")));
        let header = if self.header.is_some() { "under a header" } else { "with no header" };
        let mut sentence = format!("a table of {} x {} {header}", rows.count, rows.layout.values.len());
        if !left_out.is_empty() {
            sentence += &format!(", leaving out {}", left_out.join(", "));
        }
        sentence
    }
}
