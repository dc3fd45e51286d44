//! What multigrid is told about a problem.

use wakeline_algorithms::{Max, Reduce};
use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::lang::{Item, kernel};
use wakeline_core::{Buffer, Result, View};

use super::tentative::NearNullSpace;
use crate::device_csr::SetUp;
use crate::{Partition, Scalar, ensure};

/// The most unknowns at a node, and the most vectors.
const MAX_WIDTH: usize = 16;

/// The options of a [`Multigrid`](super::Multigrid). All ranks must give the same block size and number of vectors.
///
/// The defaults suit a scalar problem, such as diffusion. Elasticity needs a block size and its [`rigid_body_modes`].
#[derive(Clone, Copy, Debug)]
pub struct MultigridOptions<'a, T: Scalar> {
    block_size: usize,
    vectors: Option<(View<'a, T>, usize)>,
}

impl<T: Scalar> Default for MultigridOptions<'_, T> {
    fn default() -> Self {
        Self { block_size: 1, vectors: None }
    }
}

impl<'a, T: Scalar> MultigridOptions<'a, T> {
    /// Says that each node of the mesh has this many consecutive rows, from 1 to 16. They stay in one aggregate, even across ranks.
    #[must_use]
    pub fn block_size(self, block_size: usize) -> Self {
        Self { block_size, ..self }
    }

    /// Gives 1 to 16 vectors that the matrix takes nearly to zero, away from the boundary. `vectors` has `count` values for each of this
    /// rank's rows.
    ///
    /// By default there is one for each unknown of a node. It is constant, or the diagonal to the power −½ if that is nearer to the
    /// null space.
    #[must_use]
    pub fn near_null_space(self, vectors: impl Into<View<'a, T>>, count: usize) -> Self {
        Self { vectors: Some((vectors.into(), count)), ..self }
    }

    pub(crate) fn is_default(&self) -> bool {
        self.block_size == 1 && self.vectors.is_none()
    }

    /// Checks them for a matrix with these rows, whose values have this many [parts](crate::Field::PARTS). It is a collective.
    pub(crate) async fn check(self, set_up: &SetUp, rows: &Partition, parts: usize) -> Result<()> {
        self.checked_vectors(set_up, (rows.len(), rows.local_len(set_up.comm.rank())), parts).await.map(drop)
    }

    /// The near-null space of such a matrix's real form, which has these `rows`. It is a collective.
    pub(super) async fn into_space(
        self,
        set_up: &SetUp,
        rows: &Partition,
        parts: usize,
    ) -> Result<NearNullSpace> {
        let block_size = self.block_size.saturating_mul(parts);
        let lens = (rows.len() / parts as u64, rows.local_len(set_up.comm.rank()) / parts);
        let Some((given, count, largest)) = self.checked_vectors(set_up, lens, parts).await? else {
            return Ok(NearNullSpace { block_size, count: block_size, vectors: None });
        };
        let mut vectors = set_up.queue.alloc(parts * parts * given.len())?;
        let spread = spread_vectors::load(set_up.device()).await?;
        spread.launch(&set_up.queue, largest, count, parts, parts * parts * count, &given, &mut vectors)?;
        Ok(NearNullSpace { block_size, count: parts * count, vectors: Some(vectors) })
    }

    /// The vectors in `f64` if there are any, with their number and their largest magnitude.
    async fn checked_vectors(
        self,
        set_up: &SetUp,
        (rows, own_rows): (u64, usize),
        parts: usize,
    ) -> Result<Option<(Buffer<f64>, usize, f64)>> {
        let SetUp { comm, queue } = set_up;
        let block_size = self.block_size;
        let max_width = MAX_WIDTH / parts;
        let given = self.vectors.map_or(u64::MAX, |(_, count)| count as u64);
        comm.check_same("block sizes or numbers of near-null vectors", [block_size as u64, given]).await?;
        ensure!(
            (1..=max_width).contains(&block_size),
            "a node must have from 1 to {max_width} rows, not {block_size}"
        );
        ensure!(
            rows.is_multiple_of(block_size as u64),
            "{rows} rows are not a whole number of nodes with {block_size} each"
        );
        let Some((vectors, count)) = self.vectors else { return Ok(None) };
        ensure!(
            (1..=max_width).contains(&count),
            "there must be from 1 to {max_width} near-null vectors, not {count}"
        );

        let vectors = set_up.converted::<T, f64>(vectors).await?;
        let mut sizes = queue.alloc(vectors.len())?;
        take_sizes::load(set_up.device()).await?.launch(queue, &vectors, &mut sizes)?;
        let mut largest = queue.alloc(1)?;
        Reduce::load(set_up.device()).await?.run(queue, Max, &sizes, &mut largest)?;
        let largest = set_up.read(&largest, 0).await?;
        let check = || {
            let len = vectors.len();
            ensure!(
                len == own_rows * count,
                "{len} values are not {count} near-null vectors on {own_rows} rows"
            );
            ensure!(largest < f64::INFINITY, "a near-null vector has a NaN or an infinity");
            Ok(())
        };
        comm.agree_on_arguments(check()).await?;
        let largest = comm.allreduce_values(ReduceOp::Max, &[largest]).await?[0];
        ensure!(largest > 0.0 || rows == 0, "the near-null vectors are all zero");
        Ok(Some((vectors, count, largest)))
    }
}

