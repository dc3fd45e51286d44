//! How to read the lines of an edge list, from its names, its first rows and the user's options.

use super::columns::{Columns, are_two_kinds, has_ends, is_link_label, may_be_weight, row_labels};
use super::lookalikes::Opening;
use super::preamble::{MAX_NAMES, Preamble, comment_words, separator_of};
use super::rows::{Rows, Width};
use crate::InputFile;
use crate::error::{Parsed, quote};
use crate::number::{parse_count, parse_literal};
use crate::table::numbered::{NUMBERED_DOUBT, counts_columns, is_written_by_pandas};
use crate::table::{Fault, Separator, describe_column, strip_comment};

pub(super) struct Plan {
    pub(super) rows: Rows,
    /// Unless names or the user say where the ids are.
    pub(super) opening: Option<Opening>,
    /// The refusal, if the sources and the targets turn out to share ids.
    pub(super) bipartite: Option<Fault>,
    /// A column says so.
    pub(super) is_undirected: bool,
    pub(super) reading: String,
}

fn cells(separator: Separator, line: &[u8]) -> Vec<&[u8]> {
    separator.cells(strip_comment(line)).take(MAX_NAMES).flatten().collect()
}

/// Whether a cell could be seconds or milliseconds since 1970, from 1973 on.
fn is_timestamp(cell: &[u8]) -> bool {
    parse_literal(cell).is_some_and(|value| value.fract() == 0.0 && (1e8..1e13).contains(&value))
}

fn chosen_columns(positions: &[usize], with_weights: bool) -> Parsed<Columns> {
    match *positions {
        [source, target, weight] => Ok(Columns { source, target, weight }),
        [source, target] if !with_weights => Ok(Columns { source, target, weight: usize::MAX }),
        _ if with_weights => Err("--columns needs three here: the source, the target and the weight".into()),
        _ => Err("--columns needs the source and the target, and perhaps the weight".into()),
    }
}

