//! Which columns of a table hold its values, and which only name or number the rows.

use std::ops::RangeInclusive;

use super::is_name;
use crate::Columns;
use crate::error::{Parsed, quote};
use crate::name::Name;
use crate::number::{parse_count, parse_literal};

pub(super) const COLUMNS_HINT: &str = "choose the columns with --columns";

const IDS: &[&str] = &["id", "index", "idx", "rowid", "row", "rownames", "no", "nr", "level0", "key"];
/// What may be written before `id` with no space. Other words end so too, such as `acid`.
const OWNERS: &[&str] = &[
    "user", "customer", "item", "product", "order", "patient", "student", "employee", "sample", "record",
    "node",
];
const CLASSES: &[&str] = &["class", "label", "labels", "target", "cluster", "category"];

/// Why a column holds no values.
enum Label {
    /// Its first cell, quoted, is a word.
    Text(String),
    /// It is named as ids are, or not at all. These are the first and the last so far.
    Ids(Option<[u64; 2]>),
    /// The user has chosen others.
    NotChosen,
}

/// The first row decides it, and every other must agree.
pub(super) struct Layout {
    /// The cells in a row.
    pub(super) width: usize,
    /// The columns of values, from 0, in the order in which to read them.
    pub(super) values: Vec<usize>,
    labels: Vec<(usize, Label)>,
    names: Vec<Vec<u8>>,
}

/// What is known of a table before its first row.
pub(super) struct Clues<'a> {
    /// One for each column, or none.
    pub(super) names: Vec<Vec<u8>>,
    /// The names come from a comment, which may be mere prose.
    pub(super) are_names_doubtful: bool,
    /// The first row is surely no header, so a word in it is a label.
    pub(super) allows_text: bool,
    /// The values are ids themselves.
    pub(super) holds_ids: bool,
    /// The values are labels, as in `node_id,label`.
    pub(super) holds_labels: bool,
    pub(super) chosen: Option<&'a Columns>,
}

impl Layout {
    pub(super) fn new(clues: Clues<'_>, row: &[&[u8]]) -> Parsed<Self> {
        let width = row.len();
        let mut layout = Self { width, values: Vec::new(), labels: Vec::new(), names: clues.names };
        if let Some(chosen) = clues.chosen {
            layout.values = chosen.positions(&layout.names, width)?;
            let mut sorted = layout.values.clone();
            sorted.sort_unstable();
            let others = (0..width).filter(|column| sorted.binary_search(column).is_err());
            layout.labels = others.map(|column| (column, Label::NotChosen)).collect();
            return Ok(layout);
        }

        // Beside labels, a column that is named like nodes has their ids.
        let is_id = |name: &Name| is_id(name) || (clues.holds_labels && name.is(&["node", "nid", "vertex"]));
        let mut suspects = Vec::new();
        for (column, cell) in row.iter().enumerate() {
            let name = layout.names.get(column).filter(|_| width > 1).map(|name| Name::new(name));
            if clues.allows_text && width > 1 && [0, width - 1].contains(&column) && is_name(cell) {
                layout.labels.push((column, Label::Text(quote(cell))));
            } else if layout.values.is_empty() && name.as_ref().is_some_and(Name::is_row_label) {
                layout.labels.push((column, Label::Ids(None)));
            } else {
                layout.values.push(column);
                suspects
                    .extend(name.filter(|name| is_id(name) || name.is(CLASSES)).map(|name| (column, name)));
            }
        }
        if layout.values.is_empty() {
            return Err(format!("no column holds numbers: {COLUMNS_HINT}"));
        }
        if clues.holds_labels
            && layout.values.len() == 1
            && matches!(layout.labels.last(), Some((column, Label::Text(_))) if *column == width - 1)
        {
            return Err(format!(
                "{} holds names, and labels must be numbers: number the classes from 0",
                layout.describe(width - 1)
            ));
        }
        // A single column is what the file is for, whatever its name.
        if clues.holds_ids || layout.values.len() == 1 {
            return Ok(layout);
        }
        if clues.holds_labels {
            suspects.retain(|(_, name)| is_id(name));
        }
        for (column, name) in suspects {
            if !is_id(&name) || clues.are_names_doubtful || layout.values.len() == 1 {
                return Err(format!("{} may label the rows: {COLUMNS_HINT}", layout.describe(column)));
            }
            layout.values.retain(|&other| other != column);
            layout.labels.push((column, Label::Ids(None)));
        }
        layout.labels.sort_by_key(|(column, _)| *column);
        Ok(layout)
    }