/// A NaN counts as infinite.
#[kernel]
pub(super) fn take_sizes(_: Item, #[each] value: &f64, #[each] size: &mut f64) {
    *size = if value.is_nan() { f64::INFINITY } else { value.abs() };
}

/// Divides a row's `count` values by the `largest`. With two `parts`, each vector v becomes v and iv in two rows of a real form.
#[kernel]
pub(super) fn spread_vectors(
    _: Item,
    largest: f64,
    count: usize,
    parts: usize,
    len: usize,
    #[chunk(count)] given: &[f64],
    #[chunk(len)] vectors: &mut [f64],
) {
    for part in 0..parts {
        for index in 0..count {
            vectors[(part * count + index) * parts + part] = given[index] / largest;
        }
    }
}

/// The translations and rotations of an elastic body, for [`MultigridOptions::near_null_space`]: 3 in two dimensions, and 6 in three.
///
/// Each node has `dimensions` consecutive rows, which are its displacements along the axes. `coordinates` has, for each of this rank's
/// rows, the `dimensions` coordinates of the row's node. It is a collective.
pub async fn rigid_body_modes<T: Scalar>(
    comm: &Communicator,
    rows: &Partition,
    coordinates: &[f64],
    dimensions: usize,
) -> Result<Vec<T>> {
    comm.check_same("dimensions", dimensions as u64).await?;
    ensure!((2..=3).contains(&dimensions), "a body has 2 or 3 dimensions, not {dimensions}");
    let own_rows = rows.local_len(comm.rank());
    let check = || {
        let len = coordinates.len();
        ensure!(
            len == own_rows * dimensions,
            "{len} coordinates are not {dimensions} for each of {own_rows} rows"
        );
        ensure!(coordinates.iter().all(|at| at.is_finite()), "a coordinate is a NaN or an infinity");
        Ok(())
    };
    comm.agree_on_arguments(check()).await?;

    // A rotation about a distant point is nearly a translation, so they turn about the middle of the body's box.
    let mut bounds = vec![f64::NEG_INFINITY; 2 * dimensions];
    for (axis, &at) in (0..dimensions).cycle().zip(coordinates) {
        bounds[2 * axis] = bounds[2 * axis].max(-at);
        bounds[2 * axis + 1] = bounds[2 * axis + 1].max(at);
    }
    let bounds = comm.allreduce_values(ReduceOp::Max, &bounds).await?;
    let size = bounds.chunks(2).map(|pair| pair[0] + pair[1]).fold(f64::MIN_POSITIVE, f64::max);
    let planes = &[(0, 1), (1, 2), (2, 0)][..2 * dimensions - 3];
    let mut modes = Vec::with_capacity(own_rows * (dimensions + planes.len()));
    for (row, point) in rows.indices(comm.rank()).zip(coordinates.chunks(dimensions)) {
        let own = (row % dimensions as u64) as usize;
        let along = |axis: usize| (point[axis] - (bounds[2 * axis + 1] - bounds[2 * axis]) / 2.0) / size;
        let turn = |&(from, to): &(usize, usize)| match own {
            _ if own == from => -along(to),
            _ if own == to => along(from),
            _ => 0.0,
        };
        let translations = (0..dimensions).map(|axis| f64::from(axis == own));
        modes.extend(translations.chain(planes.iter().map(turn)).map(T::from_f64));
    }
    Ok(modes)
}