impl Preamble {
    /// `opening` is the first few rows, from line `first_line` on.
    pub(super) fn plan(
        &self,
        file: &InputFile,
        first_line: u64,
        opening: &[Vec<u8>],
        with_weights: bool,
    ) -> Result<Plan, Fault> {
        let first_row = strip_comment(&opening[0]);
        let splits = |separator: Separator, line| separator.cells(line).nth(1).is_some();
        let of_header = self.header.as_ref().map(|(_, header)| Separator::detect(header));
        let shared =
            of_header.filter(|&separator| separator != Separator::Blanks && splits(separator, first_row));
        let separator = self.separator.or(shared).unwrap_or_else(|| separator_of(first_row));
        let first = cells(separator, first_row);
        self.check_first_row(file, &first, opening.get(1).map(|row| cells(separator, row)))
            .map_err(|cause| (first_line, cause))?;

        // A header of counts, which the user has asked to skip, says nothing of the columns.
        let is_counts =
            |header| cells(separator_of(header), header).iter().all(|cell| parse_literal(cell).is_some());
        let header = self.header.as_ref().filter(|(_, header)| !is_counts(header));
        let mut width = None;
        let (names_line, mut names) = match (header, of_header, &self.comment) {
            (Some((line, header)), Some(own), _) => {
                let in_header = if splits(separator, header) { separator } else { own };
                width = Some((Width::of(header, in_header, usize::MAX), *line));
                (*line, cells(in_header, header))
            }
            (_, _, Some((line, text))) => (*line, comment_words(text)),
            _ => (first_line, Vec::new()),
        };
        let named = match (&file.columns, header) {
            (Some(chosen), _) => {
                // R's `write.table` has no name above its row labels.
                if header.is_some() && names.len() + 1 == first.len() {
                    names.insert(0, b"");
                    width = None;
                }
                let names: Vec<_> = names.iter().map(|name| name.to_vec()).collect();
                chosen
                    .positions(&names, first.len())
                    .and_then(|positions| chosen_columns(&positions, with_weights))
                    .map(Some)
            }
            (None, Some(_)) => Columns::of_header(&names).map(Some),
            (None, None) => Columns::of_comment(&names, first.len()),
        };
        let named = named.map_err(|cause| (names_line, cause))?;
        if named.is_none() || header.is_none() && names.len() != first.len() {
            names.clear();
        }
        let columns @ Columns { source, target, weight } = named.unwrap_or(Columns::UNNAMED);
        let owned_names: Vec<_> = names.iter().map(|name| name.to_vec()).collect();
        let describe = |column| describe_column(&owned_names, column);

        let mut reading = format!("from {} to {}", describe(source), describe(target));
        if header.is_none()
            && file.header.is_none()
            && separator != Separator::Blanks
            && counts_columns(&first)
        {
            reading += ", the first being 0 to 1 (if pandas wrote that line as a header, give --header yes)";
        }
        if with_weights {
            let is_doubtful = match names.get(weight).filter(|name| parse_literal(name).is_none()) {
                Some(name) => !may_be_weight(name),
                None => first.get(weight).is_some_and(|cell| is_timestamp(cell)),
            };
            if is_doubtful && file.columns.is_none() {
                let [source, target, number] = [source, target, weight].map(|column| column + 1);
                let hint = format!("if it is, give --columns {source},{target},{number}");
                return Err((
                    names_line,
                    format!("{} does not look like a weight: {hint}", describe(weight)),
                ));
            }
            reading += &format!(", weighted by {}", describe(weight));
        }

        let overlap =
            "the sources and the targets may be different nodes with the same ids: add an offset to one side";
        let has_two_kinds =
            names.get(source).zip(names.get(target)).is_some_and(|(left, right)| are_two_kinds(left, right));
        let bipartite = match self.claims.bipartite {
            Some(_) if file.num_nodes.is_some() => None,
            Some(line) => Some((
                line,
                format!("the graph is bipartite, so {overlap}, or give --num-nodes if they are one set"),
            )),
            None if has_two_kinds && file.columns.is_none() => Some((
                names_line,
                format!("by their names, {overlap}, or confirm the columns with --columns"),
            )),
            None => None,
        };
        let is_direction = |cell: &&[u8]| {
            [&b"directed"[..], b"undirected"].iter().any(|word| cell.eq_ignore_ascii_case(word))
        };
        let direction = first.iter().position(is_direction).filter(|_| file.undirected.is_none());
        let direction = direction.map(|column| (column, first[column].to_ascii_lowercase()));

        let is_label = |&at: &usize| at != source && at != target && is_link_label(names[at]);
        let checks_labels = file.has_links && file.columns.is_none();
        let link_labels = (0..names.len())
            .filter(|at| checks_labels && is_label(at))
            .map(|at| (at, describe(at)))
            .collect();

        let is_explained =
            file.columns.is_some() || named.is_some() && (header.is_none() || has_ends(&names));
        let labels = row_labels(&names);
        let without_labels =
            |row| cells(separator, row).into_iter().skip(labels).map(<[u8]>::to_vec).collect();
        let opening = (!is_explained).then(|| Opening {
            rows: opening.iter().map(|row| without_labels(row)).collect(),
            is_first_row_data: self.header.is_some() || file.header.is_some(),
            may_have_index: header.is_none() && separator != Separator::Blanks,
        });
        let (width, width_line) =
            width.unwrap_or((Width::of(first_row, separator, source.max(target) + 1), first_line));
        Ok(Plan {
            is_undirected: direction.as_ref().is_some_and(|(_, word)| word == b"undirected"),
            rows: Rows { separator, columns, with_weights, width, width_line, direction, link_labels },
            opening,
            bipartite,
            reading,
        })
    }

    /// Refuses a first row that may be a header of numbers.
    fn check_first_row(&self, file: &InputFile, first: &[&[u8]], second: Option<Vec<&[u8]>>) -> Parsed<()> {
        match first {
            _ if self.header.is_some() || file.header.is_some() => Ok(()),
            [count] if parse_count(count, "count").is_ok() => Err(format!(
                "{} is no edge, which has two ids: if it is a count, give --header yes",
                quote(count)
            )),
            _ if counts_columns(first) && second.is_some_and(|row| is_written_by_pandas(&row)) => {
                Err(NUMBERED_DOUBT.into())
            }
            _ => Ok(()),
        }
    }
}
