//! Smoothed-aggregation multigrid. Both the set-up and the cycle run on the ranks' devices.

mod aggregation;
mod coarsest;
mod cycle;
mod galerkin;
mod hierarchy;
mod nodes;
mod options;
mod prolongation;
mod scaling;
mod strength;
mod tentative;

use std::sync::{Arc, Weak};

use wakeline_core::{Kernel, Preload, Queue, Result, View, ViewMut};

use crate::block::kernel_lists;
use crate::device_csr::{SetUp, preload_products};
use crate::operator::check_square;
use crate::reducer::check_fp64;
use crate::{DistributedMatrix, Operator, Partition, Preconditioner, Scalar, ensure};
use cycle::{Cycle, Inverse, Transfer};
pub use options::{MultigridOptions, rigid_body_modes};

/// One V-cycle of smoothed-aggregation multigrid, with Chebyshev smoothing.
///
/// It suits elliptic problems, such as diffusion and elasticity. Aggregates cross ranks, so the iterations hardly depend on their
/// number. Small levels move to fewer ranks.
///
/// ```
/// use wakeline_spmv::{Method, Multigrid, Options, Solver};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// # let source = "stencil7:4".parse()?;
/// # let mut a = wakeline_spmv::DistributedMatrix::<f64>::load(&comm, &source, Default::default()).await?;
/// # let b = queue.upload_new(vec![1.0; a.local_rows()])?;
/// # let mut x = comm.device().alloc(a.local_columns())?;
/// let mut multigrid = Multigrid::new(&mut a).await?;
/// let mut solver = Solver::new(&comm, Options::new(Method::Cg)).await?;
///
/// let report = solver.solve(&queue, &mut a, Some(&mut multigrid), &b, &mut x).await?;
///
/// assert!(report.converged);
/// assert_eq!(multigrid.levels()[0].rows, a.row_partition().len());
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct Multigrid<T: Scalar> {
    transfers: Vec<Transfer<T>>,
    cycle: Cycle<T>,
    rows: Partition,
    levels: Vec<Level>,
    /// The matrix that the transfers' patterns are for.
    matrix: Weak<()>,
}

/// The size of one level of a [`Multigrid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Level {
    /// Over all ranks.
    pub rows: u64,
    /// Its stored entries.
    pub nnz: u64,
}

impl<T: Scalar> Multigrid<T> {
    /// Builds the hierarchy for a scalar problem from the matrix's present values. It is a collective. The diagonal must have no zero.
    pub async fn new(a: &mut DistributedMatrix<T>) -> Result<Self> {
        Self::with_options(a, MultigridOptions::default()).await
    }

    /// The same with several unknowns at a node, or with near-null vectors of your own.
    pub async fn with_options(
        a: &mut DistributedMatrix<T>,
        options: MultigridOptions<'_, T>,
    ) -> Result<Self> {
        Self::for_real_form(a, 1, options).await
    }

    /// The options are for a matrix whose values have this many [parts](crate::Field::PARTS), and `a` is its real form.
    pub(crate) async fn for_real_form(
        a: &mut DistributedMatrix<T>,
        parts: usize,
        options: MultigridOptions<'_, T>,
    ) -> Result<Self> {
        check_square(a, "a preconditioner")?;
        check_fp64(a.comm().device())?;
        let set_up = SetUp::new(a.comm())?;
        let rows = a.row_partition().clone();
        let space = options.into_space(&set_up, &rows, parts).await?;
        let mut transfers = Vec::new();
        let mut loading = set_up.device().preload();
        if rows.len() > hierarchy::DENSE_ROWS {
            loading = preload::<T>(loading);
        }
        let cycle = hierarchy::build(&set_up, a, Some(space), &mut transfers).await?;
        loading.await;
        Ok(Self { levels: levels_of(a, &cycle), transfers, cycle, rows, matrix: Arc::downgrade(&a.identity) })
    }

    /// Takes a matrix's new values, as after an [`Assembly`](crate::Assembly). It is a collective, and changes nothing if it fails.
    /// It undoes [`prepare_several`](Preconditioner::prepare_several), which every solve calls anyway.
    ///
    /// It keeps the aggregates and the interpolation, and computes the coarse matrices and the smoothers again. If the iterations
    /// grow because the coefficients have moved far, make a new one.
    pub async fn update(&mut self, a: &mut DistributedMatrix<T>) -> Result<()> {
        check_square(a, "a preconditioner")?;
        ensure!(*a.row_partition() == self.rows, "the matrix is not divided like the preconditioner's rows");
        let set_up = SetUp::new(a.comm())?;
        // A rank's rows of a product depend on the other ranks' patterns too.
        let is_same = self.matrix.ptr_eq(&Arc::downgrade(&a.identity));
        if set_up.comm.allgather_value(u8::from(is_same)).await?.contains(&0) {
            self.matrix = Arc::downgrade(&a.identity);
            self.transfers.iter_mut().for_each(|transfer| transfer.patterns.offsets = None);
        }
        self.cycle = hierarchy::build(&set_up, a, None, &mut self.transfers).await?;
        self.levels = levels_of(a, &self.cycle);
        Ok(())
    }

    /// The levels, from the matrix itself down.
    pub fn levels(&self) -> &[Level] {
        &self.levels
    }
}

fn levels_of<T: Scalar>(finest: &DistributedMatrix<T>, cycle: &Cycle<T>) -> Vec<Level> {
    let matrices = [finest].into_iter().chain(cycle.coarse.iter().map(|system| &system.a));
    matrices.map(|a| Level { rows: a.row_partition().len(), nnz: a.nnz() }).collect()
}

impl<T: Scalar> Preconditioner<T> for Multigrid<T> {
    fn partition(&self) -> Option<&Partition> {
        Some(&self.rows)
    }

    fn can_be_replayed(&self) -> bool {
        !matches!(self.cycle.inverse, Some(Inverse::Factored(_)))
    }

    fn apply(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
    ) -> Result<()> {
        self.apply_several(queue, a, r, z, 1)
    }

    fn prepare_several(&mut self, columns: usize) -> Result<bool> {
        self.cycle.prepare(&mut self.transfers, columns)?;
        Ok(true)
    }

    fn apply_several(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
        columns: usize,
    ) -> Result<()> {
        self.cycle.run(queue, &mut self.transfers, (a, columns), r, z)
    }
}

/// Adds nearly all the kernels that a set-up loads on a GPU.
pub(crate) fn preload<T: Scalar>(preload: Preload) -> Preload {
    scaling::preload(preload_products(preload))
        .with_kernels(super::spectrum::definitions::<T>)
        .with_kernels(strength::kernels)
        .with_kernels(aggregation::kernels)
        .with_kernels(tentative::kernels)
        .with_kernels(prolongation::kernels)
        .with_kernels(galerkin::kernels)
        .with_kernels(super::chebyshev::Kernels::<T>::definitions)
        .with_kernels(kernel_lists::for_coarsening::<T>)
        .with_kernels(kernel_lists::for_tiles::<T>)
}

pub(super) fn kernels() -> Result<Vec<Kernel>> {
    let lists = [
        aggregation::kernels()?,
        galerkin::kernels()?,
        nodes::kernels()?,
        prolongation::kernels()?,
        scaling::kernels()?,
        strength::kernels()?,
        tentative::kernels()?,
        vec![options::take_sizes::definition()?, options::spread_vectors::definition()?],
    ];
    Ok(lists.concat())
}
