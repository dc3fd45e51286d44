//! Graphs as lists of edges, from whichever format a file is in.

mod array;
mod claims;
mod columns;
mod edge_array;
mod lookalikes;
mod matrix;
mod plan;
mod preamble;
mod rows;
mod text;
mod undirected;

use rayon::prelude::*;

use crate::error::{Error, Parsed, Result};
use crate::share::{Share, append};
use crate::source::Source;
use crate::{InputFile, ToInputFile};
use claims::Direction;
pub use edge_array::EdgeArray;
use undirected::Reverses;

/// Some or all of a graph's edges, in the file's order. The vectors have one element for each edge.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct EdgeList {
    /// The node that each edge leaves, below 2⁶³.
    pub sources: Vec<u64>,
    /// The node that each edge enters, below 2⁶³.
    pub targets: Vec<u64>,
    /// Each edge's data line or index in an array, from 0. A mirrored edge shares the id of its entry.
    pub ids: Vec<u64>,
    /// The weights, if they were asked for. They are finite and not negative.
    pub weights: Option<Vec<f64>>,
    /// What [`InputFile::num_nodes`] says, or else the rows of a matrix. Other formats do not declare their nodes.
    pub nodes: Option<u64>,
    /// The data lines of a matrix, which the ids count. A zero in an array, or the second entry of a pair, makes no edge of its own.
    pub entries: Option<u64>,
    /// Whether the graph is undirected, and this share has a pair that the file lists both ways. Its two lines then do not each give
    /// an edge in both directions.
    pub has_listed_reverses: bool,
}

/// Reads share `part` of `parts` of a graph's edges, for ranks that each open the same file.
///
/// The shares are disjoint, of about equal size, and together hold every edge, repeats included. Text is parsed
/// on the current rayon pool. Any file may be gzipped.
///
/// | Format | An edge | Its weight |
/// |---|---|---|
/// | CSV or text | a line `u v` is u → v, unless a header names other columns | the third column, or `weight` |
/// | `.npy` | a row of E × 2 or E × 3, or a column of 2 × E | the third column |
/// | Matrix Market | entry (i, j) is i − 1 → j − 1, and is mirrored if symmetric | the value |
///
/// If the file says that it is undirected, or [`InputFile::undirected`] does, each edge is followed by its reverse, unless the file
/// lists that too. To learn that, each part reads the whole file once more.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("edges.csv");
/// std::fs::write(&path, "src,dst,weight\n7,3,0.5\n3,9,2\n")?;
///
/// let edges = wakeline_formats::read_edges(&path, 0, 1, true)?;
///
/// assert_eq!((edges.sources, edges.targets), (vec![7, 3], vec![3, 9]));
/// assert_eq!(edges.weights, Some(vec![0.5, 2.0]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the file cannot be read, or is empty, invalid or ambiguous. If an id is not a whole number from 0 to
/// 2⁶³ − 1. With `with_weights`, if a weight is missing, negative or not finite. If `part >= parts`, or several
/// parts are to come from a pipe.
///
/// A part may succeed while another fails. The error with the lowest [line](Error::line), and among equals that
/// of the lowest part, is the same for any number of parts.
pub fn read_edges(file: impl ToInputFile, part: usize, parts: usize, with_weights: bool) -> Result<EdgeList> {
    let file = &file.to_input_file();
    let path = file.path();
    let (mut edges, listing) = read_listed(file, part, parts, with_weights)?;
    let direction = match file.undirected {
        Some(true) => Direction::BothWays,
        Some(false) => Direction::AsListed,
        None => listing.direction,
    };
    if direction != Direction::AsListed {
        let reverses = find_reverses(file, &edges, &listing, parts)?;
        match direction {
            _ if reverses.are_all_listed() => {}
            Direction::InDoubt(line) => {
                let cause = "the graph may be undirected, but some edges are listed one way: give --undirected or --directed";
                return Err(Error::at_line(path, line, cause));
            }
            _ => edges = reverses.add_to(&edges).map_err(|cause| Error::new(path, cause))?,
        }
        edges.has_listed_reverses |= direction == Direction::BothWays && reverses.is_any_listed();
    }
    if let Some(count) = file.num_nodes {
        if let Some(rows) = edges.nodes.filter(|&rows| rows > count) {
            return Err(Error::new(
                path,
                format_args!("--num-nodes is {count}, but the matrix has {rows} rows"),
            ));
        }
        if let Some(&id) = edges.sources.iter().chain(&edges.targets).find(|&&id| id >= count) {
            return Err(Error::new(path, beyond_num_nodes(id, count)));
        }
        edges.nodes = Some(count);
    }
    if let Some(reading) = listing.reading {
        file.set_reading(
            reading + if direction == Direction::BothWays { ", each both ways" } else { ", each one way" },
        );
    }
    [&mut edges.sources, &mut edges.targets, &mut edges.ids].into_iter().for_each(Vec::shrink_to_fit);
    edges.weights.iter_mut().for_each(Vec::shrink_to_fit);
    Ok(edges)
}

