//! Telling from their names which columns hold the ends and the weight of an edge.

use crate::error::{Parsed, quote};
use crate::table::{NAME_BYTES, TITLE_HINT};

const SOURCES: &[&str] = &["source", "sources", "src", "from", "origin", "sender"];
const TARGETS: &[&str] =
    &["target", "targets", "tgt", "trg", "dst", "dest", "destination", "to", "receiver", "recipient"];

/// Names of the two ends, the surest first. The later ones mean nothing alone: `v,w` is v → w.
const PAIRS: [[&[&str]; 2]; 4] =
    [[SOURCES, TARGETS], [&["u"], &["v"]], [&["row"], &["column"]], [&["i"], &["j"]]];

const WEIGHTS: &[&str] = &["weight", "weights", "wt", "w"];

/// Further names of what an edge has besides its ends.
const ATTRIBUTES: &[&str] = &[
    "id",
    "eid",
    "index",
    "idx",
    "edge",
    "time",
    "timestamp",
    "ts",
    "t",
    "date",
    "year",
    "type",
    "label",
    "relation",
    "value",
    "val",
    "data",
    "cost",
    "count",
    "score",
    "rating",
    "distance",
    "length",
    "prob",
    "probability",
];

/// What may stand around a name, as in `FromNodeId`, `SrcNId` and `edge_weight`.
const AFFIXES: [&str; 7] = ["node", "vertex", "edge", "index", "idx", "nid", "id"];

const NAME_HINT: &str = "name one column `source` and one `target`";

/// Positions in a line, from 0.
#[derive(Clone, Copy)]
pub(super) struct Columns {
    pub(super) source: usize,
    pub(super) target: usize,
    pub(super) weight: usize,
}

impl Columns {
    pub(super) const UNNAMED: Self = Self { source: 0, target: 1, weight: 2 };

    pub(super) fn of_header(cells: &[&[u8]]) -> Parsed<Self> {
        let names: Vec<_> = cells.iter().map(|cell| Name::new(cell)).collect();
        let first = names.iter().take_while(|name| name.is_row_label()).count();
        if let Some(ends) = named_ends(&names) {
            return Ok(Self::with_ends(&names, ends));
        }
        let unclear = |at: usize| {
            Err(format!(
                "the column {} leaves unclear where the ids are: {NAME_HINT}, or {TITLE_HINT}",
                quote(cells[at])
            ))
        };
        let [left, right, rest @ ..] = &names[first..] else {
            return Err(format!("the header names fewer than two columns: {TITLE_HINT}"));
        };
        let ends = match [left, right].map(|name| (name.mentions(SOURCES), name.mentions(TARGETS))) {
            [(true, false), (false, true)] => return Ok(Self::with_ends(&names, [first, first + 1])),
            [(false, true), (true, false)] => return Ok(Self::with_ends(&names, [first + 1, first])),
            [(_, false), (false, _)] => [first, first + 1],
            // A title such as `Links from Wikipedia` must not turn the edges around.
            [(false, _), (_, false)] if !right.is(&["from"]) => [first + 1, first],
            _ => return unclear(first + 1),
        };
        let misplaced = (first..names.len()).find(|&at| match &names[at] {
            name if ends.contains(&at) => {
                name.mentions(&WEIGHTS[..2]) || (name.is_attribute() && !rest.is_empty())
            }
            name => name.mentions(SOURCES) || name.mentions(TARGETS),
        });
        misplaced.map_or(Ok(Self::with_ends(&names, ends)), unclear)
    }

    /// The columns that the words of a comment name, if they do, above rows of `width` cells.
    pub(super) fn of_comment(words: &[&[u8]], width: usize) -> Parsed<Option<Self>> {
        // In `#,src,dst`, the mark itself may head a column of row numbers.
        let words = match words {
            [b"", rest @ ..] if words.len() != width => rest,
            _ => words,
        };
        let names: Vec<_> = words.iter().map(|word| Name::new(word)).collect();
        let Some(ends) = named_ends(&names) else { return Ok(None) };
        let all_known = names.iter().enumerate().all(|(at, name)| ends.contains(&at) || name.is_attribute());
        if all_known || (names.len() == width && ends[0].max(ends[1]) == 1) {
            Ok(Some(Self::with_ends(&names, ends)))
        } else if names.len() == width {
            Err("the comment may name the columns: make it a header if it does, or else remove it".into())
        } else {
            Ok(None)
        }
    }

    fn with_ends(names: &[Name], ends @ [source, target]: [usize; 2]) -> Self {
        let named = |weight| (0..names.len()).find(|at| !ends.contains(at) && names[*at].is(&[weight]));
        let weight = WEIGHTS.iter().copied().find_map(named).unwrap_or(source.max(target) + 1);
        Self { source, target, weight }
    }
}

/// Whether some cells are the names of a source and a target.
pub(super) fn has_ends(cells: &[&[u8]]) -> bool {
    named_ends(&cells.iter().map(|cell| Name::new(cell)).collect::<Vec<_>>()).is_some()
}

/// The source and the target, if just one column has a name for each.
fn named_ends(names: &[Name]) -> Option<[usize; 2]> {
    let only = |known| {
        let mut found = (0..names.len()).filter(|&at| names[at].is(known));
        found.next().filter(|_| found.next().is_none())
    };
    PAIRS.iter().find_map(|&[sources, targets]| Some([only(sources)?, only(targets)?]))
}

/// A column's name, as words in lower case.
struct Name {
    words: Vec<String>,
    /// The words joined, without [`AFFIXES`].
    stem: String,
}

impl Name {
    fn new(cell: &[u8]) -> Self {
        let (mut spaced, mut previous) = (String::new(), ' ');
        for letter in String::from_utf8_lossy(&cell[..cell.len().min(NAME_BYTES)]).chars() {
            if previous.is_lowercase() && letter.is_uppercase() {
                spaced.push(' ');
            }
            spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
            previous = letter;
        }
        let words: Vec<_> = spaced.split_whitespace().map(str::to_owned).collect();
        let joined = words.concat();
        let mut stem = &joined[..];
        while let Some(shorter) = AFFIXES.iter().find_map(|affix| {
            stem.strip_suffix(affix).or(stem.strip_prefix(affix)).filter(|rest| !rest.is_empty())
        }) {
            stem = shorter;
        }
        Self { stem: stem.to_owned(), words }
    }

    fn is(&self, known: &[&str]) -> bool {
        known.contains(&&self.stem[..])
    }

    fn mentions(&self, known: &[&str]) -> bool {
        self.is(known) || self.words.iter().any(|word| known.contains(&&word[..]))
    }

    fn is_attribute(&self) -> bool {
        self.is(WEIGHTS) || self.is(ATTRIBUTES)
    }

    /// Whether this is how pandas or R heads its row labels, or pandas after reading them back as data.
    fn is_row_label(&self) -> bool {
        self.words.first().is_none_or(|word| word == "unnamed")
    }
}
