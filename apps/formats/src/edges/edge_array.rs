//! The edges of a `.npy` file, read by position.

use std::fmt;
use std::path::PathBuf;

use super::array::{self, EdgeLayout};
use super::{beyond_num_nodes, is_weight, why_no_weight};
use crate::ToInputFile;
use crate::encoding::Encoding;
use crate::error::{Error, Result};
use crate::id::Exact;
use crate::source::Source;
use crate::store::Store;

/// The edges that are read at a time. Their bytes stay in a core's cache until they have been converted.
const BATCH: usize = 1 << 13;

const SOURCE: usize = 0;
const TARGET: usize = 1;
const WEIGHT: usize = 2;

/// A graph in a `.npy` file, of which many threads can read any edges at once. It holds none of them in memory.
///
/// The edges are those of [`read_edges`](crate::read_edges), and an edge's id is its position.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("edges.npy");
/// wakeline_formats::write_npy(&path, &[4, 2], &[7i32, 3, 3, 9, 9, 7, 7, 9])?;
///
/// let edges = wakeline_formats::EdgeArray::open(&path, false)?.expect("it is a plain .npy file");
/// let mut targets = [0; 2];
/// edges.read_targets(1, &mut targets)?;
///
/// assert_eq!((edges.count(), targets), (4, [9, 7]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct EdgeArray {
    path: PathBuf,
    store: Store,
    encoding: Encoding,
    layout: EdgeLayout,
    with_weights: bool,
    nodes: Option<u64>,
}

/// An error, and the edge that it is about.
type EdgeFault = (u64, Error);

impl EdgeArray {
    /// Reads the header. It gives `None` for a graph that only [`read_edges`](crate::read_edges) can read: one in another format, in
    /// gzip or in a pipe, or one that is to be [undirected](crate::InputFile::undirected).
    ///
    /// # Errors
    /// If the file cannot be read, is longer or shorter than its shape needs, or has a shape or a type that `read_edges` refuses.
    pub fn open(file: impl ToInputFile, with_weights: bool) -> Result<Option<Self>> {
        let file = &file.to_input_file();
        let path = file.path();
        // A look at a pipe would take its first bytes away.
        if file.undirected == Some(true) || !path.is_file() {
            return Ok(None);
        }
        let Source::Npy(input) = Source::open_unread(path)? else { return Ok(None) };
        let Some((plain_file, _)) = input.plain_file() else { return Ok(None) };
        array::check_options(file)?;
        let (elements, layout) = array::open(input, with_weights)?;
        let header = elements.finish()?;
        Ok(Some(Self {
            path: path.to_owned(),
            store: Store::File { file: plain_file, start: header.length },
            encoding: header.encoding,
            layout,
            with_weights,
            nodes: file.num_nodes,
        }))
    }

    /// The number of edges.
    pub fn count(&self) -> u64 {
        self.layout.count
    }

    /// What [`InputFile::num_nodes`](crate::InputFile::num_nodes) says.
    pub fn nodes(&self) -> Option<u64> {
        self.nodes
    }

    /// Fills `out` with the sources of the edges from `first` on.
    ///
    /// # Errors
    /// If there are not so many edges, if the file cannot be read, or if a source is no id of a node. The error is then about the
    /// first fault in those edges, even if that is in a target or a weight.
    pub fn read_sources(&self, first: u64, out: &mut [u64]) -> Result<()> {
        self.read(SOURCE, first, out)
    }

    /// The same for their targets.
    ///
    /// # Errors
    /// As for [`read_sources`](Self::read_sources).
    pub fn read_targets(&self, first: u64, out: &mut [u64]) -> Result<()> {
        self.read(TARGET, first, out)
    }

    /// The same for their weights.
    ///
    /// # Errors
    /// As for [`read_sources`](Self::read_sources), if a weight is negative or not finite, or if the file was opened without weights.
    pub fn read_weights(&self, first: u64, out: &mut [f64]) -> Result<()> {
        if !self.with_weights {
            return Err(Error::new(&self.path, "the file was opened without its weights"));
        }
        self.read(WEIGHT, first, bytemuck::cast_slice_mut(out))
    }

