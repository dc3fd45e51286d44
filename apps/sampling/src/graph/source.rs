//! Graphs from files, and generated ones.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use rayon::prelude::*;
use wakeline_algorithms::Random;
use wakeline_core::comm::Communicator;
use wakeline_core::{Error, Result, ensure};
use wakeline_formats::host_memory::filled;
use wakeline_formats::{EdgeArray, InputFile, read_edges};
use wakeline_formats::{Error as FileError, check_shareable};

use super::column::{Column, Field, HostColumn};
use super::{Edges, Graph, Nodes};
use crate::loader::{Shuffle, share};

const EDGES_A_NODE: u64 = 32;
const MAX_SCALE: u32 = 31;
/// The running totals, out of 2¹⁶, of the chances of the first three quadrants: 0.57, 0.19 and 0.19.
const QUADRANTS: [u64; 3] = [37_356, 49_807, 62_259];

/// Where a graph of one type of nodes and edges comes from. It parses from a path, or from `rmat:SCALE`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GraphSource {
    /// An edge list or a Matrix Market file that every rank can open. An edge's id is its data line, from 0.
    File(PathBuf),
    /// The same with options, such as its columns or that it is undirected.
    Input(InputFile),
    /// A skewed R-MAT graph of 2 to this power nodes in a random order, with 32 edges for each. Weights are uniform in [0, 1).
    Rmat(u32),
}

impl FromStr for GraphSource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(scale) = text.strip_prefix("rmat:") else { return Ok(Self::File(text.into())) };
        let refusal = || {
            Error::InvalidArgument(format!("`{text}` needs a scale from 0 to {MAX_SCALE}, as in `rmat:20`"))
        };
        scale.parse().ok().filter(|&scale| scale <= MAX_SCALE).map(Self::Rmat).ok_or_else(refusal)
    }
}

impl Graph {
    /// Has each rank read or generate its share of the edges. It is a collective, and if one rank meets bad input, all fail.
    pub async fn load(comm: &Communicator, source: &GraphSource, with_weights: bool) -> Result<Self> {
        let (nodes, edges) = source.open(comm, with_weights).await?;
        Self::new(comm, vec![nodes], vec![edges]).await
    }
}

impl GraphSource {
    /// The first half of [`Graph::load`]: this rank's share of the graph, to adjust and pass to [`Graph::new`]. It is a collective.
    ///
    /// Of a plain `.npy` file it reads only the header. `Graph::new` reads the edges in pieces, and reports their faults.
    pub async fn open(&self, comm: &Communicator, with_weights: bool) -> Result<(Nodes, Edges)> {
        let length = |path: &Path| path.metadata().map_or(0, |file| file.len());
        let words = match self {
            Self::Rmat(scale) => [0, (*scale).into()],
            Self::File(path) => [1, length(path)],
            Self::Input(file) => [1, length(file.path())],
        };
        // A rank that cannot find its file has a better message below.
        let all = comm.allgather_value(words).await?;
        if !all.contains(&[1, 0]) {
            comm.check_same("graphs to load", words).await?;
        }
        match self {
            Self::Rmat(scale) => comm.agree_on_arguments(rmat(comm, *scale, with_weights)).await,
            Self::File(path) => open_file(comm, &InputFile::new(path), with_weights).await,
            Self::Input(file) => open_file(comm, file, with_weights).await,
        }
    }
}

async fn open_file(comm: &Communicator, file: &InputFile, with_weights: bool) -> Result<(Nodes, Edges)> {
    let (count, edges) = comm.agree_on_file(share_of(comm, file, with_weights), FileError::line).await?;
    Ok((count.map_or(Nodes::Listed(Vec::new()), Nodes::Count), edges))
}

/// The number of nodes, if the file declares it, and this rank's edges.
fn share_of(
    comm: &Communicator,
    file: &InputFile,
    with_weights: bool,
) -> Result<(Option<u64>, Edges), FileError> {
    check_shareable(file.path(), comm.size())?;
    if let Some(array) = EdgeArray::open(file, with_weights)? {
        let nodes = array.nodes();
        let own = share(array.count(), comm);
        let column = Column::Host(HostColumn::File(Arc::new(array), own));
        let edges = Edges::of(column.clone(), column.clone());
        return Ok((nodes, if with_weights { edges.with(Field::Weights, column) } else { edges }));
    }
    let list = read_edges(file, comm.rank(), comm.size(), with_weights)?;
    let edges = Edges::new(list.sources, list.targets).ids(list.ids);
    Ok((list.nodes, list.weights.into_iter().fold(edges, Edges::weights)))
}

/// An edge follows from its number alone.
fn rmat(comm: &Communicator, scale: u32, with_weights: bool) -> Result<(Nodes, Edges)> {
    ensure!(scale <= MAX_SCALE, "the scale of an R-MAT graph is at most {MAX_SCALE}, not {scale}");
    let own = share(EDGES_A_NODE << scale, comm);
    let streams = Random::new(0);
    let order = Shuffle::new(streams.child(0), 1 << scale);
    let len = own.end - own.start;
    ensure!(
        len < u32::MAX.into(),
        "`rmat:{scale}` has {} edges, which are too many for {} ranks",
        EDGES_A_NODE << scale,
        comm.size()
    );
    let mut sources = filled(0, len as usize)?;
    let mut targets = filled(0, len as usize)?;
    let mut weights = filled(0.0, if with_weights { len as usize } else { 0 })?;
    let stream = |at: usize| streams.child(1).child(own.start + at as u64);
    (&mut sources, &mut targets).into_par_iter().enumerate().for_each(|(at, (source, target))| {
        let stream = stream(at);
        let mut bits = 0;
        for level in 0..scale {
            bits = if level % 4 == 0 { stream.bits((level / 4).into()) } else { bits >> 16 };
            let quadrant = QUADRANTS.iter().filter(|&&bound| bits & 0xffff >= bound).count() as u64;
            *source = 2 * *source + quadrant / 2;
            *target = 2 * *target + quadrant % 2;
        }
        *source = order.at(*source);
        *target = order.at(*target);
    });
    weights.par_iter_mut().enumerate().for_each(|(at, weight)| *weight = stream(at).uniform::<f64>(8));
    let edges = Edges::new(sources, targets);
    Ok((Nodes::Count(1 << scale), if with_weights { edges.weights(weights) } else { edges }))
}
