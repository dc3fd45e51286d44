//! Aggregates for a level with several unknowns at each node, which stay together.
//!
//! Two nodes are coupled by the Frobenius norm of the [couplings](super::scaling) between their rows. With C for the matrix that
//! has a 1 in each row's node, the squared norms are Cᵀ(H∘H)C, so a node may lie across ranks.

use wakeline_core::lang::{Item, kernel};
use wakeline_core::{Kernel, Result};

use super::aggregation::Aggregates;
use super::scaling::{ScaledMatrix, Weighting};
use super::strength::coupling;
use crate::Partition;
use crate::device_csr::{Csr, Halo, Hints, SetUp};

/// The share of a node's strongest coupling that is strong. Norms of blocks tell directions apart less sharply than entries do.
const STRONG: f64 = 0.1;

impl ScaledMatrix {
    /// A collective.
    pub(super) async fn aggregate_nodes(&self, set_up: &SetUp, block_size: usize) -> Result<Aggregates> {
        let Self { a, halo, weights, scales } = self;
        let queue = &set_up.queue;
        let membership = self.membership(set_up, block_size).await?;
        let mut squares = queue.alloc(a.values.len())?;
        let square = square_couplings::load(set_up.device()).await?;
        square.launch(queue, &a.offsets, &a.columns, &a.values, weights, scales, &mut squares)?;
        let hints = Hints { halo: Some(halo), sorts: false, ..Hints::NONE };
        let by_row = a.with_values((&squares).into()).times_with(set_up, membership.view(), hints).await?;
        drop(squares);
        let mut graph =
            membership.view().transposed(set_up).await?.view().times(set_up, by_row.view()).await?;
        drop(by_row);
        take_norms::load(set_up.device()).await?.launch(
            queue,
            &graph.offsets,
            &graph.columns,
            &mut graph.values,
        )?;

        let graph = Self::new(set_up, graph, Weighting::Signs, None).await?;
        let neighbours = graph.strong_neighbours(set_up, STRONG).await?;
        let Aggregates { of_rows: of_nodes, roots } = graph.aggregate(set_up, &neighbours).await?;
        let of_nodes = Halo::new(set_up, &membership.map).await?.extend(set_up, &of_nodes).await?;
        let of_rows = halo.extend(set_up, &set_up.gather(&of_nodes, &membership.columns).await?).await?;
        Ok(Aggregates { of_rows, roots })
    }

    /// The matrix C. A node belongs to the owner of its first row.
    async fn membership(&self, set_up: &SetUp, block_size: usize) -> Result<Csr<f64>> {
        let rows = &self.a.rows;
        let ends = rows.ranges().map(|(range, _)| range.end.div_ceil(block_size as u64));
        let owners: Vec<_> = rows.ranges().map(|(_, owner)| owner).collect();
        let nodes =
            Partition::from_ranges(&[0].into_iter().chain(ends).collect::<Vec<_>>(), &owners, rows.ranks())?;
        let mut indices = set_up.globals(rows, &[]).await?;
        let mut ones = set_up.queue.alloc(self.len())?;
        find_nodes::load(set_up.device()).await?.launch(
            &set_up.queue,
            block_size as u64,
            &mut indices,
            &mut ones,
        )?;
        let offsets = set_up.counting(self.len() + 1).await?;
        Csr::from_global(set_up, (rows, &nodes), offsets, (&indices).into(), ones).await
    }
}

/// Replaces a global row by its node.
#[kernel]
fn find_nodes(_: Item, block_size: u64, #[each] index: &mut u64, #[each] one: &mut f64) {
    *index /= block_size;
    *one = 1.0;
}

#[kernel]
fn square_couplings(
    item: Item,
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &[f64],
    #[each] weight: &f64,
    scales: &[f64],
    #[rows(offsets)] squares: &mut [f64],
) {
    for at in 0..columns.len() {
        let own = coupling(*weight, values[at], scales[item.index()], scales[columns[at] as usize]);
        squares[at] = own * own;
    }
}

/// Turns squared norms into a matrix with the signs of a Laplacian.
#[kernel]
fn take_norms(
    item: Item,
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &mut [f64],
) {
    for at in 0..columns.len() {
        values[at] =
            if columns[at] as usize == item.index() { values[at].sqrt() } else { -values[at].sqrt() };
    }
}

pub(super) fn kernels() -> Result<Vec<Kernel>> {
    Ok(vec![find_nodes::definition()?, square_couplings::definition()?, take_norms::definition()?])
}
