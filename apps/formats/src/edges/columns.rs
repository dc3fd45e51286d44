//! Telling from their names which columns hold the ends and the weight of an edge.

use crate::error::{Parsed, quote};
use crate::name::Name;
use crate::number::parse_literal;
use crate::table::TITLE_HINT;

const SOURCES: &[&str] = &["source", "sources", "src", "from", "origin", "sender"];
const TARGETS: &[&str] =
    &["target", "targets", "tgt", "trg", "dst", "dest", "destination", "to", "receiver", "recipient"];

/// Names of the two ends, the surest first. The later ones mean nothing alone: `v,w` is v → w.
const PAIRS: [[&[&str]; 2]; 7] = [
    [SOURCES, TARGETS],
    [&["subject", "subj"], &["object", "obj"]],
    [&["u"], &["v"]],
    [&["row"], &["column"]],
    [&["i"], &["j"]],
    [&["s"], &["o"]],
    [&["h"], &["t"]],
];

const WEIGHTS: &[&str] = &["weight", "weights", "wt", "w"];

/// Further names of a column that may stand for the weight.
const AMOUNTS: &[&str] = &[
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

/// Names of what else an edge has besides its ends.
const DETAILS: &[&str] = &[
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
    "rel",
    "predicate",
];

/// The usual two sides of a bipartite graph.
const PEOPLE: &[&str] = &["user", "customer", "author", "actor", "reviewer"];
const THINGS: &[&str] = &["item", "movie", "product", "book", "paper", "track", "song", "artist", "business"];

const NAME_HINT: &str = "give them with --columns, as in `--columns 1,3`";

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
        let first = row_labels(cells);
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
                name.mentions(&WEIGHTS[..2]) || (is_attribute(name) && !rest.is_empty())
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
        let all_known = names.iter().enumerate().all(|(at, name)| ends.contains(&at) || is_attribute(name));
        if all_known || (names.len() == width && ends[0].max(ends[1]) == 1) {
            Ok(Some(Self::with_ends(&names, ends)))
        } else if names.len() == width {
            Err("the comment may name the columns: say which they are with --columns".into())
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

/// Whether two names are of different kinds of things, whose ids are counted apart.
pub(super) fn are_two_kinds(left: &[u8], right: &[u8]) -> bool {
    let [left, right] = [left, right].map(Name::new);
    let are_abbreviated = left.is(&["u"]) && right.is(&["i"]);
    are_abbreviated || left.is(PEOPLE) && right.is(THINGS) || left.is(THINGS) && right.is(PEOPLE)
}

/// Whether a column of this name may be taken for the weight. One letter or number, as in `a,b,c`, says nothing against it.
pub(super) fn may_be_weight(name: &[u8]) -> bool {
    let parsed = Name::new(name);
    parsed.mentions(&WEIGHTS[..3]) || parsed.is(AMOUNTS) || name.len() <= 1 && !parsed.is(DETAILS)
}

/// Whether a column of this name says of each pair whether it is a link.
pub(super) fn is_link_label(name: &[u8]) -> bool {
    Name::new(name).is(&["label", "labels", "is", "islink", "exists", "linked"])
}

/// Whether such a column's cell says that the pair is no link.
pub(super) fn denies_link(cell: &[u8]) -> bool {
    let words = ["false", "no", "neg", "negative"];
    parse_literal(cell).map_or_else(
        || words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes())),
        |value| value <= 0.0,
    )
}

/// How many columns at the start hold row labels.
pub(super) fn row_labels(cells: &[&[u8]]) -> usize {
    cells.iter().take_while(|cell| Name::new(cell).is_row_label()).count()
}

fn is_attribute(name: &Name) -> bool {
    name.is(WEIGHTS) || name.is(AMOUNTS) || name.is(DETAILS)
}