/// What a reader has found besides the edges.
struct Listing {
    direction: Direction,
    /// How text was read, as a sentence and for reading it again.
    reading: Option<String>,
    rows: Option<rows::Rows>,
}

impl Listing {
    fn plain() -> Self {
        Self { direction: Direction::AsListed, reading: None, rows: None }
    }
}

/// A share of the edges, as the file lists them.
fn read_listed(
    file: &InputFile,
    part: usize,
    parts: usize,
    with_weights: bool,
) -> Result<(EdgeList, Listing)> {
    let mut edges = EdgeList { weights: with_weights.then(Vec::new), ..EdgeList::default() };
    let listing = match Source::open_unread(file.path())? {
        Source::Npy(input) => {
            array::check_options(file)?;
            array::read(Share::new(&input, part, parts)?, input, &mut edges).map(|()| Listing::plain())
        }
        Source::Table(lines) => text::read(file, Share::new(lines.input(), part, parts)?, lines, &mut edges),
        _ => Err(Error::new(
            file.path(),
            "this format holds points: save edges as text, .npy or Matrix Market",
        )),
    }?;
    Ok((edges, listing))
}

/// Looks through the whole file for the reverses of one part's edges. It holds one more part at most.
fn find_reverses(file: &InputFile, own: &EdgeList, listing: &Listing, parts: usize) -> Result<Reverses> {
    let mut reverses = Reverses::of(own);
    match &listing.rows {
        _ if parts == 1 => reverses.note(own.pairs()),
        Some(rows) => text::read_again(file, rows, |task| {
            reverses.note(task.par_iter().map(|edge| [edge.source, edge.target]))
        })?,
        None => {
            for part in 0..parts {
                reverses.note(read_listed(file, part, parts, false)?.0.pairs());
            }
        }
    }
    Ok(reverses)
}

/// An edge on its way from a parser into an [`EdgeList`].
#[derive(Clone, Copy, Default)]
struct Edge {
    source: u64,
    target: u64,
    id: u64,
    weight: f64,
}

impl EdgeList {
    fn get(&self, at: usize) -> Edge {
        let weight = self.weights.as_ref().map_or(0.0, |weights| weights[at]);
        Edge { source: self.sources[at], target: self.targets[at], id: self.ids[at], weight }
    }

    fn pairs(&self) -> impl ParallelIterator<Item = [u64; 2]> {
        (&self.sources, &self.targets).into_par_iter().map(|(&source, &target)| [source, target])
    }

    fn append(&mut self, edges: &[Edge]) -> Parsed<()> {
        append(&mut self.sources, edges.iter().map(|edge| edge.source))?;
        append(&mut self.targets, edges.iter().map(|edge| edge.target))?;
        append(&mut self.ids, edges.iter().map(|edge| edge.id))?;
        self.weights.iter_mut().try_for_each(|weights| append(weights, edges.iter().map(|edge| edge.weight)))
    }
}

fn beyond_num_nodes(id: u64, count: u64) -> String {
    format!("--num-nodes is {count}, but there is a node {id}, and nodes count from 0")
}

#[inline]
fn is_weight(value: f64) -> bool {
    (0.0..f64::INFINITY).contains(&value)
}

#[cold]
fn why_no_weight(value: f64) -> String {
    format!("the weight {value:?} is {}", if value < 0.0 { "negative" } else { "not a finite number" })
}

#[inline]
fn check_weight(weight: f64) -> Parsed<f64> {
    if is_weight(weight) { Ok(weight) } else { Err(why_no_weight(weight)) }
}