    fn read(&self, field: usize, first: u64, out: &mut [u64]) -> Result<()> {
        let count = self.count();
        if first.checked_add(out.len() as u64).is_none_or(|end| end > count) {
            let cause =
                format!("a read of {} from edge {first} on passes the end of {count} edges", out.len());
            return Err(Error::new(&self.path, cause));
        }
        let Err(fault) = self.read_field(field, first, out) else { return Ok(()) };
        let last_field = if self.with_weights { WEIGHT } else { TARGET };
        let faults = (SOURCE..=last_field).filter_map(|field| self.read_field(field, first, out).err());
        Err(faults.min_by_key(|(edge, _)| *edge).unwrap_or(fault).1)
    }

    /// A weight is written as its bits.
    fn read_field(&self, field: usize, first: u64, out: &mut [u64]) -> std::result::Result<(), EdgeFault> {
        let mut bytes = Vec::new();
        for (start, out) in (first..).step_by(BATCH).zip(out.chunks_mut(BATCH)) {
            self.fetch(field, start, out.len(), &mut bytes).map_err(|error| (start, error))?;
            let nodes = self.nodes.unwrap_or(u64::MAX);
            let fault = if field == WEIGHT {
                let as_weight = |element: Exact| Some(element.to_f64()).filter(|&weight| is_weight(weight));
                self.convert(&mut bytes, out, |element| as_weight(element).map(f64::to_bits))
            } else {
                self.convert(&mut bytes, out, |element| element.as_id().filter(|&id| id < nodes))
            };
            let Some((at, element)) = fault else { continue };
            let edge = start + at as u64;
            let in_edge = |cause| format!("edge {edge}: {cause}");
            let cause = if field == WEIGHT {
                in_edge(why_no_weight(element.to_f64()))
            } else {
                let id = element.to_id(if field == SOURCE { "source id" } else { "target id" });
                id.map_or_else(in_edge, |id| beyond_num_nodes(id, nodes))
            };
            return Err((edge, Error::new(&self.path, cause)));
        }
        Ok(())
    }

    /// Fills `out` with the words of stored elements, and returns the first that has none, with its position.
    fn convert(
        &self,
        bytes: &mut Vec<u8>,
        out: &mut [u64],
        word_of: impl Fn(Exact) -> Option<u64>,
    ) -> Option<(usize, Exact)> {
        let mut at = 0;
        let mut fault = None;
        self.encoding.for_each_exact(bytes, |element| {
            match word_of(element) {
                Some(word) => out[at] = word,
                None => _ = fault.get_or_insert((at, element)),
            }
            at += 1;
        });
        fault
    }

    /// Makes `bytes` one field of `len` edges, as it is stored.
    fn fetch(&self, field: usize, first: u64, len: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let EdgeLayout { count, fields, is_interleaved } = self.layout;
        let size = self.encoding.size;
        let (start, stride) = if is_interleaved {
            (first * fields, fields as usize)
        } else {
            (field as u64 * count + first, 1)
        };
        bytes.resize(len * stride * size, 0);
        self.store.read(start * size as u64, bytes).map_err(|fault| Error::new(&self.path, fault.cause))?;
        if is_interleaved {
            match size {
                1 => keep_field::<1>(bytes, field, stride),
                2 => keep_field::<2>(bytes, field, stride),
                4 => keep_field::<4>(bytes, field, stride),
                _ => keep_field::<8>(bytes, field, stride),
            }
            bytes.truncate(len * size);
        }
        Ok(())
    }
}

/// Moves one element of each edge to the front.
fn keep_field<const SIZE: usize>(bytes: &mut [u8], field: usize, fields: usize) {
    let elements = bytes.as_chunks_mut::<SIZE>().0;
    for edge in 0..elements.len() / fields {
        elements[edge] = elements[edge * fields + field];
    }
}

impl fmt::Debug for EdgeArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EdgeArray").field("path", &self.path).field("count", &self.count()).finish()
    }
}