    /// Fails if a cell shows that its column is not what the first row suggested.
    pub(super) fn check_labels(&mut self, row: &[&[u8]]) -> Parsed<()> {
        for at in 0..self.labels.len() {
            let (column, label) = &mut self.labels[at];
            let cell = row[*column];
            let column = *column;
            let fault = match label {
                Label::Text(first) if parse_literal(cell).is_some() => {
                    format!("has the number {}, but its first cell {first} is not a number", quote(cell))
                }
                Label::Ids(ends) => match parse_count(cell, "id") {
                    Ok(id) if ends.is_none_or(|[_, last]| last < id) => {
                        *ends = Some([ends.map_or(id, |[first, _]| first), id]);
                        continue;
                    }
                    Ok(_) => {
                        let cause = "may be row labels or values, as it is not rising whole numbers";
                        let hint = "if the rows' order matters, sort the rows by id, and if not";
                        return Err(format!("{} {cause}: {hint}, {COLUMNS_HINT}", self.describe(column)));
                    }
                    Err(_) => "may be row labels or values, as it is not rising whole numbers".into(),
                },
                _ => continue,
            };
            return Err(format!("{} {fault}: {COLUMNS_HINT}", self.describe(column)));
        }
        Ok(())
    }

    /// From the first to the last cell of a column that was left out for being named like `id`. A mere index does not count.
    pub(super) fn id_range(&self) -> Option<RangeInclusive<u64>> {
        self.labels.iter().find_map(|(column, label)| match label {
            Label::Ids(Some([first, last])) if mentions_id(&Name::new(&self.names[*column])) => {
                Some(*first..=*last)
            }
            _ => None,
        })
    }

    /// Whether the first column may hold any text.
    pub(super) fn starts_with_text(&self) -> bool {
        matches!(self.labels.first(), Some((0, Label::Text(_) | Label::NotChosen)))
    }

    /// Such as "column 1 (`id`)", for the first few columns that hold no values.
    pub(super) fn left_out(&self) -> Vec<String> {
        const SHOWN: usize = 4;
        let mut parts: Vec<_> =
            self.labels.iter().take(SHOWN).map(|(column, _)| self.describe(*column)).collect();
        if self.labels.len() > SHOWN {
            parts.push(format!("{} more columns", self.labels.len() - SHOWN));
        }
        parts
    }

    /// A column after the first of the values that is named like the imaginary part of a number, as a phrase.
    pub(super) fn imaginary_part(&self) -> Option<String> {
        let is_imaginary = |name: &Vec<u8>| Name::new(name).mentions(&["im", "imag", "imaginary"]);
        let column =
            self.values.iter().skip(1).find(|&&column| self.names.get(column).is_some_and(is_imaginary))?;
        Some(self.describe(*column))
    }

    fn describe(&self, column: usize) -> String {
        describe_column(&self.names, column)
    }
}

/// Its position from 1, and its name if it has one.
pub(crate) fn describe_column(names: &[Vec<u8>], column: usize) -> String {
    let name = names.get(column).filter(|name| !name.is_empty());
    format!("column {}{}", column + 1, name.map_or(String::new(), |name| format!(" ({})", quote(name))))
}

/// Whether a name is like `index`, `user_id`, `userid`, `ID_number` or `S.No`.
fn is_id(name: &Name) -> bool {
    IDS.contains(&&name.words.concat()[..])
        || mentions_id(name)
        || name.words.last().is_some_and(|word| word == "no")
}

fn mentions_id(name: &Name) -> bool {
    let is_id_word = |word: &String| {
        word.strip_suffix("id").is_some_and(|owner| owner.is_empty() || OWNERS.contains(&owner))
    };
    name.words.last().is_some_and(is_id_word)
        || matches!(&name.words[..], [id, rest] if id == "id" && ["number", "num", "nr"].contains(&&rest[..]))
}
